"""Patent phrase similarity. The names in `__all__` are the whole public interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from phrasematch.errors import PhraseMatchError

if TYPE_CHECKING:
    from phrasematch.data.pairs import read_pairs
    from phrasematch.listing import list_runs
    from phrasematch.matcher import Matcher
    from phrasematch.training.run import train

__version__ = "0.1.0"
__all__ = ["Matcher", "PhraseMatchError", "list_runs", "read_pairs", "train"]

# Imported on first use, so that `--help` and the data tools do not wait for torch.
_HOMES = {
    "Matcher": "matcher",
    "list_runs": "listing",
    "read_pairs": "data.pairs",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'phrasematch' has no attribute {name!r}")
    return getattr(import_module(f"phrasematch.{_HOMES[name]}"), name)
