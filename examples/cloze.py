"""A cloze prompt: each target is followed by a blank, and the head reads the state at the blank."""

import torch

from phrasematch import Pooling, Template, TokenStates


class ClozePrompt(Template):
    def anchor(self, anchor: str, context: str) -> str:
        return f"what is similar to {anchor} ?"

    def target(self, target: str) -> str:
        return f"{target} ? [MASK]"


class BlankPooling(Pooling):
    def forward(self, tokens: TokenStates) -> torch.Tensor:
        at_blank = tokens.last @ tokens.states  # for an anchor, at its question mark
        return torch.cat([at_blank, tokens.mean(tokens.states)], dim=2)
