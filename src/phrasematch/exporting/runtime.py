"""Runs an exported model with ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from phrasematch.data.groups import Grouping
from phrasematch.features.batches import Row, arrays
from phrasematch.features.layouts import Sequence
from phrasematch.model import folders
from phrasematch.model.predictions import Predictions
from phrasematch.runtime.turns import pause
from phrasematch.store.exports import GRAPH
from phrasematch.store.migrations import GRAPH_INPUTS
from phrasematch.store.records import check_files
from phrasematch.store.runs import read_fold_record

# An int8 score moves by a rounding step when another processor adds in another order.
INT8_TOLERANCE = 0.05
QUEUED = 512  # each waiting call takes more memory than its pair
REMEDY = "export it again"


class ExportedScorer:
    """Each sequence is a call of its own, and the threads share the calls.

    That is as fast as batches, and in int8 a batch would be rounded as a whole, so that a
    pair's score would depend on other anchors' rows.
    """

    def __init__(self, folder: Path, threads: int) -> None:
        record = read_fold_record(folder)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.threads = threads
        with folders.loading(folder, REMEDY):
            self.tokenizer, self.layout = folders.text_parts(folders.read_tokenizer(folder), record)
            self.session = onnxruntime.InferenceSession(
                folder / GRAPH, options, providers=["CPUExecutionProvider"]
            )
        self.rating_names = record["ratings"] if len(self.session.get_outputs()) > 1 else []
        self.wanted = [node.name for node in self.session.get_inputs()]

    @classmethod
    def checked(cls, folder: Path, threads: int, int8: bool) -> "ExportedScorer":
        record = read_fold_record(folder)
        tolerance = INT8_TOLERANCE if int8 else folders.PROBE_TOLERANCE
        with folders.loading(folder, REMEDY):
            check_files(folder, record)
            scorer = cls(folder, threads)
            folders.check_probe(folder, record, partial(folders.probe, scorer), tolerance)
        return scorer

    def predict(
        self, grouping: Grouping, orders: int = 1, independent: bool = False
    ) -> Predictions:
        groups = self.tokenizer(grouping.groups)
        sequences = self.layout.for_scoring(groups, orders, independent)
        totals = np.zeros((2 + len(self.rating_names), grouping.pair_count))
        with ThreadPoolExecutor(self.threads) as pool:
            share = pool.map if min(self.threads, len(sequences)) > 1 else map
            for start in range(0, len(sequences), QUEUED):
                for pairs, scores in share(self._run, sequences[start : start + QUEUED]):
                    totals[0, pairs] += 1
                    totals[1:, pairs] += scores
                    pause()
        scores, *ratings = totals[1:] / totals[0]
        named = dict(zip(self.rating_names, ratings, strict=True))
        return Predictions(scores, named).take(grouping.pair_of_row)

    def _run(self, sequence: Sequence) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        batch = arrays([Row([sequence], sequence.length)], self.tokenizer.specials.padding)
        scores, *ratings = self.session.run(
            None,
            {name: getattr(batch.inputs, GRAPH_INPUTS.get(name, name)) for name in self.wanted},
        )
        return batch.pairs[0], np.vstack([scores, *(each[0].T for each in ratings)])
