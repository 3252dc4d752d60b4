"""A cross-encoder, which says how well a passage answers a question. No torch."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Encoding

from phrasematch.model.folders import read_tokenizer
from phrasematch.model.hub import pinned_folder
from phrasematch.runtime.cores import available_cores
from phrasematch.runtime.graphs import open_graph
from phrasematch.search.index.retriever import ARCHITECTURE, WEIGHTS

NAME = "cross-encoder/ms-marco-MiniLM-L6-v2"
REVISION = "233902d25c440f23af6f7d6e94d2946bac0bee0a"
MOST_TOKENS = 256


class RelevanceModel:
    """In int8. Each pair runs alone on one thread, so that the others cannot change its answer."""

    def __init__(self, threads: int = 0) -> None:
        from phrasematch.search.index.int8_graph import int8_pair_graph

        folder = pinned_folder(NAME, REVISION)
        stored = load_file(folder / WEIGHTS)
        weights = {name.removeprefix("bert."): weight for name, weight in stored.items()}
        self._session = open_graph(int8_pair_graph(weights, ARCHITECTURE), threads=1)
        self._pooler = weights["pooler.dense.weight"], weights["pooler.dense.bias"]
        self._classifier = weights["classifier.weight"][0], weights["classifier.bias"][0]
        self._threads = threads or available_cores()
        self._tokenizer = read_tokenizer(folder)
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MOST_TOKENS)

    def predict(self, pairs: Sequence[tuple[str, str]]) -> NDArray[np.float32]:
        """For each question and passage a logit, from about -11 to 11."""
        encodings = [self._tokenizer.encode(*pair) for pair in pairs]
        with ThreadPoolExecutor(self._threads) as pool:
            return np.array(list(pool.map(self._logit, encodings)), np.float32)

    def _logit(self, encoding: Encoding) -> float:
        ids, types = np.array([[encoding.ids], [encoding.type_ids]], np.int64)
        [[state]] = self._session.run(None, {"ids": ids, "types": types})
        matrix, shift = self._pooler
        weights, bias = self._classifier
        return float(weights @ np.tanh(matrix @ state + shift) + bias)
