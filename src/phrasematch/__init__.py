"""Patent phrase similarity. The names in `__all__` are the whole public interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from phrasematch.errors import PhraseMatchError

if TYPE_CHECKING:
    from phrasematch.data.pairs import read_pairs
    from phrasematch.distilling.course import distill
    from phrasematch.estimator import PhraseRegressor
    from phrasematch.exporting.build import export
    from phrasematch.kaggle.fetch import download
    from phrasematch.kaggle.kernel import build_kernel
    from phrasematch.matcher import Matcher
    from phrasematch.pretraining.run import pretrain
    from phrasematch.reporting.comparison import compare
    from phrasematch.reporting.page import write_report
    from phrasematch.search.tuning import tune
    from phrasematch.stacking.fit import stack
    from phrasematch.store.listing import list_runs, read_oof
    from phrasematch.training.run import train

__version__ = "0.1.0"
__all__ = [
    "Matcher",
    "PhraseMatchError",
    "PhraseRegressor",
    "build_kernel",
    "compare",
    "distill",
    "download",
    "export",
    "list_runs",
    "pretrain",
    "read_oof",
    "read_pairs",
    "stack",
    "train",
    "tune",
    "write_report",
]

# Imported on first use, so that `--help` and the data tools do not wait for torch.
_HOMES = {
    "Matcher": "matcher",
    "PhraseRegressor": "estimator",
    "build_kernel": "kaggle.kernel",
    "compare": "reporting.comparison",
    "distill": "distilling.course",
    "download": "kaggle.fetch",
    "export": "exporting.build",
    "list_runs": "store.listing",
    "pretrain": "pretraining.run",
    "read_oof": "store.listing",
    "read_pairs": "data.pairs",
    "stack": "stacking.fit",
    "train": "training.run",
    "tune": "search.tuning",
    "write_report": "reporting.page",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'phrasematch' has no attribute {name!r}")
    return getattr(import_module(f"phrasematch.{_HOMES[name]}"), name)
