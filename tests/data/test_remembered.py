"""A model remembers the columns and the scale of the table that it was trained on."""

import pickle
import shutil
from pathlib import Path

import pandas as pd
import pytest
import tiny
from editing import edit_json

from phrasematch import Matcher, PhraseMatchError, read_oof, read_pairs, stack, train
from phrasematch.data.tables import Source, read_table

PAIRS = tiny.pairs(10)
# The label is called `target`, as in many competitions.
NAMES = {"id": "Pair ID", "anchor": "first", "target": "second", "score": "target"}
MINE = PAIRS.assign(score=1 + 4 * PAIRS.score).rename(columns=NAMES)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remembered")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        MINE.to_csv("mine.csv", index=False, sep=";")
        train("all", config="lexical", name="mine", input=MINE, columns=NAMES, scale=5, folds=2)
    return folder


@pytest.fixture(autouse=True)
def run(folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True)


def test_predict_writes_the_user_s_id_and_scale(cli):
    assert "from 0 to 5" in cli("predict", "mine", "--input", "mine.csv").out
    written = pd.read_csv("submissions/mine.csv", dtype={"Pair ID": str})
    assert list(written) == ["Pair ID", "score"] and written["Pair ID"].equals(MINE["Pair ID"])
    assert written.score.mean() == pytest.approx(MINE.target.mean(), abs=0.2)
    pd.testing.assert_frame_equal(Matcher.load("mine").predict_table("mine.csv"), written)
    assert read_oof("mine").prediction.max() <= 1
    assert "Pearson" in cli("evaluate", "mine", "--input", "mine.csv").out


def test_every_method_gives_the_same_scale_unless_another_is_asked_for():
    matcher, plain = Matcher.load("mine"), Matcher.load("mine", scale=1)
    for scores in (
        lambda model: model.predict(MINE),
        lambda model: model.score("tap", ["fuel valve", "roof pad"]),
        lambda model: model.rank("tap", ["fuel valve", "roof pad"]).score,
        lambda model: model.explain("tap", "fuel valve").without,
    ):
        assert list(scores(matcher)) == pytest.approx(list(5 * scores(plain)))
    assert matcher.judge(PAIRS).equals(plain.judge(PAIRS))
    assert pickle.loads(pickle.dumps(plain)).scale == 1
    with pytest.raises(PhraseMatchError, match="scale is 0"):
        Matcher.load("mine", scale=0)


def test_the_usual_names_and_stated_ones_still_hold():
    matcher = Matcher.load("mine")
    expected = matcher.predict(MINE)
    assert matcher.predict(read_pairs("mine.csv", columns=NAMES)).equals(expected)
    assert matcher.evaluate(PAIRS).pearson == pytest.approx(matcher.evaluate(MINE).pearson)
    other = MINE.rename(columns={"Pair ID": "key", "first": "left"})
    table = matcher.predict_table(other, columns="id=key,anchor=left")
    assert list(table) == ["key", "score"] and table.score.equals(expected)
    assert matcher.predict_table(MINE.drop(columns="Pair ID"))["Pair ID"][1] == "1"


def test_a_table_with_neither_names_is_told_the_model_s(cli):
    MINE.rename(columns={"first": "frist"}).drop(columns="target").to_csv("typo.csv", index=False)
    error = cli("predict", "mine", "--input", "typo.csv", ok=False).err
    assert "no column is named first;" in error


def test_a_stack_has_the_names_and_the_scale_of_its_members():
    usual = read_pairs("mine.csv", labelled=True, columns=NAMES, scale=5)
    train("all", config="lexical", name="usual", input=usual, folds=2, seed=1)
    table = Matcher.load(stack(["usual", "mine"], blender="mean")).predict_table(MINE)
    assert list(table) == ["Pair ID", "score"] and table.score.max() > 3


def test_an_export_has_the_names_and_the_scale_of_its_run():
    shutil.copytree(Path(__file__).parents[1] / "stored/export-3", "export")
    plain = Matcher.load("export").predict(PAIRS)
    edit_json("export/one/run.json", lambda record: record.update(columns=NAMES, scale=5))
    table = Matcher.load("export").predict_table(MINE)
    assert list(table) == ["Pair ID", "score"] and table.score.equals(5 * plain)


def test_a_snapshot_keeps_the_table_as_it_was():
    frame = MINE.copy()
    snapshots = [Source.of(table).snapshot() for table in ("mine.csv", frame)]
    Path("mine.csv").unlink()
    frame["first"] = "changed"
    for snapshot in snapshots:
        assert read_table(snapshot, ["first"]).columns["first"] == MINE["first"].tolist()
