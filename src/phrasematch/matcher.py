"""Scores phrases with a run, a stack or an export."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch import metrics
from phrasematch.config import Config, validated
from phrasematch.data.groups import Grouping, group_pairs, whole_anchors
from phrasematch.data.pairs import (
    RELATIONS,
    check_frame,
    checked_columns,
    has_column,
    pairs_from_frame,
    pairs_of,
    read_numbers,
)
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source, Table, TableLike, read_table
from phrasematch.data.text import canonical
from phrasematch.errors import MissingColumnError, PhraseMatchError, check_count, validated_as
from phrasematch.features.occlusion import Variants
from phrasematch.features.tabular import OWN
from phrasematch.model.predictions import Predictions, Predictor, predict_in_windows
from phrasematch.runtime.cores import Device, Precision, available_cores
from phrasematch.stacking.ensemble import Ensemble, FoldModel
from phrasematch.store import catalogue
from phrasematch.store.exports import CONSTANTS_GRAPH, Export
from phrasematch.store.readings import trained_reading
from phrasematch.store.runs import FULL, Run, anchor_aliases, anchor_hash, read_fold_record

log = logging.getLogger(__name__)

# No score depends on another anchor's rows, so a large table is scored in parts that fit memory.
PART_ROWS = 50_000
# Where no relation reaches this probability, the pair is only called RELATED.
LIKELY, RELATED = 0.5, "related"


Loader = Callable[[Path], Predictor]
Retitled = Callable[[dict[str, str]], dict[str, str]]
Part = tuple[NDArray[np.intp], dict[FoldModel, Predictions]]
"""Some rows' positions, and what each model predicts for them."""


class Matcher:
    """The mean of a run's models, or a stack's blend of its runs. Make one with `Matcher.load`.

    Targets that come with the same anchor and context inform each other's scores. Pass
    `independent=True` to score each pair as if it came alone. `orders` is the number of target
    orders to average: fewer are faster, and the default is the run's own. Scores run from 0 to
    `scale`. It pickles as a reference to its folder.
    """

    def __init__(
        self, folder: Path, machine: Config, keep_loaded: bool, scale: float | None = None
    ) -> None:
        self._folder, self._machine, self._keep_loaded = folder, machine, keep_loaded
        self._stored = stored = catalogue.find_any(folder)
        reading = trained_reading(stored)
        if scale is not None:
            reading = validated_as(Reading, {"columns": reading.columns, "scale": scale}, "Matcher")
        self.scale, self._columns = reading.scale, reading.names

        self._ensemble = Ensemble(stored.content() if isinstance(stored, Export) else stored)
        models = self._ensemble.models
        self._identities = {model: model.identity for model in models}
        self._loaded = {model: self._load(model) for model in models if keep_loaded}
        self._orders = {model: model.manifest.config.orders for model in models}
        learnt_ratings = any(read_fold_record(model.folder).get("ratings") for model in models)
        lost_ratings = isinstance(stored, Export) and not stored.record().ratings
        self._has_ratings = learnt_ratings and not lost_ratings

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._folder, self._machine, self._keep_loaded, self.scale
        return Matcher, arguments, list(self._identities.values())

    def __setstate__(self, identities: list[str]) -> None:
        if identities != list(self._identities.values()):
            raise self._retrained()

    @cached_property
    def _loader(self) -> Loader:
        """Made on demand, so that a bad table is refused before torch is imported."""
        machine = self._machine
        if isinstance(self._stored, Export):
            return _onnx_loader(self._stored, machine)
        is_plain = (machine.device, machine.precision) == ("cpu", "fp32")
        has_graphs = (self._stored.folder / FULL / CONSTANTS_GRAPH).exists()
        return _adapted_loader(machine) if is_plain and has_graphs else _torch_loader(machine)

    def _load(self, model: FoldModel) -> Predictor:
        loaded = self._loader(model.folder) if model.folder.exists() else None
        if loaded is None or model.identity != self._identities[model]:
            raise self._retrained()
        return loaded

    def _retrained(self) -> PhraseMatchError:
        return PhraseMatchError(
            f"{self._folder} has changed since this Matcher was made.", "Load it again."
        )

    @classmethod
    def load(
        cls,
        name: str | Path,
        *,
        device: Device = "auto",
        precision: Precision = "fp32",
        threads: int = 0,
        keep_loaded: bool = True,
        scale: float | None = None,
    ) -> "Matcher":
        """Load a run, a stack or an export by its name in `models/`, or by the path of its folder.

        A name such as `user/model` is fetched from the Hugging Face hub. A model with a part of
        your own loads once you have imported the module that defines it.

        float32 is the default because its scores are the same on every machine. Without
        `keep_loaded`, every call loads the models again and holds one at a time in memory. `scale`
        is the highest score, and by default that of the labels that the model was trained on.
        """
        machine = validated({"device": device, "precision": precision, "threads": threads})
        return cls(catalogue.find_any(name).folder, machine, keep_loaded, scale)

    def score(
        self,
        anchor: str | Iterable[str],
        targets: str | Iterable[str],
        context: str | Iterable[str] | None = None,
        *,
        independent: bool = False,
        orders: int | None = None,
    ) -> NDArray[np.float64]:
        """A score for each target. `anchor` and `context` are one, or one each."""
        pairs = _pairs(anchor, targets, context)
        return self.scale * self._scores(
            pairs, self._parts(pairs, independent, orders), independent
        )

    def predict(
        self, pairs: pd.DataFrame, *, independent: bool = False, orders: int | None = None
    ) -> "pd.Series[float]":
        """Scores for the columns anchor, target and, if present, context, on the frame's index."""
        checked = self._checked(self._frame_source(pairs), independent)
        return self._table(checked, independent, orders)["score"].set_axis(pairs.index)

    def predict_table(
        self,
        table: TableLike,
        *,
        relations: bool = False,
        independent: bool = False,
        orders: int | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """What `phrasematch predict` writes: each row's id, under your name for it, and its score.

        `relations` adds the columns of that method. `reading` takes `columns`, `encoding` and
        `separator`.
        """
        if "scale" in reading:
            raise PhraseMatchError("this table's labels are not read.", "Give `load` the scale.")
        source = self._source(table, reading)
        pairs = self._checked(source, independent, ids=True)
        result = self._table(pairs, independent, orders, relations)
        names = {**self._columns, **source.reading.renamed}
        result.insert(0, names.get("id", "id"), pairs["id"], allow_duplicates=True)
        return result

    def relations(
        self, pairs: pd.DataFrame, *, independent: bool = False, orders: int | None = None
    ) -> pd.DataFrame:
        """What each target most likely is to its anchor: the columns relation and probability.

        Where no relation is likely, the pair is called `related`.
        """
        self._check_ratings()
        checked = pairs_of(self._frame_source(pairs), ids=False)
        parts = self._parts(checked, independent, orders)
        return _likeliest(self._probabilities(checked, parts)).set_axis(pairs.index)

    def judge(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """For search: each pair alone, from one pass, with a score from 0 to 1 whatever the scale.

        A model that tells relations adds the columns of `relations`, and one with the probability
        of each relation.
        """
        checked = pairs_from_frame(pairs).drop(columns="id")
        parts = list(self._parts(checked, independent=True, orders=None))
        table = pd.DataFrame({"score": self._scores(checked, parts, independent=True)})
        if self._has_ratings:
            probabilities = self._probabilities(checked, parts)
            table = pd.concat([table, _likeliest(probabilities), probabilities], axis=1)
        return table.set_axis(pairs.index)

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
        frame = pd.DataFrame({"anchor": [anchor], "target": [target], "context": [context]})
        pair = pairs_from_frame(frame).iloc[0]
        titles = self._ensemble.models[0].manifest.titles
        variants = Variants(pair["anchor"], pair["target"], pair["context"], titles)
        table = variants.table()
        scores = self._table(table, True, None, retitled=variants.retitled)["score"].to_numpy()
        table = table.assign(without=scores, effect=scores[0] - scores)
        return table.loc[1:, ["part", "word", "without", "effect"]].reset_index(drop=True)

    def evaluate(
        self,
        pairs: TableLike,
        *,
        independent: bool = False,
        orders: int | None = None,
        **reading: Any,
    ) -> metrics.Evaluation:
        """Pearson and Spearman against the table's labels. `reading` is as for `read_pairs`."""
        checked = self._checked(self._source(pairs, reading), independent, labelled=True)
        scores = self._table(checked, independent, orders)["score"].to_numpy()
        result = metrics.evaluate(checked["score"], scores, checked["anchor"])
        if result.pearson is None:
            log.warning("the correlations are undefined: all labels, or all scores, are equal.")
        trained = self._count_trained(checked["anchor"])
        if trained:
            log.warning(
                "%s of the %s rows have an anchor that this run trained on, so the result is "
                "optimistic. Evaluate on other anchors.",
                f"{trained:,}",
                f"{len(checked):,}",
            )
        sample = self._ensemble.record.sample
        return replace(result, rows_with_trained_anchor=trained, sample=sample)

    def _count_trained(self, anchors: "pd.Series[str]") -> int:
        """How many rows have an anchor whose labels have reached these scores."""
        is_run = isinstance(self._ensemble.stored, Run)
        # A stack's blend was fitted on the rows that its members held out.
        seen = set() if is_run else set(self._ensemble.record.anchor_folds)
        for model in self._ensemble.models:
            seen |= model.manifest.seen_anchors(model.result if is_run else None)
        return sum(
            count
            for anchor, count in Counter(anchors).items()
            if not seen.isdisjoint([anchor_hash(anchor), *anchor_aliases(anchor)])
        )

    def _source(self, table: TableLike, reading: Mapping[str, Any]) -> Source:
        """The model's columns and scale hold where `reading` says nothing."""
        source = Source.of(
            table, validated_as(Reading, {"scale": self.scale, **reading}, "settings")
        )
        is_swapped = {self._columns.get("anchor"), self._columns.get("target")} == {
            "anchor",
            "target",
        }
        if is_swapped and source.path is None:  # `read_pairs` has swapped them already
            return source
        return replace(source, remembered=self._columns)

    def _frame_source(self, pairs: pd.DataFrame) -> Source:
        check_frame(pairs)
        return self._source(pairs, {})

    def _checked(
        self, source: Source, independent: bool, labelled: bool = False, ids: bool = False
    ) -> pd.DataFrame:
        """With what a stack needs: ids for its external members, and columns for its trees."""
        pairs = pairs_of(source, labelled, ids or bool(self._ensemble.externals))
        if self._ensemble.record.has_contexts and len(pairs) and not any(pairs["context"]):
            log.warning("these pairs have no context column, and the run was trained with one.")
        if self._ensemble.externals and source.path is None and not has_column(source, "id"):
            raise PhraseMatchError(
                f"{self._folder.name} has a member that is a file of predictions, so it scores "
                "only that file's rows, by their id.",
                "Give the DataFrame a column id.",
            )
        if self._ensemble.columns and len(pairs) and not independent:
            try:
                numbers = read_numbers(
                    source, self._ensemble.columns, "train" if labelled else "test"
                )
            except MissingColumnError as error:
                remedy = "The stack's trees read it. Scoring with --independent leaves them out."
                raise error.with_remedy(remedy) from None
            pairs = pairs.join(numbers.add_prefix(OWN))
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
        table = pd.DataFrame({"score": self.scale * self._scores(pairs, parts, independent)})
        return table.join(_likeliest(self._probabilities(pairs, parts))) if relations else table

    def _scores(
        self, pairs: pd.DataFrame, parts: Iterable[Part], independent: bool
    ) -> NDArray[np.float64]:
        looked_up, scores = self._ensemble.looked_up(pairs, independent), np.empty(len(pairs))
        for rows, predictions in parts:
            members = {model: predicted.scores for model, predicted in predictions.items()}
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
            for model in self._ensemble.models:
                name = model.run.name
                if name not in groupings:
                    titles = retitled(model.manifest.titles)
                    groupings[name] = group_pairs(_take(pairs, rows), titles)
                predictor = self._loaded.get(model) or self._load(model)
                count = orders or self._orders[model]
                predictions[model] = predict_in_windows(
                    predictor, groupings[name], count, independent
                )
                del predictor  # before the next one is loaded
            yield rows, predictions

    def _check_ratings(self) -> None:
        if not self._has_ratings:
            raise PhraseMatchError(
                f"{self._folder.name} cannot tell relations. Use pretrained, or train with "
                "--rating-weight 0.02 on rows that have a rating, and make any export anew."
            )

    def _probabilities(self, pairs: pd.DataFrame, parts: Iterable[Part]) -> pd.DataFrame:
        """A column for each of the RELATIONS, and for each further class that the models know."""
        ratings = [
            pd.DataFrame(predicted.ratings, index=rows)
            for rows, predictions in parts
            for predicted in predictions.values()
            if predicted.ratings
        ]
        if not ratings:
            return pd.DataFrame(columns=list(RELATIONS.values()), dtype=float)
        # A fold may lack a class that its rows did not have.
        means = pd.concat(ratings).fillna(0).groupby(level=0).mean().astype(float)
        means = means.rename(columns=RELATIONS)
        names = list(dict.fromkeys([*RELATIONS.values(), *means.columns]))
        probabilities = means.reindex(columns=names, fill_value=0.0)
        identical = self._ensemble.identical(pairs)
        probabilities.loc[identical] = 0.0
        probabilities.loc[identical, "same"] = 1.0
        return probabilities


def _likeliest(probabilities: pd.DataFrame) -> pd.DataFrame:
    """The probability of RELATED is that of any relation but `unrelated`."""
    highest = probabilities.max(axis=1)
    is_likely = highest >= LIKELY
    return pd.DataFrame(
        {
            "relation": probabilities.idxmax(axis=1).where(is_likely, RELATED),
            "probability": highest.where(is_likely, 1 - probabilities["unrelated"]),
        }
    )


def _pairs(anchor: Any, targets: Any, context: Any) -> pd.DataFrame:
    columns = {"target": _listed(targets, "target", 1)}
    count = len(columns["target"])
    for name, texts in (("anchor", anchor), ("context", context)):
        columns[name] = _listed(texts, name, count)
        if len(columns[name]) != count:
            raise PhraseMatchError(
                f"{len(columns[name])} {name}s came with {count} targets. "
                f"Give one {name}, or one for each target."
            )
    if all(isinstance(cell, str | None) for cells in columns.values() for cell in cells):
        # For one pair, the way through a DataFrame takes nearly as long as the model.
        filled = {name: [cell or "" for cell in cells] for name, cells in columns.items()}
        checked = checked_columns(Table("the pairs", filled, range(count), "row"))
        return pd.DataFrame({name: checked[name] for name in filled}, dtype=object)
    cells = {name: pd.Series(values, dtype=object) for name, values in columns.items()}
    return pairs_from_frame(pd.DataFrame(cells)).drop(columns="id")


def _take(pairs: pd.DataFrame, rows: NDArray[np.intp]) -> pd.DataFrame:
    return pairs if len(rows) == len(pairs) else pairs.iloc[rows]


def _listed(texts: Any, name: str, count: int) -> list[Any]:
    """One value stands for `count` of them. Each is checked with its row."""
    if isinstance(texts, pd.DataFrame | Mapping):
        raise PhraseMatchError(
            f"expected a text or a list of texts as the {name}, and got {type(texts).__name__}."
        )
    is_list = isinstance(texts, Iterable) and not isinstance(texts, str | bytes)
    return list(texts) if is_list else [texts] * count


def _torch_loader(machine: Config) -> Loader:
    from phrasematch.model.storage import load_model  # an export is scored without torch
    from phrasematch.runtime.hardware import set_up

    return partial(load_model, hardware=set_up(machine.device, machine.precision, machine.threads))


def _adapted_loader(machine: Config) -> Loader:
    from phrasematch.exporting.adapted import load_adapted

    return partial(load_adapted, threads=machine.threads or available_cores())


def _onnx_loader(export: Export, machine: Config) -> Loader:
    if machine.device not in ("auto", "cpu") or machine.precision not in ("auto", "fp32"):
        raise PhraseMatchError(
            f"{export.name} is an export, which runs on the CPU in the precision that it was "
            "written in. Leave out --device and --precision."
        )
    from phrasematch.exporting.runtime import load_export  # Kaggle's image lacks its runtime

    threads, int8 = machine.threads or available_cores(), export.record().int8
    return partial(load_export, threads=threads, int8=int8)
