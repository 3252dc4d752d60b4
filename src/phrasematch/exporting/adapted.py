"""Runs `pretrained` with ONNX Runtime, which starts in a fraction of the time that torch takes."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer, normalizers

from phrasematch.exporting.runtime import GraphScorer, checked
from phrasematch.model import folders
from phrasematch.model.hub import pinned_folder
from phrasematch.runtime.graphs import Weights, open_graph, with_adapter
from phrasematch.store.exports import CONSTANTS_GRAPH, GRAPH

# Each call reads all the weights, so short sequences share one.
ROW_LENGTH = 160


def load_adapted(folder: Path, threads: int) -> GraphScorer:
    """A LoRA adapter whose folder has graphs that take the weights as inputs."""
    return checked(folder, partial(_open, threads=threads), "install phrasematch again")


def read_adapted(folder: Path, record: dict[str, Any], threads: int) -> tuple[Weights, Tokenizer]:
    """The weights that the graph takes, by the names of its inputs, and the tokenizer."""
    base = pinned_folder(**record["base"])
    backbone = {
        name.removeprefix("deberta."): weight
        for name, weight in mapped_weights(base / "model.safetensors").items()
    }
    merged = with_adapter(backbone, folder / folders.LORA)
    weights = {f"backbone.{name}": weight for name, weight in merged.items()}
    weights |= load_file(folder / folders.HEAD)
    constants = open_graph(folder / CONSTANTS_GRAPH, threads)
    inputs = {node.name: weights[node.name] for node in constants.get_inputs()}
    names = [node.name for node in constants.get_outputs()]
    weights |= dict(zip(names, constants.run(names, inputs), strict=True))
    return weights, _tokenizer(base)


def _open(folder: Path, record: dict[str, Any], threads: int) -> GraphScorer:
    weights, tokenizer = read_adapted(folder, record, threads)
    session = open_graph(folder / GRAPH, threads)
    return GraphScorer(session, tokenizer, record, weights=weights, row_length=ROW_LENGTH)


def _tokenizer(base: Path) -> Tokenizer:
    """As transformers sets it up. Without the space before a word, its clues would shift."""
    tokenizer = folders.read_tokenizer(base)
    steps: Any = tokenizer.normalizer
    has_steps = isinstance(steps, normalizers.Sequence)
    for step in steps if has_steps else ():
        if isinstance(step, normalizers.Strip):
            step.left = False
    return tokenizer


def mapped_weights(file: Path) -> Weights:
    """The float32 tensors. safetensors would copy 400 MB of embeddings, of which few are read."""
    content = np.asarray(np.memmap(file, mode="r"))
    header_end = 8 + int.from_bytes(content[:8], "little")
    header, tensors = json.loads(bytes(content[8:header_end])), content[header_end:]
    weights = {}
    for name, entry in header.items():
        if entry.get("dtype") == "F32":
            start, stop = entry["data_offsets"]
            weights[name] = tensors[start:stop].view(np.float32).reshape(entry["shape"])
    return weights
