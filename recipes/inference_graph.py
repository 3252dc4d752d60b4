"""Exports the backbone of `pretrained` as the graph that charts run, with the weights as inputs.

This is DeBERTa for one sequence, without the work that transformers repeats at every call: the
projections of positions, distances that do not occur, and the last layer for all but one token.
"""

import torch
from graphs import save_exported
from torch import Tensor, nn
from torch.nn import functional

from phrasematch.exporting.inference import (
    HEADS,
    LAYERS,
    NORM_EPSILON,
    WEIGHTLESS_GRAPH,
    graph_inputs,
    graph_weights,
)

Weights = dict[str, Tensor]


def linear(weights: Weights, name: str, states: Tensor) -> Tensor:
    return states @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def norm(weights: Weights, name: str, states: Tensor) -> Tensor:
    scale, shift = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
    return functional.layer_norm(states, scale.shape, scale, shift, NORM_EPSILON)


def attention(weights: Weights, name: str, states: Tensor, rows: Tensor, places: Tensor) -> Tensor:
    def by_head(role: str) -> Tensor:
        projected = linear(weights, f"{name}.{role}_proj", states)
        return torch.unflatten(projected, 1, (HEADS, -1)).transpose(0, 1)

    def positions(role: str) -> Tensor:
        return weights[f"{name}.{role}_proj.positions"].index_select(0, rows).permute(1, 2, 0)

    queries, keys, values = by_head("query"), by_head("key"), by_head("value")
    places = places.expand(HEADS, -1, -1)
    scores = queries @ keys.mT
    scores = scores + (queries @ positions("key")).gather(2, places)
    scores = scores + (keys @ positions("query")).gather(2, places.mT).mT
    shares = (scores / (3 * queries.shape[2]) ** 0.5).softmax(dim=2)
    mixed: Tensor = shares @ values
    return mixed.transpose(0, 1).flatten(1)


class Inference(nn.Module):
    def forward(self, weights: Weights, ids: Tensor, rows: Tensor, places: Tensor) -> Tensor:
        states = functional.embedding(ids, weights["backbone.embeddings.word_embeddings.weight"])
        states = norm(weights, "backbone.embeddings", states)
        for layer in range(LAYERS):
            name = f"backbone.encoder.layer.{layer}"
            attended = attention(weights, f"{name}.attention.self", states, rows, places)
            if layer == LAYERS - 1:
                states, attended = states[:1], attended[:1]
            states = states + linear(weights, f"{name}.attention.output.dense", attended)
            states = norm(weights, f"{name}.attention.output", states)
            widened = functional.gelu(linear(weights, f"{name}.intermediate.dense", states))
            states = states + linear(weights, f"{name}.output.dense", widened)
            states = norm(weights, f"{name}.output", states)
        pooled = functional.gelu(linear(weights, "pooler.dense", states))
        return linear(weights, "classifier", pooled).softmax(dim=1)


def main() -> None:
    weights = {name: torch.empty(weight.shape) for name, weight in graph_weights().items()}
    example = {name: torch.tensor(values) for name, values in graph_inputs([1] * 5).items()}
    tokens, rows = torch.export.Dim("tokens"), torch.export.Dim("rows")
    program = torch.onnx.export(
        Inference().eval(),
        (weights, *example.values()),
        dynamic_shapes=(dict.fromkeys(weights), {0: tokens}, {0: rows}, {0: tokens, 1: tokens}),
        input_names=[*weights, *example],
        output_names=["probabilities"],
        optimize=False,  # it would join each product with its bias, which cannot then be rounded
        verbose=False,
    )
    save_exported(program, WEIGHTLESS_GRAPH)


if __name__ == "__main__":
    main()
