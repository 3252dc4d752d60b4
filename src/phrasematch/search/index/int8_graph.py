"""Writes MiniLM as an int8 graph of ONNX Runtime's fused operators, for one text at a time.

Its products round their input by one scale. So a batch would make a vector depend on the other
texts, and a single text is no slower, since it stays in the processor's cache.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper
from onnx.numpy_helper import from_array

from phrasematch.runtime.graphs import Weights

# Seven bits: with all eight, sums overflow on processors without VNNI.
WEIGHT_LEVELS = 63
FUSED = "com.microsoft"
TYPES = "embeddings.token_type_embeddings.weight"


def int8_graph(weights: Weights, architecture: dict[str, Any]) -> bytes:
    """It takes `ids`, with one row, and gives the mean state."""
    graph = _Graph(weights, architecture)
    states = graph.encoder(graph.tensor(weights[TYPES][0]))
    return graph.serialized(["ids"], graph.plain("ReduceMean", [states], axes=[1], keepdims=0))


def int8_pair_graph(weights: Weights, architecture: dict[str, Any]) -> bytes:
    """It takes `ids` and their `types`, with one row, and gives the first token's state."""
    graph = _Graph(weights, architecture)
    states = graph.encoder(graph.plain("Gather", [graph.weight(TYPES), "types"]))
    first = graph.tensor(np.array(0, np.int64))
    return graph.serialized(["ids", "types"], graph.plain("Gather", [states, first], axis=1))


class _Graph:
    """Each method adds nodes or a tensor, and returns the name of the result."""

    def __init__(self, weights: Weights, architecture: dict[str, Any]) -> None:
        self.weights, self.architecture = weights, architecture
        self.nodes: list[NodeProto] = []
        self.tensors: list[TensorProto] = []

    def encoder(self, types: str) -> str:
        states = self.embeddings(types)
        for layer in range(self.architecture["num_hidden_layers"]):
            name = f"encoder.layer.{layer}"
            attended = self.attention(f"{name}.attention.self", states)
            states = self.residual(f"{name}.attention.output", attended, states)
            widened = self.product(f"{name}.intermediate.dense", states)
            bias = self.weight(f"{name}.intermediate.dense.bias")
            activated = self.fused("BiasGelu", [widened, bias])
            states = self.residual(f"{name}.output", activated, states)
        return states

    def embeddings(self, types: str) -> str:
        table = self.weights["embeddings.word_embeddings.weight"].astype(np.float16)
        positions = self.weight("embeddings.position_embeddings.weight")
        rows = self.plain("Gather", [self.tensor(table), "ids"])
        words = self.plain("Cast", [rows], to=TensorProto.FLOAT)
        length = self.plain("Shape", ["ids"], start=1)
        start = self.tensor(np.array([0], np.int64))
        placed = self.plain("Slice", [positions, start, length])
        return self.normalised("embeddings", words, self.plain("Add", [placed, types]))

    def attention(self, name: str, states: str) -> str:
        projected = []
        for part in ("query", "key", "value"):
            bias = self.weight(f"{name}.{part}.bias")
            projected.append(self.product(f"{name}.{part}", states, bias))
        heads = self.architecture["num_attention_heads"]
        return self.fused("MultiHeadAttention", projected, num_heads=heads)

    def residual(self, name: str, inner: str, states: str) -> str:
        change = self.product(f"{name}.dense", inner, self.weight(f"{name}.dense.bias"))
        return self.normalised(name, change, states)

    def normalised(self, name: str, first: str, second: str) -> str:
        scale, shift = (self.weight(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        inputs = [self.plain("Add", [first, second]), scale, shift]
        epsilon = self.architecture["layer_norm_eps"]
        return self.plain("LayerNormalization", inputs, epsilon=epsilon)

    def product(self, name: str, states: str, bias: str = "") -> str:
        matrix = self.weights[f"{name}.weight"].T
        scales = np.abs(matrix).max(axis=0).clip(1e-12) / WEIGHT_LEVELS
        integers = (matrix / scales).round().astype(np.int8)
        inputs = [states, self.tensor(integers), self.tensor(scales), "", bias]
        return self.fused("DynamicQuantizeMatMul", inputs)

    def weight(self, name: str) -> str:
        return self.tensor(self.weights[name])

    def tensor(self, values: NDArray[Any]) -> str:
        self.tensors.append(from_array(values, f"tensor{len(self.tensors)}"))
        return self.tensors[-1].name

    def fused(self, operator: str, inputs: list[str], **attributes: Any) -> str:
        return self.plain(operator, inputs, domain=FUSED, **attributes)

    def plain(self, operator: str, inputs: list[str], **attributes: Any) -> str:
        output = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def serialized(self, input_names: list[str], result: str) -> bytes:
        describe = helper.make_tensor_value_info
        inputs = [describe(name, TensorProto.INT64, [1, "tokens"]) for name in input_names]
        output = describe(result, TensorProto.FLOAT, [1, "width"])
        graph = helper.make_graph(self.nodes, "encoder", inputs, [output], self.tensors)
        operator_sets = [helper.make_opsetid("", 17), helper.make_opsetid(FUSED, 1)]
        model = helper.make_model(graph, opset_imports=operator_sets, ir_version=8)
        return bytes(model.SerializeToString())
