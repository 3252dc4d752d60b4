"""Each attention head learns how much to favour a token for what it is to the one that looks."""

import torch
from torch import nn

from phrasematch.features.clues import IN_ANCHOR, LINK_COUNT, OWN_PHRASE, UNSEEN

# A bias must move by whole units, where the head's other weights move by hundredths.
GAIN = 20.0
# At first each phrase is read mostly by itself, as in pretraining, and then with the anchor.
FIRST_BIASES = {OWN_PHRASE: 2.0, IN_ANCHOR: 1.0}
HIDDEN = -1e4  # float16 holds it


def one_hot(links: torch.Tensor) -> torch.Tensor:
    """From (rows, length, length) to (rows, kinds of link, length, length)."""
    kinds = torch.arange(LINK_COUNT, device=links.device)
    return (links[:, None] == kinds[:, None, None]).float()


def plain_bias(links: torch.Tensor) -> torch.Tensor:
    """For a network that learns no biases: it only hides padding and other sequences."""
    return HIDDEN * (links[:, None] == UNSEEN).float()


class LinkBias(nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(heads, LINK_COUNT))
        for link, bias in FIRST_BIASES.items():
            self.weight.data[:, link] = bias / GAIN

    def forward(self, links: torch.Tensor) -> torch.Tensor:
        """From `one_hot` links to (rows, heads, length, length)."""
        kinds = torch.arange(LINK_COUNT, device=links.device)
        biases = (self.weight * GAIN).masked_fill(kinds == UNSEEN, HIDDEN)
        # A product, because looking the table up would need a contended scatter on the way back.
        found: torch.Tensor = biases.expand(links.shape[0], -1, -1) @ links.flatten(2)
        return found.view(*found.shape[:2], *links.shape[2:])
