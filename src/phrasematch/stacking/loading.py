"""Refuses a member that could not be loaded, before it becomes part of a stack."""

from collections.abc import Sequence
from functools import partial

from phrasematch.errors import PhraseMatchError
from phrasematch.runtime.processes import run_in_processes
from phrasematch.store.runs import Fold, Run, read_fold_record

# Up to this format, a network was saved although a callback had made it one that cannot be loaded.
LAST_UNCHECKED_FORMAT = 5


def check_loadable(runs: Sequence[Run]) -> None:
    """Later formats are checked as they are saved, and their checksums show any change since."""
    unchecked = [
        (run, result.fold)
        for run in runs
        for result in run.results()
        if _is_unchecked(run, result.fold)
    ]
    if unchecked:  # in a process of its own, as stacking does without torch
        run_in_processes([partial(_load, unchecked)], [{}])


def _is_unchecked(run: Run, fold: Fold) -> bool:
    record = read_fold_record(run.model(fold))
    return "member" not in record and record["format"] <= LAST_UNCHECKED_FORMAT


def _load(folds: Sequence[tuple[Run, Fold]]) -> None:
    import torch

    from phrasematch.model.storage import load_scorer

    for run, fold in folds:
        try:
            load_scorer(run.model(fold), torch.device("cpu"))
        except PhraseMatchError as error:
            cause = f"{run.name} cannot be loaded, so a stack with it could not predict: {error}"
            raise PhraseMatchError(cause, "Or stack without it.") from None
