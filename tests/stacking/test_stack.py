import json
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from editing import edit_json, edit_oof
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, PoissonRegressor

import phrasematch
from phrasematch import Matcher, PhraseMatchError, read_oof, read_pairs
from phrasematch.metrics import pearson
from phrasematch.model.storage import load_scorer
from phrasematch.stacking import validation
from phrasematch.stacking.blenders import BLENDERS
from phrasematch.stacking.ensemble import Ensemble
from phrasematch.stacking.members import gather
from phrasematch.stacking.record import StackRecord
from phrasematch.store.stacks import Stack

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("stacked")]


def clone(name):
    for root in ("models", "oof"):
        shutil.copytree(f"{root}/bert", f"{root}/{name}")


@pytest.fixture
def teammate():
    """Good predictions, as logits and in another order."""
    rng = np.random.default_rng(0)
    oof = read_oof("bert").sample(frac=1, random_state=0)
    oof["prediction"] = 8 * oof.score - 4 + rng.normal(0, 0.3, len(oof))
    oof.to_csv("ann.csv", index=False)
    test = read_pairs("input/test.csv")
    test["score"] = rng.uniform(-4, 4, len(test))
    test[["id", "score"]][::-1].to_csv("ann-test.csv", index=False)
    return oof, test


def test_the_command_shows_members_and_blenders_and_writes_nested_predictions(cli):
    out = cli("stack", "--name", "all").out
    rows = {line.split()[1]: line for line in out.splitlines() if line.startswith(("mem", "ble"))}
    assert list(rows) == ["bert", "roberta", "mean", "nnls", "greedy", "ridge", "lightgbm"]
    assert all(rows[name].count(" to ") == 2 for name in list(rows)[2:])
    oof, [kept] = read_oof("all"), [line for line in rows.values() if line.endswith("kept")]
    assert f"{pearson(oof.score, oof.prediction):.4f}" == kept.split()[2]
    assert sorted(oof.id) == sorted(read_oof("bert").id)
    listed = {row["name"]: row for row in json.loads(cli("runs", "--json").out)}
    assert listed["all"]["layout"] == "stack" and listed["all"]["complete"]


def test_fitting_does_not_import_torch():
    code = "import phrasematch, sys; phrasematch.stack(name='x'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_members_are_joined_by_id():
    edit_oof("roberta", lambda rows: rows[::-1])
    phrasematch.stack(name="again", blender="lightgbm")
    assert read_oof("again").equals(read_oof("stack"))


def test_a_stack_predicts_its_stored_formula_and_can_be_moved(cli):
    pairs = read_pairs("input/test.csv")
    members = {name: Matcher.load(name).predict(pairs) for name in ("bert", "roberta")}
    cli("stack", "--name", "even", "--blender", "mean")
    blend = json.loads(Path("models/even/stack.json").read_text())["blend"]
    scaled = [(members[n] - t["centre"]) / t["spread"] for n, t in blend["terms"].items()]
    expected = (blend["level"] + blend["gain"] * sum(scaled) / 2).clip(0, 1)

    shutil.move("models/even", "moved")
    shutil.rmtree("models")
    cli("predict", "moved")
    assert pd.read_csv("submissions/moved.csv").score.tolist() == pytest.approx(expected, abs=1e-6)
    assert {file.suffix for file in Path("moved").rglob("*.*")} == {".json", ".safetensors"}


def test_a_stack_with_trees_serves_every_scoring_call(cli):
    matcher, pairs = Matcher.load("stack"), read_pairs("input/test.csv")
    scores = matcher.predict(pairs)
    mixed = pd.concat([pairs, pairs[:5]]).sample(frac=1, random_state=1)
    assert matcher.predict(mixed).tolist() == scores[mixed.index].tolist()
    phrasematch.stack(name="plain", blender="nnls")
    assert abs(Matcher.load("plain").predict(pairs) - scores).max() > 0.005

    alone = [matcher.score(*row, independent=True)[0] for row in pairs.iloc[:4, 1:].to_numpy()]
    assert matcher.predict(pairs, independent=True)[:4].tolist() == pytest.approx(alone, abs=1e-5)
    assert matcher.rank("pump", ["fuel drill", "fuel valve"], "F16").target[0] == "fuel valve"
    assert len(matcher.score("pump", [])) == 0
    result = json.loads(cli("evaluate", "stack", "--input", "input/train.csv", "--json").out)
    assert result["pearson"] > 0.8 and result["rows_with_trained_anchor"] == result["rows"]


def test_predict_holds_one_model_at_a_time(cli, monkeypatch):
    loaded = []

    def load(*arguments):
        assert not any(earlier() for earlier in loaded)
        scorer = load_scorer(*arguments)
        loaded.append(weakref.ref(next(scorer.network.parameters())))
        return scorer

    monkeypatch.setattr("phrasematch.model.storage.load_scorer", load)
    phrasematch.stack(name="even", blender="mean")
    cli("predict", "even")
    assert len(loaded) == 4


@pytest.mark.parametrize("blender", ["nnls", "lightgbm"])
def test_a_member_without_weight_is_neither_kept_nor_run(cli, blender):
    clone("backwards")
    edit_oof("backwards", lambda rows: rows.assign(prediction=1 - rows.score))
    for weights in Path("models/backwards").rglob("*.safetensors"):
        weights.write_bytes(b"it would fail to load")
    cli("stack", "bert", "backwards", "--name", "lean", "--blender", blender)
    assert [path.name for path in Path("models/lean/members").iterdir()] == ["bert"]
    cli("predict", "lean")


def test_retraining_a_member_leaves_the_stack_as_it_was(cli, backbone):
    phrasematch.stack(name="even", blender="mean")
    before = Matcher.load("even").score("pump", "fuel valve", "F16")
    phrasematch.train(0, name="bert", backbone=backbone(), epochs=1, overwrite=True)
    assert Matcher.load("even").score("pump", "fuel valve", "F16") == before
    assert "holds an earlier bert" in cli("runs").out


def train_on_other_folds():
    anchors = read_oof("bad")[["anchor"]].drop_duplicates()
    folds = anchors.assign(fold=np.arange(len(anchors)) % 2)
    phrasematch.train("all", name="bad", config="lexical", folds_file=folds, overwrite=True)


FAULTS = {
    "other folds": train_on_other_folds,
    "has held out no fold": lambda: [shutil.rmtree(f"models/bad/fold{k}") for k in (0, 1)],
    "missing fold 0": lambda: Path("oof/bad/fold0.csv").unlink(),
    "collapsed in training": lambda: edit_json(
        "models/bad/fold1/fold.json", lambda r: r["result"].update(collapsed=True)
    ),
    "fold 0 of bad collapsed": lambda: edit_oof("bad", lambda rows: rows.assign(prediction=0.4)),
    "no longer hold the rows": lambda: edit_oof("bad", lambda rows: rows[:-1]),
    "line 2: the prediction 'nan'": lambda: edit_oof("bad", lambda r: r.assign(prediction=np.nan)),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_run_that_cannot_be_compared_is_refused_by_name(cli, cause):
    clone("bad")
    FAULTS[cause]()
    error = cli("stack", "bert", "bad", "--name", "new", ok=False).err
    assert cause in error and "bad" in error
    assert not Path("models/new").exists()


@pytest.mark.parametrize("cause", ["missing fold 0", "collapsed in training"])
def test_without_names_an_unfit_run_is_left_out_aloud(cli, cause):
    clone("bad")
    FAULTS[cause]()
    done = cli("stack", "--name", "new")
    assert "left out" in done.err and cause in done.err and "Stacking bert, roberta on" in done.out


def test_a_member_with_one_fold_is_stacked_on_the_rows_that_all_share(cli, teammate):
    shutil.rmtree("models/roberta/fold0")
    assert "roberta is missing fold 0. Name the members" in cli("stack", "--name", "whole").err
    out = cli("stack", "bert", "roberta", "--name", "part", "--blender", "mean").out
    assert "the rows of fold 1, which all members have" in out and "on fold 1 alone" in out
    assert sorted(read_oof("part").id) == sorted(read_oof("roberta").id)
    assert len(list(Path("models/part/members").glob("*/fold*"))) == 3
    cli("predict", "part")
    cli("stack", "roberta", "--external", "ann.csv", "ann-test.csv", "--name", "team")

    shutil.rmtree("models/bert/fold1")
    error = cli("stack", "bert", "roberta", "--name", "x", ok=False).err
    assert "share no held-out rows" in error and "bert has 0; roberta has 1" in error


def test_within_one_fold_no_anchor_s_labels_reach_its_own_nested_prediction():
    shutil.rmtree("models/roberta/fold0")
    members = gather(["bert", "roberta"], [])
    assert (
        members.rows.groupby(members.parts).anchor.nunique().sum() == members.rows.anchor.nunique()
    )
    first = members.parts == 0
    flipped = members.rows.assign(score=members.rows.score.mask(first, 1 - members.rows.score))
    before, after = (
        validation.nested(BLENDERS["nnls"], validation.split(rows, members.scores, members.parts))
        for rows in (members.rows, flipped)
    )
    assert (before[first] == after[first]).all() and (before != after).any()


def test_a_linear_regressor_blends_and_any_other_is_refused():
    phrasematch.stack(name="linear", blender=LinearRegression(positive=True))
    phrasematch.stack(name="nnls", blender="nnls")
    np.testing.assert_allclose(
        read_oof("linear").prediction, read_oof("nnls").prediction, atol=1e-6
    )
    assert StackRecord.read(Stack.named("linear")).blender == "LinearRegression(positive=True)"
    for other in (RandomForestRegressor(3), PoissonRegressor()):
        with pytest.raises(PhraseMatchError, match="only as a pickle"):
            phrasematch.stack(name="other", blender=other)
    with pytest.raises(PhraseMatchError, match="not int"):
        phrasematch.stack(name="other", blender=3)


def test_sample_runs_and_runs_with_a_picked_epoch_are_named_as_such(cli):
    clone("toy")
    edit_json("models/toy/run.json", lambda r: r.update(sample=True))
    assert "'toy', trained on the bundled SAMPLE" in cli("stack", "--name", "a").err
    edit_json("models/toy/fold0/fold.json", lambda r: r["result"].update(picked_on_held_out=True))
    out = cli("stack", "toy", "--name", "b").out
    assert "on the SAMPLE" in out and "optimistic" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bert", "bert"], "two members are named bert"),
        (["bret"], "Did you mean bert?"),
        (["stack"], "is a stack. Name its members"),
        (["oof/bert/fold0.csv"], "--external"),
        (["--blender", "magic"], "Choose from: mean"),
        (["--name", "../up"], "cannot name a stack"),
        (["--name", "bert", "--overwrite"], "is not a stack"),
        (["bert"], "--overwrite"),
    ],
)
def test_bad_requests(cli, arguments, message):
    assert message in cli("stack", *arguments, ok=False).err


def test_the_same_request_may_be_repeated_and_another_needs_overwrite(cli, backbone):
    before = Path("models/stack/stack.json").read_bytes()
    shutil.rmtree("oof/stack")  # as after a kill between the two writes
    cli("stack", "--blender", "lightgbm")
    annotated = Path("oof/stack/fold0.csv")
    pd.read_csv(annotated, dtype=str).assign(remark="mine").to_csv(annotated, index=False)
    cli("stack", "--blender", "lightgbm")
    assert "remark" in annotated.read_text()
    assert Path("models/stack/stack.json").read_bytes() == before and len(read_oof("stack"))
    cli("stack", "bert", "--overwrite")
    assert list(StackRecord.read(Stack.named("stack")).blend.terms) == ["bert"]
    training = ["train", "--fold", 0, "--backbone", backbone(), "--name", "stack", "--overwrite"]
    assert "is not a run" in cli(*training, ok=False).err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: r.update(format=99), "Upgrade phrasematch"),
        (lambda r: r.pop("blend"), "damaged"),
        (lambda r: r["blend"]["correction"][0].update(feature="x"), "damaged"),
        (
            lambda r: r["blend"]["terms"].update(
                {"../..": {"centre": 0, "spread": 1, "weight": 1}}
            ),
            "damaged",
        ),
    ],
)
def test_a_damaged_or_newer_stack_is_refused(cli, change, message):
    edit_json("models/stack/stack.json", change)
    assert message in cli("predict", "stack", ok=False).err


def test_a_teammates_files_join_the_blend_and_the_submission(cli, teammate):
    _, test = teammate
    cli("stack", "--external", "ann.csv", "ann-test.csv", "--name", "team")
    assert StackRecord.read(Stack.named("team")).blend.terms["ann"].weight > 0.5
    Path("ann-test.csv").unlink()
    cli("predict", "team")
    assert pearson(pd.read_csv("submissions/team.csv").score, test.score) > 0.9

    assert "lacks the id" in cli("predict", "team", "--input", "input/train.csv", ok=False).err
    assert "not independently" in cli("predict", "team", "--independent", ok=False).err
    assert "hidden rows" in cli("kernel", "team", "--owner", "a", "--output", "k", ok=False).err
    with pytest.raises(PhraseMatchError, match="by their id"):
        Matcher.load("team").score("pump", "valve")


def test_a_bare_file_in_another_dialect_gives_the_same_stack_and_a_warning(cli, teammate):
    oof, _ = teammate
    cli("stack", "--external", "ann.csv", "ann-test.csv", "--name", "full")
    bare = oof[["prediction", "id"]].set_axis(["Score", "ID"], axis=1)
    bare.to_csv("ann.csv", index=False, sep=";", decimal=",", encoding="utf-16")
    done = cli("stack", "--external", "ann.csv", "ann-test.csv", "--name", "bare")
    assert "does not show the runs' folds" in done.err and read_oof("full").equals(read_oof("bare"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t[1:], "lacks the id"),
        (lambda t: pd.concat([t, t[:1]]), "is also on line 2"),
        (lambda t: pd.concat([t, t[:1].assign(id="x")]), "other data"),
        (lambda t: t.assign(score=1 - t.score), "not the runs' label"),
        (lambda t: t.assign(target="x"), "should have the target"),
        (lambda t: t.drop(columns="prediction"), "holds the labels themselves"),
        (lambda t: t[["id", "fold"]], "needs a column named prediction"),
        (lambda t: t.assign(prediction=t.prediction * t.fold), "a fold that was not trained"),
        (lambda t: t.assign(prediction=t.prediction * (t.fold + 1e-4)), "0 of ann.csv collapsed"),
        (lambda t: t.assign(fold=np.arange(len(t)) % 2), "split 60 of its anchors"),
        (lambda t: t.assign(prediction=t.prediction / 8), "another scale"),
        (lambda t: t.assign(prediction="high"), "line 2"),
    ],
)
def test_a_teammates_faulty_file_is_refused(cli, teammate, change, message):
    change(teammate[0]).to_csv("ann.csv", index=False)
    error = cli("stack", "--external", "ann.csv", "ann-test.csv", "--name", "t", ok=False).err
    assert message in error and "ann.csv" in error


def test_row_numbers_are_not_taken_for_the_ids_of_another_table(cli, teammate):
    _, test = teammate
    test.assign(id=range(len(test)))[["id", "score"]].to_csv("ann-test.csv", index=False)
    cli("stack", "--external", "ann.csv", "ann-test.csv", "--name", "team")
    test[5:].drop(columns="id").to_csv("other.csv", index=False)
    assert "numbered rows" in cli("predict", "team", "--input", "other.csv", ok=False).err


def test_one_file_for_each_fold_gives_the_stack_of_the_whole_file(cli, teammate):
    oof, _ = teammate
    for fold, rows in oof.groupby("fold"):
        rows[["id", "score", "prediction"]].to_csv(f"ann_f{fold}.csv", index=False)
    files = ["ann_f0.csv", "ann_f1.csv"]
    cli("stack", "bert", "--external", "ann.csv", "--name", "whole")
    assert not cli("stack", "bert", "--external", *files, "--name", "joined").err
    assert read_oof("joined").equals(read_oof("whole"))
    assert Ensemble(Stack.named("joined")).externals == {"ann": None}
    cli("stack", "bert", "--external", *files, "ann-test.csv", "--name", "tested")
    cli("predict", "tested")

    shutil.rmtree("models/bert/fold1")
    cli("stack", "bert", "--external", *files, "--name", "part")
    assert Ensemble(Stack.named("part")).externals == {"ann": None}
    pd.concat([oof[oof.fold == 1], oof[oof.fold == 0][:1]]).to_csv("ann_f1.csv", index=False)
    error = cli("stack", "bert", "--external", *files, "--name", "twice", ok=False).err
    assert "of ann_f1.csv: the id" in error and "also on line 2 of ann_f0.csv" in error


def test_a_stack_is_never_worse_than_its_best_member(cli):
    """Labels that rise from fold to fold mislead every blend that is fitted on the others."""
    pairs = tiny.pairs(4)
    folds = pairs.anchor.rank(method="dense").astype(int) % 2
    pairs["score"] = pairs.score / 4 + 0.7 * folds
    folds_file = pairs[["anchor"]].assign(fold=folds)
    phrasematch.train("all", config="lexical", input=pairs, folds_file=folds_file)
    noise = np.random.default_rng(0).normal(0, 0.01, len(pairs))
    edit_oof("lexical", lambda rows: rows.assign(prediction=abs(rows.score + noise).round(4)))
    out = cli("stack", "lexical", "--name", "lone").out
    assert "Kept lexical alone" in out and "that of its best member" in out
    stacked, member = (read_oof(name).set_index("id").prediction for name in ("lone", "lexical"))
    pd.testing.assert_series_equal(stacked, member, check_like=True)
    stacked, member = (Matcher.load(name).predict(pairs) for name in ("lone", "lexical"))
    assert stacked.tolist() == member.tolist()


def test_a_run_of_an_earlier_release_that_cannot_be_loaded_is_refused(cli, forked_workers):
    """Up to format 5 a fold was saved although a callback had changed what its network computes."""
    clone("old")
    edit_json("models/old/fold1/fold.json", lambda record: record.update(format=5))
    cli("stack", "old", "--name", "sound")

    def change_scores(record):
        record["probe"]["scores"] = [score + 0.2 for score in record["probe"]["scores"]]

    edit_json("models/old/fold1/fold.json", change_scores)
    assert "old cannot be loaded" in cli("stack", "old", "--name", "new", ok=False).err
    assert not Path("models/new").exists()


def test_groups_columns_and_scale_hold_in_a_stack(cli):
    pairs = tiny.pairs(40)
    topics = pairs.anchor.rank(method="dense") % 12
    table = pairs.assign(score=4 * pairs.score, topic=topics).rename(columns={"id": "key"})
    options = {"columns": "id=key", "scale": 4, "group": "topic", "folds": 2}
    phrasematch.train(0, config="lexical", input=table, **options)
    members = gather(["lexical"], [])
    topic_of_row = members.rows.anchor.map(dict(zip(pairs.anchor, topics, strict=True)))
    assert (pd.Series(members.parts).groupby(topic_of_row).nunique() == 1).all()

    # A teammate's file of the same table, which is good enough to be kept alone.
    theirs = table.assign(pred=table.score + np.random.default_rng(0).normal(0, 0.01, len(table)))
    theirs.to_csv("ann.csv", index=False)
    theirs.to_csv("ann-test.csv", index=False)
    cli("stack", "lexical", "--external", "ann.csv", "ann-test.csv", "--name", "team")
    predicted = Matcher.load("team").predict_table(table)
    assert list(predicted) == ["key", "score"] and abs(predicted.score - table.score).max() < 0.1
    theirs.assign(fold=pairs.anchor.rank(method="dense") % 5).to_csv("ann.csv", index=False)
    error = cli("stack", "lexical", "--external", "ann.csv", "--name", "split", ok=False).err
    assert "groups that the runs keep whole" in error
