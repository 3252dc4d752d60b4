import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from phrasematch.metrics import evaluate, is_collapsed, margin, pearson, seed_noise

LEVELS = st.integers(0, 4).map(lambda level: level / 4)


@given(st.lists(st.tuples(LEVELS, LEVELS), min_size=3))
def test_correlations_agree_with_scipy(rows):
    x, y = zip(*rows, strict=True)
    assume(len(set(x)) > 1 and len(set(y)) > 1)
    result = evaluate(x, y, ["one anchor"] * len(x))
    assert result.pearson == pytest.approx(stats.pearsonr(x, y)[0], abs=1e-9)
    assert result.spearman == pytest.approx(stats.spearmanr(x, y)[0], abs=1e-9)
    assert result.pearson_interval is None


@pytest.mark.parametrize("scores", [[0.1] * 3, [0.1, np.nan, 0.3]])
def test_constant_or_broken_scores_have_no_pearson(scores):
    assert pearson([0, 0.5, 1], scores) is None
    assert is_collapsed(scores)


def test_the_interval_resamples_anchors_and_not_rows():
    rng = np.random.default_rng(0)
    x = rng.random(60)
    y, anchors = x + rng.random(60), [f"a{n}" for n in range(60)]
    once = evaluate(x, y, anchors)
    assert once.pearson_interval == pytest.approx(
        stats.pearsonr(x, y).confidence_interval(), abs=0.05
    )
    copies = evaluate(np.tile(x, 20), np.tile(y, 20), anchors * 20)
    assert copies.pearson_interval == pytest.approx(once.pearson_interval)
    assert copies.spearman_interval == pytest.approx(once.spearman_interval)


@pytest.mark.parametrize(("seeds", "folds"), [(2, 1), (2, 2), (3, 5)])
def test_noise_alone_passes_the_margin_less_than_once_in_ten(seeds, folds):
    rng, passed = np.random.default_rng(0), []
    for _ in range(500):
        scores = rng.normal(0, 0.009, (folds, 2 * seeds))
        noise, degrees = seed_noise(scores, seeds)
        difference = scores[:, seeds:].mean() - scores[:, :seeds].mean() + rng.normal(0, 0.002)
        passed.append(
            abs(difference) > margin((-0.00392, 0.00392), noise * (2 / seeds) ** 0.5, degrees)
        )
    assert 0.01 < np.mean(passed) < 0.1
