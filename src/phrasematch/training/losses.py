"""Losses over the rows of one batch, each as a sum, so that every row of a step counts equally."""

from collections.abc import Callable

import torch
from torch.nn import functional


def mse(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return functional.mse_loss(logits.sigmoid(), labels, reduction="sum")


def bce(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")


def pearson(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """One minus the batch's correlation, for each row, plus a little MSE.

    A correlation ignores level and scale. The MSE pins them, so that scores mean what labels mean
    and folds can be averaged. It is also all that one row, or equal labels, can teach.
    """
    scores = logits.sigmoid()
    x, y = scores - scores.mean(), labels - labels.mean()
    correlation = (x * y).mean() / (x.square().mean() * y.square().mean() + 1e-8).sqrt()
    return (1 - correlation) * len(labels) + mse(logits, labels)


LOSSES: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "mse": mse,
    "bce": bce,
    "pearson": pearson,
}
