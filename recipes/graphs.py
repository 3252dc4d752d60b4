"""The graphs with which `pretrained` runs without torch. They take the weights as inputs."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from phrasematch.exporting.graph import write_graph
from phrasematch.model.scorer import Scorer
from phrasematch.store.exports import CONSTANTS_GRAPH, GRAPH

# A smaller tensor may equal a weight by chance, and costs little room.
LEAST_SIZE = 256


def write_weightless_graphs(scorer: Scorer, folder: Path) -> None:
    write_graph(scorer, folder / GRAPH)
    model = onnx.load(folder / GRAPH)
    weights = {name: value.numpy() for name, value in scorer.network.state_dict().items()}
    known = _take_out(model.graph, weights)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    fixed, rest = list[Any](), list[Any]()
    stored = {tensor.name for tensor in model.graph.initializer}
    for node in model.graph.node:
        is_fixed = set(node.input) <= known | stored and known.intersection(node.input)
        (fixed if is_fixed else rest).append(node)
        known |= set(node.output if is_fixed else ())
    passed = sorted(_read_by(rest) & {name for node in fixed for name in node.output})
    onnx.save(_part(model, fixed, map(_floats, passed)), folder / CONSTANTS_GRAPH)
    onnx.save(_part(model, rest, model.graph.output), folder / GRAPH)


def save_exported(program: Any, file: Path) -> None:
    """What `torch.onnx.export` gave, without its stack traces, which have this machine's paths."""
    model = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    onnx.save(model, file)


def _take_out(graph: Any, weights: dict[str, Any]) -> set[str]:
    """The nodes then name those weights as the network does. Returns these names."""
    taken = set()
    for tensor in list(graph.initializer):
        values = onnx.numpy_helper.to_array(tensor)
        if values.size < LEAST_SIZE:
            continue
        same = [name for name, weight in weights.items() if np.array_equal(weight, values)]
        turned = [name for name, weight in weights.items() if np.array_equal(weight.T, values)]
        if not same + turned:
            continue
        taken.add(name := (same + turned)[0])
        for node in (node for node in graph.node if tensor.name in node.input):
            node.input[:] = [name if read == tensor.name else read for read in node.input]
            if not same:  # the exporter has transposed it, which would take a copy at every load
                assert node.op_type == "MatMul"
                node.op_type, node.domain = "FusedMatMul", "com.microsoft"
                node.attribute.append(helper.make_attribute("transB", 1))
        graph.initializer.remove(tensor)
    return taken


def _part(model: Any, nodes: list[Any], outputs: Any) -> Any:
    needed = _read_by(nodes) - {name for node in nodes for name in node.output}
    tensors = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    typed = {node.name: node for node in model.graph.input}
    names = sorted(needed - {tensor.name for tensor in tensors})
    inputs = [typed.get(name) or _floats(name) for name in names]
    graph = helper.make_graph(nodes, "scores", inputs, list(outputs), tensors)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def _read_by(nodes: list[Any]) -> set[str]:
    return {name for node in nodes for name in node.input if name}


def _floats(name: str) -> Any:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
