"""Makes an int8 export of `pretrained` on first use, and keeps it beside the downloads. No torch.

It has no room in the package, and documents need too many pairs for float32.
"""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from phrasematch.data.text import digest
from phrasematch.exporting.adapted import read_adapted
from phrasematch.exporting.runtime import seal
from phrasematch.model.folders import write_tokenizer
from phrasematch.runtime import atomic
from phrasematch.store.exports import GRAPH, Export, ExportRecord
from phrasematch.store.records import check_files, file_checksum
from phrasematch.store.runs import FOLD_RECORD, FULL, Run, read_fold_record

log = logging.getLogger(__name__)

# Raise it when the rounding changes, so that no earlier copy is taken for the new.
ROUNDING_VERSION = 1
EMBEDDINGS = "backbone.embeddings.word_embeddings.weight"


def int8_copy(run: Run, threads: int, rebuild: bool = False) -> Export:
    """Of a run whose folder has graphs that take the weights as inputs."""
    # The fold's record holds the checksums of the adapter and the revision of the backbone.
    records = (run.folder / Run.RECORD, run.model(FULL) / FOLD_RECORD)
    request = digest(ROUNDING_VERSION, *map(file_checksum, records))

    def write(draft: Path) -> None:
        _write(run, Run(draft / run.name), threads)
        Export(draft).write_record(ExportRecord(run.name, True, [], request, ratings=True))

    return Export(kept_folder(run.name, request, Export.RECORD, write, rebuild))


def kept_folder(
    name: str, request: str, last_file: str, write: Callable[[Path], None], rebuild: bool
) -> Path:
    """Where the int8 copy of that model is kept. `write` makes it, if `last_file` is not there."""
    from huggingface_hub import constants

    cache = Path(constants.HF_ASSETS_CACHE, "phrasematch")
    folder = cache / f"{name}-int8-{request}"
    if (folder / last_file).exists() and not rebuild:
        return folder
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / ".lock"):
        atomic.sweep(folder)
        if rebuild or not (folder / last_file).exists():  # another may have made it
            with atomic.staged(folder) as draft:
                write(draft)
            log.warning("saved an int8 copy of %s in %s, for later searches.", name, cache)
    return folder


def _write(run: Run, copy: Run, threads: int) -> None:
    import onnx

    source, target = run.model(FULL), copy.model(FULL)
    record = read_fold_record(source)
    check_files(source, record)
    weights, tokenizer = read_adapted(source, record, threads)
    model = onnx.load(source / GRAPH)
    store_weights(model, weights)
    target.mkdir(parents=True)
    onnx.save(model, target / GRAPH)
    write_tokenizer(target, tokenizer)
    shutil.copyfile(run.folder / Run.RECORD, copy.folder / Run.RECORD)
    shutil.copyfile(source / FOLD_RECORD, target / FOLD_RECORD)
    seal(target)


def store_weights(model: Any, weights: dict[str, NDArray[np.float32]]) -> None:
    """Put the weights into the graph in place of those inputs, and round the backbone's."""
    from onnx.numpy_helper import from_array

    from phrasematch.exporting.rounding import add_rounded_table, round_by_token

    graph = model.graph
    stored = {node.name: weights[node.name] for node in graph.input if node.name in weights}
    batch_inputs = [node for node in graph.input if node.name not in stored]
    graph.ClearField("input")
    graph.input.extend(batch_inputs)

    products = set()
    for node in graph.node:
        if node.op_type not in ("MatMul", "FusedMatMul") or node.input[1] not in stored:
            continue
        name = node.input[1]
        if node.op_type == "FusedMatMul":  # which transposes its weight at every call
            node.op_type, node.domain = "MatMul", ""
            node.ClearField("attribute")
            stored[name] = weights[name].T
        # The graph of constants has scaled the queries' and keys' weights, under new names.
        is_backbone = name.startswith("backbone.") or "." not in name
        if is_backbone and stored[name].ndim == 2:
            products.add(node.name)

    add_rounded_table(model, EMBEDDINGS, stored.pop(EMBEDDINGS))
    graph.initializer.extend(from_array(weight, name) for name, weight in stored.items())
    round_by_token(model, products)
