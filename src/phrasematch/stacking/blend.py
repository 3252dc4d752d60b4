"""A fitted blend: the constants that turn members' scores into one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from phrasematch.features.tabular import Features
from phrasematch.metrics import Floats
from phrasematch.model import trees


@dataclass(frozen=True)
class Share:
    """How a member's scores are standardised, and their weight."""

    centre: float
    spread: float
    weight: float


@dataclass(frozen=True)
class Blend:
    """`level + gain * sum(weight * (score - centre) / spread)`, then the trees, cut to [0, 1]."""

    terms: dict[str, Share]
    """Only the members with a weight. The weights' sizes add up to 1."""
    level: float
    gain: float
    correction: list[trees.Tree] = field(default_factory=list)

    @classmethod
    def of_one(cls, member: str) -> "Blend":
        """It leaves that member's scores as they are."""
        return cls({member: Share(centre=0.0, spread=1.0, weight=1.0)}, level=0.0, gain=1.0)

    def predict(self, scores: Mapping[str, Floats], features: Features | None) -> Floats:
        """Without `features` it is the linear part alone."""
        result = self.linear(scores)
        if self.correction and features:
            result = result + trees.total(self.correction, self.read(scores, features))
        return np.clip(result, 0, 1)

    def linear(self, scores: Mapping[str, Floats]) -> Floats:
        terms = self.terms.items()
        parts = [term.weight * (scores[name] - term.centre) / term.spread for name, term in terms]
        return np.asarray(self.level + self.gain * np.sum(parts, axis=0))

    def read(self, scores: Mapping[str, Floats], features: Features) -> dict[str, Floats]:
        """The trees' input. A member without weight is not in it, and so need not be run."""
        alone = {name: self.among([name]).linear(scores) for name in self.terms}
        return features.beside(self.linear(scores), alone)

    def among(self, names: list[str]) -> "Blend":
        """The linear blend of some of the members. A negative weight made sense only with all."""
        weights = np.array([max(self.terms[name].weight, 1e-9) for name in names])
        weights /= weights.sum()
        terms = {
            name: replace(self.terms[name], weight=weight)
            for name, weight in zip(names, weights.tolist(), strict=True)
        }
        net_weight = sum(term.weight for term in self.terms.values())
        return Blend(terms, self.level, self.gain * abs(net_weight))
