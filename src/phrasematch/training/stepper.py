"""From gathered gradients to changed weights, in fine-tuning and in pretraining alike."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch

from phrasematch.config import Config
from phrasematch.errors import TrainingFailedError
from phrasematch.hardware import Hardware
from phrasematch.training.schedules import rate_share
from phrasematch.training.teams import ALONE, Team
from phrasematch.training.techniques import EMA, Average, EpochAverage


class StepReport(NamedTuple):
    loss: float
    learning_rate: float


class Stepper:
    """All that a checkpoint holds. Each of the optimiser's groups has its `peak` rate."""

    def __init__(
        self,
        weights: Mapping[str, torch.Tensor],
        optimiser: torch.optim.Optimizer,
        config: Config,
        hardware: Hardware,
        team: Team = ALONE,
    ) -> None:
        self.weights, self.optimiser = weights, optimiser
        self.config, self.hardware, self.team = config, hardware, team
        self.scaler = torch.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        # It starts on first use, and a process of a team may get no rows in its first step.
        self.scaler.scale(torch.zeros((), device=hardware.device))
        self.mean: Average | None = None
        if config.ema:
            self.mean = EMA(weights, config.ema)
        elif config.average_epochs > 1:
            self.mean = EpochAverage(weights, config.average_epochs, config.epochs)

    @property
    def averages(self) -> dict[str, torch.Tensor]:
        return self.mean.average if self.mean else {}

    def apply(self, loss: float, step: int, steps: int) -> StepReport:
        config = self.config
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
        if self.mean:
            self.mean.update(step, steps)
        return StepReport(loss, config.learning_rate * share)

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
