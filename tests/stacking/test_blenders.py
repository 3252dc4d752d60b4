import json
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from phrasematch import read_pairs
from phrasematch.data.sources import SAMPLE
from phrasematch.features.tabular import Features
from phrasematch.metrics import evaluate, interval, pearson, pearson_draws
from phrasematch.model import trees
from phrasematch.stacking import validation
from phrasematch.stacking.blenders import BLENDERS

LINEAR = [name for name in BLENDERS if name != "lightgbm"]


def table(seed=0, anchors=120):
    """Targets that hold their anchor have higher labels, by `bonus`."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"number": np.repeat(np.arange(anchors), 12)})
    holds = rng.random(len(rows)) < 0.4
    rows["anchor"] = "a" + rows.number.astype(str)
    rows["target"] = "t" + rows.index.astype(str) + (" " + rows.anchor).where(holds, "")
    rows["context"], rows["fold"] = "F16", rows.number * 3 // anchors
    rows["bonus"] = 0.25 * holds
    rows["score"] = rng.integers(0, 4, len(rows)) / 4 + rows.bonus
    return rows


def noisy(values, *spreads, seed=1):
    rng = np.random.default_rng(seed)
    noise = {
        f"m{number}": rng.normal(0, spread, len(values)) for number, spread in enumerate(spreads)
    }
    return {name: np.asarray(values) + noise[name] for name in noise}


def fit(blender, rows, scores):
    return BLENDERS[blender](validation.split(rows, scores, rows.fold.to_numpy()))


def compare(rows, scores):
    parts = validation.split(rows, scores, rows.fold.to_numpy())
    blends = {name: validation.nested(BLENDERS[name], parts) for name in BLENDERS}
    result = validation.compare(rows, scores, blends)
    return {blender.name: blender for blender in result.blenders}, result.simplest_good


@pytest.mark.parametrize("seed", range(4))
def test_no_non_negative_weights_beat_the_exact_ones(seed):
    rows = table(seed)
    scores = noisy(rows.score, 0.2, 0.3, 0.5, seed=seed)
    scores["harmful"] = 2 * scores["m0"] - 1.5 * rows.score.to_numpy()
    matrix = np.column_stack(list(scores.values()))
    searched = optimize.minimize(
        lambda w: -pearson(rows.score, matrix @ w), np.ones(4), bounds=[(1e-9, None)] * 4
    )
    blend = fit("nnls", rows, scores)
    assert -searched.fun - 1e-9 <= pearson(rows.score, blend.linear(scores)) < -searched.fun + 1e-5
    assert set(blend.terms) == {"m0", "m1", "m2"}
    assert fit("ridge", rows, scores).terms["harmful"].weight < 0


def test_greedy_picks_a_member_repeatedly_and_nears_the_exact_weights():
    rows = table()
    scores = noisy(rows.score, 0.15, 0.3)
    greedy, exact = (fit(name, rows, scores).terms["m0"].weight for name in ("greedy", "nnls"))
    assert exact > 0.7 and greedy == pytest.approx(exact, abs=0.02)


@given(st.sampled_from(LINEAR), st.floats(0.01, 100), st.floats(-50, 50), st.integers(0, 99))
@pytest.mark.slow
def test_a_members_scale_changes_nothing_and_scores_stay_in_range(blender, factor, shift, seed):
    rows = table(seed, anchors=12)
    scores = noisy(rows.score, 0.2, 0.3, 3, seed=seed)
    moved = {**scores, "m1": scores["m1"] * factor + shift}
    blend = fit(blender, rows, scores)
    plain = blend.predict(scores, None)
    assert fit(blender, rows, moved).predict(moved, None) == pytest.approx(plain, abs=1e-6)
    assert sum(abs(term.weight) for term in blend.terms.values()) == pytest.approx(1)
    assert blender == "ridge" or all(term.weight > 0 for term in blend.terms.values())
    wild = blend.predict({name: values * 100 - 50 for name, values in scores.items()}, None)
    assert wild.min() >= 0 and wild.max() <= 1


@pytest.mark.parametrize("blender", LINEAR)
def test_a_blend_is_calibrated_and_a_row_is_scaled_without_the_others(blender):
    rows = table()
    scores = {name: 9 * values - 4 for name, values in noisy(rows.score, 0.2, 0.3).items()}
    blend = fit(blender, rows, scores)
    assert np.polyfit(blend.linear(scores), rows.score, 1) == pytest.approx([1, 0], abs=1e-9)
    alone = blend.predict({name: values[:1] for name, values in scores.items()}, None)
    assert alone == blend.predict(scores, None)[:1]


@pytest.mark.parametrize("blender", BLENDERS)
@pytest.mark.slow
def test_a_folds_labels_do_not_reach_its_own_nested_predictions(blender):
    rows = table()
    scores, inside = noisy(rows.score, 0.2, 0.3), (rows.fold == 0).to_numpy()
    flipped = rows.assign(score=rows.score.where(~inside, 1 - rows.score))
    before, after = (
        validation.nested(BLENDERS[blender], validation.split(r, scores, r.fold.to_numpy()))
        for r in (rows, flipped)
    )
    assert (before[inside] == after[inside]).all()
    assert (before[~inside] != after[~inside]).any()


def test_the_trees_do_not_learn_a_held_out_label_from_its_mirror():
    rows = table()
    mirrors = rows[rows.fold == 0][::12].index
    others = rows[rows.fold == 1][::12].index
    rows.loc[mirrors, "target"] = rows.anchor[others].to_numpy()
    rows.loc[others, "target"] = rows.anchor[mirrors].to_numpy()
    first, *rest = validation.split(rows, noisy(rows.score, 0.2), rows.fold.to_numpy())
    assert (rest[0].mirror_parts == first.number).sum() == len(others)
    grown = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trees, "grow", lambda _, errors: grown.append(len(errors)))
        BLENDERS["lightgbm"](rest)
        BLENDERS["lightgbm"]([first, *rest])
    assert grown == [(rows.fold > 0).sum() - len(others), len(rows)]


@pytest.mark.slow
def test_members_of_pure_noise_earn_no_gain():
    rows = table().assign(target=lambda rows: "t" + rows.index.astype(str))  # no hint in the words
    noise = noisy(np.zeros(len(rows)), *[1] * 31, seed=5)
    scores = noise | noisy(rows.score, 0.2)
    blenders, _ = compare(rows, scores)
    assert all(blender.gain_interval[0] <= 0 for blender in blenders.values())
    assert blenders["mean"].gain_interval[1] < -0.1
    # Scored on the rows that it was fitted on, the same blend would have claimed one.
    in_sample = pearson(rows.score, fit("ridge", rows, scores).predict(scores, None))
    assert in_sample > pearson(rows.score, scores["m0"]) + 0.002


@pytest.mark.parametrize(
    "blender", ["nnls", "greedy", pytest.param("ridge", marks=pytest.mark.sweep)]
)
@pytest.mark.slow
def test_noise_alone_correlates_only_on_the_rows_that_were_fitted(blender):
    rows, nested, fitted = table(), [], []
    blank = validation.split(rows, {}, rows.fold.to_numpy())
    for seed in range(100):
        parts = [
            replace(p, scores=noisy(0 * p.labels, *[1] * 30, seed=[seed, number]))
            for number, p in enumerate(blank)
        ]
        blend = BLENDERS[blender](parts)
        nested.append(pearson(rows.score, validation.nested(BLENDERS[blender], parts)))
        fitted.append(pearson(rows.score, np.concatenate([blend.linear(p.scores) for p in parts])))
    assert np.mean(nested) < 0.01 and np.mean(fitted) > 0.08


@pytest.mark.parametrize(
    ("spreads", "blind", "kept"),
    [((0.3, 0.3), False, "mean"), ((0.15, 0.9), False, "nnls"), ((0.1, 0.1), True, "lightgbm")],
)
def test_the_simplest_blender_as_good_as_the_best_is_kept(spreads, blind, kept):
    rows = table()
    if not blind:  # nothing in the words for the trees to find
        rows["target"] = "t" + rows.index.astype(str)
    blenders, chosen = compare(rows, noisy(rows.score - blind * rows.bonus, *spreads))
    assert chosen == kept
    assert blenders[kept].gain > 0 or kept == "nnls"


def test_a_paired_interval_is_narrower_than_either_own_and_shares_their_resamples():
    rows = table()
    scores = noisy(rows.score, 0.3)["m0"]
    draws = pearson_draws(
        rows.score, np.column_stack([scores, scores + 0.02 * rows.score]), rows.anchor
    )
    single, paired = interval(draws[:, 0]), interval(draws[:, 1] - draws[:, 0])
    assert single == pytest.approx(evaluate(rows.score, scores, rows.anchor).pearson_interval)
    assert 0 < paired[0] < paired[1] < paired[0] + (single[1] - single[0]) / 10


def test_the_stored_trees_are_lightgbms():
    import lightgbm

    rng = np.random.default_rng(0)
    features = {"a": rng.random(900), "b": rng.integers(0, 2, 900).astype(float)}
    targets = features["a"] * (2 * features["b"] - 1)
    matrix = np.column_stack(list(features.values()))
    booster = lightgbm.train(
        trees.SETTINGS | {"seed": 0}, lightgbm.Dataset(matrix, targets), trees.ROUNDS
    )
    ours = trees.total(trees.grow(features, targets), features)
    assert ours == pytest.approx(booster.predict(matrix), abs=1e-9) and ours.std() > 0.3


def test_a_small_change_in_the_members_is_a_small_change_after_the_trees(monkeypatch):
    rows = table()
    scores = noisy(rows.score - rows.bonus, 0.1, 0.1)
    blend, features = fit("lightgbm", rows, scores), Features(rows)
    nudged = {name: noisy(values, 1e-4)["m0"] for name, values in scores.items()}

    def jump():
        return abs(blend.predict(nudged, features) - blend.predict(scores, features)).max()

    assert jump() < 0.001
    monkeypatch.setattr(trees, "RAMP", 1e-12)
    assert jump() > 0.002


def test_features_ignore_row_order_repeats_and_other_anchors():
    rows = table(anchors=6)
    scores = noisy(rows.score, 0.1)["m0"]
    whole = Features(rows).beside(scores, {"m": scores})
    picked = [30, 3, 3, *range(35, 23, -1), *range(12)]
    part = Features(rows.iloc[picked]).beside(scores[picked], {"m": scores[picked]})
    for name, values in whole.items():
        assert part[name] == pytest.approx(values[picked]), name


def test_features_of_a_known_group():
    rows = pd.DataFrame(
        [
            ("Check Valve", "check valves", "F16"),
            ("check valve", "ball valve", "F16"),
            ("check valve", "ball valve", "a61"),
        ],
        columns=["anchor", "target", "context"],
    )
    scores = np.array([1.0, 0.4, 0.6])
    result = Features(rows).beside(scores, {"m": scores})
    assert result["words_shared"].tolist() == [1 / 3, 1 / 3, 1 / 3]
    assert result["stems_shared"].tolist() == [1, 1 / 3, 1 / 3]
    assert result["anchor_trigrams_covered"].tolist() == [10 / 11, 5 / 11, 5 / 11]
    assert result["group_others"].tolist() == [1, 1, 0]
    assert result["score:group_mean"] == pytest.approx([0.7, 0.7, 0.6])
    assert result["score:cross_context_pull"] == pytest.approx([0, 0.1, -0.1])


def test_the_features_of_format_1_keep_their_values():
    """Stored trees read them by name. Never update the file: give a changed feature a new name."""
    rows = read_pairs(SAMPLE, labelled=True)
    rows = pd.concat([rows, rows[::3].assign(context="A61")], ignore_index=True)
    wave = np.sin(np.arange(len(rows)))
    blend = rows.score.to_numpy() + wave / 10
    result = Features(rows).beside(blend, {"m": blend + wave**2 / 10})
    sums = {name: float(values @ (2 + wave)) for name, values in result.items()}
    stored = json.loads(Path(__file__).with_name("features-1.json").read_text())
    assert {name: sums[name] for name in stored} == pytest.approx(stored, abs=1e-5)


def test_a_blend_of_some_members_drops_the_trees_and_negative_weights():
    rows = table()
    scores = noisy(rows.score, 0.2, 0.2, 0.2)
    blend = fit("lightgbm", rows, scores)
    blend.terms["m2"] = replace(blend.terms["m2"], weight=-0.1)
    pair = blend.among(["m0", "m2"])
    assert not pair.correction
    assert pearson(pair.linear(scores), scores["m0"]) == pytest.approx(1)


def test_trees_grow_on_one_thread_whatever_the_environment_asks(monkeypatch):
    """On macOS, more would crash beside the threads of torch."""
    boosters = []
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    monkeypatch.setattr(
        lightgbm,
        "train",
        lambda *arguments, train=lightgbm.train: boosters.append(train(*arguments)) or boosters[0],
    )
    trees.grow({"a": np.arange(99.0)}, np.arange(99.0))
    assert "[num_threads: 1]" in boosters[0].model_to_string()
