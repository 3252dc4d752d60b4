"""What a chart asks of its four models. Each question is put once, and the answer is kept."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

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
        if new := [pair for pair in dict.fromkeys(pairs) if pair not in self.relevances]:
            answers = self._relevance_model.predict(new).tolist()
            self.relevances.update(zip(new, answers, strict=True))
        return [self.relevances[pair] for pair in pairs]

    def infer(self, pairs: Sequence[tuple[str, str]]) -> list[Inference]:
        """For each premise and hypothesis."""
        if new := [pair for pair in dict.fromkeys(pairs) if pair not in self.inferences]:
            answers = map(Inference._make, self._inference_model.predict(new).tolist())
            self.inferences.update(zip(new, answers, strict=True))
        return [self.inferences[pair] for pair in pairs]

    def match(self, pairs: Sequence[tuple[str, str]], context: str) -> list[bool]:
        """For each term and wording, whether that is the same thing, a synonym or a kind of it."""
        keys = [(term, wording, context) for term, wording in pairs]
        if new := [key for key in dict.fromkeys(keys) if key not in self.matches]:
            table = pd.DataFrame(new, columns=["anchor", "target", "context"])
            answers = judge(self._scorer(), table)["is_match"].tolist()
            self.matches.update(zip(new, answers, strict=True))
        return [self.matches[key] for key in keys]
