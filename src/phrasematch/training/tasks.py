"""Further tasks that a network learns beside the score. Only the ratings' head is saved with it.

A task's `loss` gets the batch, its pairs, the network's output and the route that it took, and is
a sum over the pairs, as the losses are.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from phrasematch.config import Config
from phrasematch.features.batches import NO_PAIR, Batch
from phrasematch.features.clues import OTHER, UNSEEN
from phrasematch.model.encoder import Route
from phrasematch.model.network import Output
from phrasematch.model.scorer import Scorer
from phrasematch.training.split import UNRATED, Split

MASKED_SHARE = 0.15
MASK_TOKENS = ("[MASK]", "<mask>", "<mask_2>", "<extra_id_0>")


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


class MaskedWords(nn.Sequential):
    """A second pass, without the marks, clues and links, which would give the words away."""

    specials: Tensor

    def __init__(self, scorer: Scorer, share: float) -> None:
        table, tokenizer = scorer.network.word_embeddings, scorer.tokenizer
        hidden, width = scorer.network.backbone.config.hidden_size, table.embedding_dim
        super().__init__(nn.Linear(hidden, width), nn.GELU(), nn.LayerNorm(width))
        self.scorer, self.share = scorer, share
        self.register_buffer("specials", torch.tensor(tokenizer.specials))
        found = [at for at in map(tokenizer.backend.token_to_id, MASK_TOKENS) if at is not None]
        self.mask_id = found[0] if found else tokenizer.specials.unknown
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


def further_tasks(scorer: Scorer, split: Split, config: Config) -> dict[str, nn.Module]:
    """By the names that their weights have in a checkpoint."""
    tasks: dict[str, nn.Module] = {}
    if config.rating_weight:
        tasks["ratings"] = Ratings(scorer, split.ratings, config.rating_weight)
    if config.mlm_weight:
        tasks["masked_words"] = MaskedWords(scorer, config.mlm_weight)
    return tasks
