"""Patent phrase similarity. The names in `__all__` are the whole public interface."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from phrasematch.errors import PhraseMatchError

if TYPE_CHECKING:
    from phrasematch.auto.run import auto
    from phrasematch.data.pairs import read_pairs
    from phrasematch.estimator import PhraseRegressor
    from phrasematch.exporting.build import export
    from phrasematch.features.templates import Template
    from phrasematch.kaggle.client import download
    from phrasematch.kaggle.kernel import build_kernel
    from phrasematch.matcher import Matcher
    from phrasematch.model.head import Head, PairStates, Pooling, TokenStates, TwoPassHead
    from phrasematch.report.comparison import compare
    from phrasematch.report.listing import list_runs, read_oof
    from phrasematch.report.page import write_report
    from phrasematch.report.presets import list_presets
    from phrasematch.search.api import Index
    from phrasematch.search.web.reranker import Reranker
    from phrasematch.sharing.folder import share
    from phrasematch.stacking.fit import stack
    from phrasematch.store.notes import note
    from phrasematch.store.removal import remove
    from phrasematch.training.distillation import distill
    from phrasematch.training.pretraining import pretrain
    from phrasematch.training.run import train
    from phrasematch.tuning.tune import tune

__version__ = "0.1.0"
__all__ = [
    "Head",
    "Index",
    "Matcher",
    "PairStates",
    "PhraseMatchError",
    "PhraseRegressor",
    "Pooling",
    "Reranker",
    "Template",
    "TokenStates",
    "TwoPassHead",
    "auto",
    "build_kernel",
    "compare",
    "distill",
    "download",
    "export",
    "list_presets",
    "list_runs",
    "note",
    "pretrain",
    "read_oof",
    "read_pairs",
    "remove",
    "share",
    "stack",
    "train",
    "tune",
    "write_report",
]

# Imported on first use, so that `--help` and the data tools do not wait for torch.
_HOMES = {
    "Head": "model.head",
    "Index": "search.api",
    "Matcher": "matcher",
    "PairStates": "model.head",
    "PhraseRegressor": "estimator",
    "Pooling": "model.head",
    "Reranker": "search.web.reranker",
    "Template": "features.templates",
    "TokenStates": "model.head",
    "TwoPassHead": "model.head",
    "auto": "auto.run",
    "build_kernel": "kaggle.kernel",
    "compare": "report.comparison",
    "distill": "training.distillation",
    "download": "kaggle.client",
    "export": "exporting.build",
    "list_presets": "report.presets",
    "list_runs": "report.listing",
    "note": "store.notes",
    "pretrain": "training.pretraining",
    "read_oof": "report.listing",
    "read_pairs": "data.pairs",
    "remove": "store.removal",
    "share": "sharing.folder",
    "stack": "stacking.fit",
    "train": "training.run",
    "tune": "tuning.tune",
    "write_report": "report.page",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'phrasematch' has no attribute {name!r}")
    return getattr(import_module(f"phrasematch.{_HOMES[name]}"), name)


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        """Python binds the folder `auto` here when it imports it, which would hide the function."""
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
