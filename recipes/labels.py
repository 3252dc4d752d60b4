"""The rows that the pretrained models learn, from a teacher's scores and the synonyms."""

import random

import pandas as pd

# The dataset gives a synonym 0.75. The thesaurus also lists narrower terms, which would get 0.5.
LEAST_SCORES = {"WordNet": 0.75, "Abbreviations": 0.75, "NASA Thesaurus": 0.65}
SYNONYM, UNRELATED = "3", "0"


def with_synonyms(scored: pd.DataFrame, synonyms: pd.DataFrame) -> pd.DataFrame:
    """The teacher's score stands, except that it cannot deny what a source states."""
    sources = scored.merge(synonyms, "left", ["anchor", "target"])["source"].set_axis(scored.index)
    least = sources.map(LEAST_SCORES).fillna(0)
    rows = scored.assign(score=scored["score"].clip(lower=least), rating="")
    rows.loc[least == 0.75, "rating"] = SYNONYM
    return rows


def with_strangers(rows: pd.DataFrame, share: float, count: int) -> pd.DataFrame:
    """That share of the groups, each with `count` more targets, which are random and score 0.

    Half are other concepts' synonyms. Without them a student takes any rare word for a synonym.
    """
    rng, strangers = random.Random(0), []
    pools = [sorted(set(own["target"])) for own in (rows, rows[rows["rating"] == SYNONYM])]
    groups = [group for group in rows.groupby(["anchor", "context"]) if rng.random() < share]
    for (anchor, context), own in groups:
        words = set(" ".join([str(anchor), *own["target"]]).split())
        drawn = {rng.choice(pools[at % 2]) for at in range(count)}
        strangers += [(anchor, text, context) for text in drawn if words.isdisjoint(text.split())]
    more = pd.DataFrame(sorted(strangers), columns=["anchor", "target", "context"])
    return pd.concat([*(own for _, own in groups), more.assign(score=0.0, rating=UNRELATED)])


def without_some_contexts(rows: pd.DataFrame, share: float) -> pd.DataFrame:
    """A searcher often gives none."""
    rng, groups = random.Random(0), rows.groupby(["anchor", "context"]).ngroup()
    blank = [group for group in sorted(set(groups)) if rng.random() < share]
    return rows.assign(context=rows["context"].mask(groups.isin(blank), ""))
