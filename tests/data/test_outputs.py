import csv
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from phrasematch import PhraseMatchError
from phrasematch.data.outputs import output_path, write_results
from phrasematch.data.submissions import write_submission
from phrasematch.data.tables import read_table

FORMULAS = ["=1+1", "-OH group", "+5 V rail", "@ sign", "\t=A1", " =A1", "-1+1"]
PLAIN = ["007", "-12", "a=b", "'tis", "#N/A", "bell\x07", "two\r\nlines", "_x0041_"]


def ranked(texts=("tap",)):
    return pd.DataFrame({"rank": 1, "id": texts, "target": texts, "score": 0.5})


def test_no_cell_of_a_csv_file_is_a_formula():
    write_results(Path("out.csv"), "rank", ranked(FORMULAS + PLAIN))
    with Path("out.csv").open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    assert rows == [["1", text, text, "0.5"] for text in [f"'{f}" for f in FORMULAS] + PLAIN]


@pytest.mark.parametrize("name", ["out.xlsx", "out.parquet"])
def test_workbooks_and_parquet_hold_the_exact_text(name):
    write_results(Path(name), "rank", ranked(FORMULAS + PLAIN))
    assert read_table(name, ["id", "target"]).columns["id"] == FORMULAS + PLAIN
    if name.endswith("xlsx"):
        rows = openpyxl.load_workbook(name).active.iter_rows(min_row=2)
        assert {"".join(cell.data_type for cell in row) for row in rows} == {"nssn"}


def test_a_text_too_long_for_a_cell_is_not_cut():
    with pytest.raises(PhraseMatchError, match="longer than a cell"):
        write_results(Path("out.xlsx"), "rank", ranked(["tap " * 9000]))


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.parquet"])
def test_results_replace_only_their_own_kind(name):
    write_results(Path(name), "rank", ranked())
    assert output_path(name, "rank", None, overwrite=False) == Path(name)
    with pytest.raises(PhraseMatchError, match="not an earlier output of `search`"):
        output_path(name, "search", None, overwrite=False)


@pytest.mark.parametrize("command", ["predict", "search", "rank"])
@pytest.mark.parametrize(
    "content",
    [
        "valve\npump\n",
        "id,target,score\n1,tap,0.5\n",
        "id,score\n1,0.25\n",
        "id,anchor,target,context,score,fold,prediction\n1,a,b,F16,1,0,0.5000000\n",
        "rank,id,target,score,my notes\n1,a,tap,0.5,good\n",
        "PAR1 and no more",
    ],
)
def test_a_user_s_file_takes_overwrite(command, content):
    Path("mine.csv").write_text(content)
    with pytest.raises(PhraseMatchError, match=r"mine\.csv exists.*--overwrite"):
        output_path("mine.csv", command, None, overwrite=False)
    assert output_path("mine.csv", command, None, overwrite=True) == Path("mine.csv")
    with pytest.raises(PhraseMatchError, match="is the input"):
        output_path("mine.csv", command, Path("mine.csv"), overwrite=True)


def test_a_submission_and_an_empty_file_are_replaced():
    write_submission(Path("out.csv"), ["a,b", "c"], [1.0, 0.25])
    Path("empty.csv").touch()
    for name in ("out.csv", "empty.csv"):
        assert output_path(name, "predict", None, overwrite=False) == Path(name)
