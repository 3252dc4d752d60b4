import csv
import json
import os
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from phrasematch import PhraseMatchError
from phrasematch.data.outputs import CSV_ENDINGS, Output
from phrasematch.data.submissions import write_submission
from phrasematch.data.tables import read_table

FORMULAS = ["=1+1", "-OH group", "+5 V rail", "@ sign", "\t=A1", " =A1", "-1+1"]
PLAIN = ["007", "-12", "a=b", "'tis", "#N/A", "bell\x07", "two\r\nlines", "_x0041_"]


def ranked(texts=("tap",)):
    return pd.DataFrame({"rank": 1, "id": texts, "target": texts, "score": 0.5})


def test_no_cell_of_a_csv_file_is_a_formula():
    Output.checked("out.csv", "rank").write_table(ranked(FORMULAS + PLAIN))
    with Path("out.csv").open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    assert rows == [["1", text, text, "0.5"] for text in [f"'{f}" for f in FORMULAS] + PLAIN]


@pytest.mark.parametrize("name", ["out.xlsx", "out.parquet"])
def test_workbooks_and_parquet_hold_the_exact_text(name):
    Output.checked(name, "rank").write_table(ranked(FORMULAS + PLAIN))
    assert read_table(name, ["id", "target"]).columns["id"] == FORMULAS + PLAIN
    if name.endswith("xlsx"):
        rows = openpyxl.load_workbook(name).active.iter_rows(min_row=2)
        assert {"".join(cell.data_type for cell in row) for row in rows} == {"nssn"}


def test_a_text_too_long_for_a_cell_is_not_cut():
    with pytest.raises(PhraseMatchError, match="longer than a cell"):
        Output.checked("out.xlsx", "rank").write_table(ranked(["tap " * 9000]))


def test_json_is_written_as_json():
    Output.checked("OUT.JSON", "rank").write_table(ranked(FORMULAS + PLAIN))
    assert json.loads(Path("OUT.JSON").read_text()) == ranked(FORMULAS + PLAIN).to_dict("records")


@pytest.mark.parametrize("name", ["x.pdf", "x.html", "x.csv.gz", "x.tsv"])
def test_an_ending_that_is_not_written_is_refused(name):
    with pytest.raises(PhraseMatchError, match=r"cannot write.*End --output in \.csv"):
        Output.checked(name, "rank", overwrite=True)


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.parquet", "out.json"])
def test_results_replace_only_their_own_kind_while_it_is_unchanged(name):
    for text in ("tap", "valve"):
        Output.checked(name, "rank").write_table(ranked([text]))
    with pytest.raises(PhraseMatchError, match="not an earlier output of `search`"):
        Output.checked(name, "search")
    Path(name).write_bytes(Path(name).read_bytes() + b"seen")
    with pytest.raises(PhraseMatchError, match=r"changed since.*--overwrite"):
        Output.checked(name, "rank")
    Output.checked(name, "rank", overwrite=True).write_table(ranked())
    Output.checked(name, "rank")


def test_a_result_that_is_annotated_during_the_work_stays():
    Output.checked("out.html", "report", endings=[".html"]).write_text("<p>one")
    output = Output.checked("out.html", "report", endings=[".html"])
    Path("out.html").write_text("<p>one, and my note")
    with pytest.raises(PhraseMatchError, match="changed since"):
        output.write_text("<p>two")
    assert Path("out.html").read_text() == "<p>one, and my note"


def test_a_kill_between_the_receipt_and_the_file_leaves_it_replaceable(monkeypatch):
    def move(source, target, replace=Path.replace):
        if target.name == "out.csv":
            raise KeyboardInterrupt
        return replace(source, target)

    Output.checked("out.csv", "rank").write_text("old")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", move)
        Output.checked("out.csv", "rank").write_text("new")
    assert Path("out.csv").read_text() == "old"
    Output.checked("out.csv", "rank").write_text("new")


@pytest.mark.parametrize(
    "content", ["valve\npump\n", "id,score\n1,0.2500000\n", "PAR1 and no more"]
)
def test_a_user_s_file_takes_overwrite(content):
    Path("mine.csv").write_text(content)
    with pytest.raises(PhraseMatchError, match=r"mine\.csv exists.*--overwrite"):
        Output.checked("mine.csv", "predict")
    assert Output.checked("mine.csv", "predict", overwrite=True).path == Path("mine.csv")
    with pytest.raises(PhraseMatchError, match="is the input"):
        Output.checked("mine.csv", "predict", overwrite=True, inputs=[None, Path("mine.csv")])


def test_a_submission_is_replaced_after_its_folder_has_moved():
    with Output.checked("first/out.csv", "predict", endings=CSV_ENDINGS).writing() as draft:
        write_submission(draft, ["a,b", "c"], [1.0, 0.25])
    Path("first").rename("second")
    Output.checked("second/out.csv", "predict").write_text("new")
    assert Path("second/out.csv").read_text() == "new"


def test_an_empty_file_and_a_device_are_written():
    Path("empty.csv").touch()
    for name in ("empty.csv", os.devnull):
        Output.checked(name, "rank").write_table(ranked())
    assert Path("empty.csv").read_text() == "rank,id,target,score\n1,tap,tap,0.5\n"
