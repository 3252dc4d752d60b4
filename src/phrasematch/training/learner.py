"""One optimiser step, and the state that steps leave behind."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple

import torch

from phrasematch.config import Config
from phrasematch.errors import TrainingFailedError
from phrasematch.hardware import Hardware
from phrasematch.model.batches import Batch
from phrasematch.model.network import Network
from phrasematch.training.losses import LOSSES
from phrasematch.training.optimiser import build_optimiser
from phrasematch.training.schedules import rate_share
from phrasematch.training.teams import ALONE, Team
from phrasematch.training.techniques import AWP, EMA, FGM, Adversary, Tutor, substituted

Labelled = tuple[Batch[torch.Tensor], torch.Tensor]


class StepReport(NamedTuple):
    loss: float
    learning_rate: float


class Learner:
    def __init__(
        self,
        network: Network,
        config: Config,
        hardware: Hardware,
        team: Team = ALONE,
        tutors: Sequence[Tutor] = (),
    ) -> None:
        self.network, self.config, self.hardware = network.to(hardware.device), config, hardware
        self.team, self.tutors = team, tutors
        team.align(network.parameters())
        network.word_embeddings.requires_grad_(not config.freeze_embeddings)
        if config.gradient_checkpointing:
            network.checkpoint_layers()
        self.weights = network.trainable()
        self.optimiser = build_optimiser(network, config)
        self.scaler = torch.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        # It starts on first use, and a process of a team may get no rows in its first step.
        self.scaler.scale(torch.zeros((), device=hardware.device))
        self.ema = EMA(self.weights, config.ema) if config.ema else None
        # AWP goes first: it reads the gradients, which must still be those of the clean pass.
        self.adversaries: list[Adversary] = []
        if config.awp:
            self.adversaries.append(AWP(self.weights, config.awp, config.awp_start))
        if config.fgm:
            self.adversaries.append(FGM(network.inputs, config.fgm))

    @property
    def averages(self) -> dict[str, torch.Tensor]:
        return self.ema.average if self.ema else {}

    def averaged(self) -> AbstractContextManager[None]:
        """For a while, the network has the weights that it would be saved with now."""
        return substituted(self.weights, self.averages)

    def step(self, batches: list[Labelled], step: int, steps: int) -> StepReport:
        config = self.config
        loss = self.gather_gradients(batches, step / steps)
        if not math.isfinite(loss):
            raise self._diverged("loss", step)

        self.scaler.unscale_(self.optimiser)
        norm = torch.nn.utils.clip_grad_norm_(self.weights.values(), config.clip or math.inf)
        # In fp16 an overflow is routine: the scaler skips the step and lowers its scale.
        if not norm.isfinite() and self.scaler.get_scale() <= 1:
            raise self._diverged("gradient", step)

        share = rate_share(config.schedule, step, steps, config.warmup)
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * share
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        if self.ema:
            self.ema.update(step)
        return StepReport(loss, config.learning_rate * share)

    def gather_gradients(self, batches: list[Labelled], progress: float) -> float:
        """The mean over the clean pass and each adversary's. Returns the clean loss of a row."""
        self.network.train()
        for tutor in self.tutors:
            tutor.begin_step(progress)
        active = [adversary for adversary in self.adversaries if progress >= adversary.start]
        share = 1 / (1 + len(active))
        rows = int(self.team.sum(sum(len(labels) for _, labels in batches)))
        with ExitStack() as stack:
            for adversary in active:
                stack.enter_context(adversary.watching())
            loss = self._backward(batches, rows, share)
        if active:
            # AWP must see the whole step's gradient. As a mean, the last sum counts it once.
            self.team.sum_gradients(self.weights.values(), mean=True)
        for adversary in active:
            with adversary.attacking():
                self._backward(batches, rows, share)
        self.team.sum_gradients(self.weights.values())
        return float(self.team.sum(loss))

    def _backward(self, batches: list[Labelled], rows: int, share: float) -> float:
        total = torch.zeros((), device=self.hardware.device)
        for batch, labels in batches:
            with self.hardware.autocast():
                passes = self.network(batch)
                taught = sum(tutor.loss(batch) for tutor in self.tutors)
            losses = [LOSSES[self.config.loss](logits, labels) for logits in passes]
            loss = (torch.stack(losses).mean() + taught) / rows
            self.scaler.scale(loss * share).backward()
            total += loss.detach()
        return total.item()

    def _diverged(self, what: str, step: int) -> TrainingFailedError:
        cause = "The learning rate is probably too high: lower --learning-rate."
        if self.hardware.precision != "fp32":
            cause = (
                f"Either {self.hardware.precision} overflowed (go on with --precision fp32), or "
                "the rate is too high (lower --learning-rate)."
            )
        return TrainingFailedError(
            "diverged",
            f"the {what} is not finite at step {step + 1}, so training stopped; the last saved "
            f"state is untouched. {cause}",
        )
