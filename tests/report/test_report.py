import json
import shutil
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import tiny
from editing import edit_oof
from playwright.sync_api import sync_playwright
from scipy import stats

from phrasematch import list_runs, read_oof
from phrasematch.report import subjects

pytestmark = pytest.mark.slow

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def test_the_page_in_a_browser(stacked, cli, needs, backbone):
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser")
    needs(browser_path, "Chromium")
    cli("tune", "--trials", 9, "--backbone", backbone(), "--epochs", 2, "--name", "search")
    cli("report")
    shutil.move("report.html", "alone.html")
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=browser_path, args=QUIET).new_page()
        fetched, problems = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", lambda message: problems.append(message.text))
        page.goto(Path("alone.html").absolute().as_uri())

        assert [url for url in fetched if not url.startswith("data:")] == [page.url]
        assert not problems and page.title() == "phrasematch report"
        assert page.locator("script").count() == 2 and page.locator("td img").count() == 0
        assert tiny.MARKUP in page.locator(".errors").first.inner_text()
        drawn = page.evaluate(
            "[...document.images].filter(i => i.naturalWidth > 100).map(i => i.alt)"
        )
        assert len(drawn) == page.locator("img").count() == 11
        for topic in ("intervals", "curves", "true score", "between members", "weights"):
            assert any(topic in text for text in drawn)
        assert drawn[-2:] == ["History of the search", "Importance of each setting"]
        best = pd.read_csv("studies/search/trials.csv").query("state == 'COMPLETE'").value.max()
        assert f"{best:.4f}" in page.locator(".trials .kept").inner_text()
        rows = [row.split("\t") for row in page.locator(".overview tr").all_inner_texts()[1:]]
        listed = {one.name: f"{one.pearson:.4f}" for one in list_runs().itertuples()}
        assert {row[0]: row[4] for row in rows} == listed
        assert "lightgbm" in page.locator(".kept").first.inner_text()


def test_the_table_of_errors_sorts_filters_and_opens_an_anchor(stacked, cli, needs):
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser")
    needs(browser_path, "Chromium")
    shutil.rmtree("models/roberta/fold1")
    cli("report", "bert", "roberta")
    rows = read_oof("bert").assign(square=lambda rows: (rows.prediction - rows.score) ** 2)
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=browser_path, args=QUIET).new_page()
        page.goto(Path("report.html").absolute().as_uri())

        def table(name="error-table"):
            return [row.split("\t") for row in page.locator(f"#{name} tr").all_inner_texts()[1:]]

        def assert_errors(expected):
            actual = {row[0]: float(row[2]) for row in table()}
            assert actual == pytest.approx((expected.square.mean() ** 0.5).to_dict(), abs=2e-3)

        assert_errors(rows[rows.fold == 0].groupby("anchor"))
        page.uncheck("#error-shared")
        assert_errors(rows.groupby("anchor"))
        errors = [float(row[2]) for row in table()]
        assert errors == sorted(errors, reverse=True) and "-" in [row[3] for row in table()]
        page.click("#error-table th >> text=bert >> nth=0")
        assert [float(row[2]) for row in table()] == sorted(errors)

        anchor = rows.anchor[rows.target == tiny.MARKUP].iloc[0]
        page.fill("#error-filter", anchor.upper())
        page.click("#error-table td button")
        own = rows[rows.anchor == anchor]
        actual = sorted((row[0], float(row[3])) for row in table("anchor-rows"))
        expected = sorted(zip(own.target, own.prediction, strict=True))
        assert actual == [(text, pytest.approx(score, abs=0.006)) for text, score in expected]
        assert page.locator("dialog img").count() == 0
        page.click("#anchor-close")

        page.fill("#error-filter", "F16")
        page.select_option("#error-by", "rating")
        inside = rows[rows.context == "F16"]
        assert_errors(inside.groupby(inside.score.map("{:.2f}".format)))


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
