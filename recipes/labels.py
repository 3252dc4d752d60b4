"""The rows that the pretrained models learn, from a teacher's scores and the synonyms."""

import random

import pandas as pd

# The dataset gives a synonym 0.75. The thesaurus also lists narrower terms, which would get 0.5.
LEAST_SCORES = {"WordNet": 0.75, "Abbreviations": 0.75, "NASA Thesaurus": 0.65}
SYNONYM = "3"


def with_synonyms(scored: pd.DataFrame, synonyms: pd.DataFrame) -> pd.DataFrame:
    """The teacher's score stands, except that it cannot deny what a source states."""
    sources = scored.merge(synonyms, "left", ["anchor", "target"])["source"].set_axis(scored.index)
    least = sources.map(LEAST_SCORES).fillna(0)
    rows = scored.assign(score=scored["score"].clip(lower=least), rating="")
    rows.loc[least == 0.75, "rating"] = SYNONYM
    return rows


def without_some_contexts(rows: pd.DataFrame, share: float) -> pd.DataFrame:
    """A searcher often gives none."""
    rng, groups = random.Random(0), rows.groupby(["anchor", "context"]).ngroup()
    blank = [group for group in sorted(set(groups)) if rng.random() < share]
    return rows.assign(context=rows["context"].mask(groups.isin(blank), ""))
