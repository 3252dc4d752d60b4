"""Rounds a graph to int8 so that a score stays free of the other targets. No torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto
from onnx.helper import make_node, make_opsetid
from onnx.numpy_helper import from_array, to_array

# Seven bits: with all eight, sums overflow on processors without VNNI.
WEIGHT_LEVELS = 63
LEVELS = 127
LEAST_RANGE = 1e-12
MICROSOFT = "com.microsoft"


def round_by_token(model: ModelProto, products: set[str]) -> None:
    """Round the MatMul nodes of these names. Each token gets a scale of its own.

    ONNX Runtime's MatMulNBits does that too, but without VNNI it is slower than float32.
    """
    graph = model.graph
    constants: dict[str, NDArray[Any]] = {
        "last": np.array([-1], np.int64),
        "zero": np.array(128, np.uint8),
        "one": np.array(1, np.float32),
        "levels": np.array(LEVELS, np.float32),
        "least": np.array(LEAST_RANGE, np.float32),
    }
    graph.initializer.extend(from_array(value, name) for name, value in constants.items())
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    nodes, rounded = [], set()
    for node in graph.node:
        if node.name not in products:
            nodes.append(node)
            continue
        states, weight = node.input
        if weight not in rounded:
            integers, scales = _rounded(to_array(tensors[weight]), WEIGHT_LEVELS, axis=0)
            tensors[weight].CopyFrom(from_array(integers, weight))
            graph.initializer.append(from_array(scales[0], f"{weight}.scale"))
        if states not in rounded:
            nodes += _rounding_nodes(states)
        rounded |= {states, weight}
        [product] = node.output
        factors = [f"{states}.uint8", weight, "one", f"{weight}.scale", "zero"]
        nodes += [
            make_node("MatMulIntegerToFloat", factors, [f"{product}.sums"], domain=MICROSOFT),
            make_node("Mul", [f"{product}.sums", f"{states}.scale"], [product]),
        ]
    _replace_nodes(model, nodes)
    if all(opset.domain != MICROSOFT for opset in model.opset_import):
        model.opset_import.append(make_opsetid(MICROSOFT, 1))


def add_rounded_table(model: ModelProto, name: str, table: NDArray[np.float32]) -> None:
    """Store the embeddings that a Gather node reads under that name, with a scale for each row."""
    # In blocks, since each step would else take as much memory again as the whole table.
    blocks = [_rounded(block, LEVELS, axis=1) for block in np.array_split(table, 16)]
    integers, scales = map(np.concatenate, zip(*blocks, strict=True))
    model.graph.initializer.extend(
        [from_array(integers, name), from_array(scales, f"{name}.scale")]
    )
    nodes = []
    for node in model.graph.node:
        if name not in node.input:
            nodes.append(node)
            continue
        ids, [rows] = node.input[1], node.output
        nodes += [
            make_node("Gather", [name, ids], [f"{rows}.int8"]),
            make_node("Gather", [f"{name}.scale", ids], [f"{rows}.scales"]),
            make_node("Cast", [f"{rows}.int8"], [f"{rows}.float"], to=TensorProto.FLOAT),
            make_node("Mul", [f"{rows}.float", f"{rows}.scales"], [rows]),
        ]
    _replace_nodes(model, nodes)


def _rounded(values: NDArray[Any], levels: int, axis: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The integers, and the scales that bring them back."""
    scales = np.abs(values).max(axis=axis, keepdims=True).clip(LEAST_RANGE) / levels
    scaled = values / scales
    return scaled.round(out=scaled).astype(np.int8), scales


def _rounding_nodes(states: str) -> list[NodeProto]:
    return [
        make_node("Abs", [states], [f"{states}.size"]),
        make_node("ReduceMax", [f"{states}.size", "last"], [f"{states}.largest"]),
        make_node("Max", [f"{states}.largest", "least"], [f"{states}.range"]),
        make_node("Div", [f"{states}.range", "levels"], [f"{states}.scale"]),
        make_node("Div", [states, f"{states}.scale"], [f"{states}.scaled"]),
        make_node("QuantizeLinear", [f"{states}.scaled", "one", "zero"], [f"{states}.uint8"]),
    ]


def _replace_nodes(model: ModelProto, nodes: list[NodeProto]) -> None:
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
