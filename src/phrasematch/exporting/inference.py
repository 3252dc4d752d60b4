"""Runs the untouched backbone of `pretrained`, which tells whether one text implies another.

Its int8 copy is made on first use and kept beside the downloads, as that of `pretrained` is.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from phrasematch.data.text import digest
from phrasematch.exporting.adapted import mapped_weights
from phrasematch.exporting.cached import ROUNDING_VERSION, kept_folder, store_weights
from phrasematch.model.folders import read_tokenizer
from phrasematch.model.hub import pinned_folder
from phrasematch.runtime.graphs import Weights, open_graph
from phrasematch.store.catalogue import PRETRAINED
from phrasematch.store.exports import GRAPH
from phrasematch.store.records import file_checksum
from phrasematch.store.runs import FULL, read_fold_record

# recipes/inference_graph.py writes it. It takes the weights as inputs.
WEIGHTLESS_GRAPH = Path(__file__).with_name("inference.onnx")
LAYERS, HEADS, NORM_EPSILON = 12, 12, 1e-7
# DeBERTa tells distances apart up to this one, and puts longer ones in ever wider buckets.
EXACT_DISTANCE = 128
LONGEST_DISTANCE = 511
MOST_TOKENS = 256


class InferenceModel:
    """Each pair is a call of its own, so that its answer does not depend on the others."""

    def __init__(self, graph: Path | bytes, threads: int) -> None:
        self._session, self._threads = open_graph(graph, 1), threads
        self._tokenizer = read_tokenizer(base_folder())
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MOST_TOKENS)

    @classmethod
    def load(cls, threads: int) -> "InferenceModel":
        request = digest(ROUNDING_VERSION, base_folder().name, file_checksum(WEIGHTLESS_GRAPH))
        copy = partial(kept_folder, "inference", request, GRAPH, _write)
        try:
            file = copy(rebuild=False) / GRAPH
            try:
                return cls(file, threads)
            except Exception:  # the copy is damaged. ONNX Runtime's errors share no other class
                return cls(copy(rebuild=True) / GRAPH, threads)
        except OSError:  # it cannot be kept, and takes only seconds to make
            return cls(_rounded_graph(), threads)

    def predict(self, pairs: Sequence[tuple[str, str]]) -> NDArray[np.float32]:
        """For each premise and hypothesis, the probabilities of contradiction and entailment."""
        rows = [self._tokenizer.encode(*pair).ids for pair in pairs]
        with ThreadPoolExecutor(self._threads) as pool:
            probabilities = list(pool.map(self._run, rows))
        return np.array(probabilities, np.float32).reshape(-1, 3)[:, :2]

    def _run(self, ids: list[int]) -> NDArray[np.float32]:
        [probabilities] = self._session.run(None, graph_inputs(ids))
        return np.asarray(probabilities)


def base_folder() -> Path:
    return pinned_folder(**read_fold_record(PRETRAINED.model(FULL))["base"])


def graph_inputs(ids: Sequence[int]) -> dict[str, NDArray[np.int64]]:
    """`rows` are those of the tables of positions that occur, and `places` has each pair's."""
    positions = np.arange(len(ids))
    distances = positions[:, None] - positions
    sizes = np.abs(distances)
    growth = np.log(sizes.clip(EXACT_DISTANCE) / EXACT_DISTANCE)
    share = growth / np.log(LONGEST_DISTANCE / EXACT_DISTANCE)
    widened = np.ceil(share * (EXACT_DISTANCE - 1)).astype(np.int64)
    buckets = np.sign(distances) * (sizes.clip(max=EXACT_DISTANCE) + widened)
    farthest = buckets.max()
    rows = np.arange(-farthest, farthest + 1) + 2 * EXACT_DISTANCE
    return {"ids": np.array(ids, np.int64), "rows": rows, "places": buckets + farthest}


def graph_weights() -> Weights:
    """Matrices are turned for MatMul. The keys and queries of positions are worked out once."""
    stored = mapped_weights(base_folder() / "model.safetensors")
    weights = {name.replace("deberta.", "backbone."): weight for name, weight in stored.items()}
    for name, weight in weights.items():
        if weight.ndim == 2 and "embeddings" not in name:
            weights[name] = weight.T

    positions = weights.pop("backbone.encoder.rel_embeddings.weight")
    centred = positions - positions.mean(axis=1, keepdims=True)
    positions = centred / np.sqrt(centred.var(axis=1, keepdims=True) + NORM_EPSILON)
    positions *= weights.pop("backbone.encoder.LayerNorm.weight")
    positions += weights.pop("backbone.encoder.LayerNorm.bias")
    for layer in range(LAYERS):
        for role in ("query", "key"):
            name = f"backbone.encoder.layer.{layer}.attention.self.{role}_proj"
            projected = positions @ weights[f"{name}.weight"] + weights[f"{name}.bias"]
            weights[f"{name}.positions"] = projected.reshape(len(positions), HEADS, -1)
    return weights


def _rounded_graph() -> bytes:
    import onnx

    model = onnx.load(WEIGHTLESS_GRAPH)
    store_weights(model, graph_weights())
    return bytes(model.SerializeToString())


def _write(folder: Path) -> None:
    folder.mkdir()
    (folder / GRAPH).write_bytes(_rounded_graph())
