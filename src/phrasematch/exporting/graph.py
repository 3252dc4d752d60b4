"""Turns a network into an ONNX graph that scores one sequence, and rounds it to int8."""

import logging
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import nn

from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.exporting.rounding import round_by_token
from phrasematch.features.batches import Batch, Inputs, pack
from phrasematch.features.layouts import Sequence
from phrasematch.model.folders import PROBE
from phrasematch.model.network import Network, collate
from phrasematch.model.scorer import Scorer
from phrasematch.runtime.extras import extra

# In bytes. A protobuf holds 2 GB at most, so larger weights go in a file of their own.
LARGEST_GRAPH = 1536 * 2**20


class ExportedNetwork(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Inputs[torch.Tensor]) -> Any:
        batch = Batch(inputs, np.empty((1, 0), np.int64), [], None)
        output, ratings = self.network(batch), self.network.ratings
        scores = output.logits[-1].sigmoid()
        return (scores, ratings(output.features).softmax(dim=2)) if ratings else scores


def write_graph(scorer: Scorer, path: Path) -> None:
    extra("onnxscript")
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
                ExportedNetwork(scorer.network).eval(),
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
    onnx.save(graph, path, save_as_external_data=apart, location=weights.name)
    if apart:
        shutil.copymode(path, weights)  # onnx writes it for the owner alone


def round_to_int8(source: Path, target: Path, scorer: Scorer, careful: bool) -> None:
    """The backbone's products. `careful` spares the second one of each feed-forward block.

    Its inputs have rare, very large values, beside which the others would be rounded away.
    """
    network, graph = scorer.network, onnx.load(source)
    width = network.backbone.config.hidden_size
    layer_weights = [weight for layer in network.layers for weight in layer.parameters()]
    sizes = {size for weight in layer_weights for size in weight.shape}
    shapes = {(width, size) for size in sizes}
    if not careful:
        shapes |= {(size, width) for size in sizes}
    weights = {weight.name for weight in graph.graph.initializer if tuple(weight.dims) in shapes}
    products = [node for node in graph.graph.node if node.op_type == "MatMul"]
    nodes = [node.name for node in products if node.input[1] in weights]
    graph.graph.ClearField("value_info")  # the quantiser infers shapes again, and trips over these
    if network.arrangement.isolated:
        round_by_token(graph, set(nodes))
        save_graph(graph, target)
        return
    with _quietly():
        quantize_dynamic(
            graph,
            target,
            op_types_to_quantize=["MatMul"],
            nodes_to_quantize=nodes,
            per_channel=True,
            reduce_range=True,  # with all eight bits, sums overflow on processors without VNNI
        )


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
