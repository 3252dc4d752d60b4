import numpy as np
import pandas as pd
import pytest

from phrasematch.stacking.flaws import unpredicted

RNG = np.random.default_rng(0)
ANCHORS = np.repeat(np.arange(100), 20)
LABELS = RNG.choice(5, len(ANCHORS), p=[0.2, 0.32, 0.34, 0.11, 0.03]) / 4
ROWS = pd.DataFrame({"anchor": [f"anchor {number}" for number in ANCHORS], "score": LABELS})
SCORES = LABELS + RNG.normal(0, 0.2, len(LABELS))
BY_ANCHOR, BY_ROW = ANCHORS % 5, np.arange(len(LABELS)) % 5


@pytest.mark.parametrize("folds", [BY_ANCHOR, BY_ROW], ids=["by anchor", "by row"])
@pytest.mark.parametrize("names_folds", [True, False])
@pytest.mark.parametrize("untrained", [[4], [1, 2, 3, 4]])
@pytest.mark.parametrize("fillers", [[0] * 5, [0.5] * 5, [0.35, 0.36, 0.37, 0.38, 0.39]])
def test_the_rows_of_untrained_folds_are_found(folds, names_folds, untrained, fillers):
    filled = np.isin(folds, untrained)
    values = np.where(filled, np.array(fillers)[folds], SCORES)
    assert unpredicted(values, ROWS, folds if names_folds else None).tolist() == filled.tolist()


@pytest.mark.parametrize(
    "values",
    [SCORES, SCORES.clip(0, 1), SCORES.round(1), (SCORES * 4).round() / 4, 1.0 * (SCORES > 0.5)],
    ids=["plain", "clipped", "rounded", "classes", "yes or no"],
)
def test_predictions_that_repeat_are_no_filler(values):
    assert not unpredicted(values, ROWS, BY_ANCHOR).any()


def test_word_overlap_is_no_filler_although_it_is_often_zero():
    shared, words = RNG.binomial(2, 0.2 + LABELS / 3), RNG.integers(2, 9, len(LABELS))
    assert not unpredicted(shared / words, ROWS, BY_ANCHOR).any()
