"""An index of documents. With a tiny random retriever, only the same words are sure to match."""

import json
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import sync_playwright

from phrasematch import Index, Matcher, PhraseMatchError
from phrasematch.search.index import indexing
from phrasematch.search.reading.exports import SAMPLE
from phrasematch.search.web.routes import build_app

STORED = Path(__file__).parents[1] / "stored"
MODEL = STORED / "model-4"
MARKUP = "=1+1 <img src=x onerror=alert(1)> & <script>alert(2)</script>"
CLAIM = "1. A dosing pump comprising:\n a check\n valve; and\n an indicator lamp by the pump."
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def number(at):
    return f"XX{1000000 + at}A1"


@pytest.fixture(scope="module")
def folder(backbone, tmp_path_factory):
    """The sample, and a document that has markup in every column."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("documents"))
        index = Index.build("sample", "patents", retriever=backbone(), precision="fp32")
        text = f"{MARKUP} on a check valve\x01."
        odd = {"id": MARKUP, "title": MARKUP, "abstract": text, "link": "javascript:alert(3)"}
        index.add(pd.DataFrame([odd]))
        return Path("indexes/patents").absolute()


@pytest.fixture
def judged(monkeypatch):
    """The pairs that the model is asked. Its random scores give way to these few synonyms."""
    known = {("check valve", "one-way valve"), ("indicator lamp", "warning light")}
    asked = []

    def scored(self, pairs, *_):
        asked.extend(pairs[["anchor", "target", "context"]].itertuples(index=False))
        return np.array(
            [0.7 * (pair in known) for pair in zip(pairs.anchor, pairs.target, strict=True)]
        )

    monkeypatch.setattr(Matcher, "_scores", scored)
    # Random vectors would not bring the right wordings before it.
    for name in ("collection.MOST_WORDINGS", "questions.PHRASE_PAIRS", "questions.CHART_PAIRS"):
        monkeypatch.setattr(f"phrasematch.search.index.{name}", 100)
    monkeypatch.setattr("phrasematch.search.index.questions.SYNONYM_CANDIDATES", 100)
    return asked


@pytest.fixture
def index(folder, judged):
    return Index.load(folder, model=MODEL)


def test_a_search_returns_documents_with_their_wording_and_sentence(index, judged):
    results = index.search("check valve").set_index("id")
    assert set(results.index) == {number(3), number(4), number(10), MARKUP}
    assert results.score.is_monotonic_decreasing and results["rank"].tolist() == [1, 2, 3, 4]
    pump = results.loc[number(3)]
    assert (pump.target, pump.date, pump.context) == ("one-way valve", "2012-06-14", "F04")
    assert pump.sentence == "The liquid enters through a one-way valve."
    assert {"F04", "H05"} <= {pair.context for pair in judged}
    judged.clear()
    assert set(index.search("check valve", "A61").context) == {"A61"}
    assert {pair.context for pair in judged} == {"A61"}


def test_a_document_must_answer_every_anchor_but_a_table_asks_one_by_one(index):
    anchors = ["check valve", "indicator lamp"]
    results = index.search(anchors)
    assert results.id.tolist() == [number(3)] * 2 and results["rank"].tolist() == [1, 1]
    assert results.target.tolist() == ["one-way valve", "warning light"]
    apart = index.search(pd.DataFrame({"id": ["a", "b"], "anchor": anchors}))
    assert apart.query_id.tolist() == ["a"] * 4 + ["b"]
    assert list(index.search("zebra")) == list(results) and index.search("zebra").empty


def test_a_whole_abstract_finds_its_document(index):
    abstracts = pd.read_csv(SAMPLE).Abstract
    assert index.search(abstracts[6], top=1, candidates=3).id.tolist() == [number(7)]
    assert index.search("a zebra on a meadow", top=2).target.tolist() == ["", ""]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"before": "2012-06-14"}, [4]),
        ({"before": "2013"}, [3, 4]),
        ({"cpc": "f04b 53/00"}, [3, 4]),
        ({"cpc": ["F04B45", "A61"]}, [7, 10]),
        ({"cpc": "F04B4"}, []),
    ],
)
def test_filters(index, filters, expected):
    assert sorted(index.search("pump", **filters).id) == list(map(number, expected))


def test_an_abbreviation_finds_its_term_s_sentences_and_is_its_synonym(index):
    [row] = index.search("the friction hinge of a television set", top=1).itertuples()
    assert "television set = TV" in row.matches and "friction hinge" in row.sentence
    table = index.synonyms("television sets").set_index("target")
    assert table.relation.to_dict() == {"TV": "abbreviation", "television set": "same"}
    assert table.documents["TV"] == 2


def test_the_commands_print_and_write(folder, judged, cli):
    asking = [folder, "--model", MODEL, "--anchor", "check valve"]
    shown = cli("synonyms", *asking).out
    assert "one-way valve  in 2 documents" in shown and "The liquid enters" in shown
    assert shown.endswith('Lens:           ("check valve" OR "one-way valve")\n')
    assert "no wording like" in cli("synonyms", *asking, "--anchor", "zebra").out
    assert "warning light: A warning" in cli("search", *asking, "--anchor", "indicator lamp").out
    assert "No document answers" in cli("search", *asking, "--before", "1990").out
    for command in ("synonyms", "synonyms", "search", "search"):  # each replaces its own file
        cli(command, *asking, "--output", f"{command}.csv")
    written = pd.read_csv("search.csv")
    assert list(written)[:6] == ["anchor", "context", "rank", "id", "target", "score"]
    assert f"'{MARKUP}" in written.title.tolist()
    assert json.loads(cli("synonyms", *asking, "--json").out)["queries"]["Espacenet"]


def test_a_chart_has_each_element_s_sentence_or_nothing(index, judged):
    cells = index.chart(CLAIM, documents=["xx-1000003-a1", number(4)])
    assert cells.id.tolist() == [number(3)] * 3 + [number(4)] * 3
    marked = [[row.sentence[slice(*mark)] for mark in row.marks] for row in cells.itertuples()]
    assert marked[:3] == [["dosing pump", "pump"], ["one-way valve"], ["warning light"]]
    # The pump, which an earlier element brought in, does not stand in for the lamp.
    assert marked[4:] == [["check valve"], []] and cells.missing[5] == "indicator lamp, pump"
    assert ("check valve", "pump") not in {pair[:2] for pair in judged}
    assert index.chart(CLAIM, top=11).id[0] == number(3)


def test_a_chart_as_a_workbook_keeps_text_as_text(folder, judged, cli):
    Path("claim.txt").write_text(CLAIM)
    command = ["chart", folder, "--model", MODEL, "--claim", "claim.txt", "--output", "chart.xlsx"]
    for _ in range(2):
        assert "3 of 3 elements" in cli(*command, "--documents", number(3), MARKUP).out
    sheet = openpyxl.load_workbook("chart.xlsx", rich_text=True)["Chart"]
    assert [piece.text for piece in sheet["B4"].value if piece.font.b] == ["one-way valve"]
    assert (sheet["C1"].value, sheet["C1"].data_type) == (MARKUP, "s")
    assert str(sheet["C4"].value).startswith(MARKUP) and sheet["C5"].value == "Nothing found"
    assert "does not judge novelty" in sheet["A6"].value


@pytest.mark.slow
def test_a_chart_in_a_browser(index, needs):
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser")
    needs(browser_path, "Chromium")
    index.chart(f"{CLAIM[:-1]}; {MARKUP}", top=11, output="chart.html")
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=browser_path, args=QUIET).new_page()
        fetched, problems = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", lambda message: problems.append(message.text))
        page.goto(Path("chart.html").absolute().as_uri())
        assert fetched == [page.url] and not problems
        assert page.locator("script, img, a").count() == 0
        text = page.inner_text("body")
        assert MARKUP in text and "does not judge novelty" in text and "Nothing found" in text
        assert "one-way valve" in page.locator("mark").all_inner_texts()
        assert page.locator(".chart td").count() == 4 * 11
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 960, "height": 700})  # Letter, lying, within its margins
        assert page.evaluate("document.documentElement.scrollWidth") <= 960


def test_the_server_answers_as_python_does(index):
    web = TestClient(build_app("model", Matcher.load(MODEL), index, lambda *_: None))
    asked = {"anchor": ["check valve", "pump"], "before": "2013", "cpc": "F04"}
    results = web.post("/search", json=asked).json()["results"]
    assert results and results == index.search(**asked).to_dict("records")
    synonyms = web.post("/synonyms", json={"anchor": "check valve"}).json()
    assert synonyms["queries"] == index.synonyms("check valve").attrs["queries"]
    chart = web.post("/chart", json={"claim": CLAIM, "documents": [number(3)]}).json()
    assert len(chart["cells"]) == 3 and "<mark>one-way valve</mark>" in chart["html"]
    assert web.post("/chart", json={"claim": CLAIM, "output": "chart.html"}).status_code == 422
    assert web.post("/search", json={"anchor": "a" * 10_001}).status_code == 413


def test_bad_questions_are_refused_with_their_cause(index, backbone):
    Path("notes.html").write_text("mine")
    phrases = Index.build(["pump"], "phrases", retriever=backbone())
    titles = Index.build(
        pd.DataFrame({"id": ["1"], "title": ["Of"]}), "titles", retriever=backbone()
    )
    for ask, message in [
        (lambda: index.search("pump", before="1/2/2015"), "Write it as 2015-04-23"),
        (lambda: index.search("pump", cpc="valves"), "no CPC code"),
        (lambda: index.search([]), "list of anchors is empty"),
        (lambda: index.chart(CLAIM, documents=["XX1000003B1"]), "Did you mean XX1000003A1"),
        (lambda: index.chart(CLAIM, before="1990"), "no document passes"),
        (lambda: index.chart(CLAIM, output="notes.html"), "not an earlier output"),
        (lambda: index.chart(CLAIM, output="chart.pdf"), r"\.html or \.xlsx"),
        (lambda: index.add(["pump"]), "is an index of documents"),
        (lambda: index.add(pd.DataFrame({"id": [number(1)], "title": ["Tap"]})), "another text"),
        (lambda: titles.search("pump", cpc="F16"), "have no classes"),
        (lambda: phrases.add("sample"), "is an index of phrases"),
        (lambda: phrases.search(["pump", "tap"]), "need an index of documents"),
        (lambda: phrases.synonyms("pump"), "needs an index of documents"),
    ]:
        with pytest.raises(PhraseMatchError, match=message):
            ask()
    assert titles.search("pump").empty and titles.synonyms("pump").empty


def test_an_interrupted_index_serves_its_finished_documents_and_resumes(
    backbone, cli, judged, monkeypatch
):
    command = ["index", "sample", "--name", "patents", "--retriever", backbone()]
    embedded, embed = [], indexing.Retriever.whole

    def interrupted(retriever, texts):
        if embedded:
            raise KeyboardInterrupt
        embedded.extend(texts)
        return embed(retriever, texts)

    with monkeypatch.context() as patch:
        patch.setattr(indexing, "PART_LETTERS", 2000)
        patch.setattr(indexing.Retriever, "whole", interrupted)
        cli(*command, ok=False)
    partial = Index.load("patents", model=MODEL)
    assert len(partial) == 4 and set(partial.search("pump").id) == {number(3), number(4)}
    assert "10 documents are in the index already" in cli(*command).out
    assert len(Index.load("patents", model=MODEL).search("pump")) == 4


def test_the_stored_index_of_documents_finds_what_it_found():
    expected = pd.read_csv(STORED / "index-3.csv", keep_default_na=False)
    index = Index.load(STORED / "index-3", model=MODEL)
    results = index.search(expected[["anchor"]].drop_duplicates(), top=3)
    np.testing.assert_allclose(results.pop("score"), expected.pop("score"), atol=1e-4)
    pd.testing.assert_frame_equal(results[expected.columns], expected)
