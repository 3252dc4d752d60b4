"""What the trees read about a pair. Stored trees rely on these exact definitions.

No feature reads a label, or a row of another anchor: so none can cross a fold, and none depends
on how many anchors a file holds.
"""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.data.contexts import code_of
from phrasematch.data.text import canonical
from phrasematch.features.wording import Overlap, Phrase, overlap
from phrasematch.metrics import Floats

SCORED = "score:"
"""Begins the name of a feature that is in units of the score, and continuous in the members'."""
OWN = "column:"
"""Begins the name of a user's own column of numbers, which the trees read as it is."""
COMPARED_WITH_GROUP = (
    "stems_shared",
    "trigrams_shared",
    "target_words",
    "has_anchor_last",
    "within_anchor",
    "group_new_word_others",
)


class Neighbourhoods:
    """Sets of pairs that have something in common. A pair may be in any number of them."""

    def __init__(self, keys_of_pair: Iterable[Iterable[Hashable]]) -> None:
        numbers: dict[Hashable, int] = {}
        pairs, neighbourhoods, self.count = [], [], 0
        for keys in keys_of_pair:
            for key in keys:
                pairs.append(self.count)
                neighbourhoods.append(numbers.setdefault(key, len(numbers)))
            self.count += 1
        self.pair = np.array(pairs, dtype=int)
        self.neighbourhood = np.array(neighbourhoods, dtype=int)
        self.others = self._sum_of_others(np.ones(self.count))

    def mean(self, values: Floats) -> Floats:
        """Over the pair itself and the others in its neighbourhoods."""
        return (values + self._sum_of_others(values)) / (1 + self.others)

    def quantile(self, values: Floats, share: float) -> Floats:
        """Only for neighbourhoods that hold each pair once. Unlike a rank, it is continuous."""
        quantiles = pd.Series(values).groupby(self.neighbourhood).quantile(share)
        return np.asarray(quantiles.to_numpy()[self.neighbourhood], dtype=float)

    def _sum_of_others(self, values: Floats) -> Floats:
        of_members = values[self.pair]
        totals = np.bincount(self.neighbourhood, of_members)
        others = totals[self.neighbourhood] - of_members
        return np.bincount(self.pair, others, minlength=self.count).astype(float)


class Features:
    """The work that depends on the text alone is done once, for any number of blends."""

    def __init__(self, rows: pd.DataFrame, alone: bool = False) -> None:
        """With `alone`, no pair is compared with another."""
        anchors, targets = (map(canonical, rows[name].tolist()) for name in ("anchor", "target"))
        keys = list(zip(anchors, map(code_of, rows["context"].tolist()), targets, strict=True))
        # Sorted and distinct, so that the rows' order and their repeats change nothing.
        number = {key: pair for pair, key in enumerate(sorted(set(keys)))}
        self._pair_of_row: NDArray[np.intp] = np.array([number[key] for key in keys], dtype=np.intp)

        self._user_columns = {
            name: rows[name].to_numpy() for name in rows.columns if name.startswith(OWN)
        }

        overlaps = np.empty((len(number), len(Overlap._fields)))
        links: list[dict[str, list[Hashable]]] = []
        for (anchor, context, target), pair in number.items():
            first, second = Phrase.of(anchor), Phrase.of(target)
            overlaps[pair] = overlap(first, second)
            shared = _links(first, context, second)
            links.append({name: [pair] for name in shared} if alone else shared)
        self.overlaps = overlaps[self._pair_of_row]
        self._neighbourhoods = {
            name: Neighbourhoods(link[name] for link in links) for name in links[0]
        }

        self._fixed: dict[str, Floats] = dict(zip(Overlap._fields, overlaps.T, strict=True))
        for name, neighbourhoods in self._neighbourhoods.items():
            self._fixed[f"{name}_others"] = neighbourhoods.others
        sections = np.array([context[:1] for _, context, _ in number])
        for section in "ABCDEFGH":
            self._fixed[f"section_{section}"] = (sections == section).astype(float)
        group = self._neighbourhoods["group"]
        for name in COMPARED_WITH_GROUP:
            self._fixed[f"group_{name}"] = group.mean(self._fixed[name])
            self._fixed[f"{name}_above_group"] = self._fixed[name] - self._fixed[f"group_{name}"]

    def beside(self, blend: Floats, members: Mapping[str, Floats]) -> dict[str, Floats]:
        """Every feature of every row, given the linear blend and the members on its scale."""
        scores = self._of_pairs(blend)
        scored = {"blend": scores}
        for name, values in members.items():
            scored[f"member {name}"] = self._of_pairs(values) - scores
        gaps = [abs(scored[f"member {name}"]) for name in members]
        scored["disagreement"] = np.mean(gaps, axis=0)
        for name, neighbourhoods in self._neighbourhoods.items():
            scored[f"{name}_pull"] = neighbourhoods.mean(scores) - scores
        group = self._neighbourhoods["group"]
        scored["group_mean"] = group.mean(scores)
        scored["group_spread"] = group.mean(abs(scores - scored["group_mean"]))
        scored["group_above_half"] = group.mean(np.maximum(scores - 0.5, 0))
        scored["group_below_quarter"] = group.mean(np.maximum(0.25 - scores, 0))
        for percent in (0, 25, 75, 100):
            scored[f"group_quantile_{percent}"] = group.quantile(scores, percent / 100)
        for percent in (0, 100):
            scored[f"group_gap_{percent}"] = scored[f"group_quantile_{percent}"] - scores
            alike = self._neighbourhoods["same_overlap"].quantile(scores, percent / 100)
            scored[f"same_overlap_gap_{percent}"] = alike - scores
        columns = self._fixed | {SCORED + name: values for name, values in scored.items()}
        of_rows = {name: values[self._pair_of_row] for name, values in columns.items()}
        return of_rows | self._user_columns

    def _of_pairs(self, values: Floats) -> Floats:
        return np.bincount(self._pair_of_row, values) / np.bincount(self._pair_of_row)


def _links(anchor: Phrase, context: str, target: Phrase) -> dict[str, list[Hashable]]:
    """A pair's neighbourhoods, which spare comparing all targets with each other."""
    group = (anchor.text, context)
    kept = tuple(stem in target.stems for stem in anchor.stems)
    new = sorted(set(target.stems) - set(anchor.stems))
    return {
        "group": [group],
        "anchor": [anchor.text],
        "cross_context": [(anchor.text, target.text)],
        "same_overlap": [(group, kept)],
        "same_shape": [(anchor.text, kept, len(target.words))],
        "same_last": [(anchor.text, target.stems[-1])],
        "group_new_word": [(group, stem) for stem in new],
        "anchor_new_word": [(anchor.text, stem) for stem in new],
    }
