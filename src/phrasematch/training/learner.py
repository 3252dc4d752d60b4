"""One optimiser step, and the state that steps leave behind."""

import math
from contextlib import ExitStack
from typing import NamedTuple

import torch

from phrasematch.config import Config
from phrasematch.errors import PhraseMatchError
from phrasematch.hardware import Hardware
from phrasematch.model.batches import Batch
from phrasematch.model.network import Network
from phrasematch.training.losses import LOSSES
from phrasematch.training.optimiser import build_optimiser
from phrasematch.training.schedules import rate_share
from phrasematch.training.techniques import AWP, EMA, FGM, Adversary

Labelled = tuple[Batch, torch.Tensor]


class StepReport(NamedTuple):
    loss: float
    learning_rate: float


class Learner:
    def __init__(self, network: Network, config: Config, hardware: Hardware) -> None:
        self.network, self.config, self.hardware = network.to(hardware.device), config, hardware
        network.word_embeddings.requires_grad_(not config.freeze_embeddings)
        if config.gradient_checkpointing:
            network.checkpoint_layers()
        self.weights = network.trainable()
        self.optimiser = build_optimiser(network, config)
        self.scaler = torch.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        self.ema = EMA(self.weights, config.ema) if config.ema else None
        # AWP goes first: it reads the gradients, which must still be those of the clean pass.
        self.adversaries: list[Adversary] = []
        if config.awp:
            self.adversaries.append(AWP(self.weights, config.awp, config.awp_start))
        if config.fgm:
            self.adversaries.append(FGM(network.inputs, config.fgm))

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
        active = [adversary for adversary in self.adversaries if progress >= adversary.start]
        share = 1 / (1 + len(active))
        with ExitStack() as stack:
            for adversary in active:
                stack.enter_context(adversary.watching())
            loss = self._backward(batches, share)
        for adversary in active:
            with adversary.attacking():
                self._backward(batches, share)
        return loss

    def _backward(self, batches: list[Labelled], share: float) -> float:
        rows = sum(len(labels) for _, labels in batches)
        total = torch.zeros((), device=self.hardware.device)
        for batch, labels in batches:
            with self.hardware.autocast():
                logits = self.network(batch)
            loss = LOSSES[self.config.loss](logits, labels) / rows
            self.scaler.scale(loss * share).backward()
            total += loss.detach()
        return total.item()

    def _diverged(self, what: str, step: int) -> PhraseMatchError:
        cause = "The learning rate is probably too high: lower --learning-rate."
        if self.hardware.precision != "fp32":
            cause = (
                f"Either {self.hardware.precision} overflowed (go on with --precision fp32), or "
                "the rate is too high (lower --learning-rate)."
            )
        return PhraseMatchError(
            f"the {what} is not finite at step {step + 1}, so training stopped; the last saved "
            f"state is untouched. {cause}"
        )
