import gc
import pickle
from pathlib import Path

import numpy as np
import pytest
import tiny
from sklearn.base import clone
from sklearn.ensemble import StackingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict

from phrasematch import PhraseMatchError, PhraseRegressor

pytestmark = pytest.mark.slow

PAIRS = tiny.pairs(12)
X, Y = PAIRS[["anchor", "target", "context"]], PAIRS.score
SPLITS = list(GroupKFold(2).split(X, groups=X.anchor))


@pytest.fixture
def model(backbone):
    rates = {"learning_rate": 3e-3, "head_learning_rate": 3e-3, "precision": "fp32"}
    yield PhraseRegressor(
        {"backbone": backbone(), **rates}, epochs=16, batch_tokens=64, device="cpu"
    )
    assert not list(Path().iterdir())


def test_it_learns_for_unseen_anchors(model):
    found = cross_val_predict(model, X, Y, groups=X.anchor, cv=GroupKFold(2))
    assert np.corrcoef(found, Y)[0, 1] > 0.8
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_search_can_vary_a_setting_that_was_never_given(model):
    search = GridSearchCV(model.set_params(epochs=5), {"clip": [1e-12, 1.0]}, cv=SPLITS[:1]).fit(
        X, Y
    )
    assert search.best_params_ == {"clip": 1.0} and "clip" not in model.get_params()
    assert "epochs=5" in repr(clone(search.best_estimator_))


def test_it_stacks_with_a_member_of_trees(model):
    members = [("network", model.set_params(epochs=1)), ("trees", PhraseRegressor("lexical"))]
    stack = StackingRegressor(members, Ridge(), cv=SPLITS).fit(X, Y)
    assert stack.predict(X).shape == Y.shape and stack.score(X, Y) > 0


def test_a_row_without_weight_teaches_nothing(model):
    model.set_params(epochs=1)
    weights = (X.anchor != X.anchor[0]).astype(float)
    spoilt = Y.where(weights > 0, 1 - Y)
    found = [clone(model).fit(X, y, weights).predict(X) for y in (Y, spoilt)]
    np.testing.assert_allclose(*found, atol=1e-6)
    assert abs(model.fit(X, spoilt).predict(X) - found[0]).max() > 1e-3


def test_a_pickle_outlives_the_estimator_and_its_folder(model):
    fitted = clone(model).set_params(epochs=1, independent=True).fit(X, Y)
    expected, content, folder = fitted.predict(X), pickle.dumps(fitted), Path(fitted._folder.name)
    del fitted
    gc.collect()
    assert not folder.exists()
    np.testing.assert_array_equal(pickle.loads(content).predict(X), expected)
    assert pickle.loads(pickle.dumps(model)).get_params() == model.get_params()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((X.to_numpy(), Y), "expected a DataFrame"),
        ((X, Y[:3]), "one score for each"),
        ((X, 5 * Y), "not a number from 0 to 1"),
        ((X, Y, -Y), "no weight may be below 0"),
    ],
)
def test_bad_data_is_explained(given, message, model):
    with pytest.raises(PhraseMatchError, match=message):
        model.fit(*given)
