"""Boolean queries, families, whole texts and corrections, with the retriever that users get."""

import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from phrasematch import Index, PhraseMatchError
from phrasematch.search.index.filters import Sieve
from phrasematch.search.index.gist import gist
from phrasematch.search.index.postings import Postings, append_postings
from phrasematch.search.index.retriever import GistRetriever, Retriever
from phrasematch.search.index.shelf import catalogue_of
from phrasematch.search.language.queries import parse
from phrasematch.search.language.scanning import matches
from phrasematch.search.reading.documents import SECTIONS, Document, Paragraph

STORED = Path(__file__).parents[1] / "stored"
FILLER = "\n\n".join(
    f"[{row:04}] The frame has {row} bolts and a painted lid." for row in range(1, 60)
)
EXPORT = pd.DataFrame(
    [
        (
            "US9000001B2",
            "Gear pump",
            "A gear pump moves oil.",
            "",
            "2016-03-01",
            "2012-05-05",
            "F04C2/08",
            "7",
        ),
        (
            "EP2000001A1",
            "Gear pump",
            "A gear pump moves oil.",
            "",
            "2014-01-08",
            "2012-05-05",
            "F04C2/08",
            "7",
        ),
        (
            "US9000002B2",
            "Vane pump",
            "A rotor with vanes moves oil.",
            "",
            "2015-12",
            "2014-02-02",
            "F04C2/344",
            "8",
        ),
        (
            "US9000003B2",
            "Training a network",
            "Weights are learnt.",
            "",
            "2018-01-02",
            "2016-01-01",
            "G06N3/08",
            "9",
        ),
        (
            "US9000004B2",
            "Cabinet",
            "A cabinet has a door.",
            f"{FILLER}\n\n[0060] It is cold. A peristaltic pump drains it.",
            "2011-01-04",
            "2009-01-01",
            "A47B1/00",
            "10",
        ),
        (
            "CN100000005A",
            "齿轮泵",
            "一种用于输送润滑油的齿轮泵",
            "",
            "2010-01-06",
            "2008-01-01",
            "F04C2/08",
            "11",
        ),
    ],
    columns=["id", "title", "abstract", "description", "date", "priority date", "cpc", "family id"],
).assign(Reviewer="Ann", score="high")
GEAR, GEAR_EP, VANE, NETWORK, CABINET, CHINESE = EXPORT.id
WORDS = ["valve", "valves", "pump", "pumping", "colour", "color", "seal", "Séal", "a", "of", "3"]


@pytest.fixture(scope="module")
def folder(downloads, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("engine"))
        return Index.build(EXPORT, "patents").folder


@pytest.fixture(scope="module")
def index(folder):
    return Index.load(folder, model=STORED / "model-4")


@pytest.fixture
def copy(folder):
    shutil.copytree(folder, "indexes/patents", ignore=shutil.ignore_patterns("vectors.db"))
    return Index.load("patents", model=STORED / "model-4")


def random_place(rng, depth):
    kind = rng.choice(["word", "wild", "phrase", "near", "or"][: 5 if depth else 3])
    if kind == "near":
        operator = rng.choice(["NEAR/0", "NEAR/1", "NEAR/3", "ADJ", "ADJ2", "SAME"])
        return f"({random_place(rng, depth - 1)} {operator} {random_place(rng, depth - 1)})"
    if kind == "or":
        return f"({random_place(rng, depth - 1)} OR {random_place(rng, depth - 1)})"
    if kind == "phrase":
        return f'"{" ".join(rng.choices([*WORDS, "pum*", "absent"], k=rng.randint(2, 3)))}"'
    return rng.choice(WORDS if kind == "word" else ["val*", "colo?r", "*ing", "absent*"])


def random_query(rng, depth):
    if depth and rng.random() < 0.6:
        operator = rng.choice(["AND", "OR", "AND NOT", "OR NOT"])
        return f"({random_query(rng, depth - 1)} {operator} {random_query(rng, depth - 1)})"
    if rng.random() < 0.15:
        return rng.choice(["cpc:G06N3/02", "cpc:F", "pd<2015-12-15", "pd>=2015", "pn:9000003"])
    return rng.choice(["", "", "title:", "claims:", "ta:", "applicant:"]) + random_place(rng, 2)


def test_a_boolean_query_finds_what_a_plain_scan_finds():
    rng = random.Random(0)

    def text():
        return rng.choice([" ", "-", ", "]).join(rng.choices(WORDS, k=rng.randint(1, 7)))

    documents = [
        Document(
            f"US{9000000 + row}B2",
            tuple(
                Paragraph(section, text(), "")
                for section in SECTIONS
                for _ in range(rng.randint(0, 2))
            ),
            publication_date=rng.choice(["", "2014", "2015-12", "2015-12-01"]),
            classes=rng.choice([(), ("G06N3/08",), ("G06N3/12", "F16K15/03")]),
            applicant=text(),
        )
        for row in range(30)
    ]
    sieve = Sieve(catalogue_of(documents), documents, Postings.in_memory(documents))
    telling = 0
    for _ in range(250):
        where = random_query(rng, 2)
        expected = [matches(parse(where), document) for document in documents]
        assert sieve.matching(parse(where)).tolist() == expected, where
        telling += 0 < sum(expected) < len(documents)
    assert telling > 125


def test_a_query_alone_lists_and_counts_and_with_an_anchor_it_filters(index, folder, cli):
    results = index.search(where="pumps NOT title:vane")
    assert results.id.tolist() == [GEAR, CABINET] and results.attrs["count"] == 3
    assert results.relatives.tolist() == [GEAR_EP, ""]
    assert results.sentence[1][slice(*results.marks[1][0])] == "pump"
    assert index.search("pump", where="rotor").id.tolist() == [VANE]
    assert "3 documents match, in 2 families." in cli("search", folder, "--where", "oil").out
    assert "0 documents match." in cli("search", folder, "--where", "zebra").out


def test_a_description_is_searched_to_its_end_and_cited(index):
    for results in (index.search("peristaltic pump", top=1), index.search(where="drain*")):
        [row] = results.itertuples()
        assert (row.id, row.citation) == (CABINET, "[0060]")
        assert row.sentence == "A peristaltic pump drains it."


def test_a_family_is_one_result_and_is_not_like_itself(index):
    assert len({GEAR, GEAR_EP} & set(index.search("gear pump").id)) == 1
    assert set(index.search("gear pump", families=False).id[:2]) == {GEAR, GEAR_EP}
    assert index.search("gear pump", before="2015", top=1).id.tolist() == [GEAR_EP]
    alike = index.search(like="US 9,000,001").id.tolist()
    assert alike[0] == VANE and not {GEAR, GEAR_EP} & set(alike)
    assert index.search(like=GEAR, families=False).id[0] == GEAR_EP
    assert set(index.search(like=[GEAR, VANE]).id) == {NETWORK, CABINET, CHINESE}


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"after": "2015"}, [GEAR, NETWORK]),
        ({"after": "2014", "before": "2015-12-15"}, []),
        ({"after": "2014", "before": "2016"}, [VANE]),
        ({"after": "2012", "date": "priority"}, [VANE, NETWORK]),
        ({"cpc": "G06N3/02"}, [NETWORK]),
    ],
)
def test_dates_and_the_tree_of_classes(index, filters, expected):
    assert index.search(where="NOT zebra", **filters).id.tolist() == expected


def test_the_export_s_columns_come_back(folder, cli):
    cli("search", folder, "--where", "rotor", "--output", "found.xlsx")
    [row] = pd.read_excel("found.xlsx", engine="openpyxl").to_dict("records")
    assert (row["Reviewer"], row["score (export)"], row["score"]) == ("Ann", "high", 1.0)
    assert row["abstract"] == EXPORT.abstract[2] and VANE in row["link"]


def test_another_language_has_no_vector_and_its_words_are_found(index):
    assert not index.collection.vectors[index.collection.find(CHINESE)].any()
    assert index.search(where="润滑油").id.tolist() == [CHINESE]


def test_a_correction_replaces_the_document_and_embeds_nothing(copy, monkeypatch):
    earlier, embedded, embed = Index.load("patents"), [], GistRetriever.openings
    monkeypatch.setattr(GistRetriever, "openings", lambda *a: embedded.extend(a[1]) or embed(*a))
    copy.add(EXPORT[2:3].assign(date="2013-01-01"))
    assert len(copy) == len(EXPORT) and not any("rotor" in text for text in embedded)
    assert copy.search(where="rotor", families=False).date.tolist() == ["2013-01-01"]
    Index.build(EXPORT[:1], "patents", overwrite=True)
    assert earlier.search(where="rotor").date.tolist() == ["2015-12"]


def test_no_result_depends_on_what_is_kept(copy):
    kept = copy.folder / "vectors.db"
    first = copy.synonyms("oil pump")
    assert kept.exists() and len(first)
    pd.testing.assert_frame_equal(copy.synonyms("oil pump"), first, check_exact=True)
    kept.write_bytes(b"damaged" * 1000)
    pd.testing.assert_frame_equal(copy.synonyms("oil pump"), first, check_exact=True)


def test_an_int8_vector_is_near_the_true_one_whatever_comes_with_it(index):
    texts = [*EXPORT.abstract[2:5], "A gear pump moves oil."]
    vectors = index.collection.retriever.openings(texts)
    assert (vectors[3] == index.collection.retriever.question(texts[3])).all()
    assert np.sum(vectors * Retriever.stock().whole(list(map(gist, texts))), axis=1).min() > 0.97


def test_what_a_killed_command_left_in_tantivy_is_ignored_and_then_replaced(copy):
    stray = Document("stray", (Paragraph("title", "zebra", "Title"),))
    append_postings(copy.folder, [stray], len(EXPORT))
    assert Index.load("patents").search(where="zebra").empty
    copy.add(pd.DataFrame({"id": ["new"], "title": ["giraffe"]}))
    assert copy.search(where="zebra").empty and len(copy.search(where="giraffe")) == 1


def test_damaged_words_are_named_and_made_again(copy):
    shutil.rmtree(copy.folder / "tantivy" / "stems")
    with pytest.raises(PhraseMatchError, match="makes it again"):
        Index.load("patents")
    assert Index.build(EXPORT, "patents").search(where="rotor").id.tolist() == [VANE]


def test_words_open_where_no_lock_can_be_written(copy):
    lock = copy.folder / "tantivy" / "words" / ".tantivy-meta.lock"
    lock.unlink()
    lock.mkdir()  # which stops even root
    assert Index.load("patents").search(where="rotor").id.tolist() == [VANE]


def test_remove_knows_every_file_of_an_index_of_documents(copy, cli):
    copy.synonyms("pump")
    cli("remove", "patents", "--yes")
    assert not copy.folder.exists()
