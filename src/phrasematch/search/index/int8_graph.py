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


def int8_graph(weights: Weights, architecture: dict[str, Any]) -> bytes:
    """It takes `ids`, with one row, and gives the mean state."""
    graph = _Graph(weights, architecture["layer_norm_eps"])
    states = graph.embeddings()
    for layer in range(architecture["num_hidden_layers"]):
        name = f"encoder.layer.{layer}"
        attended = graph.attention(f"{name}.attention.self", states, architecture)
        states = graph.residual(f"{name}.attention.output", attended, states)
        widened = graph.product(f"{name}.intermediate.dense", states)
        bias = graph.weight(f"{name}.intermediate.dense.bias")
        activated = graph.fused("BiasGelu", [widened, bias])
        states = graph.residual(f"{name}.output", activated, states)
    graph.nodes.append(helper.make_node("ReduceMean", [states], ["vectors"], axes=[1], keepdims=0))
    return graph.serialized()


class _Graph:
    """Each method adds nodes or a tensor, and returns the name of the result."""

    def __init__(self, weights: Weights, epsilon: float) -> None:
        self.weights, self.epsilon = weights, epsilon
        self.nodes: list[NodeProto] = []
        self.tensors: list[TensorProto] = []

    def embeddings(self) -> str:
        table = self.weights["embeddings.word_embeddings.weight"].astype(np.float16)
        # All tokens are of the first type.
        first_type = self.weights["embeddings.token_type_embeddings.weight"][0]
        positions = self.weights["embeddings.position_embeddings.weight"] + first_type
        rows = self.plain("Gather", [self.tensor(table), "ids"])
        words = self.plain("Cast", [rows], to=TensorProto.FLOAT)
        length = self.plain("Shape", ["ids"], start=1)
        start = self.tensor(np.array([0], np.int64))
        placed = self.plain("Slice", [self.tensor(positions), start, length])
        return self.normalised("embeddings", words, placed)

    def attention(self, name: str, states: str, architecture: dict[str, Any]) -> str:
        projected = []
        for part in ("query", "key", "value"):
            bias = self.weight(f"{name}.{part}.bias")
            projected.append(self.product(f"{name}.{part}", states, bias))
        heads = architecture["num_attention_heads"]
        return self.fused("MultiHeadAttention", projected, num_heads=heads)

    def residual(self, name: str, inner: str, states: str) -> str:
        change = self.product(f"{name}.dense", inner, self.weight(f"{name}.dense.bias"))
        return self.normalised(name, change, states)

    def normalised(self, name: str, first: str, second: str) -> str:
        scale, shift = (self.weight(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        inputs = [self.plain("Add", [first, second]), scale, shift]
        return self.plain("LayerNormalization", inputs, epsilon=self.epsilon)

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

    def serialized(self) -> bytes:
        ids = helper.make_tensor_value_info("ids", TensorProto.INT64, [1, "tokens"])
        vectors = helper.make_tensor_value_info("vectors", TensorProto.FLOAT, [1, "width"])
        graph = helper.make_graph(self.nodes, "retriever", [ids], [vectors], self.tensors)
        operator_sets = [helper.make_opsetid("", 17), helper.make_opsetid(FUSED, 1)]
        model = helper.make_model(graph, opset_imports=operator_sets, ir_version=8)
        return bytes(model.SerializeToString())
