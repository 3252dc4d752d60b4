"""What search asks of a model, which model it gets, and when a wording is a match.

No other module of search knows how a pair is scored.
"""

import logging
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.config import Config
from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.matcher import Matcher
from phrasematch.runtime.cores import available_cores
from phrasematch.store import catalogue

log = logging.getLogger(__name__)

# The score cannot decide a match: the dataset gives 0.5 to a kind of a thing and to its sibling.
MATCHING_RELATIONS = ["same", "synonym", "narrower"]
MATCH_PROBABILITY = 0.5
# Few of a term's nearest wordings are synonyms, and a wrong one spoils a Boolean query.
QUERY_PROBABILITY = 0.8
# For a model that cannot tell relations. In the held-out folds of benchmarks/runs/ (minilm-l6 and
# cpu-best), about half of the pairs just below this are matches, and two thirds just above.
MATCH_SCORE = 0.55


@runtime_checkable
class PairScorer(Protocol):
    """A `Matcher` is one, and says what each method does."""

    def judge(self, pairs: pd.DataFrame) -> pd.DataFrame: ...

    def relations(self, pairs: pd.DataFrame, *, independent: bool) -> pd.DataFrame: ...

    def score(
        self,
        anchor: str | Iterable[str],
        targets: Iterable[str],
        context: str | None,
        *,
        independent: bool,
    ) -> NDArray[np.float64]: ...

    def rank(
        self,
        anchor: str,
        candidates: Iterable[str] | pd.DataFrame,
        context: str | None,
        *,
        top: int,
        independent: bool,
        keep_rows: bool,
        relations: bool,
    ) -> pd.DataFrame: ...


LazyScorer = Callable[[], PairScorer]
"""Loads the model when it is first called. A search that finds its own words needs none."""


def judge(
    scorer: PairScorer, pairs: pd.DataFrame, least_probability: float = MATCH_PROBABILITY
) -> pd.DataFrame:
    """Each pair alone: its score, relation, probability and is_match."""
    judged = scorer.judge(pairs)
    if "relation" not in judged:
        return judged.assign(relation="", probability=0.0, is_match=judged["score"] >= MATCH_SCORE)
    match_probability = judged[MATCHING_RELATIONS].sum(axis=1)
    is_match = match_probability >= least_probability
    judged = judged[["score", "relation", "probability"]].assign(is_match=is_match)
    # The model may be sure that a wording is one of them, and not of which.
    is_undecided = is_match & ~judged["relation"].isin(MATCHING_RELATIONS)
    judged.loc[is_undecided, "relation"] = "synonym or narrower"
    judged.loc[is_undecided, "probability"] = match_probability
    return judged


def load_scorer(name: str | Path, **options: Any) -> PairScorer:
    """With scores from 0 to 1, whatever its labels were. `options` are `Matcher.load`'s."""
    return Matcher.load(name, scale=1, **options)


def lazy_scorer(
    model: str | Path | PairScorer | None, has_documents: bool, machine: Config
) -> LazyScorer:
    """A name is checked at once. Without one, the model is `pretrained`."""
    if isinstance(model, PairScorer):
        return lambda: model
    is_usual = machine.device in ("auto", "cpu") and machine.precision in ("auto", "fp32")
    if not model and has_documents and is_usual:
        return cache(partial(_pretrained_in_int8, machine.threads))
    folder = catalogue.find_any(model or catalogue.PRETRAINED.name).folder
    options = machine.model_dump(include={"device", "precision", "threads"})
    if folder == catalogue.PRETRAINED.folder and is_usual and machine.precision == "fp32":
        options["device"] = "cpu"  # looking for a GPU takes longer than twenty searches
    return cache(partial(load_scorer, folder, **options))


def _pretrained_in_int8(threads: int) -> PairScorer:
    """Documents need many more pairs than phrases do."""
    from phrasematch.exporting.cached import int8_copy

    copy = partial(int8_copy, catalogue.PRETRAINED, threads or available_cores())
    try:
        folder = copy().folder
        try:
            return load_scorer(folder, threads=threads)
        except PhraseMatchError:  # the copy is damaged
            return load_scorer(copy(rebuild=True).folder, threads=threads)
    except OSError as error:
        log.warning(
            "the int8 copy of pretrained cannot be saved (%s), so it runs in float32, which is "
            "slower. Set HF_ASSETS_CACHE to a folder with room.",
            first_line(error),
        )
        return load_scorer(catalogue.PRETRAINED.folder, device="cpu", threads=threads)
    except PhraseMatchError as error:
        remedy = f"{error.remedy} `--model pretrained-fast` needs no download."
        raise error.with_remedy(remedy.strip()) from None
