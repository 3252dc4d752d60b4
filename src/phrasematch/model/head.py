"""From the states of a backbone's layers to one for each phrase, and then to a target's logit."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn

from phrasematch.errors import PhraseMatchError
from phrasematch.features.clues import NEIGHBOURHOOD_COUNT, OVERLAP_COUNT
from phrasematch.model.links import HIDDEN
from phrasematch.parts import ModelPart, blamed, path_of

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


@dataclass(frozen=True)
class TokenStates:
    """What a pooling gets. A row holds several groups, so a token is reached through `member`."""

    states: torch.Tensor
    """Rows by tokens by width."""
    raw_layers: list[torch.Tensor]
    """In the backbone's precision."""
    member: torch.Tensor
    """Rows by phrases by tokens, and 1 where the token belongs to the phrase.

    The first half of the phrases are each slot's anchor, and the second half their targets.
    """
    closed: bool
    """Whether each target ends with a separator."""

    @property
    def layers(self) -> list[torch.Tensor]:
        """As `states`, after each layer of the backbone, the top one last."""
        return [states.float() for states in self.raw_layers]

    @property
    def sizes(self) -> torch.Tensor:
        return self.member.sum(dim=2, keepdim=True)

    @property
    def first(self) -> torch.Tensor:
        """As `member`, for each phrase's first token alone."""
        return self.member * (self.member.cumsum(dim=2) == 1)

    @property
    def last(self) -> torch.Tensor:
        """For its last token, but for a separator, which says less than the last word."""
        anchors, targets = self.sizes.unflatten(1, (2, -1)).unbind(1)
        places = torch.cat([anchors, targets - int(self.closed)], dim=1)
        return self.member * (self.member.cumsum(dim=2) == places)

    def mean(self, states: torch.Tensor) -> torch.Tensor:
        return self.member @ states / self.sizes.clamp(min=1)

    @classmethod
    def example(cls, width: int, depth: int) -> "TokenStates":
        """Two rows, each with an anchor of two tokens, two targets of three, and an empty slot."""
        layers = [_waves(2, 9, width).roll(layer, dims=1) for layer in range(depth)]
        phrase_of_token = torch.tensor([0, 1, 1, 2, 2, 2, 3, 3, 3])
        member = torch.tensor([1, 1, -1, 2, 3, -1])[:, None] == phrase_of_token
        return cls(layers[-1], layers, member.float().expand(2, -1, -1), closed=False)


class PairStates(NamedTuple):
    """What a head gets. Each is rows by slots by a width, and a slot holds a pair or is empty."""

    anchor: torch.Tensor
    target: torch.Tensor
    features: torch.Tensor
    """For the anchor's `u` and the target's `v`: `v`, `u*v` and `|u-v|` side by side."""
    overlaps: torch.Tensor
    """Measures of the wording that the two share."""
    neighbourhoods: torch.Tensor
    """Rows by kinds by slots by slots, and 1 where two targets of a group are alike in that way."""

    @classmethod
    def of(
        cls, phrases: torch.Tensor, overlaps: torch.Tensor, neighbourhoods: torch.Tensor
    ) -> "PairStates":
        anchor, target = phrases.unflatten(1, (2, -1)).unbind(1)
        features = torch.cat([target, anchor * target, (anchor - target).abs()], dim=2)
        return cls(anchor, target, features, overlaps, neighbourhoods)

    @classmethod
    def example(cls, width: int) -> "PairStates":
        neighbourhoods = (1 - torch.eye(3)).expand(2, NEIGHBOURHOOD_COUNT, -1, -1)
        return cls.of(_waves(2, 6, width), _waves(2, 3, OVERLAP_COUNT), neighbourhoods)


def _waves(*shape: int) -> torch.Tensor:
    return torch.arange(math.prod(shape), dtype=torch.float64).sin().float().view(shape)


class Pooling(nn.Module, ModelPart):
    """From the states of tokens to one for each phrase, as rows by phrases by any width.

    A subclass is made with the width of the backbone's states.
    """

    setting = "pooling"

    def __init__(self, width: int = 0) -> None:
        super().__init__()

    def forward(self, tokens: TokenStates) -> torch.Tensor:
        raise NotImplementedError("a pooling needs a method forward(self, tokens)")


class MeanPooling(Pooling):
    def forward(self, tokens: TokenStates) -> torch.Tensor:
        return tokens.mean(tokens.states)


class FirstPooling(Pooling):
    def forward(self, tokens: TokenStates) -> torch.Tensor:
        return tokens.first @ tokens.states


class LastPooling(Pooling):
    def forward(self, tokens: TokenStates) -> torch.Tensor:
        return tokens.last @ tokens.states


class AttentionPooling(Pooling):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weights = small_network(width, 1)

    def forward(self, tokens: TokenStates) -> torch.Tensor:
        outside = HIDDEN * (1 - tokens.member)
        logits: torch.Tensor = self.weights(tokens.states).transpose(1, 2) + outside
        return logits.softmax(dim=2) * tokens.member @ tokens.states


class JoinedPooling(Pooling):
    """The last token's state, the mean and the maximum, side by side."""

    def forward(self, tokens: TokenStates) -> torch.Tensor:
        states, outside = tokens.states, HIDDEN * (1 - tokens.member[..., None])
        largest = (states[:, None] + outside).amax(dim=2) * (tokens.sizes > 0)
        return torch.cat([tokens.last @ states, tokens.mean(states), largest], dim=2)


@torch.no_grad()
def pooled_width(pooling: Pooling, width: int, depth: int) -> int:
    """Found by trying it, so that a pooling need not state it."""
    tokens, name = TokenStates.example(width, depth), path_of(pooling)
    with blamed("pooling", name):
        pooled = pooling.eval()(tokens)
        is_shaped = pooled.ndim == 3 and pooled.shape[:2] == tokens.member.shape[:2]
    if not is_shaped or not pooled.isfinite().all():
        raise PhraseMatchError(
            f"the pooling {name} must give a finite vector for each row and phrase, even for a "
            "phrase without tokens, as `tokens.mean(tokens.states)` does."
        )
    return int(pooled.shape[2])


class Head(nn.Module, ModelPart):
    """From the states of pairs to their logits, as rows by slots.

    It may stack several passes before those. All are trained, and the last one predicts.
    A subclass is made with the width of a phrase's state.
    """

    setting = "head"

    def __init__(self, width: int = 0) -> None:
        super().__init__()

    def forward(self, pairs: PairStates) -> torch.Tensor:
        raise NotImplementedError("a head needs a method forward(self, pairs)")


class LinearHead(Head):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(3 * width, 1)

    def forward(self, pairs: PairStates) -> torch.Tensor:
        logits: torch.Tensor = self.linear(pairs.features)[..., 0]
        return logits


class TwoPassHead(LinearHead):
    """Also reads the pair's overlap in wording.

    It then corrects each score by those of the targets with like wording, since such targets tend
    to get the same label.
    """

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.of_states = nn.Linear(3 * width, WIDTH)
        self.of_overlaps = nn.Linear(OVERLAP_COUNT, WIDTH)
        self.first = nn.Linear(WIDTH, 1)
        self.second = small_network(WIDTH + 3 * NEIGHBOURHOOD_COUNT + 1, 1)

    def forward(self, pairs: PairStates) -> torch.Tensor:
        logits, neighbourhoods = super().forward(pairs), pairs.neighbourhoods
        hidden = functional.gelu(self.of_states(pairs.features) + self.of_overlaps(pairs.overlaps))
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
