"""Makes the models that ship with the package. docs/pretrained.md has the commands.

Each part keeps its work in the current folder, and resumes when it is run again.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import pandas as pd
import torch
from graphs import write_weightless_graphs
from labels import with_strangers, with_synonyms, without_some_contexts
from onnxruntime.quantization.matmul_nbits_quantizer import (
    DefaultWeightOnlyQuantConfig,
    MatMulNBitsQuantizer,
)
from retriever import RANK, fit_retriever
from safetensors.torch import save
from synonyms import synonym_pairs
from unlabelled import claim_terms, strangers, unlabelled_pairs

from phrasematch import Matcher, export, read_pairs, train
from phrasematch.config import read_settings, validated
from phrasematch.data.sources import SAMPLE
from phrasematch.exporting.build import seal, write_with_checksums
from phrasematch.exporting.graph import save_graph
from phrasematch.model.backbones import load_pretrained
from phrasematch.model.hub import pinned_folder
from phrasematch.model.retriever import TUNED_FACTORS, Retriever
from phrasematch.model.storage import (
    load_scorer,
    lora_factors,
    merge_lora,
    save_as_lora,
    save_scorer,
)
from phrasematch.runtime import atomic, hardware
from phrasematch.store.catalogue import PRETRAINED, PRETRAINED_FAST
from phrasematch.store.exports import GRAPH, Export
from phrasematch.store.runs import FULL, Run, read_fold_record

BASE = {
    "name": "cross-encoder/nli-deberta-v3-base",
    "revision": "6c749ce3425cd33b46d187e45b92bbf96ee12ec7",
}
SHARED = {"rating_weight": 0.01, "batch_tokens": 1024, "dropout": 0.0}
LARGER: dict[str, Any] = {
    **SHARED,
    "lora_rank": 12,
    "head_learning_rate": 6e-4,
    "layer_decay": 0.96,
    "isolated": 0.6,
    "small_groups": 0.05,
    "epochs": 1,
}
# `pretrained` starts from this much of what `cpu-best` learnt, which saves it four epochs.
START_RANK = 12
# That `cpu-best` has these settings, and a run that starts from `pretrained` gets them too.
SHORTER = {"epochs": 4, "awp": 0, "token_weight": 0, "orders": 1}
FAST: dict[str, Any] = {
    **SHARED,
    "config": "minilm-l6",
    "isolated": 1,
    "small_groups": 0,
    "loss": "mse",
    "layer_decay": 0.9,
    "awp": 0,
    "epochs": 3,
}
# A teacher's score counts for less than a person's.
TAUGHT_WEIGHT = 0.4
SYNONYMS, TAUGHT, STRANGERS = Path("synonyms.csv"), Path("taught.csv"), Path("strangers.csv")


def read(file: Path) -> pd.DataFrame:
    return pd.read_csv(file, keep_default_na=False, dtype={"rating": str})


def label(given: argparse.Namespace) -> None:
    synonyms = synonym_pairs(given.wordnet, given.thesaurus, given.data / "patents.csv")
    atomic.write_text(SYNONYMS, synonyms.to_csv(index=False))
    synonyms, rated = synonyms[~synonyms["held_out"]], read(given.data / "train_rated.csv")
    pairs = unlabelled_pairs(rated, synonyms, claim_terms(given.data / "claims.tsv"))
    teacher = Matcher.load(given.teacher, precision="auto")
    rows = with_synonyms(pairs.assign(score=teacher.predict(pairs)), synonyms)
    rows = without_some_contexts(rows, 0.3)
    atomic.write_text(TAUGHT, rows.to_csv(index=False))
    pairs = strangers(rows, synonyms)
    atomic.write_text(STRANGERS, pairs.assign(score=teacher.predict(pairs)).to_csv(index=False))


def trained(
    given: argparse.Namespace, name: str, settings: dict[str, Any], rated: pd.DataFrame, *extra: Any
) -> Run:
    return Run.named(
        train(FULL, name=name, input=rated, extra=extra, threads=given.threads, **settings)
    )


def of_low_rank(source: Run, target: Run) -> None:
    """Fold 0, with each of its layers' matrices as an adapter could give it."""
    scorer, result = load_scorer(source.model(0), torch.device("cpu")), source.result(0)
    assert result is not None
    backbone, original = scorer.network.backbone, load_pretrained(pinned_folder(**BASE))[0]
    weights = original.state_dict()
    others = {name: own for name, own in weights.items() if own.ndim < 2 or ".layer." not in name}
    backbone.load_state_dict(others, strict=False)
    factors = lora_factors(backbone, original, START_RANK)
    backbone.load_state_dict(weights)
    merge_lora(backbone, factors)
    target.write_manifest(source.manifest())
    save_scorer(scorer, target.tied(result, None), target.model(0))


def larger(given: argparse.Namespace) -> None:
    start = Run.named("start")
    if not start.model(0).exists():
        of_low_rank(Run.named("cpu-best"), start)
    rated = read(given.data / "train_rated.csv")
    extra = [(rated.assign(context=""), 1.0), (TAUGHT, TAUGHT_WEIGHT), (STRANGERS, TAUGHT_WEIGHT)]
    run = trained(given, "larger", {**LARGER, "start_from": start.name}, rated, *extra)
    pack(run, Run(given.output / PRETRAINED.name), BASE)


def fast(given: argparse.Namespace) -> None:
    rated = without_some_contexts(read(given.data / "train_rated.csv"), 0.1)
    first = trained(given, "fast", FAST, rated, (TAUGHT, TAUGHT_WEIGHT))
    mixed = with_strangers(read(TAUGHT), 0.35, 6).drop(columns="id")
    last = {"start_from": first.name, "epochs": 1, "learning_rate": 2.5e-4}
    run = trained(given, "fast-last", last, rated, (mixed, TAUGHT_WEIGHT))
    pack_fast(run, Export(given.output / PRETRAINED_FAST.name))


def retriever(given: argparse.Namespace) -> None:
    rows = pd.concat([read(given.data / "train_rated.csv"), read(TAUGHT)])
    tuned, stock = (Retriever.stock().embedder for _ in range(2))
    fit_retriever(tuned, rows, hardware.set_up("auto", "auto", given.threads))
    factors = lora_factors(tuned.backbone, stock.backbone, RANK)
    atomic.write_bytes(given.output / PRETRAINED.name / TUNED_FACTORS.name, save(factors))


def shipped_manifest(run: Run) -> Any:
    """Without the hashes of the taught anchors, whose scores are no labels of anybody's data."""
    manifest = replace(run.manifest(), source="train_rated.csv", prior_anchors=[], extra=[])
    return replace(manifest, has_contexts=False, identical_is_one=True)


def pack(run: Run, target: Run, base: dict[str, str]) -> None:
    """As a run that holds LoRA's factors in place of the backbone."""
    manifest, result = shipped_manifest(run), run.result(FULL)
    assert result is not None
    # A run that starts from it gets its settings, and a user's pairs have no ratings.
    kept = manifest.config.model_dump(include={"backbone", "isolated"})
    plain = {**read_settings("cpu-best"), **SHORTER, **kept}
    target.write_manifest(replace(manifest, settings=validated(plain).recipe()))
    scorer = load_scorer(run.model(FULL), torch.device("cpu"))
    rank = START_RANK + manifest.config.lora_rank
    save_as_lora(scorer, base, rank, target.tied(result, None), model := target.model(FULL))
    write_weightless_graphs(load_scorer(model, torch.device("cpu")), model)
    write_with_checksums(model, read_fold_record(model))
    pairs = read_pairs(SAMPLE)
    by_torch, by_graphs = (Matcher.load(target.folder, device=own) for own in ("auto", "cpu"))
    assert abs(by_torch.predict(pairs) - by_graphs.predict(pairs)).max() < 1e-3


def pack_fast(run: Run, target: Export) -> None:
    """As an int8 export whose word embeddings have four bits, which saves 40 MB."""
    with atomic.scratch(run.folder.with_name("packing")) as folder:
        source, result = Run(folder / PRETRAINED.name), run.result(FULL)
        assert result is not None
        source.write_manifest(shipped_manifest(run))
        scorer = load_scorer(run.model(FULL), torch.device("cpu"))
        save_scorer(scorer, source.tied(result, None), source.model(FULL))
        made = Export.named(export(source.folder, name="packed", int8=True, overwrite=True))
    model = Run(made.content().folder).model(FULL)
    graph, rows = onnx.load(model / GRAPH), scorer.network.word_embeddings.num_embeddings
    table = {weight.name for weight in graph.graph.initializer if weight.dims[:1] == [rows]}
    others = [node.name for node in graph.graph.node if not table.intersection(node.input)]
    settings = DefaultWeightOnlyQuantConfig(64, True, op_types_to_quantize=("Gather",))
    quantizer = MatMulNBitsQuantizer(graph, nodes_to_exclude=others, algo_config=settings)
    quantizer.process()
    save_graph(in_halves(quantizer.model.model), model / GRAPH)
    seal(model)
    made.write_record(replace(made.record(), checks=[]))  # they were made before that rounding
    with atomic.staged(target.folder) as draft:
        shutil.copytree(made.folder, draft)


def in_halves(model: onnx.ModelProto) -> onnx.ModelProto:
    """Stores the larger float weights in 16 bits. ONNX Runtime casts them once, as it loads."""
    for weight in model.graph.initializer:
        name, values = weight.name, onnx.numpy_helper.to_array(weight)
        if values.dtype == "float32" and values.size >= 1000:
            weight.CopyFrom(onnx.numpy_helper.from_array(values.astype("float16"), f"{name}_half"))
            cast = onnx.helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    return model


def main() -> None:
    parts = {part.__name__: part for part in (label, larger, fast, retriever)}
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="+", choices=parts)
    add("--data", type=Path, required=True, help="Has train_rated.csv, patents.csv and claims.tsv.")
    add("--teacher", default="teacher", help="The stack that labels.")
    add("--wordnet", type=Path, default="/usr/share/wordnet", help="WordNet 3.0's folder.")
    add("--thesaurus", type=Path, default="thesaurus.csv", help="The NASA Thesaurus.")
    add("--output", type=Path, default=PRETRAINED.folder.parent, help="Default: the package.")
    add("--threads", type=int, default=0)
    given = parser.parse_args()
    for part in given.parts:
        parts[part](given)


if __name__ == "__main__":
    main()
