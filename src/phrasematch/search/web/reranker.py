"""Scores documents as rerankers do, and puts a model behind the methods of CrossEncoder."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from phrasematch.data.limits import PHRASE_LETTERS
from phrasematch.data.text import tidy
from phrasematch.errors import PhraseMatchError, check_count
from phrasematch.metrics import Floats
from phrasematch.runtime.turns import pause
from phrasematch.search.scoring import PairScorer, load_scorer

# The characters that are scored in one call. In the server, another request may come between two.
PART_CHARACTERS = 4_000

# CrossEncoder's arguments that would change no score here. Batches go by tokens, one label has no
# softmax, a model is read from its folder, and no code in that folder is ever run.
TOLERATED = {"batch_size", "show_progress_bar", "num_workers", "chunk_size", "apply_softmax"}
AT_LOADING = {"trust_remote_code", "local_files_only", "token", "cache_folder", "cache_dir"}
MATCHER_OPTIONS = {"precision", "threads", "keep_loaded"}
# Any other is refused, unless it is None, False, empty, or has this value.
NEUTRAL = {"num_labels": 1, "backend": "torch"}


def score_documents(
    scorer: PairScorer, queries: Sequence[str], documents: Sequence[str], context: str | None
) -> Floats:
    """Each pair alone. No document fails the rest: an empty one scores 0, and any length does."""
    pieces = []
    for position, (query, document) in enumerate(zip(queries, documents, strict=True)):
        if not tidy(query):
            raise PhraseMatchError("the query is empty. Give a phrase.")
        for text in textwrap.wrap(tidy(document), PHRASE_LETTERS):
            pieces.append((position, query, text))
    parts, characters = defaultdict(list), 0
    for position, query, text in pieces:
        characters += len(query) + len(text)
        parts[characters // PART_CHARACTERS].append((position, query, text))
    scores = np.zeros(len(documents))
    for part in parts.values():
        pause()
        positions, anchors, targets = zip(*part, strict=True)
        part_scores = scorer.score(anchors, targets, context, independent=True)
        np.maximum.at(scores, list(positions), part_scores)
    return scores


def first_words(text: str, count: int | None) -> str:
    """Words stand for a caller's tokens, since a stack's members have different tokenizers."""
    return text if count is None else " ".join(text.split()[:count])


def logits(scores: Floats) -> Floats:
    scores = scores.clip(1e-7, 1 - 1e-7)
    return np.log(scores / (1 - scores))


class ModelCard:
    """sentence-transformers' evaluators note their results on every model."""

    def __init__(self) -> None:
        self.metrics: dict[str, Any] = {}

    def set_evaluation_metrics(
        self, evaluator: Any, metrics: dict[str, Any], epoch: int = 0, step: int = 0
    ) -> None:
        self.metrics.update(metrics)


class Reranker:
    """Each pair is scored alone, as a CrossEncoder scores it, and all in one CPC `context`.

    `machine` takes the options of `Matcher.load`, and CrossEncoder's usual ones.
    """

    def __init__(
        self, name: str | Path = "pretrained", *, context: str | None = None, **machine: Any
    ) -> None:
        name = machine.pop("model_name_or_path", machine.pop("model_name", name))
        activation_fn = machine.pop("default_activation_function", None)  # CrossEncoder's alias
        self.activation_fn = machine.pop("activation_fn", activation_fn)
        self.max_length = machine.pop("max_length", None)
        if self.max_length is not None:
            check_count("max_length", self.max_length)
        device: Any = str(machine.pop("device", None) or "auto").removesuffix(":0")
        options = {option: machine.pop(option) for option in MATCHER_OPTIONS & machine.keys()}
        _check_options(machine, AT_LOADING)
        self._scorer, self._context = load_scorer(name, device=device, **options), context
        self.num_labels, self.model_card_data = 1, ModelCard()

    def predict(
        self,
        inputs: Sequence[Any] | None = None,
        *,
        activation_fn: Callable[[Any], Any] | None = None,
        convert_to_numpy: bool = True,
        convert_to_tensor: bool = False,
        **tolerated: Any,
    ) -> Any:
        """Scores from 0 to 1 for pairs of texts. `activation_fn` takes the sigmoid's place."""
        # These two are the names in earlier sentence-transformers.
        inputs = tolerated.pop("sentences", inputs)
        activation_fn = tolerated.pop("activation_fct", None) or activation_fn or self.activation_fn
        _check_options(tolerated, TOLERATED)
        listed = list(inputs) if isinstance(inputs, Iterable) else [inputs]
        is_single = bool(listed) and isinstance(listed[0], str)
        pairs: list[Any] = [listed] if is_single else listed
        if not all(map(_is_pair, pairs)):
            raise PhraseMatchError("expected pairs of texts, such as [(query, document), ...].")
        queries = [query for query, _ in pairs]
        documents = [first_words(document, self.max_length) for _, document in pairs]
        scores: Any = score_documents(self._scorer, queries, documents, self._context)
        scores = (logits(scores) if activation_fn else scores).astype(np.float32)
        if activation_fn or convert_to_tensor or not convert_to_numpy:
            import torch

            scores = torch.from_numpy(scores)
            if activation_fn:
                scores = activation_fn(scores)
            if not convert_to_tensor:
                scores = scores.numpy() if convert_to_numpy else list(scores)
        return scores[0] if is_single else scores

    def rank(
        self,
        query: str,
        documents: Sequence[str],
        top_k: int | None = None,
        return_documents: bool = False,
        **options: Any,
    ) -> list[dict[str, Any]]:
        """The best first, each as `corpus_id` and `score`. `options` are those of `predict`."""
        if isinstance(documents, str) or not isinstance(documents, Iterable):
            raise PhraseMatchError("expected a list of texts as the documents.")
        texts = list(documents)
        scores = list(map(float, self.predict([(query, text) for text in texts], **options)))
        results: list[dict[str, Any]]
        results = [{"corpus_id": position, "score": score} for position, score in enumerate(scores)]
        if return_documents:
            for result, text in zip(results, texts, strict=True):
                result["text"] = text
        return sorted(results, key=lambda result: -result["score"])[:top_k]


def _is_pair(pair: object) -> bool:
    if not isinstance(pair, list | tuple | np.ndarray):
        return False
    return len(pair) == 2 and all(isinstance(text, str) for text in pair)


def _check_options(options: dict[str, Any], tolerated: set[str]) -> None:
    for name, value in options.items():
        if name not in tolerated and value and value != NEUTRAL.get(name):
            raise PhraseMatchError(f"a Reranker takes no {name}. Leave it out.")
