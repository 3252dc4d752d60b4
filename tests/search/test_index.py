import json
import shutil
from pathlib import Path

import killing
import numpy as np
import pandas as pd
import pytest

from phrasematch import Index, Matcher, PhraseMatchError
from phrasematch.model.embedder import Embedder
from phrasematch.store.indexes import IndexFolder

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "stored"
SEARCH = ["search", "parts", "--model", "run"]


def held(name="parts"):
    index = IndexFolder.find(name)
    return index.rows(index.record())[["id", "target"]].to_numpy().tolist()


@pytest.fixture
def embedded(monkeypatch):
    seen, embed = [], Embedder.__call__
    monkeypatch.setattr(Embedder, "__call__", lambda *a: seen.extend(a[1]) or embed(*a))
    return seen


def test_with_enough_candidates_a_search_is_a_ranking_with_ids(indexed, phrases):
    found = Index.load("parts", model="run").search("pump", "F16", top=5)
    expected = Matcher.load("run").rank("pump", phrases, "F16", top=5, keep_rows=True)
    assert found.id.tolist() == expected.id.tolist() and found["rank"].tolist() == [1, 2, 3, 4, 5]
    np.testing.assert_allclose(found.score, expected.score)


def test_each_phrase_is_its_own_nearest(indexed, phrases):
    anchors = pd.DataFrame({"anchor": phrases.target.str.upper()})
    found = Index.load("parts", model="run").search(anchors, top=1, candidates=1)
    assert found.id.tolist() == phrases.id.tolist()


def test_a_file_of_anchors_gives_each_one_s_own_results(indexed, cli):
    Path("asked.csv").write_text("Context;Anchor\nF16;pump\n;heat sink\nF16;pump\n")
    cli(*SEARCH, "--input", "asked.csv", "--output", "found.csv", "--top", 3)
    found = pd.read_csv("found.csv", keep_default_na=False)
    assert list(found) == ["anchor", "context", "rank", "id", "target", "score"]
    assert found.context.tolist() == ["F16"] * 3 + [""] * 3
    alone = json.loads(cli(*SEARCH, "--anchor", "heat sink", "--top", 3, "--json").out)
    pd.testing.assert_frame_equal(found[3:].reset_index(drop=True), pd.DataFrame(alone))
    assert f"[{alone[0]['id']}]" in cli(*SEARCH, "--anchor", "heat sink").out.splitlines()[0]


def test_only_new_phrases_are_embedded_and_a_repeated_one_keeps_each_id(indexed, phrases, embedded):
    index = Index.load("parts", model="run")
    more = pd.DataFrame({"id": ["EP1", "EP2"], "target": ["gear pump", phrases.target[0].upper()]})
    index.add(pd.concat([phrases, more]))
    assert embedded == ["gear pump"] and len(index) == len(phrases) + 2
    found = index.search(phrases.target[0], top=100).set_index("id").score
    assert found["EP2"] == found["US000"] and len(found) == len(index)


def test_lists_are_numbered_from_0_and_then_on(backbone, cli):
    Path("list.txt").write_text("pump\n\nvalve, check\n")
    cli("index", "list.txt", "--name", "parts", "--retriever", backbone())
    Index.build(["pump", "valve, check", "pad"], "parts")
    for _ in range(2):
        Index.build(["drill", "PUMP", "drill", "blade"], "parts")
    texts = ["pump", "valve, check", "pad", "drill", "blade"]
    assert held() == [[str(at), text] for at, text in enumerate(texts)]
    Index.build(pd.Series({"a": "fan"}), "parts", retriever=backbone(), overwrite=True)
    assert held() == [["a", "fan"]]


def test_an_index_that_is_killed_at_any_moment_ends_as_an_unbroken_one(indexing, phrases, cli):
    for fatal in range(2, killing.run(indexing, "."), 5):
        shutil.rmtree("indexes")
        killing.run(indexing, ".", fatal)
        cli(*indexing)
        assert held() == phrases.to_numpy().tolist()
        assert not list(Path("indexes").rglob("*.partial"))


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_resuming_keeps_the_finished_parts(indexing, phrases, cli, embedded, monkeypatch, flags):
    indexing += flags
    monkeypatch.setattr("phrasematch.search.indexing.PART_ROWS", 8)
    append = IndexFolder.append

    def interrupted(index, *part):
        append(index, *part)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(IndexFolder, "append", interrupted)
        assert "The same command resumes" in cli(*indexing, ok=False).err
    searching = ["search", "parts", "--anchor", "pump", "--model", STORED / "model-4"]
    assert "only partly indexed" in cli(*searching).err and embedded.pop() == "pump"
    assert "only partly indexed" not in cli(*indexing).err
    assert embedded == phrases.target.tolist() and held() == phrases.to_numpy().tolist()


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("id,phrase\nx,fan\nUS000,gear\n", [], "line 3: the id 'US000' belongs to"),
        ("id,text\nx,fan\nx,gear\n", ["--overwrite"], "line 3: the id 'x' belongs to 'fan'"),
        ("id,target\n,fan\n", [], "line 2: the id is empty"),
        ("id,words\nx,fan\n", [], "no column is named target"),
        ("target\nfan\n", ["--retriever", "other"], "replace it with --overwrite"),
    ],
)
def test_a_refused_addition_leaves_the_index_whole(indexed, phrases, cli, content, flags, message):
    Path("more.csv").write_text(content)
    assert message in cli("index", "more.csv", "--name", "parts", *flags, ok=False).err
    assert held() == phrases.to_numpy().tolist()


def test_a_damaged_or_missing_index_and_a_bad_query_are_named(indexed, cli):
    index = Index.load("parts", model="run")
    for arguments, message in [({"anchor": " "}, "is empty"), ({"anchor": "a", "top": 0}, "top")]:
        with pytest.raises(PhraseMatchError, match=message):
            index.search(**arguments)
    assert "Did you mean parts?" in cli("search", "part", "--anchor", "a", ok=False).err
    Path("indexes/parts/part0.npy").write_bytes(b"")
    assert "part0.npy was cut short" in cli(*SEARCH, "--anchor", "a", ok=False).err


def test_a_stored_index_finds_what_it_found():
    expected = pd.read_csv(STORED / "index-1.csv", dtype={"id": str})
    index = Index.load(STORED / "index-1", model=STORED / "model-4")
    found = index.search(expected[["anchor", "context"]], top=3, candidates=3)
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)
