"""Turns the backbone's states into one logit for each target."""

import torch
from torch import nn
from torch.nn import functional

from phrasematch.features.clues import NEIGHBOURHOOD_COUNT, OVERLAP_COUNT

WIDTH = 128


def small_network(inputs: int, outputs: int) -> nn.Sequential:
    """Its output is zero at first, so that adding it changes nothing until it has learnt."""
    last = nn.Linear(WIDTH, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.GELU(), last)


def pair_features(phrases: torch.Tensor) -> torch.Tensor:
    """From the states of each slot's anchor, and then of each slot's target."""
    anchor, targets = phrases.unflatten(1, (2, -1)).unbind(1)
    return torch.cat([targets, anchor * targets, (anchor - targets).abs()], dim=2)


class Head(nn.Module):
    """Reads each target's pooled state `v` beside the anchor's `u`, as `v`, `u*v` and `|u-v|`.

    With `clues` it also reads the pair's overlap in wording. It then corrects each score by those
    of the targets with like wording, since such targets tend to get the same label.
    """

    def __init__(self, hidden_size: int, clues: bool) -> None:
        super().__init__()
        self.linear, self.clues = nn.Linear(3 * hidden_size, 1), clues
        if clues:
            self.of_states = nn.Linear(3 * hidden_size, WIDTH)
            self.of_overlaps = nn.Linear(OVERLAP_COUNT, WIDTH)
            self.first = nn.Linear(WIDTH, 1)
            self.second = small_network(WIDTH + 3 * NEIGHBOURHOOD_COUNT + 1, 1)

    def forward(
        self, features: torch.Tensor, overlaps: torch.Tensor, neighbourhoods: torch.Tensor
    ) -> torch.Tensor:
        """The logits after each pass, in a grid of passes by rows by slots."""
        logits: torch.Tensor = self.linear(features)[..., 0]
        if not self.clues:
            return logits[None]
        hidden = functional.gelu(self.of_states(features) + self.of_overlaps(overlaps))
        logits = logits + self.first(hidden)[..., 0]

        scores = logits.sigmoid()[:, None]
        gaps, sizes = (
            (scores[:, :, None, :] - scores[..., None]) * neighbourhoods,
            neighbourhoods.sum(dim=3),
        )
        # The factors bring each to a spread of about 1.
        seen = [
            8 * gaps.sum(dim=3) / (sizes + 1),
            4 * gaps.amax(dim=3),
            sizes.log1p(),
            4 * scores - 2,
        ]
        correction = self.second(torch.cat([hidden, torch.cat(seen, dim=1).transpose(1, 2)], dim=2))
        return torch.stack([logits, logits + correction[..., 0]])
