import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from phrasematch import PhraseMatchError
from phrasematch.config import CONFIG_FORMAT, Config, preset_names, read_settings, validated
from phrasematch.store.studies import as_toml
from phrasematch.tuning.export import importance
from phrasematch.tuning.proposals import propose
from phrasematch.tuning.space import contains, default_space, entries, read_space, size
from phrasematch.tuning.storage import Storage


def space_of(text, encoding="utf-8"):
    Path("space.toml").write_text(text, encoding=encoding)
    return read_space(Path("space.toml"))


def searched(space, count, score, base=None):
    """`score` gives a trial's value, or None if it fails."""
    trials = []
    while len(trials) < count and (params := propose(base or Config(), space, trials)) is not None:
        value, distributions = score(params), {name: space[name] for name in params}
        state = TrialState.FAIL if value is None else TrialState.COMPLETE
        trials.append(
            create_trial(state=state, params=params, distributions=distributions, value=value)
        )
    return trials


@pytest.mark.parametrize("preset", sorted(set(preset_names()) - {"frozen", "lexical"}))
def test_the_default_space_lies_around_each_preset(preset):
    base = validated(read_settings(preset))
    space = default_space(base)
    assert len(space) == 9
    assert propose(base, space, []) == {name: getattr(base, name) for name in space}
    assert space["learning_rate"].high <= (1e-4 if "large" in preset else 1e-3)


def test_every_kind_of_setting_can_be_searched():
    space = space_of(
        "Learning-Rate = {Low = 1e-5, High = 1e-3, log = true}\nepochs = {low = 2, high = 6}\n"
        "dropout = {low = 0, high = 0.3, step = 0.1}\nlayout = ['pair', 'packed']\n"
        "overlap_marks = [true, false]\nawp = [0, 0.002]\n",
        encoding="utf-16",
    )
    assert entries(space) == {
        "learning_rate": {"low": 1e-5, "high": 1e-3, "log": True},
        "epochs": {"low": 2, "high": 6, "step": 1},
        "dropout": {"low": 0, "high": 0.3, "step": 0.1},
        "layout": ["pair", "packed"],
        "overlap_marks": [True, False],
        "awp": [0, 0.002],
    }
    del space["learning_rate"]
    assert size(space) == 5 * 4 * 2 * 2 * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names no setting"),
        ("loss = [mse]", "line 1"),
        ("learnig_rate = [1, 2]", "Did you mean learning_rate"),
        ("loss = ['mse', 'hinge']", "loss is 'hinge'"),
        ("loss = 'mse'", "give it as a flag"),
        ("loss = ['mse', 'mse']", "two or more"),
        ("loss = {low = 0, high = 1}", "not a number"),
        ("dropout = {low = 0, high = 1}", "less than 1"),
        ("dropout = {low = 0.2, high = 0.1}", "low less than high"),
        ("dropout = {min = 0, max = 0.1}", "has min, max"),
        ("dropout = {low = 0, high = 0.1, log = true}", "low above 0"),
        ("dropout = {low = 0, high = 0.25, step = 0.1}", "step must divide"),
        ("epochs = {low = 1, high = 4, step = 1.5}", "step must divide"),
        ("epochs = {low = 1.5, high = 4}", "integer"),
        ("epochs = [[1, 2], 3]", "integer"),
        ("folds = [3, 5]", "share their folds"),
        ("threads = [1, 2]", "suits a machine"),
        ("seed = [-1, 0]\nclip = 1", r"seed is -1.*clip needs"),
    ],
)
def test_a_bad_space_is_refused_with_its_cause(text, cause):
    with pytest.raises(PhraseMatchError, match=rf"(?s)space\.toml.*{cause}"):
        space_of(text)


@pytest.mark.slow
@settings(max_examples=4)
@given(st.integers(0, 10**6), st.integers(2, 4), st.sampled_from([0.0, 0.1]))
def test_a_finite_space_is_tried_once_through(seed, epochs, low):
    space = {
        "epochs": IntDistribution(1, epochs),
        "dropout": FloatDistribution(low, round(low + 0.2, 1), step=0.1),
    }
    trials = searched(space, 99, lambda params: params["dropout"], Config(seed=seed))
    assert trials[0].params == {"dropout": 0.1}  # the preset's epochs lie outside
    tried = [(trial.params["epochs"], trial.params["dropout"]) for trial in trials[1:]]
    assert len(tried) == len(set(tried)) == 3 * epochs
    assert all(contains(space["dropout"], dropout) for _, dropout in tried)


@pytest.mark.slow
def test_the_search_homes_in_avoids_failures_and_finds_what_matters():
    space = {
        "learning_rate": FloatDistribution(1e-5, 1e-2, log=True),
        "warmup": FloatDistribution(0, 0.5),
        "loss": CategoricalDistribution(["mse", "bce"]),
    }
    trials = searched(space, 40, lambda p: None if p["warmup"] > 0.3 else -abs(p["warmup"] - 0.2))
    late = [trial.params["warmup"] for trial in trials[20:]]
    assert sum(abs(warmup - 0.2) < 0.1 for warmup in late) >= 15  # by chance, 8
    shares = importance(trials)
    assert max(shares, key=shares.get) == "warmup" and sum(shares.values()) == pytest.approx(1)
    assert importance(trials[:3]) == {}


@given(st.text(st.characters(codec="utf-8", exclude_characters="\x7f")), st.floats(1e-12, 1e20))
def test_best_toml_keeps_every_value(folder, rate):
    settings = {"backbone": folder, "learning_rate": rate, "overlap_marks": False}
    assert tomllib.loads(as_toml(settings)) == {"format": CONFIG_FORMAT, **settings}


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@db/studies",
        "postgres://me@db/studies?password=hunter2&sslmode=require",
        "postgresql://me:a@hunter2@db/studies",
        "postgresql://me:hunter2/studies",
        "mysql://me:hunter2@db/studies",
        "me:hunter2",
    ],
)
def test_no_form_of_a_url_shows_its_password(url):
    try:
        shown = str(Storage.parse(url))
    except PhraseMatchError as error:
        shown = str(error)
    assert "hunter2" not in shown and "postgresql" in shown
