import gc
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from sklearn.base import clone
from sklearn.ensemble import StackingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict
from transformers import set_seed

from phrasematch import Head, Matcher, PhraseMatchError, PhraseRegressor
from phrasematch.store.runs import Run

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


@pytest.mark.slow
def test_it_learns_for_unseen_anchors(model):
    found = cross_val_predict(model, X, Y, groups=X.anchor, cv=GroupKFold(2))
    assert np.corrcoef(found, Y)[0, 1] > 0.8
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.slow
def test_a_search_can_vary_a_setting_that_was_never_given(model):
    search = GridSearchCV(model.set_params(epochs=5), {"clip": [1e-12, 1.0]}, cv=SPLITS[:1]).fit(
        X, Y
    )
    assert search.best_params_ == {"clip": 1.0} and "clip" not in model.get_params()
    assert "epochs=5" in repr(clone(search.best_estimator_))


@pytest.mark.slow
def test_it_stacks_with_a_member_of_trees(model):
    members = [("network", model.set_params(epochs=1)), ("trees", PhraseRegressor("lexical"))]
    stack = StackingRegressor(members, Ridge(), cv=SPLITS).fit(X, Y)
    assert stack.predict(X).shape == Y.shape and stack.score(X, Y) > 0


@pytest.mark.slow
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


class Halved(Head):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(3 * width, 1)

    def forward(self, pairs):
        return self.linear(pairs.features)[..., 0] / 2


def test_parts_of_one_s_own_are_settings_that_clone_and_pickle(model):
    model.set_params(epochs=1, head=Halved, loss=torch.nn.L1Loss(), optimizer=torch.optim.SGD)
    fitted = clone(model).fit(X, Y)
    settings = Run(Path(fitted._folder.name, "fitted")).manifest().settings
    assert (settings["loss"], settings["optimizer"]) == ("torch.nn.L1Loss", "torch.optim.SGD")
    [scorer] = fitted.matcher_._loaded.values()
    assert any(isinstance(module, Halved) for module in scorer.network.modules())
    found = pickle.loads(pickle.dumps(fitted)).predict(X)
    np.testing.assert_array_equal(found, fitted.predict(X))


def draws():
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    tensors = [torch.rand(1, device=device).item() for device in ["cpu", *gpus]]
    return random.random(), np.random.rand(), tensors


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_caller_s_random_state_is_as_it_was(device, model):
    set_seed(7)
    expected = draws()
    set_seed(7)
    model.set_params(epochs=1, device=device, callbacks=[lambda _: draws()]).fit(X, Y)
    pickle.loads(pickle.dumps(model.set_params(callbacks=[]))).predict(X)
    assert draws() == expected


def test_a_config_s_device_holds_and_a_pickle_does_not_need_its_gpu(monkeypatch):
    devices, load = [], Matcher.load

    def noting(name, *, device, **options):
        devices.append(device)
        return load(name, device=device, **options)

    monkeypatch.setattr(Matcher, "load", noting)
    fitted = PhraseRegressor({"member": "lexical", "device": "cpu"}).fit(X, Y)
    pickle.loads(pickle.dumps(fitted))
    fitted.set_params(device="cuda")._device = "cuda"
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), fitted.predict(X))
    assert devices == ["cpu", "cpu", "auto"]


@pytest.mark.gpu
def test_a_pickle_made_on_a_gpu_opens_without_one(model):
    fitted = model.set_params(epochs=1, device="cuda").fit(X, Y)
    code = "import pickle, sys; m, X = pickle.load(sys.stdin.buffer); print(*m.predict(X))"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    content = pickle.dumps((fitted, X))
    printed = subprocess.check_output([sys.executable, "-c", code], input=content, env=hidden)
    assert list(map(float, printed.split())) == pytest.approx(fitted.predict(X), abs=1e-3)


def test_scores_on_another_scale_come_back_on_it():
    plain = PhraseRegressor("lexical").fit(X, Y)
    scaled = clone(plain).set_params(scale=4).fit(X, 4 * Y)
    np.testing.assert_allclose(scaled.predict(X), 4 * plain.predict(X))
    assert scaled.n_features_in_ == 3 and list(scaled.feature_names_in_) == list(X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X.to_numpy(), Y), "expected a DataFrame"),
        ((X, Y[:3]), "one score for each"),
        ((X, 5 * Y), "not a number from 0 to 1"),
        ((X, Y, -Y), "no weight may be below 0"),
    ],
)
def test_bad_data_is_explained(arguments, message, model):
    with pytest.raises(PhraseMatchError, match=message):
        model.fit(*arguments)
