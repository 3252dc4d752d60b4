"""Parts of the eighth-placed recipe that the product lacks, for `sweep.py` to measure."""

from contextlib import contextmanager

import torch
from torch.nn import functional

from phrasematch.features.batches import Row, Shape
from phrasematch.model.network import Network, target_tokens
from phrasematch.training.fold import FineTuning
from phrasematch.training.trainer import Trainer


class TokenNetwork(Network):
    """Every token has a score, and a target's is the mean of its tokens'."""

    def forward(self, batch, *others):
        output, member = super().forward(batch, *others), target_tokens(batch.inputs)
        states, linear = output.layers[-1].float(), self.head.linear
        with torch.autocast(states.device.type, enabled=False):
            tokens = states @ linear.weight[:, : states.shape[2]].T + linear.bias
            scores = (member @ tokens.sigmoid())[..., 0] / member.sum(dim=2).clamp(min=1)
        return output._replace(logits=scores.logit(1e-6)[None], features=tokens[..., 0])


class Objective(FineTuning):
    def __init__(self, scorer, *others, token_loss=False, groups_per_step=0):
        self.token_loss, self.groups_per_step = token_loss, groups_per_step
        if token_loss:
            scorer.network.__class__ = TokenNetwork
        super().__init__(scorer, *others)

    def _in_one_shape(self, epochs, generators):
        if not (size := self.groups_per_step):
            return super()._in_one_shape(epochs, generators)
        steps = [[each[at : at + size] for at in range(0, len(each), size)] for each in epochs]
        epochs = [[[Row(s, sum(one.length for one in s))] for s in each] for each in steps]
        rows = [row for each in epochs for [row] in each]
        shape = Shape.holding(rows)
        self.shape = shape._replace(rows=1, length=-(-shape.length // 8) * 8)
        self.pairs_per_token = self.size(rows) / sum(row.length for row in rows)
        return epochs

    def collate(self, batch):
        if self.groups_per_step and not self.static:  # most rows are far shorter than the longest
            shape = Shape.holding(batch)
            self.shape = shape._replace(length=-(-shape.length // 8) * 8)
        return super().collate(batch)

    def loss(self, batch):
        if not self.token_loss:
            return super().loss(batch)
        logits = self.network(batch.batch, self.route).features
        member = target_tokens(batch.batch.inputs)
        labels, real = (member * self.labels[batch.pairs][..., None]).sum(dim=1), member.sum(dim=1)
        total = functional.binary_cross_entropy_with_logits(logits, labels, real, reduction="sum")
        return total / real.sum() * (batch.pairs >= 0).sum()


class Adversary(Trainer):
    """`awp_clamp` bounds each weight's move by a share of itself, and moves the norms' gains too.

    With `awp_alone`, the step forgets the clean pass's gradient.
    """

    def __init__(self, *given, awp_clamp=0.0, awp_alone=False):
        super().__init__(*given)
        self.clamp, self.alone, self.originals = awp_clamp, awp_alone, {}

    @contextmanager
    def perturbed(self):
        with self.clamped() if self.clamp else super().perturbed():
            if self.alone:
                self.state.optimizer.zero_grad()
            yield
        if self.alone:  # the trainer halves each pass's gradient
            torch._foreach_mul_([w.grad for w in self.weights.values() if w.grad is not None], 2)

    @contextmanager
    def clamped(self):
        moved = {n: w for n, w in self.weights.items() if "weight" in n and w.grad is not None}
        self.originals = self.originals or {n: torch.empty_like(w) for n, w in moved.items()}
        with torch.no_grad():
            for name, weight in moved.items():  # one at a time, while it is in the cache
                self.originals[name].copy_(weight)
                move = weight.grad * (self.config.awp * weight.norm() / (weight.grad.norm() + 1e-6))
                bound = weight.abs().mul_(self.clamp)
                weight += move.clamp_max_(bound).clamp_min_(bound.neg_())
        yield
        for name, weight in moved.items():
            weight.detach().copy_(self.originals[name])
