import json
import shutil
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from editing import edit_oof
from scipy import stats

from phrasematch import read_oof
from phrasematch.report import subjects

pytestmark = pytest.mark.slow


def test_the_slices_and_the_worst_errors(stacked):
    oof = read_oof("bert")
    sections = subjects.by_section(oof)
    assert [one.label for one in sections] == ["A", "F", "H"]
    inside = oof[oof.context == "F16"]
    assert sections[1].pearson == pytest.approx(stats.pearsonr(inside.score, inside.prediction)[0])
    doubled = pd.concat([inside, inside.assign(target=inside.target + " two")])
    sizes = subjects.by_group_size(
        pd.concat([oof[oof.context != "F16"], doubled], ignore_index=True)
    )
    assert [one.label for one in sizes] == ["1 to 10", "11 to 20"]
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


def test_only_a_report_is_replaced(trained, cli):
    cli("report", "run", "--output", "page.html")
    cli("report", "run", "--output", "page.html")
    assert "--overwrite" in cli("report", "--output", "input/train.csv", ok=False).err
    cli("report", "--output", "input/train.csv", "--overwrite")
    assert "<html" in Path("input/train.csv").read_text("utf-8")
    shutil.rmtree("models")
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
