"""The training loop of one fold."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch

from phrasematch import atomic
from phrasematch.metrics import shown
from phrasematch.model.network import collate
from phrasematch.training.checkpoints import State, load_checkpoint, save_checkpoint
from phrasematch.training.interrupts import deferred_interrupts
from phrasematch.training.learner import Labelled, Learner
from phrasematch.training.plan import Plan, Step
from phrasematch.training.progress import Progress

log = logging.getLogger(__name__)


class Files(NamedTuple):
    checkpoint: Path
    metrics: Path


@dataclass
class Loop:
    learner: Learner
    plan: Plan
    labels: torch.Tensor
    padding: int
    validate: Callable[[], float | None] | None
    """Pearson on the held-out fold, if there is one."""
    files: Files | None
    """None keeps nothing, as in a search's trial."""

    def run(self, label: str, watch: Callable[[float], None] | None = None) -> tuple[int, float]:
        """Leave the network with the weights to keep. Returns their epoch, and the seconds.

        After each step, `watch` gets the share of the steps that are done.
        """
        config, team = self.plan.config, self.learner.team
        # Epochs differ in their number of steps, and the schedule needs the exact total.
        bounds = [0, *accumulate(len(self.plan.epoch(epoch)) for epoch in range(config.epochs))]
        steps, state = bounds[-1], State()
        if self.files and team.from_leader(self.files.checkpoint.exists()):
            state = load_checkpoint(self.files.checkpoint, self.learner)
            log.info("%s: resuming after step %d of %d.", label, state.step, steps)

        saved = time.monotonic()
        with closing(Progress(label, state.step, steps)) as progress, deferred_interrupts() as stop:
            for epoch, (first, end) in enumerate(pairwise(bounds)):
                for step in self.plan.epoch(epoch)[state.step - first :]:
                    progress.update(state.step + 1, self._step(step, state, steps))
                    if state.step == end:
                        progress.epoch_ended(state.step, self._end_epoch(state, epoch + 1, first))
                    stopping = team.sum(int(stop.is_set())) > 0
                    due = time.monotonic() - saved >= config.checkpoint_seconds
                    if self.files and team.leads and (due or state.step == end or stopping):
                        save_checkpoint(self.files.checkpoint, self.learner, state)
                        _write_metrics(self.files.metrics, state)
                        saved = time.monotonic()
                    if stopping:
                        raise KeyboardInterrupt
                    if watch:
                        watch(state.step / steps)
        if self.files and team.leads:
            _write_metrics(self.files.metrics, state)

        with torch.no_grad():
            for name, value in (state.best or self.learner.averages).items():
                self.learner.weights[name].copy_(value)
        picked = _best_epoch(state) if state.best else None
        return picked or config.epochs, state.seconds

    def _step(self, step: Step, state: State, steps: int) -> float:
        started, team = time.perf_counter(), self.learner.team
        torch.manual_seed(self.plan.seed("step", state.step) ^ team.rank)
        report = self.learner.step(self._labelled(team.share(step)), state.step, steps)
        state.step += 1
        state.seconds += time.perf_counter() - started
        state.history.append({"kind": "step", "step": state.step, **report._asdict()})
        return report.loss

    def _labelled(self, step: Step) -> list[Labelled]:
        device = self.learner.hardware.device
        batches = [collate(sequences, self.padding, device) for sequences in step]
        return [(batch, self.labels[batch.pairs].to(device)) for batch in batches]

    def _end_epoch(self, state: State, epoch: int, first_step: int) -> str:
        config, weights = self.plan.config, self.learner.weights
        loss = fmean(entry["loss"] for entry in state.history[first_step - state.step :])
        entry = {"kind": "epoch", "epoch": epoch, "step": state.step, "loss": loss}
        state.history.append({**entry, "seconds": state.seconds, "pearson": None})
        summary = f"epoch {epoch} of {config.epochs}, loss {loss:.4f}"
        if self.validate is None:
            return summary
        with self.learner.averaged():
            pearson = state.history[-1]["pearson"] = self.validate()
            if config.keep == "best" and _best_epoch(state) == epoch:
                state.best = {n: w.detach().to("cpu", copy=True) for n, w in weights.items()}
        return f"{summary}, Pearson {shown(pearson)} with one order"


def _write_metrics(path: Path, state: State) -> None:
    atomic.write_text(path, "".join(f"{json.dumps(entry)}\n" for entry in state.history))


def _best_epoch(state: State) -> int | None:
    """An undefined Pearson is never the best."""
    scored = [entry for entry in state.history if entry.get("pearson") is not None]
    return int(max(scored, key=lambda entry: entry["pearson"])["epoch"]) if scored else None
