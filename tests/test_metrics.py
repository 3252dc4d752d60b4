import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from phrasematch.metrics import evaluate, is_collapsed, pearson

LEVELS = st.integers(0, 4).map(lambda level: level / 4)


@given(st.lists(st.tuples(LEVELS, LEVELS), min_size=3))
def test_correlations_agree_with_scipy(rows):
    x, y = zip(*rows, strict=True)
    assume(len(set(x)) > 1 and len(set(y)) > 1)
    found = evaluate(x, y, ["one anchor"] * len(x))
    assert found.pearson == pytest.approx(stats.pearsonr(x, y)[0], abs=1e-9)
    assert found.spearman == pytest.approx(stats.spearmanr(x, y)[0], abs=1e-9)
    assert found.pearson_interval is None


@pytest.mark.parametrize("scores", [[0.1] * 3, [0.1, np.nan, 0.3]])
def test_constant_or_broken_scores_have_no_pearson(scores):
    assert pearson([0, 0.5, 1], scores) is None
    assert is_collapsed(scores)


def test_the_interval_resamples_anchors_and_not_rows():
    chance = np.random.default_rng(0)
    x = chance.random(60)
    y, anchors = x + chance.random(60), [f"a{n}" for n in range(60)]
    once = evaluate(x, y, anchors)
    assert once.pearson_interval == pytest.approx(
        stats.pearsonr(x, y).confidence_interval(), abs=0.05
    )
    copies = evaluate(np.tile(x, 20), np.tile(y, 20), anchors * 20)
    assert copies.pearson_interval == pytest.approx(once.pearson_interval)
    assert copies.spearman_interval == pytest.approx(once.spearman_interval)
