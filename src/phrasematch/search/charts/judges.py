"""What a chart asks of its four models. Each question is put once, and the answer is kept."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.runtime.cores import available_cores
from phrasematch.search.index.relevance import RelevanceModel
from phrasematch.search.scoring import LazyScorer, judge

if TYPE_CHECKING:
    from phrasematch.exporting.inference import InferenceModel

Vectors = NDArray[np.float32]
Embed = Callable[[list[str]], Vectors]
Key = TypeVar("Key")
Value = TypeVar("Value")
# Of the inference model's probabilities.
LIKELY, SURE = 0.5, 0.9


class Inference(NamedTuple):
    """The probabilities that a passage denies an element, and that it implies it."""

    contradiction: float
    entailment: float


class Judges:
    """`embed` gives unit vectors, and `scorer` the model that compares two terms."""

    def __init__(self, embed: Embed, scorer: LazyScorer, threads: int = 0) -> None:
        self.embed, self._scorer, self._threads = embed, scorer, threads
        self.relevances: dict[tuple[str, str], float] = {}
        self.inferences: dict[tuple[str, str], Inference] = {}
        self.matches: dict[tuple[str, str, str], bool] = {}

    @cached_property
    def _inference_model(self) -> "InferenceModel":
        from phrasematch.exporting.inference import InferenceModel

        return InferenceModel.load(self._threads or available_cores())

    @cached_property
    def _relevance_model(self) -> RelevanceModel:
        return RelevanceModel(self._threads)

    def rate(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """For each element and sentence, a logit of how well that answers."""
        return _remembered(
            self.relevances, pairs, lambda new: self._relevance_model.predict(new).tolist()
        )

    def infer(self, pairs: Sequence[tuple[str, str]]) -> list[Inference]:
        """For each premise and hypothesis."""
        return _remembered(self.inferences, pairs, self._inferred)

    def match(self, pairs: Sequence[tuple[str, str]], context: str) -> list[bool]:
        """For each term and wording, whether that is the same thing, a synonym or a kind of it."""
        keys = [(term, wording, context) for term, wording in pairs]
        return _remembered(self.matches, keys, self._matched)

    def _inferred(self, pairs: list[tuple[str, str]]) -> Iterable[Inference]:
        return map(Inference._make, self._inference_model.predict(pairs).tolist())

    def _matched(self, keys: list[tuple[str, str, str]]) -> list[bool]:
        table = pd.DataFrame(keys, columns=["anchor", "target", "context"])
        return judge(self._scorer(), table)["is_match"].tolist()


def _remembered(
    known: dict[Key, Value], keys: Sequence[Key], ask: Callable[[list[Key]], Iterable[Value]]
) -> list[Value]:
    """`ask` gets the new ones together, and is not called if there are none."""
    if new := [key for key in dict.fromkeys(keys) if key not in known]:
        known.update(zip(new, ask(new), strict=True))
    return [known[key] for key in keys]
