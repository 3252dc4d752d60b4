"""Runs an exported model with ONNX Runtime."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from phrasematch.data.groups import Grouping
from phrasematch.features.batches import Row, arrays, pack
from phrasematch.model import folders
from phrasematch.model.predictions import Predictions
from phrasematch.runtime.cores import available_cores
from phrasematch.runtime.graphs import open_graph
from phrasematch.runtime.turns import pause
from phrasematch.store.exports import GRAPH
from phrasematch.store.migrations import GRAPH_INPUTS
from phrasematch.store.records import check_files, file_checksums, write_record
from phrasematch.store.runs import FOLD_RECORD, read_fold_record

# An int8 score moves by a rounding step when another processor adds in another order.
INT8_TOLERANCE = 0.05
QUEUED = 512  # each waiting call takes more memory than its pair
REMEDY = "export it again"


class GraphScorer:
    """Each row is a call of its own, and `workers` threads share the calls.

    `weights` has the graph's inputs that are not in a batch.
    """

    def __init__(
        self,
        session: onnxruntime.InferenceSession,
        tokenizer: Tokenizer,
        record: dict[str, Any],
        workers: int = 1,
        weights: dict[str, NDArray[Any]] | None = None,
        row_length: int = 0,
    ) -> None:
        self.session, self.workers, self.row_length = session, workers, row_length
        self.tokenizer, self.layout = folders.text_parts(tokenizer, record)
        self.rating_names = record["ratings"] if len(session.get_outputs()) > 1 else []
        names = [node.name for node in session.get_inputs()]
        self.weights = {name: weights[name] for name in names if weights and name in weights}
        self.wanted = [name for name in names if name not in self.weights]

    def predict(
        self, grouping: Grouping, orders: int = 1, independent: bool = False
    ) -> Predictions:
        groups = self.tokenizer(grouping.groups)
        rows = pack(self.layout.for_scoring(groups, orders, independent), self.row_length)
        totals = np.zeros((2 + len(self.rating_names), grouping.pair_count))
        with ThreadPoolExecutor(self.workers) as pool:
            share = pool.map if min(self.workers, len(rows)) > 1 else map
            for start in range(0, len(rows), QUEUED):
                for pairs, scores in share(self._run, rows[start : start + QUEUED]):
                    np.add.at(totals[0], pairs, 1)  # a row may hold a group in several orders
                    np.add.at(totals[1:].T, pairs, scores.T)
                    pause()
        scores, *ratings = totals[1:] / totals[0]
        named = dict(zip(self.rating_names, ratings, strict=True))
        return Predictions(scores, named).take(grouping.pair_of_row)

    def _run(self, row: Row) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        batch = arrays([row], self.tokenizer.specials.padding)
        inputs = {name: getattr(batch.inputs, GRAPH_INPUTS.get(name, name)) for name in self.wanted}
        scores, *ratings = self.session.run(None, inputs | self.weights)
        return batch.pairs[0], np.vstack([scores, *(rating[0].T for rating in ratings)])


def open_export(folder: Path, record: dict[str, Any], threads: int) -> GraphScorer:
    """Its sequences share no rows.

    That is as fast as batches, and in int8 a batch would be rounded as a whole, so that a
    pair's score would depend on other anchors' rows.
    """
    with folders.loading(folder, REMEDY):
        tokenizer = folders.read_tokenizer(folder)
        return GraphScorer(open_graph(folder / GRAPH, 1), tokenizer, record, workers=threads)


def load_export(folder: Path, threads: int, int8: bool) -> GraphScorer:
    tolerance = INT8_TOLERANCE if int8 else folders.PROBE_TOLERANCE
    return checked(folder, partial(open_export, threads=threads), REMEDY, tolerance)


def checked(
    folder: Path,
    opener: Callable[[Path, dict[str, Any]], GraphScorer],
    remedy: str,
    tolerance: float = folders.PROBE_TOLERANCE,
) -> GraphScorer:
    """Opened, if its files and its scores are those of its record."""
    record = read_fold_record(folder)
    with folders.loading(folder, remedy):
        check_files(folder, record)
        scorer = opener(folder, record)
        folders.check_probe(folder, record, partial(folders.probe, scorer), tolerance)
    return scorer


def seal(folder: Path) -> None:
    """From now on, loading compares with the export's own scores."""
    record = read_fold_record(folder)
    record["probe"] = folders.probe(open_export(folder, record, available_cores()))
    record["versions"]["onnxruntime"] = version("onnxruntime")
    write_with_checksums(folder, record)


def write_with_checksums(folder: Path, record: dict[str, Any]) -> None:
    record["files"] = file_checksums(folder, FOLD_RECORD)
    write_record(folder / FOLD_RECORD, record["format"], record)
