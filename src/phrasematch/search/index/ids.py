"""The ids of an index's rows. The user's and the automatic ones are kept apart."""

import numpy as np
import pandas as pd

from phrasematch.data.text import canonical
from phrasematch.errors import PhraseMatchError, quoted

PREFIX = "auto-"


def new_rows(rows: pd.DataFrame, known: pd.DataFrame, origin: str) -> pd.DataFrame:
    """Those that the index lacks, as it stores them."""
    automatic = "id" not in rows
    numbers = dict(zip(map(canonical, known["target"]), known["phrase"].tolist(), strict=True))
    alike = known[(known["automatic"] == automatic).fillna(True)]
    earlier = dict(zip(alike["id"].tolist(), map(canonical, alike["target"]), strict=True))
    rows = rows.assign(text=list(map(canonical, rows["target"])))
    new = _numbered(rows, earlier, numbers) if automatic else _named(rows, earlier, origin)
    phrases = [numbers.setdefault(text, len(numbers)) for text in new["text"].tolist()]
    return new.assign(phrase=np.array(phrases, int), automatic=automatic)


def shown_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """With the ids that the user sees: no automatic one has the form of one of the user's."""
    named, automatic = ~rows["automatic"].fillna(True), rows["automatic"].fillna(False)
    if not (named.any() and automatic.any()):
        return rows
    prefix = ""
    while rows.loc[named, "id"].str.fullmatch(prefix + "[0-9]+").any():
        prefix += PREFIX
    # The user has given this phrase the very number that it was counted as.
    adopted = automatic & rows.duplicated(["id", "phrase"], keep=False)
    return rows.assign(id=rows["id"].mask(automatic, prefix + rows["id"]))[~adopted]


def _numbered(rows: pd.DataFrame, earlier: dict[str, str], present: dict[str, int]) -> pd.DataFrame:
    """The first list counts from 0, even once it has grown. Another's new phrases count on."""
    texts = rows["text"].tolist()
    if all(earlier.get(str(position), text) == text for position, text in enumerate(texts)):
        new = rows.iloc[len(earlier) :]
    else:
        new = rows[[text not in present for text in texts]].drop_duplicates("text")
    return new.assign(id=np.arange(len(earlier), len(earlier) + len(new)).astype(str))


def _named(rows: pd.DataFrame, earlier: dict[str, str], origin: str) -> pd.DataFrame:
    held, wanted = dict(earlier), []
    for position, (name, text) in enumerate(rows[["id", "text"]].to_numpy().tolist()):
        if name not in held and name.strip():
            held[name] = text
            wanted.append(position)
        elif held.get(name) != text:
            place = f"{origin}, {rows.index.name} {rows.index[position]}"
            if not name.strip():
                raise PhraseMatchError(f"{place}: the id is empty. Fill it in or remove the row.")
            other = ", or start anew with --overwrite" if name in earlier else ""
            raise PhraseMatchError(
                f"{place}: the id {quoted(name)} belongs to {quoted(held[name])}. Give each phrase "
                f"its own id{other}."
            )
    return rows.iloc[wanted]
