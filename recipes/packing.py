"""Turns the students' weights into the folders that ship with the package."""

import shutil
from dataclasses import replace
from pathlib import Path

import onnx
import pandas as pd
import torch
from graphs import write_weightless_graphs
from onnxruntime.quantization.matmul_nbits_quantizer import (
    DefaultWeightOnlyQuantConfig,
    MatMulNBitsQuantizer,
)

from phrasematch import Matcher, export, read_pairs
from phrasematch.data.sources import SAMPLE
from phrasematch.exporting.graph import save_graph
from phrasematch.exporting.runtime import seal, write_with_checksums
from phrasematch.model.backbones import load_pretrained
from phrasematch.model.hub import pinned_folder
from phrasematch.model.scorer import Scorer
from phrasematch.model.storage import (
    load_scorer,
    lora_factors,
    merge_lora,
    save_as_lora,
    save_scorer,
)
from phrasematch.runtime import atomic
from phrasematch.store.catalogue import PRETRAINED
from phrasematch.store.exports import GRAPH, Export
from phrasematch.store.runs import FULL, FoldResult, Run, read_fold_record
from phrasematch.training.job import Job

RESULT = FoldResult(FULL, None, epoch=1, picked_on_held_out=False, collapsed=False, seconds=0.0)
# A run that starts from `pretrained` gets these settings. It has less to learn than `cpu-best`.
FURTHER_TRAINING = {"epochs": 4, "awp": 0, "token_weight": 0, "orders": 1}


def write_manifest(run: Run, preset: str, scorer: Scorer, rated: pd.DataFrame) -> None:
    """It names the rated anchors alone, since the other labels are nobody's held-out data."""
    settings = {**FURTHER_TRAINING, "isolated": scorer.network.parts.isolated}
    manifest = Job.read(preset, rated.drop(columns="rating"), None, None, settings).manifest
    run.write_manifest(
        replace(manifest, source="train_rated.csv", has_contexts=False, identical_is_one=True)
    )


def pack_adapter(
    scorer: Scorer, base: dict[str, str], rank: int, rated: pd.DataFrame, target: Run
) -> None:
    """As a run that holds LoRA's factors in place of the backbone, which `base` names."""
    write_manifest(target, "cpu-best", scorer, rated)
    model = target.model(FULL)
    _cut_to_rank(scorer.network.backbone, load_pretrained(pinned_folder(**base))[0], rank)
    save_as_lora(scorer, base, rank, target.tied(RESULT, None), model)
    write_weightless_graphs(load_scorer(model, torch.device("cpu")), model)
    write_with_checksums(model, read_fold_record(model))
    pairs = read_pairs(SAMPLE)
    by_torch = Matcher.load(target.folder).predict(pairs)
    by_graphs = Matcher.load(target.folder, device="cpu").predict(pairs)
    assert abs(by_torch - by_graphs).max() < 1e-3


def _cut_to_rank(backbone: torch.nn.Module, original: torch.nn.Module, rank: int) -> None:
    """A mean of two adapters has twice the rank of either."""
    factors = lora_factors(backbone, original, rank)
    backbone.load_state_dict(original.state_dict())
    merge_lora(backbone, factors)


def pack_export(scorer: Scorer, rated: pd.DataFrame, target: Export) -> None:
    """As an int8 export whose word embeddings have four bits, which saves 40 MB."""
    with atomic.scratch(Path("packing")) as folder:
        source = Run(folder.absolute() / PRETRAINED.name)
        write_manifest(source, "minilm-l6", scorer, rated)
        save_scorer(scorer, source.tied(RESULT, None), source.model(FULL))
        made = Export.named(export(source.folder, name="packed", int8=True, overwrite=True))
    model = Run(made.content().folder).model(FULL)
    graph, words = onnx.load(model / GRAPH), scorer.network.word_embeddings.num_embeddings
    table = {weight.name for weight in graph.graph.initializer if weight.dims[:1] == [words]}
    others = [node.name for node in graph.graph.node if not table.intersection(node.input)]
    settings = DefaultWeightOnlyQuantConfig(16, True, op_types_to_quantize=("Gather",))
    quantizer = MatMulNBitsQuantizer(graph, nodes_to_exclude=others, algo_config=settings)
    quantizer.process()
    save_graph(in_halves(quantizer.model.model), model / GRAPH)
    seal(model)
    made.write_record(replace(made.record(), checks=[]))  # they were made before that rounding
    with atomic.staged(target.folder) as draft:
        shutil.copytree(made.folder, draft, ignore=shutil.ignore_patterns(".*"))


def in_halves(model: onnx.ModelProto) -> onnx.ModelProto:
    """Stores the larger float weights in 16 bits. ONNX Runtime casts them once, as it loads."""
    for weight in model.graph.initializer:
        name, values = weight.name, onnx.numpy_helper.to_array(weight)
        if values.dtype == "float32" and values.size >= 1000:
            weight.CopyFrom(onnx.numpy_helper.from_array(values.astype("float16"), f"{name}_half"))
            cast = onnx.helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    return model
