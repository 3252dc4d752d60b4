"""Our retriever: all-MiniLM-L6-v2, as it is or tuned on synonyms, in ONNX Runtime. No torch."""

import json
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from phrasematch.model.folders import read_tokenizer
from phrasematch.model.hub import pinned_folder
from phrasematch.runtime.cores import available_cores
from phrasematch.runtime.graphs import Weights, open_graph, with_adapter
from phrasematch.runtime.turns import pause
from phrasematch.search.index.gist import gist
from phrasematch.search.index.passages import (
    TextEncoder,
    TextSettings,
    Vectors,
    Window,
    at_unit_length,
)
from phrasematch.store.catalogue import PRETRAINED

STOCK = "sentence-transformers/all-MiniLM-L6-v2"
STOCK_REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
TUNED = "pretrained"
TUNED_FACTORS = PRETRAINED.folder / "retriever.safetensors"
# recipes/retriever_graph.py writes it. It takes the weights as inputs, and gives the mean state.
GRAPH = Path(__file__).with_name("retriever.onnx")
ARCHITECTURE = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "hidden_size": 384,
    "intermediate_size": 1536,
    "layer_norm_eps": 1e-12,
    "max_position_embeddings": 512,
    "num_attention_heads": 12,
    "num_hidden_layers": 6,
    "type_vocab_size": 2,
    "vocab_size": 30522,
}
WEIGHTS = "model.safetensors"
# Only an index of documents has these.
TEXT_GRAPH, TERM_GRAPH = "texts.onnx", "terms.onnx"
ROWS_BETWEEN_PAUSES = 128


class Retriever(TextEncoder):
    def __init__(
        self, weights: Weights, tokenizer: Tokenizer, settings: TextSettings, threads: int = 0
    ) -> None:
        super().__init__(tokenizer, settings)
        self._session = open_graph(GRAPH, threads or available_cores())
        names = [node.name for node in self._session.get_inputs()]
        self._weights = {name: weights[name] for name in names if name != "ids"}

    @classmethod
    def stock(cls) -> "Retriever":
        return cls(_shipped_weights(STOCK), read_tokenizer(_stock_folder()), TextSettings())

    @classmethod
    def tuned(cls) -> "Retriever":
        return cls(_shipped_weights(TUNED), read_tokenizer(_stock_folder()), TextSettings())

    def _pooled(self, ids: NDArray[np.int64], prompt_length: int) -> Vectors:
        [vectors] = self._session.run(None, {"ids": ids, **self._weights})
        return np.asarray(vectors)


class GistRetriever(TextEncoder):
    """For documents. It reads the gist of an opening with `texts`, and terms with `terms`."""

    def __init__(self, texts: TextEncoder, terms: TextEncoder) -> None:
        super().__init__(texts.tokenizer, texts.settings)
        self._texts, self._terms = texts, terms

    def openings(self, texts: Sequence[str]) -> Vectors:
        return self._texts.whole(list(map(gist, texts)))

    def question(self, text: str) -> Vectors:
        return np.asarray(self.openings([text])[0])

    def whole(self, texts: Sequence[str]) -> Vectors:
        return self._texts.whole(texts)

    def terms(self, texts: Sequence[str]) -> Vectors:
        return self._terms.whole(texts)

    def _pooled(self, ids: NDArray[np.int64], prompt_length: int) -> Vectors:
        return self._texts._pooled(ids, prompt_length)


class Int8Retriever(TextEncoder):
    """Each text runs alone on one thread, so that nothing else can change its vector."""

    def __init__(self, graph: Path, tokenizer: Tokenizer, threads: int = 0) -> None:
        super().__init__(tokenizer, TextSettings())
        self._graph, self._threads = graph.read_bytes(), threads or available_cores()

    @cached_property
    def _session(self) -> Any:
        return open_graph(self._graph, threads=1)

    def _pooled(self, ids: NDArray[np.int64], prompt_length: int) -> Vectors:
        return np.concatenate([self._session.run(None, {"ids": row[None]})[0] for row in ids])

    def _vectors(self, windows: list[Window], prompt_length: int) -> Vectors:
        rows = [np.array([window], np.int64) for window in windows]
        vectors = [self._pooled(rows[0], 0)]  # which opens the session, before threads share it
        with ThreadPoolExecutor(self._threads) as pool:
            for start in range(1, len(rows), ROWS_BETWEEN_PAUSES):
                pause()
                vectors += pool.map(
                    self._pooled, rows[start : start + ROWS_BETWEEN_PAUSES], repeat(0)
                )
        return at_unit_length(np.concatenate(vectors))


def save_int8(name: str, folder: Path) -> None:
    """Terms always get the tuned weights, which have learnt synonyms."""
    from phrasematch.search.index.int8_graph import int8_graph

    for file, weights_name in ((TEXT_GRAPH, name), (TERM_GRAPH, TUNED)):
        (folder / file).write_bytes(int8_graph(_shipped_weights(weights_name), ARCHITECTURE))


def save_shipped(name: str, folder: Path) -> TextSettings:
    """In transformers' layout, so that sentence-transformers can run it on a GPU."""
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(_stock_folder() / file, folder / file)
    save_file(_shipped_weights(name), folder / WEIGHTS, {"format": "pt"})
    return TextSettings()


def fits_graph(folder: Path) -> bool:
    config = json.loads((folder / "config.json").read_bytes())
    is_alike = all(config.get(name) == value for name, value in ARCHITECTURE.items())
    return is_alike and not config.get("is_decoder")


def _stock_folder() -> Path:
    return pinned_folder(STOCK, STOCK_REVISION)


def _shipped_weights(name: str) -> Weights:
    weights = load_file(_stock_folder() / WEIGHTS)
    return with_adapter(weights, TUNED_FACTORS) if name == TUNED else weights
