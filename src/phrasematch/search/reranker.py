"""A model behind the methods of sentence-transformers' CrossEncoder."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from phrasematch.errors import PhraseMatchError
from phrasematch.matcher import Matcher

# CrossEncoder's callers pass these. They change no result there, and batches here go by tokens.
TOLERATED = {"batch_size", "show_progress_bar", "num_workers"}


class Reranker:
    """Each pair is scored alone, as a CrossEncoder scores it, and all in one CPC `context`.

    `machine` takes the options of `Matcher.load`.
    """

    def __init__(
        self, name: str | Path = "pretrained", *, context: str | None = None, **machine: Any
    ) -> None:
        self._matcher, self._context = Matcher.load(name, **machine), context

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
        inputs = tolerated.pop("sentences", inputs)  # its name in earlier sentence-transformers
        if unknown := sorted(tolerated.keys() - TOLERATED):
            raise PhraseMatchError(f"a Reranker takes no {unknown[0]}. Leave it out.")
        given = list(inputs) if isinstance(inputs, Iterable) else [inputs]
        single = bool(given) and isinstance(given[0], str)
        pairs = [given] if single else given
        if not all(isinstance(p, list | tuple | np.ndarray) and len(p) == 2 for p in pairs):
            raise PhraseMatchError("expected pairs of texts, such as [(query, document), ...].")
        anchors, targets = ([pair[side] for pair in pairs] for side in (0, 1))
        found = self._matcher.score(anchors, targets, self._context, independent=True)
        scores: Any = found.astype(np.float32)
        if activation_fn or convert_to_tensor or not convert_to_numpy:
            import torch

            scores = torch.from_numpy(scores)
            if activation_fn:
                scores = activation_fn(scores.logit(eps=1e-7))
            if not convert_to_tensor:
                scores = scores.numpy() if convert_to_numpy else list(scores)
        return scores[0] if single else scores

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
        return [
            {
                "corpus_id": at,
                "score": scores[at],
                **({"text": texts[at]} if return_documents else {}),
            }
            for at in sorted(range(len(texts)), key=lambda at: -scores[at])[:top_k]
        ]
