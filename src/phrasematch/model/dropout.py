"""Dropout that is cheap on a CPU, where torch draws one random number after another."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    def forward(self, states: Tensor) -> Tensor:
        if not (self.training and self.p) or not states.is_cpu or torch.compiler.is_compiling():
            return super().forward(states)
        # Each draw of 64 bits decides four elements.
        bits = torch.empty(-(-states.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: states.numel()].view(states.shape)
        kept = draws >= min(round(self.p * 2**16), 2**16 - 1) - 2**15
        return states * kept.to(states.dtype).mul_(1 / (1 - self.p))
