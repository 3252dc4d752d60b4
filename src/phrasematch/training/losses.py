"""Losses over the slots of one batch, each as a sum, so that a pair counts the same in any batch.

An empty slot has a weight of 0.
"""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from phrasematch.errors import PhraseMatchError

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]
PairLoss = Callable[[Tensor, Tensor], Tensor]
"""A user's own: from scores and labels to a loss for each pair."""


def mse(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    return (weights * (logits.sigmoid() - labels).square()).sum()


def bce(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, labels, weights, reduction="sum")


def pearson(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """One minus the batch's correlation, for each pair, plus a little MSE.

    A correlation ignores level and scale. The MSE pins them, so that scores mean what labels mean
    and folds can be averaged. It is also all that one pair, or equal labels, can teach.
    """
    scores, shares = logits.sigmoid(), weights / weights.sum().clamp(min=1e-30)

    def mean(values: Tensor) -> Tensor:
        return (shares * values).sum()

    x, y = scores - mean(scores), labels - mean(labels)
    correlation = mean(x * y) / (mean(x * x) * mean(y * y) + 1e-8).sqrt()
    return (1 - correlation) * weights.sum() + mse(logits, labels, weights)


def summed(own: PairLoss) -> Loss:
    def loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        each = own(logits.sigmoid(), labels)
        if getattr(each, "shape", None) != labels.shape:
            raise PhraseMatchError(
                'your loss must give a tensor with a value for each pair, as reduction="none" does.'
            )
        return (weights * each).sum()

    return loss


LOSSES: dict[str, Loss] = {
    "mse": mse,
    "bce": bce,
    "pearson": pearson,
}
