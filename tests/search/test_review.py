import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, closing
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from phrasematch import Index, PhraseMatchError
from phrasematch.search.reading.exports import SAMPLE

VALVE, MOUNT, DOSING, HAND_PUMP = (f"XX100000{number}A1" for number in (1, 2, 3, 4))
BANK, STAND, AQUARIUM = "XX1000006A1", "XX1000008A1", "XX1000010A1"
CLAIM = "1. A pump comprising: a rubber diaphragm that closes a chamber; and a warning light."
DIAPHRAGM, LIGHT = "a rubber diaphragm that closes a chamber; and", "a warning light."
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def built(downloads, tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("review")):
        return Index.build("sample", "patents").folder


@pytest.fixture(scope="module")
def loaded(built):
    return Index.load(built, model="pretrained-fast")


@pytest.fixture
def index(loaded):
    """Loaded once, and without the work of earlier tests."""
    shutil.rmtree(loaded.folder / "review", ignore_errors=True)
    return loaded


def marks_of(index):
    return [tuple(row) for row in index.review.marks()[["id", "relevant", "note"]].to_numpy()]


def cell_of(cells, element):
    [cell] = cells[cells.element == element].to_dict("records")
    return cell


def test_the_unread_documents_follow_the_marks(index):
    assert len(index.next(top=50)) == 10
    assert not (index.folder / "review").exists()
    index.mark(MOUNT)
    assert index.next(top=1).id.tolist() == [STAND]
    index.mark(MOUNT, relevant=False)
    index.mark("xx 1000003", relevant=True)
    unread = index.next(top=50).id.tolist()
    assert len(unread) == 8 and DOSING not in unread and MOUNT not in unread
    assert {HAND_PUMP, AQUARIUM} <= set(unread[:3]) and unread.index(STAND) > 4
    assert index.next(before="2010").id.tolist() == [HAND_PUMP]
    index.mark(MOUNT, relevant=None)
    assert MOUNT in index.next().id.tolist()


def test_screening_starts_from_the_latest_search(index):
    results = index.review.search(where="phone")
    assert index.next(top=1).id.tolist() == results.id.tolist() == [BANK]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("US1",), "no document"), ((VALVE, "no"), "True, False"), ((VALVE, True, 7), "a text")],
)
def test_a_wrong_mark_is_refused(index, arguments, message):
    with pytest.raises(PhraseMatchError, match=message):
        index.mark(*arguments)
    assert marks_of(index) == []


def test_two_writers_lose_no_mark_and_no_note(index):
    ids = index.next().id.tolist()
    with ThreadPoolExecutor(10) as threads:
        list(threads.map(lambda id: index.mark(id, note=id), ids))
    assert sorted(marks_of(index)) == [(id, True, id) for id in sorted(ids)]

    index.review.note(VALVE, "from the first tab", seen=VALVE)
    index.review.mark(VALVE, False, VALVE, seen=VALVE)
    assert (VALVE, False, "from the first tab") in marks_of(index)
    index.review.note(VALVE, "from the second", seen=VALVE)
    index.mark(VALVE, True)
    assert (VALVE, True, "from the first tab\nfrom the second") in marks_of(index)
    index.mark(VALVE, True, note="")
    assert (VALVE, True, "") in marks_of(index)


def test_marks_outlast_an_added_file_and_overwriting(built):
    shutil.copytree(built, "indexes/patents", ignore=shutil.ignore_patterns("review"))
    index = Index.load("patents")
    index.mark(DOSING, note="the closest")
    index.mark(MOUNT, relevant=False)
    index.add(pd.DataFrame({"id": ["XX2000001A1"], "abstract": ["A diaphragm pump leaks."]}))
    assert index.next(top=1).id.tolist() == ["XX2000001A1"]

    export = pd.read_csv(SAMPLE).drop(index=1)[::-1]
    export["Publication Number"] = export["Publication Number"].str.replace("XX", "XX-")
    index = Index.build(export, "patents", overwrite=True)
    [(id, *mark), lost] = marks_of(index)
    assert (index.review.document(DOSING).id, mark) == (id, [True, "the closest"])
    assert lost == (MOUNT, False, "")
    assert len(index.next()) == 8
    index.mark(DOSING, relevant=False)
    assert marks_of(index) == [(id, False, "the closest"), lost]


def test_each_wording_counts_the_documents_that_it_adds(index):
    concepts = index.review.concepts
    concepts.add("check valve")
    for concept, wording in [("check valve", "one-way valve"), ("check valve", "valve")]:
        concepts.tick(concept, wording)
    concepts.tick("check valve", "valve", False)
    concepts.tick("pump", "pump")
    table = concepts.table()
    counts = table.set_index("wording")[["documents", "adds"]].T.to_dict("list")
    assert (counts["check valve"], counts["one-way valve"]) == ([1, 1], [2, 2])
    assert counts["valve"] == [4, 1]
    assert set(index.search(where=table.attrs["where"]).id) == {DOSING, HAND_PUMP, AQUARIUM}
    assert table.attrs["count"] == 3
    assert ') AND (ctxt="pump"' in table.attrs["queries"]["Espacenet"]
    concepts.remove("check valve")
    assert concepts.table().wording.tolist() == ["pump"]


def test_decisions_change_the_cell_and_can_be_undone(index):
    decisions = index.review.decisions
    found = cell_of(index.chart(CLAIM, documents=DOSING), LIGHT)
    assert found["status"] == "same words"
    for passage in found["passages"]:
        decisions.reject(LIGHT, DOSING, passage)
    decisions.comment(LIGHT, DOSING, "Not at the pump.")
    cell = cell_of(index.chart(CLAIM, documents=DOSING), LIGHT)
    assert (cell["status"], cell["sentence"], cell["comment"]) == ("none", "", "Not at the pump.")

    decisions.choose(LIGHT, DOSING, 0)
    cell = cell_of(index.chart(CLAIM, documents=DOSING), LIGHT)
    assert (cell["status"], cell["citation"]) == ("other words", "Title")
    assert cell["sentence"] == "Dosing pump that reports a leak"
    for passage in cell["passages"]:
        decisions.undo(LIGHT, DOSING, passage)
    decisions.comment(LIGHT, DOSING, "")
    assert cell_of(index.chart(CLAIM, documents=DOSING), LIGHT) == found


def test_a_split_keeps_every_word_and_the_work_on_its_cells(index):
    claims, decisions = index.review.claims, index.review.decisions
    index.mark(DOSING)
    entry = claims.add(CLAIM)
    before = claims.chart(entry)
    decisions.accept(DIAPHRAGM, DOSING, cell_of(before, DIAPHRAGM)["passages"][0])
    decisions.comment(DIAPHRAGM, DOSING, "first")
    decisions.comment(LIGHT, DOSING, "second")
    claims.split(entry, DIAPHRAGM, 3)
    cells = index.chart(CLAIM, documents=DOSING)
    assert cells.label.tolist() == ["1[pre]", "1[a]", "1[b]", "1[c]"]
    assert " ".join(cells.element) == " ".join(before.element)
    assert cells.comment.tolist() == ["", "first", "first", "second"]
    assert [passages[0]["decision"] for passages in cells.passages[1:3]] == ["accepted"] * 2
    with pytest.raises(PhraseMatchError, match="may have been split"):
        claims.split(entry, DIAPHRAGM, 1)
    with pytest.raises(PhraseMatchError, match="ends its claim"):
        claims.join(entry, LIGHT)

    claims.join(entry, cells.element[2])
    assert claims.add(CLAIM) == entry
    joined = cell_of(claims.chart(entry), f"that closes a chamber; and {LIGHT}")
    assert (joined["label"], joined["comment"]) == ("1[b]", "first\nsecond")
    assert not any("decision" in passage for passage in joined["passages"])


def test_the_workbook_has_the_marks_with_the_export_s_columns_and_the_log(index):
    index.mark(MOUNT, relevant=False)
    index.mark(DOSING, note="=1+1")
    for _ in range(2):
        index.review.search(where="pump", before="2015")
    index.review.write("report.xlsx")
    sheets = pd.read_excel("report.xlsx", None, engine="openpyxl", dtype=str, keep_default_na=False)
    documents, [search] = sheets["Documents"], sheets["Searches"].to_dict("records")
    assert documents[["id", "relevant"]].to_numpy().tolist() == [[DOSING, "yes"], [MOUNT, "no"]]
    assert documents["Publication Date"].tolist() == ["2012-06-14", "2018-11-02"]
    assert (search["where"], search["before"], search["results"]) == ("pump", "2015", "3")
    note = openpyxl.load_workbook("report.xlsx")["Documents"]["C2"]
    assert (note.value, note.data_type) == ("=1+1", "s")


def test_a_stored_review_opens_whole_and_a_later_one_is_refused(index):
    shutil.copytree(STORED / "review-1", index.folder / "review")
    assert marks_of(index) == [(DOSING, True, "the closest"), (MOUNT, False, "")]
    assert index.review.searches().options.tolist() == [{"anchor": None, "where": "pump"}]
    assert index.review.concepts.table().attrs["count"] == 4
    assert index.review.scope() == {"before": "2019"}
    cells = index.review.claims.chart(1)
    assert cells.element[1] == "a rubber diaphragm"
    cell = cell_of(cells, LIGHT)
    assert (cell["citation"], cell["comment"]) == ("Title", "See also claim 1.")

    file = index.folder / "review/review.db"
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(PhraseMatchError, match="a later phrasematch"):
        index.mark(VALVE)
    file.write_bytes(os.urandom(4096))
    with pytest.raises(PhraseMatchError, match="cannot use"):
        index.next()
