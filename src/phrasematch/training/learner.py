"""Gathers the gradients of one step of fine-tuning."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack

import torch

from phrasematch.config import Config
from phrasematch.hardware import Hardware
from phrasematch.model.batches import Batch
from phrasematch.model.network import Network
from phrasematch.training.losses import LOSSES
from phrasematch.training.optimiser import build_optimiser
from phrasematch.training.stepper import Stepper, StepReport
from phrasematch.training.teams import ALONE, Team
from phrasematch.training.techniques import AWP, FGM, Adversary, Tutor, substituted

Labelled = tuple[Batch[torch.Tensor], torch.Tensor]


class Learner(Stepper):
    def __init__(
        self,
        network: Network,
        config: Config,
        hardware: Hardware,
        team: Team = ALONE,
        tutors: Sequence[Tutor] = (),
    ) -> None:
        self.network, self.tutors = network.to(hardware.device), tutors
        team.align(network.parameters())
        frozen = config.freeze_embeddings or config.freeze_layers > 0
        network.word_embeddings.requires_grad_(not frozen)
        if config.gradient_checkpointing:
            network.checkpoint_layers()
        super().__init__(
            network.trainable(), build_optimiser(network, config), config, hardware, team
        )
        # AWP goes first: it reads the gradients, which must still be those of the clean pass.
        self.adversaries: list[Adversary] = []
        if config.awp:
            self.adversaries.append(AWP(self.weights, config.awp, config.awp_start))
        if config.fgm:
            self.adversaries.append(FGM(network.inputs, config.fgm))

    def averaged(self) -> AbstractContextManager[None]:
        """For a while, the network has the weights that it would be saved with now."""
        return substituted(self.weights, self.averages)

    def step(self, batches: list[Labelled], step: int, steps: int) -> StepReport:
        return self.apply(self.gather_gradients(batches, step / steps), step, steps)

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
            smoothed = labels + self.config.label_smoothing * (0.5 - labels)
            losses = [LOSSES[self.config.loss](logits, smoothed) for logits in passes]
            loss = (torch.stack(losses).mean() + taught) / rows
            self.scaler.scale(loss * share).backward()
            total += loss.detach()
        return total.item()
