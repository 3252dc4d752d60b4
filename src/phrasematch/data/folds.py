"""Assigns rows to folds, and says which rows a fold may not learn from.

Anchors with the same `phrase_key` are one anchor, which is always in exactly one fold.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.data.pairs import number
from phrasematch.data.tables import Source, read_table
from phrasematch.data.text import canonical, digest, phrase_key
from phrasematch.errors import PhraseMatchError, quoted, quoted_list

SCORE_LEVELS = 5


def blocks_of(pairs: pd.DataFrame) -> list[str]:
    """Each row's block: the rows that must share a fold. It is named after its first anchor.

    A block is one anchor or, where the pairs have a column `group`, all anchors that groups join.
    """
    anchors = [canonical(anchor) for anchor in pairs["anchor"].tolist()]
    leaders = {anchor: anchor for anchor in anchors}

    def leader_of(anchor: str) -> str:
        while leaders[anchor] != anchor:
            leaders[anchor] = leaders[leaders[anchor]]
            anchor = leaders[anchor]
        return anchor

    def join(ties: Iterable[tuple[Hashable, str]]) -> None:
        first_anchors: dict[Hashable, str] = {}
        for tie, anchor in ties:
            partner = first_anchors.setdefault(tie, anchor)
            earlier, later = sorted([leader_of(anchor), leader_of(partner)])
            leaders[later] = earlier

    join([(phrase_key(anchor), anchor) for anchor in leaders])
    if "group" in pairs:
        join(zip(pairs["group"].tolist(), anchors, strict=True))
    return [leader_of(anchor) for anchor in anchors]


def make_folds(pairs: pd.DataFrame, count: int) -> list[int]:
    """Each row's fold, with every score level spread evenly."""
    blocks = blocks_of(pairs)
    available = len(set(blocks))
    if available < count and "group" in pairs:
        raise PhraseMatchError(
            f"{count} folds need {count} sets of rows that share neither a group nor an anchor, "
            f"and the data has {available}.",
            "Lower --folds, or name a finer column with --group.",
        )
    if available < count:
        raise PhraseMatchError(
            f"{count} folds need {count} different anchors, and the data has {available}.",
            "Add anchors or lower --folds.",
        )
    return balanced_folds(blocks, pairs["score"], count)


def balanced_folds(blocks: list[str], scores: "pd.Series[float]", count: int) -> list[int]:
    """Each row's fold, which only the blocks' names and their scores decide.

    scikit-learn's StratifiedGroupKFold is not used because its result may change with its version,
    and runs from two machines must stack.
    """
    names, block_of_row = np.unique(np.array(blocks, dtype=object), return_inverse=True)
    level_of_row = np.rint(scores.to_numpy() * (SCORE_LEVELS - 1)).astype(int)
    levels = np.zeros((len(names), SCORE_LEVELS), dtype=np.int64)
    np.add.at(levels, (block_of_row, level_of_row), 1)
    # Whole numbers, so that no rounding can tip a tie. Rare levels count for more.
    rarity = 16 * len(blocks) // np.maximum(levels.sum(axis=0), 1)
    sizes = levels.sum(axis=1)

    filled = np.zeros((count, SCORE_LEVELS), dtype=np.int64)
    fold_of_block = np.zeros(len(names), dtype=int)
    # Large blocks go first, so that the small ones can even the folds out.
    order = sorted(range(len(names)), key=lambda block: (-sizes[block], digest(names[block])))
    for block in order:
        crowding = filled @ (levels[block] * rarity)
        fold = np.lexsort((filled.sum(axis=1), crowding))[0]
        filled[fold] += levels[block]
        fold_of_block[block] = fold
    return [int(fold) for fold in fold_of_block[block_of_row]]


def read_folds(source: Source, pairs: pd.DataFrame) -> list[int]:
    """Each row's fold, from a table of `anchor,fold` or `id,fold`."""
    table = read_table(source, ("fold",), ("anchor", "id"), member="folds")
    column = "anchor" if "anchor" in table.columns else "id"
    if column not in table.columns:
        raise PhraseMatchError(f"{source} needs a column named anchor or id beside fold.")
    key_of = phrase_key if column == "anchor" else str.strip

    fold_of_key: dict[str, int] = {}
    for row, name in enumerate(table.columns[column]):
        cell = table.columns["fold"][row]
        fold = number(cell)
        if not (fold >= 0 and fold.is_integer()):
            raise table.error(row, f"the fold {quoted(cell)} must be a whole number, 0 or more.")
        if not key_of(name):
            raise table.error(row, f"the {column} is empty. Fill it in or remove the row.")
        earlier = fold_of_key.setdefault(key_of(name), int(fold))
        if earlier != fold:
            raise table.error(row, _split_message(column, name, earlier, int(fold)))

    names = pairs[column].tolist()
    if missing := sorted({name for name in names if key_of(name) not in fold_of_key}):
        raise PhraseMatchError(
            f"{source} gives no fold for the {column} {quoted_list(missing)}. Add them."
        )
    folds = [fold_of_key[key_of(name)] for name in names]
    _check_whole(source, pairs, folds)
    if len(set(folds)) < 2:
        raise PhraseMatchError(
            f"{source} puts every row in fold {folds[0]}. Use two folds or more."
        )
    return folds


def same_folds(first: Iterable[object], second: Iterable[object]) -> bool:
    """Whether the rows are divided in the same way, however the folds are numbered."""
    matches = set(zip(first, second, strict=True))
    first_folds = {fold for fold, _ in matches}
    second_folds = {fold for _, fold in matches}
    return len(matches) == len(first_folds) == len(second_folds)


def split_anchors(anchors: Iterable[str], folds: Iterable[Hashable]) -> list[str]:
    """The anchors that lie in more than one fold, each in the first of its spellings."""
    spellings: dict[str, str] = {}
    homes: dict[str, set[Hashable]] = defaultdict(set)
    for anchor, fold in dict.fromkeys(zip(anchors, folds, strict=True)):
        key = phrase_key(anchor)
        spellings.setdefault(key, canonical(anchor))
        homes[key].add(fold)
    return sorted(spellings[key] for key in homes if len(homes[key]) > 1)


def leaks(rows: pd.DataFrame, held_out: pd.DataFrame) -> NDArray[np.bool_]:
    """Which rows would give a held-out label away.

    Those are the rows with a held-out anchor or group, and the mirror (b, a) of a held-out (a, b).
    """
    held_out_pairs = _keyed_pairs(held_out)
    anchors = {anchor for anchor, _ in held_out_pairs}
    mirrors = {(target, anchor) for anchor, target in held_out_pairs}
    pairs = _keyed_pairs(rows)
    leaking = np.array([pair[0] in anchors or pair in mirrors for pair in pairs], dtype=bool)
    if "group" in rows and "group" in held_out:
        leaking |= rows["group"].isin(held_out["group"]).to_numpy()
    return leaking


def without_leaks(rows: pd.DataFrame, fold: int | str) -> pd.DataFrame:
    """The rows that this fold holds out, and those that it may learn from."""
    is_held_out = (rows["fold"] == fold).to_numpy()
    if not is_held_out.any():
        return rows
    kept = is_held_out | ~leaks(rows, rows[is_held_out])
    if (kept == is_held_out).all():
        raise PhraseMatchError(
            f"fold {fold} has nothing to train on: every other row is the mirror of a row that it "
            "holds out.",
            "Add pairs of other phrases.",
        )
    return rows.loc[kept]


def _keyed_pairs(rows: pd.DataFrame) -> list[tuple[str, str]]:
    anchors, targets = rows["anchor"].tolist(), rows["target"].tolist()
    keys = {phrase: phrase_key(phrase) for phrase in {*anchors, *targets}}
    return [(keys[anchor], keys[target]) for anchor, target in zip(anchors, targets, strict=True)]


def _check_whole(source: Source, pairs: pd.DataFrame, folds: list[int]) -> None:
    for column in pairs.columns.intersection(["anchor", "group"]):
        homes: dict[str, int] = {}
        for name, fold in zip(pairs[column].tolist(), folds, strict=True):
            home = homes.setdefault(phrase_key(name) if column == "anchor" else name, fold)
            if home != fold:
                problem = _split_message(column, canonical(name), home, fold)
                raise PhraseMatchError(f"{source}: {problem}")


def _split_message(column: str, name: str, first_fold: int, second_fold: int) -> str:
    whole = "group" if column == "group" else "anchor, however it is spelt,"
    return (
        f"the {column} {quoted(name)} is in folds {first_fold} and {second_fold}, which would leak "
        f"it into its own score. Keep each {whole} in one fold, or leave out --folds-file."
    )
