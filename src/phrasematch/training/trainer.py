"""The training loop and its step, for fine-tuning, distilling and pretraining alike.

A step never waits for the device. Its loss stays there, and is read a few steps later.
"""

import json
import logging
import math
import multiprocessing
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cache, partial
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import fmean
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import nn
from tqdm import tqdm

from phrasematch.config import Config
from phrasematch.data.text import digest
from phrasematch.errors import TrainingFailedError
from phrasematch.metrics import shown
from phrasematch.runtime import atomic
from phrasematch.runtime.distributed import SINGLE_PROCESS, World
from phrasematch.runtime.extras import extra
from phrasematch.runtime.hardware import Hardware, keep_freed_memory
from phrasematch.runtime.interrupts import deferred_interrupts
from phrasematch.store.runs import Fold
from phrasematch.training.checkpoints import State, load_checkpoint, save_checkpoint
from phrasematch.training.compiling import GraphedPass
from phrasematch.training.optimizers import make_optimizer, rate_shares
from phrasematch.training.techniques import average_for, awp, substituted

log = logging.getLogger(__name__)


STEPS_BETWEEN_CHECKS = 10
# On a GPU, a large model's state takes longer to save than an epoch takes to train.
WORK_PER_SAVE = 5
LINE_SECONDS = 30
LOGS = Path("logs")

Callback = Callable[[dict[str, Any]], object]
"""It gets each line of the fold's metrics, for a step or an epoch."""
Example = TypeVar("Example")
Tensors = TypeVar("Tensors")


class Objective(ABC, Generic[Example, Tensors]):
    """What `Trainer` needs to know about the thing that it trains."""

    weights: dict[str, nn.Parameter]
    """Those that learn, under the names that a checkpoint gives them."""
    epochs: list[list[list[Example]]]
    """Each epoch's batches. They depend on the data and the settings alone."""
    static = False
    """Whether every pass runs the same kernels on `tensors` of the same shapes."""

    @abstractmethod
    def seed(self, *purpose: object) -> int: ...

    @abstractmethod
    def peak_rate(self, name: str) -> float: ...

    @abstractmethod
    def begin_step(self, progress: float) -> None:
        """`progress` is the share of the steps that are done."""

    @abstractmethod
    def collate(self, batch: list[Example]) -> Tensors: ...

    @abstractmethod
    def loss(self, batch: Tensors) -> torch.Tensor:
        """A sum of `size` terms, so that every term of a step counts equally."""

    def size(self, batch: list[Example]) -> int:
        return 1

    def buffers(self) -> dict[str, torch.Tensor]:
        """What training changes without a gradient, such as a user's BatchNorm's statistics."""
        return {}

    def tensors(self, batch: Tensors) -> list[torch.Tensor]:
        """All that differs between the batches of a `static` objective."""
        raise NotImplementedError

    def attacked(self, batch: Tensors) -> Tensors:
        """The batch as FGM changes it, after its clean pass."""
        raise NotImplementedError


class Files(NamedTuple):
    checkpoint: Path
    metrics: Path | None = None


class Trainer:
    def __init__(
        self,
        objective: Objective[Any, Any],
        config: Config,
        hardware: Hardware,
        world: World = SINGLE_PROCESS,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.objective, self.config, self.hardware, self.world = objective, config, hardware, world
        if hardware.device.type == "cpu":
            keep_freed_memory()
        self.weights = weights = objective.weights
        optimizer = make_optimizer(weights, objective.peak_rate, config, hardware)
        self.rate_shares = cache(partial(rate_shares, config))
        scaler = torch.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        # It starts on first use, and a process of a world may get no rows in its first step.
        scaler.scale(torch.zeros((), device=hardware.device))
        self.average = average_for(weights, config)
        averages = self.average.values if self.average else {}
        self.state = State(weights, optimizer, scaler, averages, objective.buffers)
        self.run_pass: Callable[[Any, torch.Tensor], torch.Tensor]
        self.run_pass = partial(_run_pass, objective, hardware, scaler)
        if objective.static and hardware.device.type == "cuda":
            self.run_pass = GraphedPass(self.run_pass, objective.tensors, list(weights.values()))
        self.callbacks = callbacks
        self.unchecked: list[torch.Tensor] = []

    def step(self, batches: list[Any], steps: int) -> None:
        """The next of `steps` updates, from the gradients of these batches."""
        objective, config, state, world = self.objective, self.config, self.state, self.world
        weights, progress = list(self.weights.values()), state.step / steps
        torch.manual_seed(objective.seed("step", state.step) ^ world.rank)
        objective.begin_step(progress)
        collated = [objective.collate(batch) for batch in world.share(batches)]
        size = sum(map(objective.size, batches))

        # The gradient is the mean of the clean pass's and each adversary's.
        with_awp, with_fgm = self._awp_is_due(progress), config.fgm > 0
        passes = 1 + with_awp + with_fgm
        if with_awp:
            self._repeat_dropout()
        loss = self._backward(collated, size, passes)
        attacked = [objective.attacked(batch) for batch in collated if with_fgm]
        if with_awp:
            world.sum_gradients(weights, mean=True)  # as a mean, the last sum counts it once
            with self.perturbed():
                self._perturbed_backward(collated, size, passes)
        self._backward(attacked, size, passes)
        world.sum_gradients(weights)

        state.scaler.unscale_(state.optimizer)
        norm = torch.nn.utils.clip_grad_norm_(weights, config.clip or math.inf)
        share = self.rate_shares(steps)[state.step]
        for group in state.optimizer.param_groups:
            group["lr"] = group["peak"] * share
        state.scaler.step(state.optimizer)
        state.scaler.update()
        state.optimizer.zero_grad()
        if self.average:
            self.average.update(state.step, steps)

        state.step += 1
        entry = {"step": state.step, "loss": None, "learning_rate": config.learning_rate * share}
        state.history.append({"kind": "step", **entry})
        self.unchecked.append(torch.stack([loss, norm]))

    def perturbed(self) -> AbstractContextManager[None]:
        return awp(self.weights.values(), self.config.awp)

    def _awp_is_due(self, progress: float) -> bool:
        config = self.config
        has_begun = config.awp > 0 and progress >= config.awp_start
        return has_begun and self.state.step % config.awp_every == 0

    def _repeat_dropout(self) -> None:
        """Where the difference of two passes is magnified, it must come from AWP alone."""
        if self.config.awp_every > 1:
            torch.manual_seed(self.objective.seed("awp", self.state.step) ^ self.world.rank)

    def _perturbed_backward(self, batches: list[Any], size: int, passes: int) -> None:
        """Its difference from the clean pass also stands in for the steps that had no AWP."""
        every = self.config.awp_every
        if every > 1:
            # clean + (clean + every * (perturbed - clean))
            clean = [weight.grad for weight in self.weights.values() if weight.grad is not None]
            torch._foreach_mul_(clean, 2 - every)
        self._repeat_dropout()
        self._backward(batches, size, passes / every)

    def _backward(self, batches: list[Any], size: int, passes: float) -> torch.Tensor:
        """Adds to the gradients, and returns the loss."""
        total = torch.zeros((), device=self.hardware.device)
        share = torch.full_like(total, 1 / (size * passes))
        for batch in batches:
            total += self.run_pass(batch, share)
        return total / size

    def check(self) -> None:
        """Wait for the device, note the last steps' losses, and stop if one was not finite."""
        values = self.world.sum(torch.stack(self.unchecked).tolist())
        self.unchecked = []
        # In fp16 an overflow is routine: the scaler skips the step and lowers its scale.
        routine = self.state.scaler.get_scale() > 1
        for entry, (loss, norm) in zip(self.state.history[-len(values) :], values, strict=True):
            if not math.isfinite(loss):
                raise self._diverged("loss", entry["step"])
            if not (math.isfinite(norm) or routine):
                raise self._diverged("gradient", entry["step"])
            entry["loss"] = float(loss)
            self._call_back(entry)

    def fit(
        self,
        label: str,
        files: Files | None = None,
        validate: Callable[[], float | None] | None = None,
        watch: Callable[[float, "Trainer"], None] | None = None,
    ) -> int:
        """Leave the model with the weights to keep, and return their epoch.

        Without `files` nothing is saved. `validate` gives the held-out Pearson. After each step,
        `watch` gets the share of the steps that are done.
        """
        config, state, world = self.config, self.state, self.world
        epochs = [in_chunks(batches, config.accumulation) for batches in self.objective.epochs]
        bounds = [0, *accumulate(map(len, epochs))]
        steps = bounds[-1]
        if files and world.broadcast(files.checkpoint.exists()):
            load_checkpoint(files.checkpoint, state, world)
            log.info("%s: resuming after step %d of %d.", label, state.step, steps)

        files, saved, saving = files if world.is_main else None, time.monotonic(), 0.0
        with (
            closing(ProgressBar(label, state.step, steps)) as progress,
            deferred_interrupts() as stop,
        ):
            for epoch, (first, end) in enumerate(pairwise(bounds), 1):
                for batches in epochs[epoch - 1][state.step - first :]:
                    started = time.monotonic()
                    self.step(batches, steps)
                    ended, unsaved = state.step == end, time.monotonic() - saved
                    due = unsaved >= config.checkpoint_seconds
                    due |= ended and unsaved >= WORK_PER_SAVE * saving
                    stopping, due = world.sum([stop.is_set(), due and files is not None]) > 0
                    if ended or stopping or due or state.step % STEPS_BETWEEN_CHECKS == 0:
                        self.check()
                        progress.update(state.step, state.history[-1]["loss"])
                    state.seconds += time.monotonic() - started
                    if ended:
                        progress.epoch_ended(state.step, self._end_epoch(epoch, first, validate))
                        self._call_back(state.history[-1])
                    if files and (due or stopping):
                        started = time.monotonic()
                        if config.checkpoints:
                            save_checkpoint(files.checkpoint, state)
                        self._write_metrics(files)
                        saved, saving = time.monotonic(), time.monotonic() - started
                    if stopping:
                        raise KeyboardInterrupt
                    if watch:
                        watch(state.step / steps, self)
        if files:
            self._write_metrics(files)

        with torch.no_grad():
            tensors = state.tensors()
            for name, value in (state.best or state.averages).items():
                tensors[name].copy_(value)
        return (self._best_epoch() if state.best else None) or config.epochs

    def averaged(self) -> AbstractContextManager[None]:
        """For a while, the model has the weights that it would be saved with now."""
        return substituted(self.weights, self.state.averages)

    def _end_epoch(
        self, epoch: int, first: int, validate: Callable[[], float | None] | None
    ) -> str:
        state = self.state
        loss = fmean(entry["loss"] for entry in state.history[first - state.step :])
        entry = {"kind": "epoch", "epoch": epoch, "step": state.step, "loss": loss}
        state.history.append({**entry, "seconds": state.seconds, "pearson": None})
        summary = f"epoch {epoch} of {self.config.epochs}, loss {loss:.4f}"
        if validate is None:
            return summary
        with self.averaged():
            pearson = state.history[-1]["pearson"] = validate()
            if self.config.keep == "best" and self._best_epoch() == epoch:
                state.best = {
                    name: value.detach().to("cpu", copy=True)
                    for name, value in state.tensors().items()
                }
        return f"{summary}, Pearson {shown(pearson)} with one order"

    def _call_back(self, entry: dict[str, Any]) -> None:
        for callback in self.callbacks:
            callback(dict(entry))

    def _best_epoch(self) -> int | None:
        """An undefined Pearson is never the best."""
        scored = [entry for entry in self.state.history if entry.get("pearson") is not None]
        return int(max(scored, key=lambda entry: entry["pearson"])["epoch"]) if scored else None

    def _write_metrics(self, files: Files) -> None:
        if files.metrics:
            lines = (f"{json.dumps(entry)}\n" for entry in self.state.history)
            atomic.write_text(files.metrics, "".join(lines))

    def _diverged(self, what: str, step: int) -> TrainingFailedError:
        cause = "The learning rate is probably too high: lower --learning-rate."
        if self.hardware.precision != "fp32":
            cause = (
                f"Either {self.hardware.precision} overflowed (go on with --precision fp32), or "
                "the rate is too high (lower --learning-rate)."
            )
        return TrainingFailedError(
            "diverged",
            f"the {what} is not finite at step {step}, so training stopped; the last saved "
            f"state is untouched. {cause}",
        )


def _run_pass(
    objective: Objective[Any, Any],
    hardware: Hardware,
    scaler: torch.GradScaler,
    batch: Any,
    share: torch.Tensor,
) -> torch.Tensor:
    with hardware.autocast():
        loss = objective.loss(batch)
    scaler.scale(loss * share).backward()
    return loss.detach()


def in_chunks(items: list[Example], size: int) -> list[list[Example]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def seed_for(config: Config, fold: Fold, *purpose: object) -> int:
    return int(digest(config.seed, fold, *purpose), 16)


class ProgressBar:
    """A bar on a terminal, and a line now and then in a log."""

    def __init__(self, label: str, done: int, total: int) -> None:
        self.label, self.first, self.total = label, done, total
        self.started = self.last_line = time.monotonic()
        # The bars of workers would overwrite each other.
        has_terminal = sys.stderr.isatty() and multiprocessing.parent_process() is None
        self.bar = tqdm(
            desc=label,
            initial=done,
            total=total,
            leave=False,
            smoothing=0,
            disable=not (has_terminal and log.isEnabledFor(logging.INFO)),
            bar_format="{desc} {percentage:3.0f}% |{bar}| {remaining} left{postfix}",
        )

    def update(self, done: int, loss: float) -> None:
        if not self.bar.disable:
            self.bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
            self.bar.update(done - self.bar.n)
        elif time.monotonic() - self.last_line > LINE_SECONDS:
            self.last_line = time.monotonic()
            left = self.left(done)
            log.info("%s: step %d of %d, loss %.4f, %s", self.label, done, self.total, loss, left)

    def epoch_ended(self, done: int, summary: str) -> None:
        self.bar.clear()
        self.last_line = time.monotonic()
        log.info("%s: %s, %s", self.label, summary, self.left(done))

    def left(self, done: int) -> str:
        pace = (time.monotonic() - self.started) / max(done - self.first, 1)
        return f"{tqdm.format_interval(pace * (self.total - done))} left"

    def close(self) -> None:
        self.bar.close()


@contextmanager
def trackers(config: Config, name: str, is_main: bool) -> Iterator[list[Callback]]:
    """Passes the metrics to TensorBoard, MLflow or Weights & Biases, through accelerate."""
    if config.report_to == "none" or not is_main:
        yield []
        return
    extra(config.report_to)
    kind = extra("accelerate.tracking").LOGGER_TYPE_TO_CLASS[config.report_to]
    tracker = kind(name, LOGS) if kind.requires_logging_directory else kind(name)
    tracker.start()

    def report(entry: dict[str, Any]) -> None:
        keys = [key for key in ("loss", "learning_rate", "pearson") if entry.get(key) is not None]
        values = {f"{entry['kind']}/{key}": entry[key] for key in keys}
        tracker.log(values, step=entry["step"])

    try:
        tracker.store_init_configuration(config.recipe())
        yield [report]
    finally:
        tracker.finish()
