"""Exports all-MiniLM-L6-v2 as the graph that search runs. It takes the weights as inputs.

So the graph is small, serves the stock retriever and the tuned one, and outlives new weights.
"""

import torch
from graphs import save_exported
from torch import Tensor, nn
from transformers import AutoModel

from phrasematch.model.hub import pinned_folder
from phrasematch.search.index.retriever import GRAPH, STOCK, STOCK_REVISION


class MeanState(nn.Module):
    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        # Not as a submodule, whose own weights would be exported.
        self.call = lambda weights, ids: torch.func.functional_call(backbone, weights, (ids,))

    def forward(self, weights: dict[str, Tensor], ids: Tensor) -> Tensor:
        states: Tensor = self.call(weights, ids)[0]
        return states.mean(dim=1)


def main() -> None:
    folder = pinned_folder(STOCK, STOCK_REVISION)
    backbone = AutoModel.from_pretrained(
        folder, add_pooling_layer=False, attn_implementation="eager"
    ).eval()
    weights = {name: weight.detach().clone() for name, weight in backbone.named_parameters()}
    ids_shape = {0: torch.export.Dim("texts"), 1: torch.export.Dim("tokens", max=512)}
    program = torch.onnx.export(
        MeanState(backbone).eval(),
        (weights, torch.ones(2, 5, dtype=torch.int64)),
        dynamic_shapes=(dict.fromkeys(weights), ids_shape),
        input_names=[*weights, "ids"],
        output_names=["vectors"],
        verbose=False,
    )
    save_exported(program, GRAPH)


if __name__ == "__main__":
    main()
