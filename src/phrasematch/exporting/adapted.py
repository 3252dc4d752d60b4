"""Runs `pretrained` with ONNX Runtime, which starts in a fraction of the time that torch takes."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer, normalizers

from phrasematch.exporting.runtime import GraphScorer, checked, open_graph
from phrasematch.model import folders
from phrasematch.model.hub import pinned_folder
from phrasematch.store.exports import CONSTANTS_GRAPH, GRAPH

# Each call reads all the weights, so short sequences share one.
ROW_LENGTH = 160


def load_adapted(folder: Path, threads: int) -> GraphScorer:
    """A LoRA adapter whose folder has graphs that take the weights as inputs."""
    return checked(folder, partial(_open, threads=threads), "install phrasematch again")


def _open(folder: Path, record: dict[str, Any], threads: int) -> GraphScorer:
    base = pinned_folder(**record["base"])
    weights = load_file(folder / folders.HEAD) | _merged(base, folder / folders.LORA)
    constants = open_graph(folder / CONSTANTS_GRAPH, threads)
    results = constants.run(None, {one.name: weights[one.name] for one in constants.get_inputs()})
    weights |= dict(zip((one.name for one in constants.get_outputs()), results, strict=True))
    session, tokenizer = open_graph(folder / GRAPH, threads), _tokenizer(base)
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


def _merged(base: Path, lora: Path) -> dict[str, NDArray[Any]]:
    factors, weights = load_file(lora), {}
    for stored, weight in _mapped(base / "model.safetensors").items():
        name = stored.removeprefix("deberta.")
        if f"{name}.up" in factors:
            up, down = (factors[f"{name}.{side}"].astype(np.float32) for side in ("up", "down"))
            change = up @ down
            weight = np.add(change, weight, out=change)
        weights[f"backbone.{name}"] = weight
    return weights


def _mapped(file: Path) -> dict[str, NDArray[Any]]:
    """The float32 tensors. safetensors would copy 400 MB of embeddings, of which few are read."""
    content = np.asarray(np.memmap(file, mode="r"))
    start = 8 + int.from_bytes(content[:8], "little")
    return {
        name: content[start:][slice(*own["data_offsets"])].view(np.float32).reshape(own["shape"])
        for name, own in json.loads(bytes(content[8:start])).items()
        if own.get("dtype") == "F32"
    }
