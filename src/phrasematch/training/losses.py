"""Losses over the slots of one batch. They are summed, so that a pair counts the same in any.

An empty slot has a weight of 0. An auxiliary task is a module whose `loss` gets the batch, its
pairs, the network's output and the route that it took. Only the ratings' head is saved.
"""

import copy
import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from phrasematch import parts
from phrasematch.config import Config
from phrasematch.errors import PhraseMatchError
from phrasematch.features.batches import NO_PAIR, Batch
from phrasematch.features.clues import OTHER, UNSEEN
from phrasematch.model.encoder import Route
from phrasematch.model.network import NetworkOutput, target_tokens
from phrasematch.model.scorer import Scorer

UNRATED = -1
MASKED_SHARE = 0.15


def mse(scores: Tensor, labels: Tensor) -> Tensor:
    return (scores - labels).square()


def bce(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")


def pearson(scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """One minus the batch's correlation, for each pair, plus a little MSE.

    A correlation ignores level and scale. The MSE pins them, so that scores mean what labels mean
    and folds can be averaged. It is also all that one pair, or equal labels, can teach.
    """
    shares = weights / weights.sum().clamp(min=1e-30)

    def mean(values: Tensor) -> Tensor:
        return (shares * values).sum()

    x, y = scores - mean(scores), labels - mean(labels)
    correlation = mean(x * y) / (mean(x * x) * mean(y * y) + 1e-8).sqrt()
    return 1 - correlation + mse(scores, labels)


class Loss(nn.Module):
    """The setting `loss`, built in or the user's, as a weighted sum over a batch."""

    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__()
        function: Any = parts.find("loss", name)
        if isinstance(function.func, type):
            function = function()
        elif isinstance(function.func, nn.Module):  # what it learns must not reach the next fold
            function = copy.deepcopy(function.func)
        if type(function).__module__.startswith("torch.nn."):
            function.reduction = "none"  # or the rows' weights would not count
        self.function = function
        self.to(device)

        arguments = parts.parameters_of(function)
        inner = getattr(function, "func", function)
        self.takes_logits = (
            arguments[:1] == ["logits"]
            or isinstance(inner, nn.BCEWithLogitsLoss)
            or inner is functional.binary_cross_entropy_with_logits
        )
        self.extras = list(parts.asked_for(function, groups=0, mask=0, weights=0))
        self.options = parts.asked_for(function, reduction="none")
        # One number from a function that is not told of empty slots would count them too.
        self.needs_real_pairs = "mask" not in self.extras and self._gives_one_number(device)

    def forward(self, logits: Tensor, labels: Tensor, weights: Tensor, groups: Tensor) -> Tensor:
        """`groups` has the number of each slot's group, or NO_PAIR."""
        if self.needs_real_pairs:
            real = groups != NO_PAIR
            logits, labels, weights, groups = (
                logits[real],
                labels[real],
                weights[real],
                groups[real],
            )
        return (weights * self._values(logits, labels, weights, groups)).sum()

    def _values(self, logits: Tensor, labels: Tensor, weights: Tensor, groups: Tensor) -> Tensor:
        offered = {"groups": groups, "mask": groups != NO_PAIR, "weights": weights}
        extras = {name: offered[name] for name in self.extras}
        predictions = logits if self.takes_logits else logits.sigmoid()
        values = self.function(predictions, labels, **extras, **self.options)
        if not isinstance(values, Tensor) or values.shape not in (labels.shape, ()):
            raise PhraseMatchError(
                "your loss must give a tensor with a value for each pair, or with one number."
            )
        return values

    def _gives_one_number(self, device: torch.device) -> bool:
        places = torch.arange(6, device=device).view(2, 3)
        logits, labels = (places / 3 - 1).requires_grad_(), places / 5
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            return self._values(logits, labels, torch.ones_like(labels), places // 3).ndim == 0


class Ratings(nn.Linear):
    """Tells Google's finer classes apart, such as an antonym from a part of the anchor."""

    classes: Tensor

    def __init__(self, scorer: Scorer, classes: Tensor, share: float) -> None:
        super().__init__(3 * scorer.network.phrase_width, int(classes.max()) + 1)
        self.register_buffer("classes", classes)
        self.share = share

    def loss(self, _: Batch[Tensor], pairs: Tensor, output: NetworkOutput, __: Route) -> Tensor:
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

    def loss(self, batch: Batch[Tensor], pairs: Tensor, output: NetworkOutput, _: Route) -> Tensor:
        with torch.autocast(pairs.device.type, enabled=False):
            logits = self(self.scorer.network.final_states(output.layers))[..., 0]
            member = target_tokens(batch.inputs)
            labels = (member * self.labels[pairs][..., None]).sum(dim=1)
            weights = (member * self.weights[pairs][..., None]).sum(dim=1)
            # Less the labels' own entropy, which would hide the progress in the logged loss.
            least: Tensor = torch.special.entr(labels) + torch.special.entr(1 - labels)
            return self.share * (weights * (bce(logits, labels) - least)).sum()


class MaskedWordsLoss(nn.Sequential):
    """A second pass, without the marks, clues and links, which would give the words away."""

    specials: Tensor

    def __init__(self, scorer: Scorer, share: float) -> None:
        table, tokenizer = scorer.network.word_embeddings, scorer.tokenizer
        hidden, width = scorer.network.backbone.config.hidden_size, table.embedding_dim
        super().__init__(nn.Linear(hidden, width), nn.GELU(), nn.LayerNorm(width))
        self.scorer, self.share = scorer, share
        self.register_buffer("specials", torch.tensor(tokenizer.specials))
        mask_id = tokenizer.mask_id
        self.mask_id = tokenizer.specials.unknown if mask_id is None else mask_id
        # Logits start with a spread of about 1, whatever the size of the embeddings.
        self.scale = 1 / float(table.weight.detach().norm(dim=1).mean())

    def loss(self, batch: Batch[Tensor], pairs: Tensor, _: NetworkOutput, route: Route) -> Tensor:
        network, inputs = self.scorer.network, batch.inputs
        table, ids = network.word_embeddings, inputs.ids.clamp(min=0)
        words = (inputs.ids >= 0) & (ids[..., None] != self.specials).all(dim=2)
        # A fixed number of places is drawn, and those that hold no word count for nothing.
        count = math.ceil(MASKED_SHARE * ids.numel())
        places = torch.rand(ids.numel(), device=ids.device).topk(count).indices
        drawn = torch.zeros_like(words).flatten().index_fill(0, places, True)
        chosen = words & drawn.view_as(words)
        plain = inputs._replace(links=inputs.links.masked_fill(inputs.links != UNSEEN, OTHER))
        shown = table(ids.masked_fill(chosen, self.mask_id))
        states = network.final_states(network.encode(shown, replace(batch, inputs=plain), route))
        logits = self.scale * self(states.flatten(0, 1)[places]) @ table.weight.T
        losses = functional.cross_entropy(logits.float(), ids.flatten()[places], reduction="none")
        counts = chosen.flatten()[places]
        mean_loss = (losses * counts).sum() / counts.sum().clamp(min=1)
        return self.share * (pairs != NO_PAIR).sum() * mean_loss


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
        tasks["masked_words"] = MaskedWordsLoss(scorer, config.mlm_weight)
    return tasks
