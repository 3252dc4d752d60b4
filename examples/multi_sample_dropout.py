"""Multi-sample dropout: the head is trained on several dropped-out copies of its features."""

import torch

from phrasematch import PairStates, TwoPassHead


class MultiSampleDropout(TwoPassHead):
    def __init__(self, width: int, samples: int = 5, rate: float = 0.2) -> None:
        super().__init__(width)
        self.samples = samples
        self.dropout = torch.nn.Dropout(rate)

    def forward(self, pairs: PairStates) -> torch.Tensor:
        if not self.training:
            return super().forward(pairs)
        passes = []
        for _ in range(self.samples):
            dropped = pairs._replace(features=self.dropout(pairs.features))
            passes.append(super().forward(dropped))
        return torch.cat(passes)  # the loss is the mean over the passes
