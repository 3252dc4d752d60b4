"""Assigns rows to folds. An anchor is always in exactly one."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from phrasematch.data.pairs import number
from phrasematch.data.tables import Source, read_table
from phrasematch.data.text import canonical, digest
from phrasematch.errors import PhraseMatchError, quoted, some

SCORE_LEVELS = 5


def make_folds(pairs: pd.DataFrame, count: int) -> list[int]:
    """Each row's fold, with every score level spread evenly.

    Only the anchors and their scores decide it. scikit-learn's StratifiedGroupKFold is not used
    because its result may change with its version, and runs from two machines must stack.
    """
    anchors, anchor_of_row = np.unique(
        np.array([canonical(anchor) for anchor in pairs["anchor"]], dtype=object),
        return_inverse=True,
    )
    if len(anchors) < count:
        raise PhraseMatchError(
            f"{count} folds need {count} different anchors, and the data has {len(anchors)}. "
            "Add anchors or lower --folds."
        )
    level_of_row = np.rint(pairs["score"].to_numpy() * (SCORE_LEVELS - 1)).astype(int)
    levels = np.zeros((len(anchors), SCORE_LEVELS), dtype=np.int64)
    np.add.at(levels, (anchor_of_row, level_of_row), 1)
    # Whole numbers, so that no rounding can tip a tie. Rare levels count for more.
    rarity = 16 * len(pairs) // np.maximum(levels.sum(axis=0), 1)
    sizes = levels.sum(axis=1)

    filled = np.zeros((count, SCORE_LEVELS), dtype=np.int64)
    fold_of_anchor = np.zeros(len(anchors), dtype=int)
    # Large anchors go first, so that the small ones can even the folds out.
    for anchor in sorted(range(len(anchors)), key=lambda a: (-sizes[a], digest(anchors[a]))):
        crowding = filled @ (levels[anchor] * rarity)
        fold = np.lexsort((filled.sum(axis=1), crowding))[0]
        filled[fold] += levels[anchor]
        fold_of_anchor[anchor] = fold
    return [int(fold) for fold in fold_of_anchor[anchor_of_row]]


def read_folds(path: Source, pairs: pd.DataFrame) -> list[int]:
    """Each row's fold, from a table of `anchor,fold` or `id,fold`."""
    table = read_table(path, ("fold",), ("anchor", "id"), member="folds")
    key = "anchor" if "anchor" in table.columns else "id"
    if key not in table.columns:
        raise PhraseMatchError(f"{path} needs a column named anchor or id beside fold.")
    normal = canonical if key == "anchor" else str.strip

    given: dict[str, int] = {}
    for row, (name, cell) in enumerate(zip(table.columns[key], table.columns["fold"], strict=True)):
        fold = number(cell)
        if not (fold >= 0 and fold.is_integer()):
            raise table.error(row, f"the fold {quoted(cell)} must be a whole number, 0 or more.")
        if not normal(name):
            raise table.error(row, f"the {key} is empty. Fill it in or remove the row.")
        if given.setdefault(normal(name), int(fold)) != fold:
            raise table.error(row, _split_message(key, name, given[normal(name)], int(fold)))

    keys = [normal(name) for name in pairs[key]]
    if missing := sorted(set(keys) - set(given)):
        raise PhraseMatchError(f"{path} gives no fold for the {key} {some(missing)}. Add them.")
    folds = [given[name] for name in keys]
    seen: dict[str, int] = {}
    for anchor, assigned in zip(map(canonical, pairs["anchor"]), folds, strict=True):
        if seen.setdefault(anchor, assigned) != assigned:
            message = _split_message("anchor", anchor, seen[anchor], assigned)
            raise PhraseMatchError(f"{path}: {message}")
    if len(set(folds)) < 2:
        raise PhraseMatchError(f"{path} puts every row in fold {folds[0]}. Use two folds or more.")
    return folds


def same_folds(one: Iterable[object], other: Iterable[object]) -> bool:
    """Whether the rows are divided in the same way, however the folds are numbered."""
    matches = set(zip(one, other, strict=True))
    return len(matches) == len({a for a, _ in matches}) == len({b for _, b in matches})


def _split_message(key: str, name: str, one: int, other: int) -> str:
    return (
        f"the {key} {quoted(name)} is in folds {one} and {other}, which would leak it into its "
        "own score. Keep each anchor in one fold, or leave out --folds-file."
    )
