import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from scipy import stats

from phrasematch import Matcher, PhraseMatchError
from phrasematch.data.contexts import read_titles
from phrasematch.data.groups import group_pairs
from phrasematch.features.windows import windows
from phrasematch.model.predictions import Predictions, predict_in_windows
from phrasematch.model.storage import load_scorer

TARGETS = ["fuel valve", "heat drill", "roof pad", "flow agent"]


@pytest.fixture
def matcher(trained):
    return Matcher.load("run", device="cpu")


def test_scores_ignore_row_order_and_repeats(matcher):
    pairs = tiny.pairs()
    scores = matcher.predict(pairs)
    assert scores.between(0, 1).all() and scores.nunique() == len(pairs)
    shouted = pairs[:9].assign(target=pairs.target.str.upper().str.replace(" ", "  "))
    jumbled = pd.concat([pairs, shouted]).sample(frac=1, random_state=0)
    assert matcher.predict(jumbled).equals(scores[jumbled.index])


def test_independent_scores_are_those_of_lone_pairs(matcher):
    alone = [matcher.score("tap", target, "F16")[0] for target in TARGETS]
    assert matcher.score("tap", TARGETS, "F16", independent=True) == pytest.approx(alone, abs=1e-6)
    assert matcher.score("tap", TARGETS, "F16") != pytest.approx(alone, abs=1e-4)


def test_lists_and_frames_agree(matcher):
    anchors, contexts = ["tap", "tap", "pump", "pump"], ["F16", "F16", None, "A61B 5/00"]
    frame = pd.DataFrame({"Anchor": anchors, "Target": TARGETS, "Context": [*contexts[:3], "A61"]})
    assert matcher.score(anchors, TARGETS, contexts).tolist() == matcher.predict(frame).tolist()
    assert matcher.score("tap", []).shape == (0,)


def test_a_huge_group_loses_no_row(matcher):
    scores = matcher.score("tap", [f"valve {n}" for n in range(500)], orders=1)
    assert len(scores) == 500 and np.isfinite(scores).all()


def test_the_end_of_a_long_target_counts_and_moves_no_other_score(matcher, caplog):
    longs = ["heat drill " * 400 + f"{target} " * 300 for target in TARGETS]
    pairs = pd.DataFrame({"anchor": "tap", "target": TARGETS + longs, "context": "F16"})
    scores = matcher.predict(pairs).to_numpy()
    assert "were cut" not in caplog.text
    scorer = load_scorer(Path("models/run/fold0"), torch.device("cpu"))
    cut = scorer.predict(group_pairs(pairs, read_titles())).scores
    whole = matcher.predict(pairs, orders=1).to_numpy()
    assert whole[:4].tolist() == cut[:4].tolist()
    assert (whole[4:] >= cut[4:]).all() and (whole[4:] > cut[4:] + 0.01).any()
    assert len(set(scores[4:])) > 1


@pytest.mark.parametrize("side", ["anchor", "target"])
@pytest.mark.parametrize("place", [0, 13, 27, 59])
def test_a_phrase_is_seen_whole_wherever_it_stands(side, place, scorer):
    tokenizer = scorer(max_length=32)[0].tokenizer
    wanted = tokenizer.backend.encode("fuel valve", add_special_tokens=False).ids

    def sees(grouping, orders=1, independent=False):
        seen = [
            str(wanted)[1:-1] in str(group.prefix + target)
            for group in tokenizer(grouping.groups)
            for target in group.targets
        ]
        scores = np.array(seen, dtype=float)
        return Predictions(scores, {"other": 5 - scores}).take(grouping.pair_of_row)

    texts = ["pad " * place + "fuel valve" + " pad" * (59 - place), "pad " * 60]
    pairs = pd.DataFrame({"anchor": "tap", "target": "tap", "context": "", side: texts})
    model = SimpleNamespace(tokenizer=tokenizer, predict=sees)
    scores, ratings = predict_in_windows(model, group_pairs(pairs, {}), 1)
    assert scores.tolist() == [1, 0] and ratings["other"].tolist() == [4, 5]


def test_text_without_spaces_is_windowed_too(scorer):
    tokenizer = scorer()[0].tokenizer.backend
    text = "".join(map(chr, range(0x4E00, 0x4E64)))
    parts = windows(text, tokenizer, 20)
    assert set("".join(parts)) - {" "} == set(text)
    assert max(len(tokenizer.encode(part, add_special_tokens=False)) for part in parts) <= 20


def test_rank_gives_the_best_distinct_candidates(matcher):
    best = matcher.rank("tap", [*TARGETS, "Fuel Valve"], "F16", top=2)
    scores = sorted(matcher.score("tap", TARGETS, "F16"), reverse=True)
    assert best.score.tolist() == scores[:2]


def test_rank_keeps_the_caller_s_rows_on_request(matcher):
    rows = pd.DataFrame({"id": [*"abcde"], "Target": [*TARGETS, TARGETS[0]]}, index=range(10, 15))
    assert matcher.rank("tap", rows).equals(matcher.rank("tap", TARGETS))
    kept = matcher.rank("tap", rows, keep_rows=True)
    assert (
        kept.drop(columns="score").sort_index().equals(rows) and kept.score.is_monotonic_decreasing
    )
    assert matcher.rank("tap", rows.Target, keep_rows=True, top=2).index.equals(kept.index[:2])


def test_a_missing_context_is_no_context(matcher):
    for missing in (float("nan"), pd.NA, [None] * 4):
        assert (
            matcher.score("tap", TARGETS, missing).tolist()
            == matcher.score("tap", TARGETS).tolist()
        )


def test_it_pickles_and_never_mixes_in_a_retrained_fold(matcher, cli, backbone):
    content, lazy = pickle.dumps(matcher), Matcher.load("run", keep_loaded=False)
    assert len(content) < 5000 and pickle.loads(content).score("a", "b") == matcher.score("a", "b")
    cli("train", "--fold=0", "--name=run", "--backbone", backbone(), "--epochs=1", "--overwrite")
    for use in (lambda: pickle.loads(content), lambda: lazy.score("a", "b")):
        with pytest.raises(PhraseMatchError, match="has changed since"):
            use()


def test_evaluate_says_when_it_has_seen_the_anchors(matcher, caplog):
    held_out = pd.read_csv("oof/run/fold0.csv")
    result = matcher.evaluate(held_out)
    assert result.pearson == pytest.approx(stats.pearsonr(held_out.score, held_out.prediction)[0])
    assert result.rows_with_trained_anchor == 0 and "optimistic" not in caplog.text
    seen = matcher.evaluate(tiny.pairs()).rows_with_trained_anchor
    assert seen == len(tiny.pairs()) - len(held_out) and "optimistic" in caplog.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.score(["a", "b"], ["c"]), "2 anchors came with 1 targets"),
        (lambda m: m.score("a", ["b", None]), "row 1: the target is empty"),
        (lambda m: m.score("a", ["b"], orders=0), "orders"),
        (lambda m: m.rank("a", ["b"], top=0), "top"),
        (lambda m: m.rank("a", ["b"], top="3"), "top"),
        (lambda m: m.score(float("nan"), ["b"]), "the anchor is empty"),
        (lambda m: m.score("a", [["b", "c"], ["d", "e"]]), "row 0: the target is a list"),
        (lambda m: m.score("a", {"b": 1}), "got dict"),
        (lambda m: Matcher.load(None), "got NoneType"),
        (lambda m: m.predict(pd.DataFrame({"anchor": ["a"]})), "column named target"),
        (lambda m: m.predict("pairs.csv"), "read_pairs"),
        (lambda m: Matcher.load("runn"), "Did you mean run"),
    ],
)
def test_bad_arguments_are_explained(call, message, matcher):
    with pytest.raises(PhraseMatchError, match=message):
        call(matcher)


@pytest.fixture
def rated(matcher, monkeypatch):
    """Its model gives each target the probabilities that its text states."""

    def predict(grouping, orders=1, independent=False):
        cells = [target.split() for group in grouping.groups for target in group.targets]
        synonym, antonym, unrelated = np.array(cells, dtype=float).T
        ratings = {"3": synonym, "1a": antonym, "0": unrelated}
        return Predictions(synonym, ratings).take(grouping.pair_of_row)

    model = SimpleNamespace(tokenizer=None, predict=predict)
    monkeypatch.setattr(matcher, "_loaded", dict.fromkeys(matcher._loaded, model))
    monkeypatch.setattr(matcher, "_has_ratings", True)
    return matcher


def test_where_no_relation_is_likely_the_pair_is_only_related(rated):
    targets = [".5 .3 .2", ".45 .35 .2", ".3 .3 .4", ".1 .1 .8"]
    pairs = pd.DataFrame({"anchor": "tap", "target": targets}, index=list("abcd"))
    found = rated.relations(pairs)
    assert found.relation.tolist() == ["synonym", "related", "related", "unrelated"]
    assert found.probability.tolist() == pytest.approx([0.5, 0.8, 0.6, 0.8])
    assert rated.rank("tap", targets, relations=True).relation.tolist() == found.relation.tolist()
    judged = rated.judge(pairs)
    assert judged[["relation", "probability"]].equals(found)
    assert judged.antonym.tolist() == [0.3, 0.35, 0.3, 0.1] and not judged.narrower.any()
    assert list(rated.judge(pairs[:0])) == list(judged)


def test_a_model_without_ratings_judges_by_its_score_alone(matcher):
    pairs = pd.DataFrame({"anchor": "tap", "target": TARGETS})
    assert matcher.judge(pairs).equals(matcher.predict(pairs, independent=True).to_frame())
