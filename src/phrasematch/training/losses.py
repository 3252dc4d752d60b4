"""Losses over the slots of one batch, each as a sum, so that a pair counts the same in any batch.

An empty slot has a weight of 0. An auxiliary task is a module whose `loss` gets the batch, its
pairs, the network's output and the route that it took. Only the ratings' head is saved.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from phrasematch.config import Config
from phrasematch.errors import PhraseMatchError
from phrasematch.features.batches import NO_PAIR, Batch
from phrasematch.features.clues import OTHER, UNSEEN
from phrasematch.model.encoder import Route
from phrasematch.model.network import Output, target_tokens
from phrasematch.model.scorer import Scorer

UNRATED = -1
MASKED_SHARE = 0.15
MASK_TOKENS = ("[MASK]", "<mask>", "<mask_2>", "<extra_id_0>")

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]
PairLoss = Callable[..., Tensor]
"""A user's own: from scores and labels to a loss for each pair.

It also gets `groups` and `mask` if it names them, and with the mask it may return their mean.
"""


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


def parameters_of(function: Callable[..., object]) -> set[str]:
    try:
        return set(inspect.signature(getattr(function, "forward", function)).parameters)
    except ValueError:  # a built-in
        return set()


def own_total(
    own: PairLoss, logits: Tensor, labels: Tensor, weights: Tensor, groups: Tensor
) -> Tensor:
    """`groups` has the number of each slot's group, or NO_PAIR."""
    offered = {"groups": groups, "mask": groups != NO_PAIR}
    asked = {name: offered[name] for name in parameters_of(own) & offered.keys()}
    loss = own(logits.sigmoid(), labels, **asked)
    # Without the mask, one number would have counted the empty slots.
    shapes = [labels.shape, ()] if "mask" in asked else [labels.shape]
    if not isinstance(loss, Tensor) or loss.shape not in shapes:
        raise PhraseMatchError(
            'your loss must give a tensor with a value for each pair, as reduction="none" does, '
            "or take an argument `mask` and give one number."
        )
    return (weights * loss).sum()


LOSSES: dict[str, Loss] = {
    "mse": mse,
    "bce": bce,
    "pearson": pearson,
}


class Ratings(nn.Linear):
    """Tells Google's finer classes apart, such as an antonym from a part of the anchor."""

    classes: Tensor

    def __init__(self, scorer: Scorer, classes: Tensor, share: float) -> None:
        super().__init__(3 * scorer.network.pooling.width, int(classes.max()) + 1)
        self.register_buffer("classes", classes)
        self.share = share

    def loss(self, _: Batch[Tensor], pairs: Tensor, output: Output, __: Route) -> Tensor:
        logits = self(output.features).flatten(0, 1).float()
        wanted = self.classes[pairs].masked_fill(pairs == NO_PAIR, UNRATED).flatten()
        total = functional.cross_entropy(logits, wanted, ignore_index=UNRATED, reduction="sum")
        return self.share * total


class TokenScores(nn.Linear):
    """Asks each token for its target's label. Under a mean alone, one token can do all the work."""

    labels: Tensor
    weights: Tensor

    def __init__(self, scorer: Scorer, labels: Tensor, weights: Tensor, share: float) -> None:
        super().__init__(scorer.network.backbone.config.hidden_size, 1)
        self.register_buffer("labels", labels)
        self.register_buffer("weights", weights)
        self.scorer, self.share = scorer, share

    def loss(self, batch: Batch[Tensor], pairs: Tensor, output: Output, _: Route) -> Tensor:
        with torch.autocast(pairs.device.type, enabled=False):
            logits = self(self.scorer.network.final_states(output.layers))[..., 0]
            member = target_tokens(batch.inputs)
            labels = (member * self.labels[pairs][..., None]).sum(dim=1)
            weights = (member * self.weights[pairs][..., None]).sum(dim=1)
            # Less the labels' own entropy, which would hide the progress in the logged loss.
            least: Tensor = weights * (torch.special.entr(labels) + torch.special.entr(1 - labels))
            return self.share * (bce(logits, labels, weights) - least.sum())


class MaskedWords(nn.Sequential):
    """A second pass, without the marks, clues and links, which would give the words away."""

    specials: Tensor

    def __init__(self, scorer: Scorer, share: float) -> None:
        table, tokenizer = scorer.network.word_embeddings, scorer.tokenizer
        hidden, width = scorer.network.backbone.config.hidden_size, table.embedding_dim
        super().__init__(nn.Linear(hidden, width), nn.GELU(), nn.LayerNorm(width))
        self.scorer, self.share = scorer, share
        self.register_buffer("specials", torch.tensor(tokenizer.specials))
        mask_ids = [at for at in map(tokenizer.backend.token_to_id, MASK_TOKENS) if at is not None]
        self.mask_id = mask_ids[0] if mask_ids else tokenizer.specials.unknown
        # Logits start with a spread of about 1, whatever the size of the embeddings.
        self.scale = 1 / float(table.weight.detach().norm(dim=1).mean())

    def loss(self, batch: Batch[Tensor], pairs: Tensor, _: Output, route: Route) -> Tensor:
        network, inputs = self.scorer.network, batch.inputs
        table, ids = network.word_embeddings, inputs.ids.clamp(min=0)
        words = (inputs.ids >= 0) & (ids[..., None] != self.specials).all(dim=2)
        # A fixed number of places is drawn, and those that hold no word count for nothing.
        count = math.ceil(MASKED_SHARE * ids.numel())
        places = torch.rand(ids.numel(), device=ids.device).topk(count).indices
        chosen = words & torch.zeros_like(words).flatten().index_fill(0, places, True).view_as(
            words
        )
        plain = inputs._replace(links=inputs.links.masked_fill(inputs.links != UNSEEN, OTHER))
        shown = table(ids.masked_fill(chosen, self.mask_id))
        states = network.final_states(network.encode(shown, replace(batch, inputs=plain), route))
        logits = self.scale * self(states.flatten(0, 1)[places]) @ table.weight.T
        each = functional.cross_entropy(logits.float(), ids.flatten()[places], reduction="none")
        counts = chosen.flatten()[places]
        return (
            self.share
            * (pairs != NO_PAIR).sum()
            * (each * counts).sum()
            / counts.sum().clamp(min=1)
        )


def auxiliary_tasks(
    scorer: Scorer, labels: Tensor, weights: Tensor, ratings: Tensor, config: Config
) -> dict[str, nn.Module]:
    """By the names that their weights have in a checkpoint."""
    tasks: dict[str, nn.Module] = {}
    if config.token_weight:
        tasks["tokens"] = TokenScores(scorer, labels, weights, config.token_weight)
    if config.rating_weight:
        tasks["ratings"] = Ratings(scorer, ratings, config.rating_weight)
    if config.mlm_weight:
        tasks["masked_words"] = MaskedWords(scorer, config.mlm_weight)
    return tasks
