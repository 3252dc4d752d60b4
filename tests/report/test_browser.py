"""The report's page, in Chromium."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import tiny
from editing import edit_oof
from playwright.sync_api import expect, sync_playwright

from phrasematch import list_runs, note, read_oof, tune, write_report

pytestmark = pytest.mark.slow

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
# Rounded to three places and then to two, these would be shown as 0.13 and 0.37.
EDGES = {"low edge": 0.1249996, "high edge": 0.3749996}


@pytest.fixture(scope="module")
def browser(needs):
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    needs(path, "Chromium")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="module")
def report(stacked_folder, tmp_path_factory):
    """The address of a page on two folds of `bert` and one of `roberta`, and the rows of `bert`."""
    folder = tmp_path_factory.mktemp("report")
    shutil.copytree(stacked_folder, folder, dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        shutil.rmtree("models/roberta/fold1")
        rows = read_oof("bert")
        long_group = rows[rows.fold == 1].tail(40).index
        rows.loc[long_group, "anchor"] = "a long group"
        rows.loc[long_group[:2], "target"] = list(EDGES)
        rows.loc[long_group[:2], "prediction"] = list(EDGES.values())
        edit_oof("bert", lambda _: rows)
        note("bert", leaderboard=0.8123)
        address = write_report(["bert", "roberta"]).absolute().as_uri()
    return address, rows.assign(square=(rows.prediction - rows.score) ** 2)


@pytest.fixture
def rows(report):
    return report[1]


@pytest.fixture
def page(browser, report):
    page = browser.new_page()
    page.goto(report[0])
    yield page
    page.close()


def cells(page, table="#error-table"):
    return [line.split("\t") for line in page.locator(f"{table} tr").all_inner_texts()[1:]]


def assert_errors(page, groups):
    """The table has these groups, with their sizes and the errors of `bert`."""
    expected = {key: [str(len(part)), f"{part.square.mean() ** 0.5:.3f}"] for key, part in groups}
    assert {line[0]: line[1:3] for line in cells(page)} == expected


def test_the_page_stands_alone_and_shows_every_picture(stacked, cli, browser, backbone):
    tune(9, name="search", backbone=backbone(), epochs=1, input=tiny.pairs(10))
    cli("report")
    shutil.move("report.html", "alone.html")
    page = browser.new_page()
    fetched, problems = [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.message))
    page.goto(Path("alone.html").absolute().as_uri())

    assert [url for url in fetched if not url.startswith("data:")] == [page.url]
    assert not problems and page.title() == "phrasematch report"
    assert page.locator("script").count() == 2 and page.locator("td img").count() == 0
    assert tiny.MARKUP in page.locator(".errors").first.inner_text()
    drawn = page.evaluate("[...document.images].filter(i => i.naturalWidth > 100).map(i => i.alt)")
    assert len(drawn) == page.locator("img").count() == 11
    for topic in ("intervals", "curves", "true score", "between members", "weights"):
        assert any(topic in text for text in drawn)
    assert drawn[-2:] == ["History of the search", "Importance of each setting"]
    best = pd.read_csv("studies/search/trials.csv").query("state == 'COMPLETE'").value.max()
    assert f"{best:.4f}" in page.locator(".trials .kept").inner_text()
    listed = {run.name: f"{run.pearson:.4f}" for run in list_runs().itertuples()}
    assert {line[0]: line[4] for line in cells(page, ".overview")} == listed
    assert "lightgbm" in page.locator(".kept").first.inner_text()


def test_the_overview_has_the_leaderboard_and_ranks_on_shared_rows(page, rows):
    [whole] = cells(page, ".overview >> nth=0 >>")
    assert (whole[0], whole[6]) == ("bert", "0.8123")
    part = {line[0]: line for line in cells(page, ".overview >> nth=1 >>")}
    shared = rows[rows.fold == 0]
    assert part["bert"][3] == f"{len(shared)} of {len(rows)}"
    assert part["bert"][4] == f"{shared.score.corr(shared.prediction):.4f}"
    assert part["roberta"][6] == "-"
    assert page.get_by_alt_text("Leaderboard score against").is_visible()


def test_the_table_of_errors_sorts(page, rows):
    assert_errors(page, rows[rows.fold == 0].groupby("anchor"))
    page.uncheck("#only-shared")
    assert_errors(page, rows.groupby("anchor"))
    errors = [float(line[2]) for line in cells(page)]
    assert errors == sorted(errors, reverse=True) and "-" in [line[3] for line in cells(page)]
    page.click("#error-table th >> text=bert >> nth=0")
    assert [float(line[2]) for line in cells(page)] == sorted(errors)


def test_anchor_class_and_rating_each_have_a_filter(page, rows):
    page.uncheck("#only-shared")
    page.select_option("#only-rating", "1.00")
    rows = rows[rows.score == 1]
    assert_errors(page, rows.groupby("anchor"))
    for choice, code in (("Section H", "H04"), ("F16", "F16")):
        page.select_option("#only-class", label=choice)
        assert_errors(page, rows[rows.context == code].groupby("anchor"))
    page.fill("#only-anchor", " H ")
    page.select_option("#error-by", "rating")
    rows = rows[(rows.context == "F16") & rows.anchor.str.contains("h")]
    assert_errors(page, [("1.00", rows)])


def test_after_back_the_table_follows_the_filters(page, rows):
    page.uncheck("#only-shared")
    page.select_option("#only-rating", "0.25")
    page.fill("#only-anchor", "long group")
    Path("elsewhere.html").write_text("<p>Elsewhere")
    page.goto(Path("elsewhere.html").absolute().as_uri())
    page.go_back()
    expect(page.locator("#only-anchor")).to_have_value("long group")
    expect(page.locator("#error-table tr")).to_have_count(2)
    assert_errors(page, rows.query("anchor == 'a long group' and score == 0.25").groupby("anchor"))


def test_an_anchor_opens_with_its_rows_as_text_and_rounded_once(page, rows):
    page.uncheck("#only-shared")
    for anchor in ("a long group", rows.anchor[rows.target == tiny.MARKUP].iloc[0]):
        page.get_by_role("button", name=anchor, exact=True).click()
        group = rows[rows.anchor == anchor]
        expected = zip(group.target, group.prediction.map("{:.2f}".format), strict=True)
        assert sorted((line[0], line[3]) for line in cells(page, "#anchor-rows")) == sorted(
            expected
        )
        assert page.locator("dialog img").count() == 0
        page.click("#anchor-close")


def test_an_anchor_opens_at_its_top_and_follows_the_filters(page, rows):
    page.uncheck("#only-shared")
    anchor, box = page.get_by_role("button", name="a long group"), page.locator("dialog .scrolling")
    anchor.click()
    assert box.evaluate("box => { box.scrollTop = 200; return box.scrollTop }") == 200
    page.click("#anchor-close")
    anchor.click()
    assert box.evaluate("box => box.scrollTop") == 0
    page.click("#anchor-close")

    page.select_option("#only-rating", "0.25")
    anchor.click()
    count = len(rows.query("anchor == 'a long group' and score == 0.25"))
    assert [line[2] for line in cells(page, "#anchor-rows")] == ["0.25"] * count
    assert page.inner_text("#anchor-count") == f"The filters leave {count} of its 40 rows."
