"""A linear first score, which trees correct by comparing it within the group."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from phrasematch.data.groups import Grouping
from phrasematch.features.tabular import Features
from phrasematch.features.wording import Overlap
from phrasematch.metrics import Floats
from phrasematch.model import trees
from phrasematch.model.embedder import Embedder
from phrasematch.model.predictions import Predictions
from phrasematch.runtime.hardware import Hardware

# For each row, on columns of unit spread. Embeddings have enough columns to learn anchors by heart.
RIDGE = 0.05


class PairEvidence:
    """All that is read about the distinct pairs of a grouping, in their order."""

    def __init__(self, grouping: Grouping, embedder: Embedder | None, hardware: Hardware) -> None:
        cells = [
            (group.anchor, target, f"{group.section or '-'}{group.context}", group.context)
            for group in grouping.groups
            for target in group.targets
        ]
        self.pairs = pd.DataFrame(cells, columns=["anchor", "target", "context", "words"])
        self.cosines: dict[str, Floats] = {}
        self.embedded = np.empty((len(cells), 0), dtype=np.float32)
        if embedder:
            phrases = [text for name in ("anchor", "target", "words") for text in self.pairs[name]]
            anchor, target, context = np.split(embedder(phrases, hardware), 3)
            self.cosines = {
                "target to anchor": (anchor * target).sum(axis=1),
                "target to context": (context * target).sum(axis=1),
                "anchor to context": (context * anchor).sum(axis=1),
            }
            columns = [*self.cosines.values(), anchor * target, abs(anchor - target)]
            self.embedded = np.column_stack(columns)

    def matrix(self, features: Features) -> Floats:
        return np.column_stack([features.overlaps, self.embedded])

    def columns(self, features: Features, first: Floats) -> dict[str, Floats]:
        letters = features.overlaps[:, Overlap._fields.index("trigrams_shared")]
        return features.beside(first, {"letters": letters, **self.cosines})


@dataclass(frozen=True)
class Forest:
    weights: list[float]
    intercept: float
    trees: list[trees.Tree]

    @classmethod
    def fit(cls, evidence: PairEvidence, labels: Floats, lone_share: float, seed: int) -> "Forest":
        """A share of the pairs is shown once more, alone, as `--independent` will show them."""
        from sklearn.linear_model import Ridge  # scoring does without it
        from sklearn.preprocessing import StandardScaler

        together = Features(evidence.pairs)
        matrix = evidence.matrix(together)
        scaler = StandardScaler().fit(matrix)
        ridge = Ridge(RIDGE * len(matrix)).fit(scaler.transform(matrix), labels)
        weights = ridge.coef_ / scaler.scale_
        intercept = float(ridge.intercept_ - scaler.mean_ @ weights)
        first = matrix @ weights + intercept

        lone = np.random.default_rng(seed).random(len(labels)) < lone_share
        apart = evidence.columns(Features(evidence.pairs, alone=True), first)
        columns = {
            name: np.concatenate([values, apart[name][lone]])
            for name, values in evidence.columns(together, first).items()
        }
        residuals = labels - first
        grown = trees.grow(columns, np.concatenate([residuals, residuals[lone]]), seed)
        return cls(weights.tolist(), intercept, grown)

    def scores(self, evidence: PairEvidence, independent: bool) -> Floats:
        """They may lie a little outside 0 to 1."""
        features = Features(evidence.pairs, alone=independent)
        first = evidence.matrix(features) @ np.array(self.weights) + self.intercept
        return np.asarray(first + trees.total(self.trees, evidence.columns(features, first)))


@dataclass(frozen=True)
class ForestScorer:
    forest: Forest
    embedder: Embedder | None
    hardware: Hardware
    tokenizer = None

    def predict(
        self, grouping: Grouping, orders: int = 1, independent: bool = False
    ) -> Predictions:
        """No score depends on an order."""
        if not grouping.groups:
            return Predictions(np.empty(0), {})
        evidence = PairEvidence(grouping, self.embedder, self.hardware)
        scores = self.forest.scores(evidence, independent).clip(0, 1)
        return Predictions(scores[grouping.pair_of_row], {})
