import json
import shutil
from pathlib import Path

import killing
import numpy as np
import pandas as pd
import pytest

from phrasematch import Index, Matcher, PhraseMatchError
from phrasematch.search.index.files import StoredIndex
from phrasematch.search.index.ids import shown_rows
from phrasematch.search.index.passages import TextEncoder

STORED = Path(__file__).parents[1] / "stored"
SEARCH = ["search", "parts", "--model", "run"]
STORED_SEARCH = ["search", "parts", "--anchor", "pump", "--model", STORED / "model-4"]
# The texts of index-1-long and index-1-unfinished.
LONG = ["pump", *(" ".join(["a"] * 70 + [letter] * 62) for letter in "bc")]


KILL_POINTS = pytest.mark.parametrize("kills", [1, pytest.param(16, marks=pytest.mark.sweep)])


def moments(command, count):
    """Spread evenly over the command's writes."""
    writes = killing.run(command, ".")
    return [writes * step // (count + 1) for step in range(1, count + 1)]


def held(name="parts"):
    index = StoredIndex.find(name)
    return shown_rows(index.rows(index.record()))[["id", "target"]].to_numpy().tolist()


@pytest.fixture
def embedded(monkeypatch):
    seen, embed = [], TextEncoder.documents
    monkeypatch.setattr(TextEncoder, "documents", lambda *a: seen.extend(a[1]) or embed(*a))
    return seen


@pytest.fixture
def interrupt(cli, monkeypatch):
    """Run a command that is stopped once it has stored that many parts."""
    monkeypatch.setattr("phrasematch.search.index.indexing.PART_LETTERS", 80)

    def run(*arguments, parts=1):
        allowed, embed = [None] * parts, TextEncoder.documents

        def documents(*arguments):
            if not allowed:
                raise KeyboardInterrupt
            allowed.pop()
            return embed(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(TextEncoder, "documents", documents)
            assert "The same command resumes" in cli(*arguments, ok=False).err

    return run


def contents():
    return {file: file.read_bytes() for file in Path("indexes").rglob("*") if file.is_file()}


def test_with_enough_candidates_a_search_is_a_ranking_with_ids(indexed, phrases):
    results = Index.load("parts", model="run").search("pump", "F16", top=5)
    expected = Matcher.load("run").rank(
        "pump", phrases, "F16", top=5, keep_rows=True, independent=True
    )
    assert results.id.tolist() == expected.id.tolist()
    assert results["rank"].tolist() == [1, 2, 3, 4, 5]
    np.testing.assert_allclose(results.score, expected.score)


def test_each_phrase_is_its_own_nearest(indexed, phrases):
    anchors = pd.DataFrame({"anchor": phrases.target.str.upper()})
    results = Index.load("parts", model="run").search(anchors, top=1, candidates=1)
    assert results.id.tolist() == phrases.id.tolist()


def test_a_file_of_anchors_gives_each_one_s_own_results(indexed, cli):
    Path("asked.csv").write_text("Context;Anchor\nF16;pump\n;heat sink\n")
    cli(*SEARCH, "--input", "asked.csv", "--output", "found.csv", "--top", 3)
    results = pd.read_csv("found.csv", keep_default_na=False)
    assert list(results) == ["anchor", "context", "rank", "id", "target", "score"]
    assert results.context.tolist() == ["F16"] * 3 + [""] * 3
    alone = json.loads(cli(*SEARCH, "--anchor", "heat sink", "--top", 3, "--json").out)
    pd.testing.assert_frame_equal(results[3:].reset_index(drop=True), pd.DataFrame(alone))
    assert f"[{alone[0]['id']}]" in cli(*SEARCH, "--anchor", "heat sink").out.splitlines()[0]


def test_each_row_of_anchors_keeps_its_results_and_its_id(indexed):
    anchors = pd.DataFrame({"ID": ["007", "b", "b"], "anchor": ["pump", "pump", "heat sink"]})
    index = Index.load("parts", model="run")
    results = index.search(anchors, top=2)
    assert results.columns[0] == "query_id" and results.query_id.tolist() == ["007"] * 2 + ["b"] * 4
    assert results.id[:2].tolist() == results.id[2:4].tolist()
    pd.testing.assert_frame_equal(index.search(anchors[["anchor"]], top=2), results.iloc[:, 1:])


def test_only_new_phrases_are_embedded_and_a_repeated_one_keeps_each_id(indexed, phrases, embedded):
    index = Index.load("parts", model="run")
    more = pd.DataFrame({"id": ["EP1", "EP2"], "target": ["gear pump", phrases.target[0].upper()]})
    index.add(pd.concat([phrases, more]))
    assert embedded == ["gear pump"] and len(index) == len(phrases) + 2
    results = index.search(phrases.target[0], top=100).set_index("id").score
    assert results["EP2"] == results["US000"] and len(results) == len(index)


def test_lists_are_numbered_from_0_and_then_on(backbone, cli):
    Path("list.txt").write_text("pump\n\nvalve, check\n")
    cli("index", "list.txt", "--name", "parts", "--retriever", backbone())
    Index.build(["pump", "valve, check", "pad"], "parts")
    for _ in range(2):
        Index.build(["drill", "PUMP", "drill", "blade"], "parts")
    texts = ["pump", "valve, check", "pad", "drill", "blade"]
    assert held() == [[str(row), text] for row, text in enumerate(texts)]
    Index.build(pd.Series({"a": "fan"}), "parts", retriever=backbone(), overwrite=True)
    assert held() == [["a", "fan"]]


@pytest.mark.slow
@KILL_POINTS
def test_an_index_that_is_killed_at_any_moment_ends_as_an_unbroken_one(
    downloads, phrases, cli, kills
):
    command = ["index", "phrases.csv", "--name", "parts"]
    for fatal in moments(command, kills):
        shutil.rmtree("indexes")
        killing.run(command, ".", fatal)
        cli(*command)
        assert held() == phrases.to_numpy().tolist()
        assert not list(Path("indexes").rglob("*.partial"))


@pytest.mark.slow
@KILL_POINTS
def test_an_overwrite_that_is_killed_at_any_moment_leaves_the_old_or_the_new(
    downloads, phrases, backbone, cli, kills
):
    Index.build(["fan"], "parts", retriever=backbone())
    Path("indexes/parts/notes.txt").write_text("mine")
    shutil.copytree("indexes", "old")
    command = ["index", "phrases.csv", "--name", "parts", "--overwrite"]
    for fatal in moments(command, kills):
        shutil.rmtree("indexes")
        shutil.copytree("old", "indexes")
        killing.run(command, ".", fatal)
        assert len(Index.load("parts", model=STORED / "model-4")) in (1, len(phrases))
        assert Path("indexes/parts/notes.txt").read_text() == "mine"
        cli(*command)
        assert held() == phrases.to_numpy().tolist()
        assert [path.name for path in Path("indexes").iterdir() if path.is_dir()] == ["parts"]


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_resuming_keeps_the_finished_parts(indexing, phrases, cli, embedded, interrupt, flags):
    interrupt(*indexing, *flags)
    assert "only partly indexed" in cli(*STORED_SEARCH).err
    assert "only partly indexed" not in cli(*indexing, *flags).err
    assert embedded == phrases.target.tolist() and held() == phrases.to_numpy().tolist()


def test_the_old_index_serves_until_an_overwrite_has_resumed_and_finished(
    indexing, phrases, backbone, cli, embedded, interrupt
):
    Index.build(["fan"], "parts", retriever=backbone("roberta"))
    before = cli(*STORED_SEARCH)
    interrupt(*indexing, "--overwrite")
    assert cli(*STORED_SEARCH) == before
    cli(*indexing, "--overwrite")
    assert embedded == ["fan", *phrases.target] and held() == phrases.to_numpy().tolist()
    Index.build(["fan"], "parts")
    assert len(Index.load("parts", model=STORED / "model-4")) == len(phrases) + 1


@pytest.mark.parametrize("parts", [0, 1])
def test_another_addition_finishes_an_interrupted_one_and_shifts_no_id(
    phrases, backbone, cli, interrupt, parts
):
    Index.build(["fan"], "parts", retriever=backbone())
    Path("list.txt").write_text("\n".join(phrases.target))
    interrupt("index", "list.txt", "--name", "parts", parts=parts)
    assert "only partly indexed" in cli(*STORED_SEARCH).err
    assert len(Index.build(["gear"], "parts")) == len(phrases) + 2
    cli("index", "list.txt", "--name", "parts")
    assert held() == [[str(row), text] for row, text in enumerate(["fan", *phrases.target, "gear"])]


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
@pytest.mark.slow
def test_a_write_that_loses_its_last_bytes_fails_and_changes_nothing(cli, flags):
    resource = pytest.importorskip("resource")
    Index.build(["fan"], "parts", retriever=STORED / "pretraining-1")
    before = contents()
    shutil.copytree("indexes", "old")
    # Many vectors for few bytes of text, so that their file is the largest.
    Path("list.txt").write_text("\n".join(f"{row} " + "a " * 2000 for row in range(40)))
    adding = ["index", "list.txt", "--name", "parts", "--retriever", STORED / "pretraining-1"]
    cli(*adding, *flags)
    largest = max(contents().items(), key=lambda item: len(item[1]))
    assert largest[0].suffix == ".npy"
    shutil.rmtree("indexes")
    shutil.copytree("old", "indexes")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(largest[1]) - 100, limits[1]))
    try:
        error = cli(*adding, *flags, ok=False).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ".npy" in error and "too large" in error and contents() == before


@pytest.mark.parametrize("stored", ["index-2", "index-3", "index-4"])
def test_overwriting_and_removing_keep_the_user_s_files_and_the_input(stored, phrases, cli):
    shutil.copytree(STORED / stored, "indexes/parts")
    Path("indexes/parts/notes").mkdir()
    theirs = {
        Path("indexes/parts/notes/a.txt"): b"mine",
        Path("indexes/parts/lens.csv"): b"target\nfan",
    }
    for file, content in theirs.items():
        file.write_bytes(content)
    retriever = ["--retriever", STORED / "pretraining-1"]
    cli("index", "indexes/parts/lens.csv", "--name", "parts", "--overwrite", *retriever)
    assert held() == [["0", "fan"]] and theirs.items() < contents().items()
    cli("remove", "parts", "--yes")
    assert {file for file in contents() if file.suffix != ".lock"} == set(theirs)


def test_automatic_ids_are_never_taken_for_the_user_s_nor_block_them(backbone):
    index = Index.build(pd.Series({"EP1": "fan"}), "parts", retriever=backbone())
    index.add(["pump", "gear"])
    assert held() == [["EP1", "fan"], ["0", "pump"], ["1", "gear"]]
    index.add(pd.Series({"1": "seal", "2": "pad"}))
    index.add(["drill"])
    index.add(pd.Series({"3": "tap"}))
    assert [name for name, _ in held()] == ["EP1", "auto-0", "auto-1", "1", "2", "auto-2", "3"]
    index.add(pd.Series({"auto-0": "hose", "0": "pump"}))
    results = Index.load("parts", model=STORED / "model-4").search("pump", top=20)
    ids = results.set_index("target").id
    assert ids.is_unique and len(ids) == 8
    assert ids[["hose", "pump", "gear"]].tolist() == ["auto-0", "0", "auto-auto-1"]


def test_the_end_of_a_long_text_counts_in_retrieval_and_in_reranking(trained, backbone):
    endings = ["drill", "blade", "agent", "pad", "valve"]
    texts = ["water " * 400 + f"{word} " * 62 for word in endings]
    Index.build(texts, "parts", retriever=backbone())
    index = Index.load("parts", model="run")
    anchors = pd.DataFrame({"anchor": [f"{word} " * 12 for word in endings]})
    assert index.search(anchors, top=1, candidates=1).id.tolist() == ["0", "1", "2", "3", "4"]
    results = index.search("pump", "F16", independent=True)
    assert len(results) == 5 and results.id[0] == "4" and results.score[0] > results.score[4] + 0.1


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


@pytest.mark.parametrize("name", ["index-1", "index-2", "index-4"])
def test_a_stored_index_finds_what_it_found(name):
    expected = pd.read_csv(STORED / f"{name}.csv", dtype={"id": str})
    index = Index.load(STORED / name, model=STORED / "model-4")
    results = index.search(
        expected[["anchor", "context"]].drop_duplicates(), top=3, candidates=3, independent=False
    )
    pd.testing.assert_frame_equal(results, expected, atol=1e-5)


def test_any_addition_embeds_the_rest_of_format_1_s_long_texts(cli, embedded):
    shutil.copytree(STORED / "index-1-long", "indexes/parts")
    assert "2 long text(s)" in cli(*STORED_SEARCH).err
    Index.build(["fan"], "parts")
    assert embedded == [*LONG[1:], "fan"] and "long text" not in cli(*STORED_SEARCH).err
    assert held() == [["0", LONG[0]], ["1", LONG[1]], ["2", LONG[2]], ["x", LONG[0]], ["3", "fan"]]
    anchors = pd.DataFrame({"anchor": ["b " * 62, "c " * 62]})
    index = Index.load("parts", model=STORED / "model-4")
    assert index.search(anchors, top=1, candidates=1).id.tolist() == ["1", "2"]


def test_an_unfinished_index_of_format_1_is_finished_by_its_own_file(cli):
    shutil.copytree(STORED / "index-1-unfinished", "indexes/parts")
    with pytest.raises(PhraseMatchError, match="Repeat that `index` command first"):
        Index.build(["fan"], "parts")
    Index.build(LONG, "parts")
    assert held() == [[str(row), text] for row, text in enumerate(LONG)]
    assert "partly" not in cli(*STORED_SEARCH).err
