import json
import shutil
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import tiny
from editing import edit_oof
from scipy import stats

from phrasematch import read_oof, train
from phrasematch.data.outputs import Output
from phrasematch.report import subjects

pytestmark = pytest.mark.slow


def test_the_slices_and_the_worst_errors(stacked):
    oof = read_oof("bert")
    sections = subjects.by_section(oof)
    assert [estimate.label for estimate in sections] == ["A", "F", "H"]
    inside = oof[oof.context == "F16"]
    assert sections[1].pearson == pytest.approx(stats.pearsonr(inside.score, inside.prediction)[0])
    doubled = pd.concat([inside, inside.assign(target=inside.target + " two")])
    sizes = subjects.by_group_size(
        pd.concat([oof[oof.context != "F16"], doubled], ignore_index=True)
    )
    assert [estimate.label for estimate in sizes] == ["1 to 10", "11 to 20"]
    assert sizes[1].rows == (doubled.groupby("anchor").target.transform("size") > 10).sum()
    errors = (oof.prediction - oof.score).abs()
    assert errors[subjects.worst(oof, 3).index].tolist() == sorted(errors, reverse=True)[:3]


def test_unfinished_damaged_and_sample_runs_are_reported_as_such(stacked, cli):
    for fold in (0, 1):
        shutil.rmtree(f"models/bert/fold{fold}")
    with Path("models/bert/fold0.metrics.jsonl").open("a") as log:
        log.write('{"kind": "st')
    Path("models/stack/stack.json").write_text("{")
    record = Path("models/roberta/run.json")
    record.write_text(
        json.dumps({**json.loads(record.read_text()), "sample": True, "checksum": None})
    )
    assert "stack is left out" in cli("report").err
    page = Path("report.html").read_text()
    assert "no held-out rows" in page and "stack is left out" in page and "roberta (SAMPLE)" in page
    assert page.count("Learning curves") == 2


@pytest.fixture
def lexical():
    """A run with no curves, whose report is quick."""
    train(0, config="lexical", input=tiny.pairs(6))


def test_only_an_unchanged_report_is_replaced(lexical, cli):
    page = Path("report.html")
    for _ in range(2):
        cli("report")
    annotated = page.read_text("utf-8") + "<p>My remark"
    page.write_text(annotated, "utf-8")
    assert "--overwrite" in cli("report", ok=False).err and page.read_text("utf-8") == annotated
    cli("report", "--overwrite")
    assert "My remark" not in page.read_text("utf-8")


def test_a_chart_is_not_replaced(cli):
    chart = '<meta name="generator" content="phrasematch 0.1.0"><title>Claim chart</title>'
    Output.checked("chart.html", "chart", endings=[".html"]).write_text(chart)
    assert "--overwrite" in cli("report", "--output", "chart.html", ok=False).err


def test_what_cannot_be_reported_is_refused(cli):
    for output in ("report.pdf", "report.csv"):
        assert "End --output in .html" in cli("report", "--output", output, ok=False).err
    assert "no run here" in cli("report", ok=False).err


def test_a_workbook_keeps_phrases_and_ids_as_text(stacked, cli):
    oof = read_oof("bert")
    oof.loc[0, ["id", "target", "score", "prediction"]] = ["0012e45", "=1+1", 1, 0]
    oof.loc[1, "target"] = "no\uffffcharacter"
    edit_oof("bert", lambda _: oof)
    for _ in range(2):
        cli("report", "bert", "--output", "rows.xlsx")
    book = openpyxl.load_workbook("rows.xlsx")
    name, _, target, _, score, *_ = book["1 bert"][2]  # the worst row comes first
    assert [(cell.value, cell.data_type) for cell in (name, target, score)] == [
        ("0012e45", "s"),
        ("=1+1", "s"),
        (1, "n"),
    ]
    assert [book["1 bert"][row][-1].value for row in (1, 2)] == ["error", -1]
    assert book["1 bert"].max_row == 1 + len(pd.read_csv("input/train.csv"))
    book.properties.lastModifiedBy = "a person"
    book.save("rows.xlsx")
    assert (
        "not an earlier output of `report`" in cli("report", "--output", "rows.xlsx", ok=False).err
    )
