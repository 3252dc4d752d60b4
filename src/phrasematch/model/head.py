"""From the states of a backbone's layers to one for each phrase, and then to a target's logit."""

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn

from phrasematch.features.clues import NEIGHBOURHOOD_COUNT, OVERLAP_COUNT
from phrasematch.model.links import HIDDEN

WIDTH = 128
# A mix must move by whole units, where the head's other weights move by hundredths.
MIX_GAIN = 10.0


def small_network(inputs: int, outputs: int) -> nn.Sequential:
    """Its output is zero at first, so that adding it changes nothing until it has learnt."""
    last = nn.Linear(WIDTH, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.GELU(), last)


def normalised(states: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(states, states.shape[-1:])


class LayerMix(nn.Module):
    """ELMo's: a softmax over the layers, whose states are first brought to one size."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(depth))

    def forward(self, layers: list[torch.Tensor]) -> torch.Tensor:
        stacked = torch.stack([normalised(states.float()) for states in layers], dim=3)
        return (stacked * (MIX_GAIN * self.weight).softmax(0)).sum(dim=3)


class BiLSTM(nn.Module):
    """Its output is added to the states, so that training starts near the pretrained behaviour."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, -(-width // 2), batch_first=True, bidirectional=True)

    def forward(self, states: torch.Tensor, lengths: list[int]) -> torch.Tensor:
        _, length, width = states.shape
        # Packed, or the backward direction would read the padding first.
        packed = rnn.pack_padded_sequence(states, torch.tensor(lengths), True, False)
        read, _ = rnn.pad_packed_sequence(self.lstm(packed)[0], True, total_length=length)
        return states + read[..., :width]


class Pooling(nn.Module):
    """`member` is (rows, phrases, tokens), and 1 where the token belongs to the phrase.

    The first half of the phrases are anchors, and the second half their targets.
    """

    def __init__(self, name: str, width: int) -> None:
        super().__init__()
        self.parts = ("last", "mean", "max") if name == "joined" else (name,)
        self.width = width * len(self.parts)
        if name == "attention":
            self.weights = small_network(width, 1)

    def forward(self, states: torch.Tensor, member: torch.Tensor, closed: bool) -> torch.Tensor:
        return torch.cat([self._part(name, states, member, closed) for name in self.parts], dim=2)

    def _part(
        self, name: str, states: torch.Tensor, member: torch.Tensor, closed: bool
    ) -> torch.Tensor:
        sizes = member.sum(dim=2, keepdim=True)
        if name == "mean":
            return member @ states / sizes.clamp(min=1)
        if name == "max":
            outside = HIDDEN * (1 - member[..., None])
            return (states[:, None] + outside).amax(dim=2) * (sizes > 0)
        if name == "attention":
            logits: torch.Tensor = self.weights(states).transpose(1, 2) + HIDDEN * (1 - member)
            return logits.softmax(dim=2) * member @ states
        # A `closed` target ends with a separator, which says less than its last word.
        anchors, targets = sizes.unflatten(1, (2, -1)).unbind(1)
        last = torch.cat([anchors, targets - int(closed)], dim=1)
        return member * (member.cumsum(dim=2) == (1 if name == "first" else last)) @ states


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
        gaps = (scores[:, :, None, :] - scores[..., None]) * neighbourhoods
        sizes = neighbourhoods.sum(dim=3)
        # The factors bring each to a spread of about 1.
        seen = [
            8 * gaps.sum(dim=3) / (sizes + 1),
            4 * gaps.amax(dim=3),
            sizes.log1p(),
            4 * scores - 2,
        ]
        correction = self.second(torch.cat([hidden, torch.cat(seen, dim=1).transpose(1, 2)], dim=2))
        return torch.stack([logits, logits + correction[..., 0]])
