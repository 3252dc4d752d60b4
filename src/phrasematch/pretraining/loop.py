"""The loop of pretraining, which resumes as fine-tuning does."""

import logging
import random
import time
from contextlib import closing
from pathlib import Path
from statistics import fmean

import torch
from torch.nn.utils.rnn import pad_sequence

from phrasematch.config import Config
from phrasematch.data.text import digest
from phrasematch.hardware import Hardware
from phrasematch.model.batches import by_token_budget
from phrasematch.pretraining.objectives import Objective, Text
from phrasematch.pretraining.passages import Passage, drawn_mask
from phrasematch.training.checkpoints import State, load_checkpoint, save_checkpoint
from phrasematch.training.interrupts import deferred_interrupts
from phrasematch.training.progress import Progress
from phrasematch.training.stepper import Stepper

log = logging.getLogger(__name__)

LABEL = "pretraining"


class Pretrainer(Stepper):
    def __init__(
        self, objective: Objective, config: Config, hardware: Hardware, padding: int, share: float
    ) -> None:
        self.objective, self.padding, self.share = objective.to(hardware.device), padding, share
        groups = [
            {
                "params": [weight],
                "peak": config.head_learning_rate
                if weight in objective.new
                else config.learning_rate,
                "weight_decay": config.weight_decay * (weight.ndim > 1),
            }
            for weight in objective.parameters()
        ]
        optimiser = torch.optim.AdamW(groups, eps=1e-6, fused=True)
        super().__init__(dict(objective.named_parameters()), optimiser, config, hardware)

    def held_out_loss(self, passages: list[Passage]) -> float:
        """Under the same masks each time."""
        self.objective.eval()
        batches = self._batches(passages, "held out")
        with torch.no_grad():
            losses = [
                float(self._losses(batch, "held out", at)[1]) for at, batch in enumerate(batches)
            ]
        return fmean(losses, [sum(len(passage.ids) for passage in batch) for batch in batches])

    def run(self, passages: list[Passage], checkpoint: Path) -> None:
        epochs = range(self.config.epochs)
        steps = [batch for epoch in epochs for batch in self._batches(passages, epoch)]
        state, saved = State(), time.monotonic()
        if checkpoint.exists():
            state = load_checkpoint(checkpoint, self)
            log.info("%s: resuming after step %d of %d.", LABEL, state.step, len(steps))
        self.objective.train()
        with (
            closing(Progress(LABEL, state.step, len(steps))) as progress,
            deferred_interrupts() as stop,
        ):
            for batch in steps[state.step :]:
                loss, own = self._losses(batch, "step", state.step)
                self.scaler.scale(loss).backward()
                self.apply(loss.item(), state.step, len(steps))
                state.step += 1
                progress.update(state.step, own.item())
                stopping = stop.is_set()
                if stopping or time.monotonic() - saved >= self.config.checkpoint_seconds:
                    save_checkpoint(checkpoint, self, state)
                    saved = time.monotonic()
                if stopping:
                    raise KeyboardInterrupt

    def _batches(self, passages: list[Passage], occasion: object) -> list[list[Passage]]:
        chance = random.Random(digest(self.config.seed, occasion))
        shuffled = chance.sample(passages, len(passages))
        batches = by_token_budget(shuffled, self.config.batch_tokens)
        return chance.sample(batches, len(batches))

    def _losses(self, batch: list[Passage], *occasion: object) -> tuple[torch.Tensor, torch.Tensor]:
        seed = int(digest(self.config.seed, *occasion), 16)
        torch.manual_seed(seed)
        chance = random.Random(seed)
        ids = [torch.from_numpy(passage.ids).long() for passage in batch]
        chosen = [torch.from_numpy(drawn_mask(passage, self.share, chance)) for passage in batch]
        padded = (
            pad_sequence(ids, True, self.padding),
            pad_sequence([torch.ones_like(row) for row in ids], True),
            pad_sequence(chosen, True),
        )
        with self.hardware.autocast():
            loss, own = self.objective(Text(*(part.to(self.hardware.device) for part in padded)))
        return loss, own
