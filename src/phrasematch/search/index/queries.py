"""Embeds an index's queries. A plain BERT runs in NumPy, since importing torch takes seconds."""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file
from scipy.special import erf

from phrasematch.features.tokens import Specials
from phrasematch.model import folders
from phrasematch.search.index.files import RETRIEVER_RECORD
from phrasematch.search.index.passages import Recipe, TextEncoder, Vectors
from phrasematch.store.indexes import INDEX_FORMAT
from phrasematch.store.records import check_files, read_record, typed

PLAIN_BERT = {"model_type": "bert", "hidden_act": "gelu", "is_decoder": False}


def query_encoder(folder: Path, threads: int) -> TextEncoder:
    """On the CPU and in float32, so that a query finds the same candidates on every machine."""
    record = read_record(folder / RETRIEVER_RECORD, INDEX_FORMAT)
    with folders.loading(folder, "index again with --overwrite"):
        recipe = typed(Recipe, record, folder / RETRIEVER_RECORD)
        config = json.loads((folder / "config.json").read_bytes())
        is_plain = all(config.get(name, value) == value for name, value in PLAIN_BERT.items())
        if is_plain and recipe.poolings == ["mean"] and not recipe.layers:
            check_files(folder, record)
            return MeanBert(folder, Specials(**record["specials"]), recipe, config)
    from phrasematch.runtime.hardware import set_up
    from phrasematch.search.index.retriever import Retriever

    set_up("cpu", "fp32", threads)
    return Retriever.load(folder)


class MeanBert(TextEncoder):
    def __init__(self, folder: Path, specials: Specials, recipe: Recipe, config: dict[str, Any]):
        limit = min(recipe.max_seq_length, config["max_position_embeddings"])
        super().__init__(folders.read_tokenizer(folder), specials, recipe, limit)
        self.config, self.weights = config, dict[str, Vectors]()
        for file in folder.glob("model*.safetensors"):
            for name, weight in load_file(file).items():  # transformers may keep its first names
                self.weights[name.replace(".gamma", ".weight").replace(".beta", ".bias")] = weight

    def _vectors(self, ids: list[list[int]], skipped: int) -> Vectors:
        width = self.config["hidden_size"]
        vectors = np.empty((len(ids), width), np.float32)
        ordered = sorted(range(len(ids)), key=lambda at: len(ids[at]))
        for length, alike in groupby(ordered, lambda at: len(ids[at])):
            rows = list(alike)
            states = self._states(np.array([ids[row] for row in rows]))
            vectors[rows] = states[:, min(skipped, length - 1) :].mean(axis=1)
        vectors = vectors[:, : self.recipe.truncate_dim]
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))

    def _states(self, ids: Any) -> Any:
        words, positions, segments = (
            self.weights[f"embeddings.{kind}_embeddings.weight"]
            for kind in ("word", "position", "token_type")
        )
        states = self._norm(words[ids] + positions[: ids.shape[1]] + segments[0], "embeddings")
        for number in range(self.config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            mixed = self._attention(states, f"{layer}.attention.self")
            states = self._add_and_norm(mixed, states, f"{layer}.attention.output")
            inner = self._linear(states, f"{layer}.intermediate.dense")
            inner *= (1 + erf(inner / 2**0.5)) / 2
            states = self._add_and_norm(inner, states, f"{layer}.output")
        return states

    def _attention(self, states: Any, name: str) -> Any:
        shape = *states.shape[:2], self.config["num_attention_heads"], -1
        query, key, value = (
            self._linear(states, f"{name}.{part}").reshape(shape).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        logits = query @ key.swapaxes(2, 3) / query.shape[3] ** 0.5
        shares = np.exp(logits - logits.max(axis=3, keepdims=True))
        shares /= shares.sum(axis=3, keepdims=True)
        return (shares @ value).swapaxes(1, 2).reshape(states.shape)

    def _add_and_norm(self, states: Any, residual: Any, name: str) -> Any:
        return self._norm(residual + self._linear(states, f"{name}.dense"), name)

    def _linear(self, states: Any, name: str) -> Any:
        flat = states.reshape(-1, states.shape[2]) @ self.weights[f"{name}.weight"].T
        return (flat + self.weights[f"{name}.bias"]).reshape(*states.shape[:2], -1)

    def _norm(self, states: Any, name: str) -> Any:
        spread = np.sqrt(states.var(axis=2, keepdims=True) + self.config["layer_norm_eps"])
        standard = (states - states.mean(axis=2, keepdims=True)) / spread
        gain, bias = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return standard * gain + bias
