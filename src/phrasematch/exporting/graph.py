"""Turns a network into an ONNX graph that scores one sequence, and rounds it to int8."""

import logging
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.features.batches import Batch, Inputs, pack
from phrasematch.features.layouts import Sequence
from phrasematch.model.folders import PROBE
from phrasematch.model.network import Network, collate
from phrasematch.model.scorer import Scorer
from phrasematch.runtime.extras import extra

# In bytes. A protobuf holds 2 GB at most, so larger weights go in a file of their own.
LARGEST_GRAPH = 1536 * 2**20


class Scores(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Inputs[torch.Tensor]) -> Any:
        batch = Batch(inputs, np.empty((1, 0), np.int64), [], None)
        output, ratings = self.network(batch), self.network.ratings
        scores = output.logits[-1].sigmoid()
        return (scores, ratings(output.features).softmax(dim=2)) if ratings else scores


def write_graph(scorer: Scorer, path: Path) -> None:
    for module in ("onnx", "onnxscript"):
        extra(module)
    [group] = scorer.tokenizer([PROBE])
    # Several targets, since the exporter takes a size of 1 for a constant.
    length = len(group.prefix) + sum(map(len, group.targets))
    sequence = Sequence(group, tuple(range(len(group.targets))), len(group.targets), length)
    padding = scorer.tokenizer.specials.padding
    example = collate(pack([sequence], 0), padding, torch.device("cpu")).inputs
    any_size = torch.export.Dim.DYNAMIC
    axes = {"links": (1, 2), "neighbourhoods": (2, 3)}
    shapes = Inputs(*(dict.fromkeys(axes.get(name, (1,)), any_size) for name in Inputs._fields))
    if scorer.network.adapter:  # the fused kind is exported with guards against empty rows
        scorer.network.backbone.set_attn_implementation("eager")
    with _quietly():
        try:
            program = torch.onnx.export(
                Scores(scorer.network).eval(),
                (example,),
                dynamo=True,
                dynamic_shapes=(shapes,),
                input_names=Inputs._fields,
                output_names=["scores", "ratings"] if scorer.network.ratings else ["scores"],
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise PhraseMatchError(
                f"torch cannot export this model ({first_line(error.__cause__ or error)}). "
                "Install the tested versions: pip install -r requirements-dev.txt"
            ) from None
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with the paths of this machine
        save_graph(program.model_proto, path)


def save_graph(graph: Any, path: Path) -> None:
    """Not by torch, which writes a large model's weights with numpy and so misses a full disk."""
    apart = sum(len(weight.raw_data) for weight in graph.graph.initializer) > LARGEST_GRAPH
    weights = path.with_name(f"{path.name}.data")
    extra("onnx").save(graph, path, save_as_external_data=apart, location=weights.name)
    if apart:
        shutil.copymode(path, weights)  # onnx writes it for the owner alone


def round_to_int8(source: Path, target: Path, scorer: Scorer, careful: bool) -> None:
    """The backbone's products. `careful` spares the second one of each feed-forward block.

    Its inputs have rare, very large values, beside which the others would be rounded away.
    """
    network, graph = scorer.network, extra("onnx").load(source)
    narrow = network.backbone.config.hidden_size
    sizes = {size for layer in network.layers for w in layer.parameters() for size in w.shape}
    shapes = {(narrow, size) for size in sizes} | {(size, narrow) for size in sizes if not careful}
    weights = {weight.name for weight in graph.graph.initializer if tuple(weight.dims) in shapes}
    nodes = [n.name for n in graph.graph.node if n.op_type == "MatMul" and n.input[1] in weights]
    graph.graph.ClearField("value_info")  # the quantiser infers shapes again, and trips over these
    if network.arrangement.isolated:
        _round_by_token(graph, set(nodes))
        save_graph(graph, target)
        return
    with _quietly():
        extra("onnxruntime.quantization").quantize_dynamic(
            graph,
            target,
            op_types_to_quantize=["MatMul"],
            nodes_to_quantize=nodes,
            per_channel=True,
            reduce_range=True,  # with all eight bits, sums overflow on processors without VNNI
        )


def _round_by_token(model: Any, products: set[str]) -> None:
    """Each token has a scale of its own, so that a score stays free of the other targets.

    ONNX Runtime's MatMulNBits does that too, but without VNNI it is slower than float32.
    """
    onnx, graph = extra("onnx"), model.graph
    node, tensor = onnx.helper.make_node, onnx.numpy_helper.from_array
    constants: dict[str, Any] = {"last": np.array([-1], np.int64), "zero": np.uint8(128)}
    constants |= {"one": np.float32(1), "levels": np.float32(127), "least": np.float32(1e-12)}
    graph.initializer.extend(tensor(np.asarray(value), name) for name, value in constants.items())
    weights, nodes, rounded = {weight.name: weight for weight in graph.initializer}, [], set()
    for old in graph.node:
        if old.name not in products:
            nodes.append(old)
            continue
        (x, w), [y] = old.input, old.output
        if w not in rounded:
            values = onnx.numpy_helper.to_array(weights[w])
            scales = np.abs(values).max(axis=0).clip(1e-12) / 63  # seven bits, as above
            weights[w].CopyFrom(tensor((values / scales).round().astype(np.int8), w))
            graph.initializer.append(tensor(scales, f"{w}.scale"))
        if x not in rounded:
            nodes += [
                node("Abs", [x], [f"{x}.size"]),
                node("ReduceMax", [f"{x}.size", "last"], [f"{x}.largest"]),
                node("Max", [f"{x}.largest", "least"], [f"{x}.range"]),
                node("Div", [f"{x}.range", "levels"], [f"{x}.scale"]),
                node("Div", [x, f"{x}.scale"], [f"{x}.scaled"]),
                node("QuantizeLinear", [f"{x}.scaled", "one", "zero"], [f"{x}.uint8"]),
            ]
        rounded |= {x, w}
        factors = [f"{x}.uint8", w, "one", f"{w}.scale", "zero"]
        nodes += [
            node("MatMulIntegerToFloat", factors, [f"{y}.sums"], domain="com.microsoft"),
            node("Mul", [f"{y}.sums", f"{x}.scale"], [y]),
        ]
    graph.ClearField("node")
    graph.node.extend(nodes)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))


@contextmanager
def _quietly() -> Iterator[None]:
    """Both tools give advice that is not for our users. The check afterwards is what counts."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    # The quantiser logs to the root, which would then get a handler and repeat every message.
    logging.root.addHandler(idle := logging.NullHandler())
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.root.removeHandler(idle)
        logging.disable(before)
