"""Joins the teachers' judgements, and what people have stated, into one label for each pair."""

import logging

import numpy as np
import pandas as pd
import torch
from learning import DEVICE, RATINGS, rating_losses
from torch import Tensor, nn

log = logging.getLogger(__name__)

# The dataset's score for each rating.
SCORES = torch.tensor(
    [{"4": 1, "3": 0.75, "2": 0.5, "1": 0.25, "0": 0}[name[0]] for name in RATINGS]
)
MATCHES = [RATINGS.index(name) for name in ("2a", "3", "4")]
# The inference model is slow, and is only asked where it could veto a match.
ASKED_FROM = 0.3
# One rater's label is noisy, so the teachers, which did not see it, have a share in it.
TEACHERS_SHARE = 0.35
# Of the models that see the group. It is larger where the group is like the competition's.
GROUP_SHARES = {"rated": 0.75, "turned": 0.7, "searched": 0.5, "stated": 0.3}


def stated_labels(pairs: pd.DataFrame) -> pd.DataFrame:
    """With a 1 for each rating that a pair may have, and the least and most score of those."""
    flags = pairs["ratings"].str.get_dummies(" ").reindex(columns=RATINGS, fill_value=0)
    scores = pd.DataFrame(np.where(flags, SCORES, np.nan), pairs.index)
    return pairs.join(flags).assign(
        low=scores.min(axis=1).fillna(0), high=scores.max(axis=1).fillna(1)
    )


def may_match(judged: Tensor) -> Tensor:
    return judged[:, 1:][:, MATCHES].sum(dim=1) > ASKED_FROM


class Calibration(nn.Module):
    """From a judge's score and ratings, and the inference model's logits, to ratings' logits."""

    def __init__(self) -> None:
        super().__init__()
        self.sharpness = nn.Parameter(torch.ones(()))
        self.shifts = nn.Linear(8, len(RATINGS))
        nn.init.zeros_(self.shifts.weight)
        nn.init.zeros_(self.shifts.bias)

    def forward(self, judged: Tensor, inferred: Tensor) -> Tensor:
        was_asked = inferred.any(dim=1, keepdim=True)
        verdicts = inferred.unflatten(1, (2, 3)).softmax(dim=2).flatten(1) * was_asked
        shifts: Tensor = self.shifts(torch.cat([judged[:, :1], was_asked, verdicts], dim=1))
        return self.sharpness * judged[:, 1:].clamp(min=1e-6).log() + shifts

    @classmethod
    def fit(cls, judged: Tensor, inferred: Tensor, wanted: Tensor) -> "Calibration":
        """On pairs whose labels the judge did not see."""
        calibration = cls().to(DEVICE)
        judged, inferred, wanted = judged.to(DEVICE), inferred.to(DEVICE), wanted.to(DEVICE)
        optimizer = torch.optim.Adam(calibration.parameters(), 0.03)
        for _ in range(400):
            optimizer.zero_grad()
            loss = rating_losses(calibration(judged, inferred), wanted).mean()
            # Little moves unless it pays, or a rating that few statements fix would drift.
            (loss + 0.002 * calibration.shifts.weight.square().sum()).backward()
            optimizer.step()
        log.info("The judges' sharpness is %.2f.", calibration.sharpness.item())
        return calibration.cpu().requires_grad_(False)


def joined_scores(pairs: pd.DataFrame, alone: Tensor, in_groups: "pd.Series[float]") -> Tensor:
    scores = pd.Series(alone.numpy(), pairs.index)
    moves = pairs["kind"].map(GROUP_SHARES) * (in_groups - scores).fillna(0)
    return torch.tensor((scores + moves).to_numpy(np.float32))


def joined_labels(pairs: pd.DataFrame, judged: Tensor, ratings: Tensor) -> pd.DataFrame:
    """`ratings` are the calibrated probabilities.

    A statement stands, and the teachers only choose among what it allows.
    """
    moved = (ratings - judged[:, 1:]) @ SCORES / 2  # a veto lowers the score too
    scores = pd.Series((judged[:, 0] + moved).clamp(0, 1).numpy(), pairs.index)
    stated = scores.clip(pairs["low"], pairs["high"])
    is_rated = (pairs["kind"] == "rated").to_numpy()
    scores = stated + is_rated * TEACHERS_SHARE * (scores - stated)

    allowed = torch.tensor(pairs[RATINGS].to_numpy(np.float32))
    allowed[allowed.sum(dim=1) == 0] = 1
    chosen = nn.functional.normalize(allowed * ratings.clamp(min=1e-6), p=1, eps=1e-30)
    chosen += torch.tensor(is_rated)[:, None] * TEACHERS_SHARE * (ratings - chosen)
    columns = dict(zip(RATINGS, chosen.numpy().T, strict=True))
    return pairs.assign(low=scores, high=scores, **columns)
