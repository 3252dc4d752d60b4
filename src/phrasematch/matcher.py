"""Scores phrases with a trained run."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch import hardware, metrics
from phrasematch.config import Device, Precision, validated
from phrasematch.data.groups import group_pairs
from phrasematch.data.pairs import pairs_from_frame
from phrasematch.data.text import canonical
from phrasematch.errors import PhraseMatchError
from phrasematch.model.storage import load_scorer
from phrasematch.runs import FULL, Fold, Run, anchor_key

log = logging.getLogger(__name__)


class Matcher:
    """The mean of a run's models. Make one with `Matcher.load`.

    Targets that come with the same anchor and context inform each other's scores. Pass
    `independent=True` to score each pair as if it came alone. `orders` is the number of target
    orders to average: fewer are faster, and the default is the run's own.
    """

    def __init__(self, run: Run, machine: hardware.Hardware) -> None:
        self._manifest, self._hardware = run.manifest(), machine
        self._orders = self._manifest.config.orders
        self._folds = _usable_folds(run)
        self._scorers = [load_scorer(run.model(fold), machine.device) for fold in self._folds]

    @classmethod
    def load(
        cls,
        name: str | Path,
        *,
        device: Device = "auto",
        precision: Precision = "fp32",
        threads: int = 0,
    ) -> "Matcher":
        """Load a run by its name in `models/`, or by the path of its folder.

        float32 is the default because its scores are the same on every machine.
        """
        asked = validated({"device": device, "precision": precision, "threads": threads})
        return cls(Run.find(name), hardware.set_up(asked.device, asked.precision, asked.threads))

    def score(
        self,
        anchor: str | Iterable[str],
        targets: str | Iterable[str],
        context: str | Iterable[str] | None = None,
        *,
        independent: bool = False,
        orders: int | None = None,
    ) -> NDArray[np.float64]:
        """A score from 0 to 1 for each target. `anchor` and `context` are one, or one each."""
        columns = {"target": [targets] if isinstance(targets, str) else list(targets)}
        count = len(columns["target"])
        for name, given in (("anchor", anchor), ("context", "" if context is None else context)):
            columns[name] = [given] * count if isinstance(given, str) else list(given)
            if len(columns[name]) != count:
                raise PhraseMatchError(
                    f"{len(columns[name])} {name}s came with {count} targets. "
                    f"Give one {name}, or one for each target."
                )
        pairs = pairs_from_frame(pd.DataFrame(columns, dtype=object))
        return self._scores(pairs, independent, orders)

    def predict(
        self, pairs: pd.DataFrame, *, independent: bool = False, orders: int | None = None
    ) -> "pd.Series[float]":
        """Scores for the columns anchor, target and, if present, context, on the frame's index."""
        scores = self._scores(self._checked(pairs, labelled=False), independent, orders)
        return pd.Series(scores, index=pairs.index, name="score")

    def rank(
        self,
        anchor: str,
        candidates: Iterable[str],
        context: str | None = None,
        *,
        top: int = 10,
        independent: bool = False,
        orders: int | None = None,
    ) -> pd.DataFrame:
        """The `top` distinct candidates as the columns target and score, the best first."""
        if top < 1:
            raise PhraseMatchError(f"top is {top}, and must be 1 or more.")
        targets = [candidates] if isinstance(candidates, str) else list(candidates)
        scores = self.score(anchor, targets, context, independent=independent, orders=orders)
        ranking = pd.DataFrame({"target": list(map(str, targets)), "score": scores})
        ranking = ranking.sort_values(["score", "target"], ascending=[False, True])
        distinct = ranking.loc[~ranking["target"].map(canonical).duplicated()]
        return distinct.head(top).reset_index(drop=True)

    def evaluate(
        self, pairs: pd.DataFrame, *, independent: bool = False, orders: int | None = None
    ) -> metrics.Evaluation:
        """Pearson and Spearman against the frame's score column."""
        checked = self._checked(pairs, labelled=True)
        scores = self._scores(checked, independent, orders)
        result = metrics.evaluate(checked["score"], scores, checked["anchor"])
        if result.pearson is None:
            log.warning("the correlations are undefined: all labels, or all scores, are equal.")
        homes = [self._manifest.anchor_folds.get(anchor_key(a)) for a in checked["anchor"]]
        trained = sum(home is not None and self._folds != [home] for home in homes)
        if trained:
            log.warning(
                "%s of the %s rows have an anchor that this run trained on, so the result is "
                "flattered. Evaluate on other anchors.",
                f"{trained:,}",
                f"{len(checked):,}",
            )
        return replace(result, rows_with_trained_anchor=trained, sample=self._manifest.sample)

    def _checked(self, frame: pd.DataFrame, labelled: bool) -> pd.DataFrame:
        pairs = pairs_from_frame(frame, labelled=labelled)
        if self._manifest.has_contexts and len(pairs) and not any(pairs["context"]):
            log.warning("these pairs have no context column, and the run was trained with one.")
        return pairs

    def _scores(
        self, pairs: pd.DataFrame, independent: bool, orders: int | None
    ) -> NDArray[np.float64]:
        orders = self._orders if orders is None else validated({"orders": orders}).orders
        grouping = group_pairs(pairs, self._manifest.titles)
        total = np.zeros(grouping.pair_count)
        for scorer in self._scorers:
            tokenised = scorer.tokeniser(grouping.groups)
            total += scorer.score(tokenised, self._hardware, orders, independent)
        return total[grouping.pair_of_row] / len(self._scorers)


def _usable_folds(run: Run) -> list[Fold]:
    manifest, results = run.manifest(), run.results()
    if not results:
        raise PhraseMatchError(
            f"{run.name} has no finished fold. Run its `train` command again to finish one."
        )
    if manifest.sample:
        log.warning("%s was trained on the bundled SAMPLE, not on real data.", run.name)
    healthy = [result.fold for result in results if not result.collapsed]
    for result in results:
        if result.collapsed:
            fate = "is left out" if healthy else "its scores mean nothing"
            log.warning("fold %s of %s collapsed in training, and %s.", result.fold, run.name, fate)
    used = healthy or [result.fold for result in results]
    finished = {result.fold for result in results}
    if missing := [str(fold) for fold in manifest.folds if fold not in finished]:
        log.warning(
            "%s is missing fold %s; predicting with %s.",
            run.name,
            ", ".join(missing),
            ", ".join("the full model" if fold == FULL else f"fold {fold}" for fold in used),
        )
    return used
