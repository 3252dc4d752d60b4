"""Scores phrases with a run, a stack or an export."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch import metrics
from phrasematch.config import Config, validated
from phrasematch.data.formats import cell_text
from phrasematch.data.groups import Grouping, group_pairs, whole_anchors
from phrasematch.data.pairs import RELATIONS, checked_columns, pairs_from_frame, read_numbers
from phrasematch.data.tables import Source, Table, read_table
from phrasematch.data.text import canonical
from phrasematch.errors import PhraseMatchError, check_count
from phrasematch.features.occlusion import Variants
from phrasematch.features.tabular import OWN
from phrasematch.model.predictions import Predictions, Predictor, predict_in_windows
from phrasematch.runtime.cores import Device, Precision, available_cores
from phrasematch.stacking.ensemble import Ensemble, FoldModel
from phrasematch.store import catalogue
from phrasematch.store.exports import CONSTANTS_GRAPH, Export
from phrasematch.store.runs import FULL, anchor_key, read_fold_record

log = logging.getLogger(__name__)

# No score depends on another anchor's rows, so a large table is scored in parts that fit memory.
PART_ROWS = 50_000


Loader = Callable[[Path], Predictor]
Retitled = Callable[[dict[str, str]], dict[str, str]]
Part = tuple[NDArray[np.intp], dict[FoldModel, Predictions]]
"""Some rows' positions, and what each model predicts for them."""


class Matcher:
    """The mean of a run's models, or a stack's blend of its runs. Make one with `Matcher.load`.

    Targets that come with the same anchor and context inform each other's scores. Pass
    `independent=True` to score each pair as if it came alone. `orders` is the number of target
    orders to average: fewer are faster, and the default is the run's own. It pickles as a reference
    to its folder.
    """

    def __init__(self, folder: Path, asked: Config, keep_loaded: bool) -> None:
        self._arguments = folder, asked, keep_loaded
        stored = catalogue.find_any(folder)
        if isinstance(stored, Export):
            self._ensemble, self._loader = Ensemble(stored.content()), _onnx_loader(stored, asked)
        else:
            self._ensemble = Ensemble(stored)
            is_plain = (asked.device, asked.precision) == ("cpu", "fp32")
            has_graphs = (stored.folder / FULL / CONSTANTS_GRAPH).exists()
            self._loader = (_adapted_loader if is_plain and has_graphs else _torch_loader)(asked)
        models = self._ensemble.models
        self._identities = {one: one.identity for one in models}
        self._loaded = {one: self._load(one) for one in models if keep_loaded}
        self._orders = {one: one.manifest.config.orders for one in models}
        self._has_ratings = (not isinstance(stored, Export) or stored.record().ratings) and any(
            read_fold_record(one.folder).get("ratings") for one in models
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Matcher, self._arguments, list(self._identities.values())

    def __setstate__(self, identities: list[str]) -> None:
        if identities != list(self._identities.values()):
            raise self._retrained()

    def _load(self, model: FoldModel) -> Predictor:
        loaded = self._loader(model.folder) if model.folder.exists() else None
        if loaded is None or model.identity != self._identities[model]:
            raise self._retrained()
        return loaded

    def _retrained(self) -> PhraseMatchError:
        folder = self._arguments[0]
        return PhraseMatchError(f"{folder} has changed since this Matcher was made. Load it again.")

    @classmethod
    def load(
        cls,
        name: str | Path,
        *,
        device: Device = "auto",
        precision: Precision = "fp32",
        threads: int = 0,
        keep_loaded: bool = True,
    ) -> "Matcher":
        """Load a run, a stack or an export by its name in `models/`, or by the path of its folder.

        float32 is the default because its scores are the same on every machine. Without
        `keep_loaded`, every call loads the models again and holds one at a time in memory.
        """
        asked = validated({"device": device, "precision": precision, "threads": threads})
        return cls(catalogue.find_any(name).folder, asked, keep_loaded)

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
        pairs = _pairs(anchor, targets, context)
        return self._scores(pairs, self._parts(pairs, independent, orders), independent)

    def predict(
        self, pairs: pd.DataFrame, *, independent: bool = False, orders: int | None = None
    ) -> "pd.Series[float]":
        """Scores for the columns anchor, target and, if present, context, on the frame's index."""
        table = self._table(self._checked(pairs, labelled=False), independent, orders)
        return table["score"].set_axis(pairs.index)

    def _predict_with_relations(
        self, pairs: pd.DataFrame, *, independent: bool = False, orders: int | None = None
    ) -> pd.DataFrame:
        """For `predict --relations`: the results of both methods, from one pass."""
        checked = self._checked(pairs, labelled=False)
        return self._table(checked, independent, orders, relations=True).set_axis(pairs.index)

    def relations(
        self, pairs: pd.DataFrame, *, independent: bool = False, orders: int | None = None
    ) -> pd.DataFrame:
        """What each target most likely is to its anchor: the columns relation and probability."""
        self._check_ratings()
        checked = pairs_from_frame(pairs)
        parts = list(self._parts(checked, independent, orders))
        return self._relations(checked, parts).set_axis(pairs.index)

    def rank(
        self,
        anchor: str,
        candidates: Iterable[str] | pd.DataFrame,
        context: str | None = None,
        *,
        top: int = 10,
        independent: bool = False,
        orders: int | None = None,
        keep_rows: bool = False,
        relations: bool = False,
    ) -> pd.DataFrame:
        """The `top` distinct candidates as the columns target and score, the best first.

        A DataFrame's candidates are its column target. With `keep_rows`, the result has the
        caller's index, further columns and repeats. `relations` adds the columns of that method.
        """
        check_count("top", top)
        if isinstance(candidates, pd.DataFrame):
            rows, targets = candidates, read_table(candidates, ["target"]).columns["target"]
        else:
            targets = _listed(candidates, "candidate", 1)
            index = candidates.index if isinstance(candidates, pd.Series) else None
            rows = pd.DataFrame({"target": pd.Series(targets, index)})
        table = self._table(_pairs(anchor, targets, context), independent, orders, relations)
        ranking = pd.DataFrame({"target": list(map(str, targets))}).join(table)
        ranking = ranking.sort_values(["score", "target"], ascending=[False, True])
        if keep_rows:
            added = {name: table[name].to_numpy() for name in table.columns}
            return rows.assign(**added).iloc[ranking.index[:top]]
        distinct = ranking.loc[~ranking["target"].map(canonical).duplicated()]
        return distinct.head(top).reset_index(drop=True)

    def explain(self, anchor: str, target: str, context: str | None = None) -> pd.DataFrame:
        """What each word adds to the pair's independent score.

        The columns are part (anchor, context or target), word, without (the score if that word
        is left out) and effect (the whole pair's score minus that).
        """
        given = pd.DataFrame({"anchor": [anchor], "target": [target], "context": [context]})
        pair = pairs_from_frame(given).iloc[0]
        titles = self._ensemble.models[0].manifest.titles
        variants = Variants(pair["anchor"], pair["target"], pair["context"], titles)
        table = variants.table()
        scores = self._table(table, True, None, retitled=variants.retitled)["score"].to_numpy()
        table = table.assign(without=scores, effect=scores[0] - scores)
        return table.loc[1:, ["part", "word", "without", "effect"]].reset_index(drop=True)

    def evaluate(
        self, pairs: pd.DataFrame, *, independent: bool = False, orders: int | None = None
    ) -> metrics.Evaluation:
        """Pearson and Spearman against the frame's score column."""
        checked = self._checked(pairs, labelled=True)
        scores = self._table(checked, independent, orders)["score"].to_numpy()
        result = metrics.evaluate(checked["score"], scores, checked["anchor"])
        if result.pearson is None:
            log.warning("the correlations are undefined: all labels, or all scores, are equal.")
        trained = sum(self._ensemble.has_trained_on(anchor_key(a)) for a in checked["anchor"])
        if trained:
            log.warning(
                "%s of the %s rows have an anchor that this run trained on, so the result is "
                "optimistic. Evaluate on other anchors.",
                f"{trained:,}",
                f"{len(checked):,}",
            )
        sample = self._ensemble.record.sample
        return replace(result, rows_with_trained_anchor=trained, sample=sample)

    def _checked(self, frame: pd.DataFrame, labelled: bool) -> pd.DataFrame:
        pairs = pairs_from_frame(frame, labelled=labelled).drop(columns="id")
        if self._ensemble.record.has_contexts and len(pairs) and not any(pairs["context"]):
            log.warning("these pairs have no context column, and the run was trained with one.")
        names = [canonical(str(name)) for name in frame.columns]
        if self._ensemble.externals and "id" in names:
            pairs["id"] = list(map(cell_text, frame.iloc[:, names.index("id")].tolist()))
        own = [name for name in self._ensemble.columns if name in names]
        if len(pairs) and own == self._ensemble.columns:
            pairs = pairs.join(read_numbers(Source(frame), own).add_prefix(OWN))
        return pairs

    def _table(
        self,
        pairs: pd.DataFrame,
        independent: bool,
        orders: int | None,
        relations: bool = False,
        retitled: Retitled = dict,
    ) -> pd.DataFrame:
        parts: Iterable[Part] = self._parts(pairs, independent, orders, retitled)
        if relations:
            self._check_ratings()
            parts = list(parts)
        table = pd.DataFrame({"score": self._scores(pairs, parts, independent)})
        return table.join(self._relations(pairs, parts)) if relations else table

    def _scores(
        self, pairs: pd.DataFrame, parts: Iterable[Part], independent: bool
    ) -> NDArray[np.float64]:
        looked_up, scores = self._ensemble.looked_up(pairs, independent), np.empty(len(pairs))
        for rows, predictions in parts:
            members = {one: predicted.scores for one, predicted in predictions.items()}
            external = {name: values[rows] for name, values in looked_up.items()}
            scores[rows] = self._ensemble.combine(
                _take(pairs, rows), members, external, independent
            )
        return scores

    def _parts(
        self, pairs: pd.DataFrame, independent: bool, orders: int | None, retitled: Retitled = dict
    ) -> Iterator[Part]:
        orders = None if orders is None else validated({"orders": orders}).orders
        for rows in whole_anchors(pairs["anchor"].tolist(), PART_ROWS):
            predictions, groupings = {}, dict[str, Grouping]()
            for one in self._ensemble.models:
                if one.run.name not in groupings:
                    titles = retitled(one.manifest.titles)
                    groupings[one.run.name] = group_pairs(_take(pairs, rows), titles)
                model = self._loaded.get(one) or self._load(one)
                grouping, count = groupings[one.run.name], orders or self._orders[one]
                predictions[one] = predict_in_windows(model, grouping, count, independent)
                del model  # before the next one is loaded
            yield rows, predictions

    def _check_ratings(self) -> None:
        if not self._has_ratings:
            raise PhraseMatchError(
                f"{self._arguments[0].name} cannot tell relations. Use pretrained, or train with "
                "--rating-weight 0.02 on rows that have a rating, and make any export anew."
            )

    def _relations(self, pairs: pd.DataFrame, parts: Iterable[Part]) -> pd.DataFrame:
        ratings = [
            pd.DataFrame(predicted.ratings, index=rows)
            for rows, predictions in parts
            for predicted in predictions.values()
            if predicted.ratings
        ]
        if not ratings:
            return pd.DataFrame({"relation": [], "probability": []})
        # A fold may lack a class that its rows did not have.
        mean = pd.concat(ratings).fillna(0).groupby(level=0).mean().rename(columns=RELATIONS)
        table = pd.DataFrame({"relation": mean.idxmax(axis=1), "probability": mean.max(axis=1)})
        table.loc[self._ensemble.identical(pairs), ["relation", "probability"]] = (
            RELATIONS["4"],
            1.0,
        )
        return table


def _pairs(anchor: Any, targets: Any, context: Any) -> pd.DataFrame:
    columns = {"target": _listed(targets, "target", 1)}
    count = len(columns["target"])
    for name, given in (("anchor", anchor), ("context", context)):
        columns[name] = _listed(given, name, count)
        if len(columns[name]) != count:
            raise PhraseMatchError(
                f"{len(columns[name])} {name}s came with {count} targets. "
                f"Give one {name}, or one for each target."
            )
    if all(isinstance(cell, str | None) for cells in columns.values() for cell in cells):
        # For one pair, the way through a DataFrame takes nearly as long as the model.
        texts = {name: [cell or "" for cell in cells] for name, cells in columns.items()}
        checked = checked_columns(Table("the pairs", texts, range(count), "row"))
        return pd.DataFrame({name: checked[name] for name in texts}, dtype=object)
    cells = {name: pd.Series(values, dtype=object) for name, values in columns.items()}
    return pairs_from_frame(pd.DataFrame(cells)).drop(columns="id")


def _take(pairs: pd.DataFrame, rows: NDArray[np.intp]) -> pd.DataFrame:
    return pairs if len(rows) == len(pairs) else pairs.iloc[rows]


def _listed(given: Any, name: str, count: int) -> list[Any]:
    """One value stands for `count` of them. Each is checked with its row."""
    if isinstance(given, pd.DataFrame | Mapping):
        raise PhraseMatchError(
            f"expected a text or a list of texts as the {name}, and got {type(given).__name__}."
        )
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return list(given) if is_list else [given] * count


def _torch_loader(asked: Config) -> Loader:
    from phrasematch.model.storage import load_model  # an export is scored without torch
    from phrasematch.runtime.hardware import set_up

    return partial(load_model, hardware=set_up(asked.device, asked.precision, asked.threads))


def _adapted_loader(asked: Config) -> Loader:
    from phrasematch.exporting.adapted import load_adapted

    return partial(load_adapted, threads=asked.threads or available_cores())


def _onnx_loader(export: Export, asked: Config) -> Loader:
    if asked.device not in ("auto", "cpu") or asked.precision not in ("auto", "fp32"):
        raise PhraseMatchError(
            f"{export.name} is an export, which runs on the CPU in the precision that it was "
            "written in. Leave out --device and --precision."
        )
    from phrasematch.exporting.runtime import load_export  # Kaggle's image lacks its runtime

    threads, int8 = asked.threads or available_cores(), export.record().int8
    return partial(load_export, threads=threads, int8=int8)
