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

import torch

from phrasematch import atomic
from phrasematch.metrics import shown
from phrasematch.model.batches import collate
from phrasematch.training.checkpoints import State, load_checkpoint, save_checkpoint
from phrasematch.training.interrupts import deferred_interrupts
from phrasematch.training.learner import Labelled, Learner
from phrasematch.training.plan import Plan, Step
from phrasematch.training.progress import Progress
from phrasematch.training.techniques import substituted

log = logging.getLogger(__name__)


@dataclass
class Loop:
    learner: Learner
    plan: Plan
    labels: torch.Tensor
    padding: int
    validate: Callable[[], float | None] | None
    """Pearson on the held-out fold, if there is one."""
    checkpoint: Path
    metrics: Path

    def run(self, label: str) -> tuple[int, float]:
        """Leave the network with the weights to keep. Returns their epoch, and the seconds."""
        config = self.plan.config
        # Epochs differ in their number of steps, and the schedule needs the exact total.
        bounds = [0, *accumulate(len(self.plan.epoch(epoch)) for epoch in range(config.epochs))]
        steps, state = bounds[-1], State()
        if self.checkpoint.exists():
            state = load_checkpoint(self.checkpoint, self.learner)
            log.info("%s: resuming after step %d of %d.", label, state.step, steps)

        saved = time.monotonic()
        with closing(Progress(label, state.step, steps)) as progress, deferred_interrupts() as stop:
            for epoch, (first, end) in enumerate(pairwise(bounds)):
                for step in self.plan.epoch(epoch)[state.step - first :]:
                    progress.update(state.step + 1, self._step(step, state, steps))
                    if state.step == end:
                        progress.epoch_ended(state.step, self._end_epoch(state, epoch + 1, first))
                    due = time.monotonic() - saved >= config.checkpoint_seconds
                    if due or state.step == end or stop.is_set():
                        save_checkpoint(self.checkpoint, self.learner, state)
                        self._write_metrics(state)
                        saved = time.monotonic()
                    if stop.is_set():
                        raise KeyboardInterrupt
        self._write_metrics(state)

        with torch.no_grad():
            for name, value in (state.best or self._averaged()).items():
                self.learner.weights[name].copy_(value)
        picked = _best_epoch(state) if state.best else None
        return picked or config.epochs, state.seconds

    def _step(self, step: Step, state: State, steps: int) -> float:
        started = time.perf_counter()
        torch.manual_seed(self.plan.seed("step", state.step))
        report = self.learner.step(self._labelled(step), state.step, steps)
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
        with substituted(weights, self._averaged()):
            pearson = state.history[-1]["pearson"] = self.validate()
            if config.keep == "best" and _best_epoch(state) == epoch:
                state.best = {n: w.detach().to("cpu", copy=True) for n, w in weights.items()}
        return f"{summary}, Pearson {shown(pearson)} with one order"

    def _averaged(self) -> dict[str, torch.Tensor]:
        return self.learner.ema.average if self.learner.ema else {}

    def _write_metrics(self, state: State) -> None:
        atomic.write_text(self.metrics, "".join(f"{json.dumps(e)}\n" for e in state.history))


def _best_epoch(state: State) -> int | None:
    """An undefined Pearson is never the best."""
    scored = [entry for entry in state.history if entry.get("pearson") is not None]
    return int(max(scored, key=lambda entry: entry["pearson"])["epoch"]) if scored else None
