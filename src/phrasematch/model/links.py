"""Lets each attention head learn how much to favour a token for what it is to the one that looks.

The links travel through the encoder in the place of its attention mask, so no layer keeps state.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from phrasematch.model.clues import IN_ANCHOR, LINK_COUNT, OWN_PHRASE, PADDING

# A bias must move by whole units, where the head's other weights move by hundredths.
GAIN = 20.0
# At first each phrase is read mostly by itself, as in pretraining, and then with the anchor.
FIRST_BIASES = {OWN_PHRASE: 2.0, IN_ANCHOR: 1.0}
HIDDEN = -1e4  # float16 holds it


class LinkBias(nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(heads, LINK_COUNT))
        for link, bias in FIRST_BIASES.items():
            self.weight.data[:, link] = bias / GAIN

    def forward(self, links: torch.Tensor) -> torch.Tensor:
        """From (sequences, 1, length, length) to the same with a row for each head."""
        kinds = torch.arange(LINK_COUNT, device=links.device)
        biases = (self.weight * GAIN).masked_fill(kinds == PADDING, HIDDEN)
        # A product with a mask, because scatter-adds are not repeatable on a GPU.
        chosen = (links.flatten(2) == kinds[:, None]).to(biases.dtype)
        return (biases @ chosen).view(links.shape[0], -1, *links.shape[2:])

    def attach(self, attention: Any, position_scores: str | None) -> None:
        """`position_scores` names a method of DeBERTa, whose mask can only be true or false."""
        if position_scores:
            own = getattr(attention, position_scores)
            setattr(attention, position_scores, partial(_add_to_positions, own))
        hook = self._beside_distances if position_scores else self._as_mask
        attention.register_forward_pre_hook(hook, with_kwargs=True)

    def _as_mask(self, _: nn.Module, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if "attention_mask" in named:
            return given, {**named, "attention_mask": self(named["attention_mask"])}
        return (given[0], self(given[1]), *given[2:]), named

    def _beside_distances(self, _: nn.Module, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        return given, {**named, "relative_pos": (named["relative_pos"], self(given[1]))}


def _add_to_positions(
    own: Callable[..., torch.Tensor], queries: Any, keys: Any, both: Any, *rest: Any
) -> torch.Tensor:
    distances, bias = both
    scores = own(queries, keys, distances, *rest)
    return scores.add(bias.reshape(scores.shape))
