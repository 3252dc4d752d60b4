"""What `runs`, `compare`, `note` and `remove` tell a competitor, and a teammate's files."""

import io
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
    note,
    read_oof,
    remove,
    stack,
    train,
    write_report,
)
from phrasematch.store import locks
from phrasematch.store.removal import Removal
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
    assert "Leaderboard score against" in write_report().read_text("utf-8")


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
        assert list_runs().notes[0] == ""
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


def test_other_folds_are_treated_alike_and_a_test_file_is_needed_only_to_predict(ann, cli):
    ann.assign(fold=np.arange(len(ann)) % 3).to_csv("other.csv", index=False)
    scores = []
    for file in ("ann.csv", "other.csv"):
        outcome = cli("stack", "bert", "--external", file, "--blender", "mean", "--overwrite")
        assert "does not show the runs' folds" in outcome.err
        scores.append(read_oof("stack").prediction)
    assert scores[0].equals(scores[1])
    assert "--external OOF TEST" in cli("predict", "stack", ok=False).err


def test_remove_says_what_depends_on_it_and_asks_first(stacked, cli, monkeypatch):
    def answer(text):
        monkeypatch.setattr("sys.stdin", io.StringIO(text))

    for text in ("", "n\n"):
        answer(text)
        outcome = cli("remove", "bert", ok=False)
        assert "The stack stack keeps its own copy" in outcome.out and Path("oof/bert").exists()
    answer("y\n")
    cli("remove", "bert")
    assert list_runs().name.tolist() == ["roberta", "stack"] and not Path("oof/bert").exists()
    cli("predict", "stack")
    assert "Did you mean roberta" in cli("remove", "robrta", "--yes", ok=False).err
    for name in ("../input", "pretrained"):
        cli("remove", name, "--yes", ok=False)


def test_remove_counts_only_what_is_freed(stacked):
    def used():
        files = [
            file.stat()
            for home in ("models", "oof")
            for file in Path(home).rglob("*")
            if file.is_file()
        ]
        return sum({stat.st_ino: stat.st_size for stat in files}.values())

    stack(name="linked")  # a copy of the fixture has no hard links
    before, promised = used(), Removal.of("bert").freed_bytes()
    remove("bert")
    assert before - used() == promised


def test_remove_tells_kinds_apart_and_spares_what_is_busy(trained):
    stored = Path(__file__).parents[1] / "stored"
    shutil.copytree(stored / "study-1", "studies/run")
    shutil.copytree(stored / "index-2", "indexes/run")
    with pytest.raises(PhraseMatchError, match="--kind run or --kind study or --kind index"):
        remove("run")
    for kind in ("study", "index"):
        remove("run", kind=kind)
    run = Run.named("run")
    note("run", "mine")
    with (
        locks.locked(run, run.manifest(), 1),
        pytest.raises(PhraseMatchError, match="being trained"),
    ):
        remove("run")
    remove("run")
    assert not [
        path
        for home in ("models", "oof", "studies", "indexes")
        for path in Path(home).glob("[!.]*")
    ]
