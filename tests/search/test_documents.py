"""An index of documents, with the retriever, the model and the budgets that users get.

The checks are those that any good model passes, and name no score.
"""

import json
import re
import shutil
from itertools import permutations
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from phrasematch import Index, Matcher, PhraseMatchError
from phrasematch.search.index import indexing
from phrasematch.search.index.passages import TextEncoder
from phrasematch.search.language.boolean import boolean_queries
from phrasematch.search.reading.exports import SAMPLE
from phrasematch.search.web.routes import build_app

STORED = Path(__file__).parents[1] / "stored"
MODEL = STORED / "model-4"
MARKUP = "=1+1 <img src=x onerror=alert(1)> & <script>alert(2)</script>"
CLAIM = "1. A dosing pump comprising:\n a check\n valve; and\n an indicator lamp by the pump."
CELLS = "A hematopoietic stem cell (HSC) is taken from bone marrow. The HSC is then frozen."


def number(row):
    return f"XX{1000000 + row}A1"


class Spy:
    """A model that notes the pairs which it is asked."""

    def __init__(self, model):
        self.model, self.pairs = model, []
        self.score, self.rank, self.relations = model.score, model.rank, model.relations

    def judge(self, pairs):
        self.pairs += pairs.to_dict("records")
        return self.model.judge(pairs)


@pytest.fixture(scope="module")
def folder(downloads, tmp_path_factory):
    """The sample, a document that has markup in every column, and one that defines a term."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("documents"))
        index = Index.build("sample", "patents")
        text = f"{MARKUP} on a check valve\x01."
        odd = {"id": MARKUP, "title": MARKUP, "abstract": text, "link": "javascript:alert(3)"}
        index.add(pd.DataFrame([odd, {"id": "cells", "abstract": CELLS}]).fillna(""))
        return Path("indexes/patents").absolute()


@pytest.fixture(scope="module")
def index(folder):
    return Index.load(folder)


@pytest.fixture(scope="module")
def fast(folder):
    """For the tests in which the model is not the point."""
    return Index.load(folder, model="pretrained-fast")


def test_a_search_returns_documents_with_their_wording_and_sentence(index):
    results = index.search("indicator lamp").set_index("id")
    assert not {number(2), number(6), number(8), number(9), "cells"} & set(results.index)
    assert results.score.is_monotonic_decreasing
    assert results["rank"].tolist() == list(range(1, len(results) + 1))
    pump = results.loc[number(3)]
    assert (pump.target, pump.date, pump.context) == ("warning light", "2012-06-14", "F04")
    assert pump.sentence == "A warning light comes on when the diaphragm leaks."


@pytest.mark.xfail(reason="the weights give this synonym a probability of 0.43")
def test_a_one_way_valve_answers_a_check_valve(index):
    assert number(3) in index.search("check valve", top=3, candidates=5).id.tolist()


def test_no_model_is_asked_while_the_best_documents_have_the_words(folder):
    spy = Spy(Matcher.load(MODEL))
    assert len(Index.load(folder, model=spy).search("pump", top=3)) == 3 and not spy.pairs


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a bracket with hinged arms for hanging a flat screen", 2),
        ("metering chemicals, with an alarm for a torn membrane", 3),
        ("a faucet that keeps dirty water out of the supply", 5),
        ("depositing a cheque by taking its picture", 6),
        ("a radiator of pleated metal for hot semiconductors", 9),
        ("a bubbler that aerates a fish tank", 10),
    ],
)
def test_a_document_is_found_by_other_words_than_its_own(index, text, expected):
    assert index.search(text, top=1, candidates=3).id.tolist() == [number(expected)]


def test_terms_are_judged_in_each_document_s_class_unless_one_is_named(folder):
    spy = Spy(Matcher.load(MODEL))
    index = Index.load(folder, model=spy)
    index.search("check valve")
    assert {"F04", "E03"} <= {pair["context"] for pair in spy.pairs}
    spy.pairs.clear()
    assert set(index.search("check valve", "A61").context) == {"A61"}
    assert {pair["context"] for pair in spy.pairs} == {"A61"}


def test_a_document_must_answer_every_anchor_but_a_table_asks_one_by_one(index):
    anchors = ["pump", "indicator lamp"]
    results = index.search(anchors)
    assert results["rank"][:2].tolist() == [1, 1]
    assert results.target[results.id == number(3)].tolist() == ["pump", "warning light"]
    apart = index.search(pd.DataFrame({"id": ["a", "b"], "anchor": anchors}))
    pumps, lamps = (set(apart.id[apart.query_id == name]) for name in "ab")
    assert set(results.id) == pumps & lamps and number(4) in pumps - lamps
    nothing = index.search("zebra")
    assert (
        list(nothing) == list(results)[: nothing.shape[1]]
        and "sentence" in nothing
        and nothing.empty
    )


def test_a_whole_abstract_finds_its_document(index):
    abstracts = pd.read_csv(SAMPLE).Abstract
    assert index.search(abstracts[6], top=1, candidates=3).id.tolist() == [number(7)]


def test_a_text_ranks_documents_even_where_no_term_matches(index):
    assert index.search("a zebra on a meadow", top=2, candidates=2).target.tolist() == ["", ""]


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
def test_filters(fast, filters, expected):
    results = fast.search("pump", **filters)
    assert sorted(results.id[results.target.str.lower() == "pump"]) == list(map(number, expected))


def test_an_abbreviation_finds_its_term_s_sentences_and_is_its_synonym(index):
    [row] = index.search("the friction hinge of a television set", top=1).itertuples()
    assert "television set = TV" in row.matches and "friction hinge" in row.sentence
    table = index.synonyms("television sets").set_index("target")
    assert table.relation[:2].to_dict() == {"TV": "abbreviation", "television set": "same"}
    assert table.documents["TV"] == 2


def test_synonyms_enter_the_query_and_the_things_around_them_do_not(index):
    valves = index.synonyms("check valve", top=20).attrs["queries"]["Lens"]
    assert not any(word in valves for word in ("bank", "pump", "spring", "hose", '"valve"'))
    table = index.synonyms("indicator lamp", top=20)
    query = table.attrs["queries"]["Lens"]
    assert '"warning light"' in query
    assert table.is_match.is_monotonic_decreasing and not table.is_match.all()
    assert not any(f'"{wording}"' in query for wording in table.target[~table.is_match])


def test_an_abbreviation_is_judged_by_its_long_form(folder):
    spy = Spy(Matcher.load(MODEL))
    Index.load(folder, model=spy).synonyms("bone cell")
    judged = {pair["target"] for pair in spy.pairs}
    assert "hematopoietic stem cell" in judged and "HSC" not in judged


def test_wordings_that_hold_the_anchor_crowd_no_other_match_out(folder):
    model = Spy(Matcher.load(MODEL))
    model.judge = lambda pairs: (0.7 + 0.2 * pairs.target.str.contains("valve")).to_frame("score")
    table = Index.load(folder, model=model).synonyms("valve", top=3)
    assert table.is_match.all() and not table.target.str.contains(" valve").any()


@pytest.mark.parametrize("model", [None, MODEL])
def test_what_a_document_defines_enters_the_query_whatever_the_model_says(folder, index, model):
    index = Index.load(folder, model=model) if model else index
    for anchor, defined in permutations(["hematopoietic stem cell", "hsc"]):
        query = index.synonyms(anchor, top=1).attrs["queries"]["Lens"]
        assert query == boolean_queries(anchor, [defined])["Lens"]


def test_the_commands_print_and_write(folder, cli):
    listed = cli("synonyms", folder, "--anchor", "indicator lamp", "--top", 20).out
    matches, rest = listed.split("Related, and left out")
    assert re.search(r"warning light \(.*%\)  in \d documents?\n +XX1000003A1: ", matches)
    assert 'Lens:           ("indicator lamp" OR "' in rest
    asking = [folder, "--anchor", "check valve", "--model", "pretrained-fast"]  # it loads sooner
    assert "no wording that matches" in cli("synonyms", *asking, "--anchor", "zebra").out
    assert (
        "warning light, Abstract: A warning"
        in cli("search", *asking, "--anchor", "warning lights").out
    )
    assert "No document answers" in cli("search", *asking, "--before", "1990").out
    for command in ("synonyms", "synonyms", "search", "search"):  # each replaces its own file
        cli(command, *asking, "--output", f"{command}.csv")
    written = pd.read_csv("search.csv")
    assert list(written)[:6] == ["anchor", "context", "rank", "id", "target", "score"]
    assert f"'{MARKUP}" in written.title.tolist()
    assert json.loads(cli("synonyms", *asking, "--json").out)["queries"]["Espacenet"]


@pytest.mark.parametrize("output", ["search.csv", "synonyms.csv", "chart.html", "chart.xlsx"])
def test_a_result_that_the_user_has_annotated_is_kept(folder, cli, output):
    Path("claim.txt").write_text(CLAIM)
    name, file = Path(output).stem, Path(output)
    asking = ["--claim", "claim.txt"] if name == "chart" else ["--anchor", "pump"]
    command = [name, folder, *asking, "--model", MODEL, "--top", 1, "--output", output]
    cli(*command)
    if file.suffix == ".xlsx":
        book = openpyxl.load_workbook(file)
        book.active["Z1"] = "my note"
        book.save(file)
    else:
        file.write_bytes(file.read_bytes() + b"my note")
    annotated = file.read_bytes()
    assert "--overwrite" in cli(*command, ok=False).err and file.read_bytes() == annotated
    cli(*command, "--overwrite")
    assert file.read_bytes() != annotated


def test_a_chart_has_the_named_documents_or_the_best(index):
    cells = index.chart(CLAIM, documents=["xx-1000003-a1", number(4)])
    assert cells.id.tolist() == [number(3)] * 3 + [number(4)] * 3
    assert "warning light" in cells.sentence[2] and "check valve" in cells.sentence[4]
    best = index.chart(CLAIM, top=1, before="2013")
    assert best.id.nunique() == 1 and best.id[0] in (number(3), number(4))
    assert best.attrs["filters"] == {"before": "2013"}


def test_a_chart_takes_the_claims_of_a_document_and_leaves_that_out(folder, cli):
    printed = cli(
        "chart", folder, "--claim", number(3), "--top", 1, "--model", "pretrained-fast"
    ).out
    assert " elements  XX" in printed and number(3) not in printed


def test_the_server_answers_as_python_does(fast):
    web = TestClient(build_app("model", Matcher.load(MODEL), fast, lambda *_: None))
    asked = {"anchor": ["check valve", "pump"], "before": "2013", "cpc": "F04"}
    results = web.post("/search", json=asked).json()["results"]
    assert results and results == fast.search(**asked).to_dict("records")
    synonyms = web.post("/synonyms", json={"anchor": "check valve"}).json()
    assert synonyms["queries"] == fast.synonyms("check valve").attrs["queries"]
    chart = web.post("/chart", json={"claim": CLAIM, "documents": [number(3)]}).json()
    assert len(chart["cells"]) == 3 and "dosing pump</mark>" in chart["html"]
    assert web.post("/chart", json={"claim": CLAIM, "output": "chart.html"}).status_code == 422
    assert web.post("/search", json={"anchor": "a" * 10_001}).status_code == 413


def test_bad_questions_are_refused_with_their_cause(index, backbone):
    Path("notes.html").write_text("mine")
    phrases = Index.build(["pump"], "phrases", retriever=backbone())
    titles = Index.build(
        pd.DataFrame({"id": ["1"], "title": ["Of"]}), "titles", retriever=backbone()
    )
    for ask, message in [
        (lambda: index.search("pump", before="1/2/2015"), "2015-04-23"),
        (lambda: index.search("pump", cpc="valves"), "not a CPC code"),
        (lambda: index.search([]), "list of anchors is empty"),
        (lambda: index.chart(CLAIM, documents=["XX1000003B1"]), "Did you mean XX1000003A1"),
        (lambda: index.chart(CLAIM, before="1990"), "no document passes"),
        (lambda: index.chart(CLAIM, output="notes.html"), "not an earlier output"),
        (lambda: index.chart(CLAIM, output="chart.pdf"), r"\.html.*\.xlsx"),
        (lambda: index.add(["pump"]), "is an index of documents"),
        (lambda: index.search(), "--where or --like"),
        (lambda: index.search("valve AND (pump OR tap)"), "as --where"),
        (lambda: index.search("US 9,046,536 B2"), "as --like"),
        (lambda: index.search(like="US1234567B2"), "has no document"),
        (lambda: index.search("pump", date="filing"), "Add --before or --after"),
        (lambda: index.search("pump", before="2020", date="filing"), "have no filing date"),
        (lambda: titles.search("pump", cpc="F16"), "have no classes"),
        (lambda: phrases.add("sample"), "is an index of phrases"),
        (lambda: phrases.search(["pump", "tap"]), "need an index of documents"),
        (lambda: phrases.synonyms("pump"), "needs an index of documents"),
    ]:
        with pytest.raises(PhraseMatchError, match=message):
            ask()
    assert titles.search("pump").empty and titles.synonyms("pump").empty


def test_an_interrupted_index_serves_its_finished_documents_and_resumes(backbone, cli, monkeypatch):
    command = ["index", "sample", "--name", "patents", "--retriever", backbone()]
    embedded, embed = [], TextEncoder.openings

    def interrupted(retriever, texts):
        if embedded:
            raise KeyboardInterrupt
        embedded.extend(texts)
        return embed(retriever, texts)

    with monkeypatch.context() as patch:
        patch.setattr(indexing, "PART_DOCUMENTS", 4)
        patch.setattr(TextEncoder, "openings", interrupted)
        cli(*command, ok=False)
    partial = Index.load("patents", model=MODEL)
    assert len(partial) == 4 and set(partial.search("pump").id[:2]) == {number(3), number(4)}
    assert "10 in the index already" in cli(*command).out
    assert {number(7), number(10)} < set(Index.load("patents", model=MODEL).search("pump").id)


def test_documents_of_format_3_keep_their_text_and_take_additions():
    shutil.copytree(STORED / "index-3", "indexes/old")
    expected = pd.read_csv(STORED / "index-3.csv", keep_default_na=False)
    expected = expected[expected.anchor == expected.target].set_index("id")
    sentences = pd.concat(map(pd.read_parquet, Path("indexes/old").glob("*.sentences.parquet")))
    index = Index.load("old", model=MODEL)
    count = len(index)
    for _ in range(2):  # as it is, and after the addition has stored it anew
        texts = [part.text for held in index.collection.documents() for part in held.paragraphs]
        assert all(sentence in " ".join(" ".join(texts).split()) for sentence in sentences.text)
        results = pd.concat([index.search("valve", top=3), index.search("television set", top=1)])
        columns = ["anchor", "title", "date", "classes", "link"]
        assert results.set_index("id")[columns].to_dict() == expected[columns].to_dict()
        index.add(pd.DataFrame({"id": ["new"], "title": ["A zebra"]}))
        assert len(index) == count + 1 and index.search(where="zebra").id.tolist() == ["new"]


def test_documents_of_format_4_find_what_they_found():
    folder = shutil.copytree(STORED / "index-4-documents", "indexes/stored")
    expected = pd.read_csv(STORED / "index-4-documents.csv", keep_default_na=False)
    results = Index.load(folder, model=MODEL).search(where="valves NEAR/3 (flap OR ball)")
    pd.testing.assert_frame_equal(results[expected.columns], expected)
    assert Index.load(folder, model=MODEL).search("heat sink", top=1).id[0] == number(9)
