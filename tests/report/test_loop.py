"""What `runs`, `compare` and `note` tell a competitor, and a teammate's files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from editing import edit_oof

from phrasematch import (
    PhraseMatchError,
    compare,
    list_runs,
    read_oof,
    stack,
    train,
    write_report,
)
from phrasematch.store.runs import Run


def test_runs_shows_the_flags_that_set_a_run_apart_and_its_note(stacked, cli):
    cli("note", "bert", "more\nepochs", "--leaderboard", 0.81)
    cli("note", "bert", "--leaderboard", 0.82)
    runs = list_runs().set_index("name")
    bert = runs.loc["bert"]
    assert (bert.note, bert.leaderboard) == ("more epochs", 0.82)
    assert "--epochs 4" in bert.changes and "--epochs 5" in runs.changes["roberta"]
    assert bert.seconds == sum(result.seconds for result in Run.named("bert").results())
    assert bert.bytes > Path("models/bert/fold0/model.safetensors").stat().st_size
    out = cli("runs").out
    assert (
        '"more epochs"' in out and "0.8200" in out and f"--config {bert.preset} --backbone" in out
    )
    assert "no Pearson" in cli("note", "bert", "--leaderboard", 82, ok=False).err
    assert "part of the package" in cli("note", "pretrained", "x", ok=False).err


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (KeyboardInterrupt(), "interrupted"),
        (MemoryError(), "out of memory"),
        (None, "training now"),
    ],
)
def test_runs_says_why_a_fold_is_unfinished(error, reason, backbone):
    notes = []

    def stop(_):
        notes.append(list_runs().notes[0])
        if error:
            raise error

    options = {"backbone": backbone(), "input": tiny.pairs(6), "epochs": 1, "batch_tokens": 4096}
    if error:
        with pytest.raises((KeyboardInterrupt, PhraseMatchError)):
            train(0, name="run", callbacks=[stop], **options)
        notes = list_runs().notes
    else:
        train(0, name="run", callbacks=[stop], **options)
        assert "unfinished:" not in list_runs().notes[0]
    assert notes[0] == f"fold 0 unfinished: {reason}"


def test_compare_lists_what_differs_and_what_moved_most(stacked, cli):
    rows = read_oof("bert")
    rows = rows.assign(prediction=0.1 + 0.8 * rows.score)
    fixed, broken = rows.index[rows.score == 1][0], rows.index[rows.score == 0][-1]
    edit_oof("bert", lambda _: rows.assign(prediction=rows.prediction.mask(rows.index == fixed, 0)))
    edit_oof(
        "roberta", lambda _: rows.assign(prediction=rows.prediction.mask(rows.index == broken, 1))
    )
    result = compare("bert", "roberta")
    assert "epochs: was 4, now 5" in result.changes
    for row, slices, [moved] in (
        (rows.loc[fixed], result.gained, result.gained_rows),
        (rows.loc[broken], result.lost, result.lost_rows),
    ):
        assert (moved.anchor, moved.target, moved.label) == (row.anchor, row.target, row.score)
        assert (slices[0].by, slices[0].value) == ("anchor", row.anchor)
    assert "B lost most on" in cli("compare", "bert", "roberta").out
    assert json.loads(cli("compare", "bert", "roberta", "--json").out)["gained_rows"][0]["b"] == 0.9


def test_runs_on_other_data_are_judged_by_the_rows_that_both_hold_out():
    pairs = tiny.pairs(12).drop(columns="id")
    more = pd.concat([pairs[:6].assign(anchor="added"), pairs])  # which moves every id
    folds = more[["anchor"]].drop_duplicates().assign(fold=lambda rows: np.arange(len(rows)) % 2)
    for name, rows in {"a": pairs, "b": more}.items():
        train("all", name=name, config="lexical", input=rows, folds_file=folds)
    result = compare("a", "b")
    assert result.rows == len(pairs) and result.changes[0].startswith("data: was")
    shared = read_oof("b").query("anchor != 'added'")
    assert result.pearson_b == pytest.approx(shared.score.corr(shared.prediction))
    assert len(read_oof(stack(["a", "b"]))) == len(pairs)


@pytest.fixture
def ann(stacked):
    rows = read_oof("roberta")
    rows[["id", "prediction"]].sample(frac=1, random_state=0).to_csv("ann.csv", index=False)
    return rows


def test_an_outside_file_stands_wherever_a_run_s_name_does(ann, cli):
    expected = compare("bert", "roberta")
    for result in (compare("bert", "ann.csv"), compare("oof/bert/fold0.csv", "ann.csv")):
        assert result.b == ["ann.csv"]
    assert compare("bert", "ann.csv").interval == pytest.approx(expected.interval)
    assert compare("ann.csv", "bert").difference == pytest.approx(-expected.difference)
    ann.assign(prediction=10 * ann.prediction - 5)[["id", "prediction"]].to_csv("logits.csv")
    logits = compare("bert", "logits.csv")
    assert (
        logits.difference == pytest.approx(expected.difference) and logits.slices[0].error_b < 0.5
    )
    for names in (["bert", "ann.csv"], ["ann.csv"]):
        cli("report", *names)
        assert f"{expected.pearson_b:.4f}" in Path("report.html").read_text("utf-8")
    shutil.rmtree("input")
    assert "Name a run beside it" in cli("report", "ann.csv", ok=False).err
    ann.assign(id="other" + ann.id).to_csv("test.csv", index=False)
    assert "none of the held-out rows" in cli("compare", "bert", "test.csv", ok=False).err


def test_a_file_for_each_fold_is_joined(ann):
    for fold, rows in ann.groupby("fold"):
        rows.drop(columns="fold").to_csv(f"oof_f{fold}.csv", index=False)
    expected = compare("bert", "ann.csv")
    for a, b in (("bert", "oof_f0.csv,oof_f1.csv"), ("ann.csv", ["oof_f0.csv", "oof_f1.csv"])):
        result = compare(a, b)
        assert (result.rows, result.pearson_b) == (len(ann), pytest.approx(expected.pearson_b))
    shutil.rmtree("input")
    assert f"{expected.pearson_b:.4f}" in write_report("oof_f0.csv,oof_f1.csv").read_text("utf-8")


def test_a_file_whose_folds_split_anchors_gets_no_verdict(ann, cli):
    noise = np.random.default_rng(0).normal(0, 0.01, len(ann))
    strong = ann.assign(prediction=ann.score + noise)
    strong.to_csv("grouped.csv", index=False)
    strong.assign(fold=np.arange(len(ann)) % 3).to_csv("random.csv", index=False)
    assert compare("bert", "grouped.csv").better == "b"
    for sides in (("bert", "random.csv"), ("random.csv", "bert"), ("ann.csv", "random.csv")):
        result = compare(*sides)
        assert result.better is None
        assert result.verdict.startswith("No verdict: the folds of random.csv split 60 of its")
    assert "optimistic: the folds of" in write_report("random.csv").read_text("utf-8")


def test_the_untrained_folds_of_a_file_are_not_scored(ann, cli):
    filled = ann.assign(prediction=ann.prediction.where(ann.fold == 0, 0.5))
    filled[["id", "prediction"]].to_csv("filled.csv", index=False)
    trained = ann[ann.fold == 0]
    result = compare("bert", "filled.csv")
    assert (result.rows, result.folds) == (len(trained), [0])
    assert result.pearson_b == pytest.approx(trained.score.corr(trained.prediction))
    assert "hold one value, 0.5" in result.verdict
    shutil.rmtree("models/bert/fold0")
    assert "hold one value, 0.5" in cli("compare", "bert", "filled.csv", ok=False).err


def test_other_folds_are_treated_alike_and_a_test_file_is_needed_only_to_predict(ann, cli):
    ann.assign(fold=ann.anchor.factorize()[0] % 3).to_csv("other.csv", index=False)
    scores = []
    for file in ("ann.csv", "other.csv"):
        outcome = cli("stack", "bert", "--external", file, "--blender", "mean", "--overwrite")
        assert "does not show the runs' folds" in outcome.err
        scores.append(read_oof("stack").prediction)
    assert scores[0].equals(scores[1])
    assert "--external OOF TEST" in cli("predict", "stack", ok=False).err
