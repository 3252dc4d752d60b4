"""One contender of `speed.py`. It answers each line that it reads with a line of figures.

An epoch's time is its number of steps times the mean step, from text or tokens to changed weights.
"""

import itertools
import json
import resource
import sys
import time

import pandas as pd
import torch
import transformers

from phrasematch import read_pairs
from phrasematch.data.contexts import read_titles
from phrasematch.data.groups import group_pairs
from phrasematch.model.scorer import Scorer
from phrasematch.runtime import hardware
from phrasematch.training.defaults import resolve
from phrasematch.training.fold import FineTuning, Split
from phrasematch.training.trainer import Trainer

PEER_BATCH = 32
WARM_STEPS = {"cpu": 2, "cuda": 6}
# Of the anchors, this share is scored in each turn.
SCORED = {"cpu": 1 / 40, "cuda": 1 / 8}


class Own:
    def __init__(self, pairs, config, machine):
        self.config, self.machine, self.scorer = config, machine, Scorer.pretrained(config)
        split = Split.of(pairs, read_titles(), "full", self.scorer.tokenizer)
        self.scorer.network.word_embeddings.requires_grad_(not config.freeze_embeddings)
        self.layers = self.scorer.network.layers
        objective = FineTuning(self.scorer, split, config, machine)
        self.trainer, self.batches = Trainer(objective, config, machine), objective.epochs[0]
        self.tokens = sum(row.length for batch in self.batches for row in batch)
        self.padded = len(self.batches) * objective.shape.rows * objective.shape.length

    def step(self, batch):
        self.trainer.step([batch], 10**6)

    def score(self, pairs):
        """As `predict` does: in float32, with the preset's orders."""
        self.scorer.predict(group_pairs(pairs, read_titles()), self.config.orders)


class Peer:
    """Stock CrossEncoder, in the step that its trainer takes, and in our precision."""

    def __init__(self, pairs, config, machine):
        from sentence_transformers import CrossEncoder
        from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss

        options = {"dtype": torch.float32, "ignore_mismatched_sizes": True}
        device, self.machine = str(machine.device), machine
        self.model = CrossEncoder(
            config.backbone, num_labels=1, device=device, model_kwargs=options
        )
        self.loss, self.layers = (
            BinaryCrossEntropyLoss(self.model),
            self.model.model.base_model.encoder.layer,
        )
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-6, fused=True)
        rows = pairs.sample(frac=1, random_state=0)
        self.batches = [rows[at : at + PEER_BATCH] for at in range(0, len(rows), PEER_BATCH)]
        found = self.model.tokenizer(*self.texts(rows))["input_ids"]
        lengths = pd.Series(map(len, found)).groupby(lambda row: row // PEER_BATCH)
        self.tokens, self.padded = lengths.sum().sum(), (lengths.max() * lengths.size()).sum()

    def texts(self, pairs):
        return [list(pairs.anchor + " [SEP] " + pairs.title), list(pairs.target)]

    def step(self, batch):
        self.model.train()
        labels = torch.tensor(batch.score.tolist(), device=self.machine.device)
        with self.machine.autocast():
            loss = self.loss(self.texts(batch), labels)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def score(self, pairs):
        self.model.predict(list(zip(*self.texts(pairs), strict=True)), show_progress_bar=False)


def now():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def matmul_rate(machine, repeats=3):
    size = 8192 if machine.device.type == "cuda" else 2048
    dtype = hardware.DTYPES[machine.precision]
    one, other, product = torch.randn(3, size, size, device=machine.device, dtype=dtype)
    torch.mm(one, other, out=product)
    start = now()
    for _ in range(repeats):
        torch.mm(one, other, out=product)
    return repeats * 2 * size**3 / (now() - start)


def timed(contender, batches, seconds, scored, machine):
    steps, start = 0, now()
    while steps < 2 or time.perf_counter() - start < seconds:
        contender.step(next(batches))
        steps += 1
    step = (now() - start) / steps
    epoch, start = step * len(contender.batches), now()
    contender.score(scored)
    scoring = now() - start
    # Only the layers' products on real tokens count as useful, forwards and backwards.
    weights = sum(w.numel() for layer in contender.layers for w in layer.parameters() if w.ndim > 1)
    return {
        "step, ms": 1000 * step,
        "epoch, s": epoch,
        "real tokens, %": 100 * contender.tokens / contender.padded,
        "share of the matmul rate, %": 600
        * weights
        * contender.tokens
        / epoch
        / matmul_rate(machine),
        "pairs a second": len(scored) / scoring,
    }


def main():
    name, table, preset, backbone, device, precision, seconds = sys.argv[1:]
    answers, sys.stdout = sys.stdout, sys.stderr
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    settings = {"backbone": backbone} if backbone else {}
    settings |= {"compile": name == "compiled"} if name in ("eager", "compiled") else {}
    config, machine = resolve(preset, settings)[0], hardware.set_up(device, precision, 0)
    pairs = read_pairs(table, labelled=True).assign(title=pd.read_csv(table).title)
    contender = (Peer if name == "peer" else Own)(pairs, config, machine)
    batches, parts = itertools.cycle(contender.batches), itertools.count()
    part_of_row = pd.factorize(pairs.anchor)[0] % round(1 / SCORED[device])
    for line in sys.stdin:
        figures, start = {}, now()
        if line == "warm up\n":
            for _ in range(WARM_STEPS[device]):
                contender.step(next(batches))
            figures["first steps, s"] = now() - start
            contender.score(pairs[:50])
            on_gpu = torch.cuda.max_memory_reserved() / 2**20 if device == "cuda" else 0
            figures["peak memory, MiB"] = on_gpu or resource.getrusage(0).ru_maxrss / 1024
        elif line == "time\n":
            scored = pairs[part_of_row == next(parts)]
            figures = timed(contender, batches, float(seconds), scored, machine)
        print(json.dumps(figures), file=answers, flush=True)


if __name__ == "__main__":
    main()
