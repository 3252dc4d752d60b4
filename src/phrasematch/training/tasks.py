"""Further tasks that a network learns beside the score. Their heads are not saved with it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn import functional

from phrasematch.config import Config
from phrasematch.model.batches import Batch
from phrasematch.model.clues import OTHER, PADDING
from phrasematch.model.head import pair_features
from phrasematch.model.scorer import Scorer
from phrasematch.training.split import UNRATED, Split
from phrasematch.training.techniques import Tutor, adopted

MASKED_SHARE = 0.15
MASK_TOKENS = ("[MASK]", "<mask>", "<mask_2>", "<extra_id_0>")


class Ratings(Tutor):
    """Tells Google's finer classes apart, such as an antonym from a part of the anchor."""

    def __init__(self, scorer: Scorer, classes: torch.Tensor, weight: float) -> None:
        self.network, self.classes, self.weight = scorer.network, classes, weight

    @contextmanager
    def attached(self) -> Iterator[None]:
        def note(_: nn.Module, __: object, phrases: torch.Tensor) -> None:
            self.phrases = phrases

        network = self.network
        self.head = nn.Linear(3 * network.pooling.width, int(self.classes.max()) + 1)
        with adopted(network, "ratings", self.head), network.pooling.register_forward_hook(note):
            yield

    def loss(self, batch: Batch[torch.Tensor]) -> torch.Tensor:
        logits = self.head(pair_features(self.phrases)).flatten(0, 1)[batch.slots].float()
        wanted = self.classes[batch.pairs].to(logits.device)
        total = functional.cross_entropy(logits, wanted, ignore_index=UNRATED, reduction="sum")
        return self.weight * total


class MaskedWords(Tutor):
    """A second pass, without the marks, clues and links, which would give the words away."""

    def __init__(self, scorer: Scorer, weight: float) -> None:
        self.network, self.weight, tokeniser = scorer.network, weight, scorer.tokeniser
        self.specials = torch.tensor(tokeniser.specials)
        found = [at for at in map(tokeniser.tokenizer.token_to_id, MASK_TOKENS) if at is not None]
        self.mask_id = found[0] if found else tokeniser.specials.unknown

    @contextmanager
    def attached(self) -> Iterator[None]:
        table, hidden = self.network.word_embeddings, self.network.backbone.config.hidden_size
        self.head = nn.Sequential(
            nn.Linear(hidden, table.embedding_dim), nn.GELU(), nn.LayerNorm(table.embedding_dim)
        )
        # Logits start with a spread of about 1, whatever the size of the embeddings.
        self.scale = 1 / float(table.weight.detach().norm(dim=1).mean())
        with adopted(self.network, "masked_words", self.head):
            yield

    def loss(self, batch: Batch[torch.Tensor]) -> torch.Tensor | float:
        inputs, table = batch.inputs, self.network.word_embeddings
        ids = inputs.ids.clamp(min=0)
        words = (inputs.ids >= 0) & ~torch.isin(ids, self.specials.to(ids.device))
        chosen = words & (torch.rand(ids.shape, device=ids.device) < MASKED_SHARE)
        if not chosen.any():
            return 0.0
        plain = inputs._replace(links=inputs.links.masked_fill(inputs.links != PADDING, OTHER))
        states = self.network.states(table(ids.masked_fill(chosen, self.mask_id)), plain)
        logits = self.scale * self.head(states[chosen]) @ table.weight.T
        return (
            self.weight * len(batch.pairs) * functional.cross_entropy(logits.float(), ids[chosen])
        )


def further_tasks(scorer: Scorer, split: Split, config: Config) -> list[Tutor]:
    tasks: list[Tutor] = []
    if config.rating_weight:
        tasks.append(Ratings(scorer, split.ratings, config.rating_weight))
    if config.mlm_weight:
        tasks.append(MaskedWords(scorer, config.mlm_weight))
    return tasks
