"""The one way to replace finished work spares a user's files, wherever it is stopped."""

import shutil
from pathlib import Path

import pytest
from filelock import FileLock

from phrasematch import PhraseMatchError
from phrasematch.runtime import atomic
from phrasematch.store.kinds import INDEX
from phrasematch.store.places import Place
from phrasematch.store.records import write_record

PLACE = Place(Path("indexes/u"), INDEX)


def build(folder, **files):
    write_record(folder / "index.json", 1, {})
    for name, text in files.items():
        atomic.write_text(folder / name, text)


def contents(folder=PLACE.folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != "index.json")
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


def test_only_our_files_are_replaced():
    mine = {
        "lens.csv": "mine",
        "notes/a.txt": "mine",
        ".hidden": "mine",
        "retriever/why.md": "mine",
    }
    build(PLACE.folder, **mine, **{"part0.npy": "old", "part1.npy": "old"})
    (PLACE.folder / "empty").mkdir()
    with PLACE.replacing("request") as draft:
        build(draft, **{"part0.npy": "new"})
        assert contents()["part0.npy"] == "old"
    assert contents() == mine | {"part0.npy": "new"}
    assert (PLACE.folder / "empty").is_dir()
    assert [path.name for path in Path("indexes").iterdir()] == ["u"]


def test_a_link_is_carried_over_and_not_followed():
    build(PLACE.folder)
    atomic.write_text(Path("elsewhere/part0.npy"), "mine")
    (PLACE.folder / "data").symlink_to("../../elsewhere")
    with PLACE.staged() as draft:
        build(draft)
    assert (PLACE.folder / "data").is_symlink()
    PLACE.delete()
    assert (PLACE.folder / "data/part0.npy").read_text() == "mine"


def test_a_user_s_file_that_is_in_the_way_is_kept_aside():
    for note in ("first", "second"):
        build(PLACE.folder, **{"retriever/config.json": "old", "retriever/why.md": note})
        with PLACE.staged() as draft:
            build(draft)
    build(PLACE.folder, **{"later.txt": "mine"})
    with PLACE.staged() as draft:
        build(draft, **{"later.txt": "new"})
    assert contents() == {
        "kept/retriever/why.md": "first",
        "kept/retriever/why-2.md": "second",
        "kept/later.txt": "mine",
        "later.txt": "new",
    }


def test_only_the_same_request_goes_on_with_an_interrupted_draft():
    for request, found in [("a", False), ("a", True), ("b", False)]:
        with pytest.raises(KeyboardInterrupt), PLACE.replacing(request) as draft:
            assert (draft / "part0.npy").exists() == found
            build(draft, **{"part0.npy": request})
            raise KeyboardInterrupt
    assert not PLACE.folder.exists()


def test_what_a_kill_left_of_the_folder_aside_is_swept():
    build(PLACE.folder)
    atomic.write_text(Path("indexes/..u.replacement.123-old.partial/part0.npy"), "old")
    assert PLACE.is_kept(lambda: True, overwrite=False)
    assert [path.name for path in Path("indexes").iterdir()] == ["u"]


def test_a_kill_at_any_move_leaves_the_old_work_or_the_new(monkeypatch):
    build(PLACE.folder, **{"lens.csv": "mine", "part0.npy": "old", "part1.npy": "old"})
    old, new = contents(), {"lens.csv": "mine", "part0.npy": "new"}
    snapshots = []

    def copying(source, target, move=Path.replace):
        snapshots.append(Path(f"{len(snapshots)}/u"))
        shutil.copytree("indexes", snapshots[-1].parent)
        return move(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copying)
        with PLACE.replacing("request") as draft:
            build(draft, **{"part0.npy": "new"})
    assert not all(folder.exists() for folder in snapshots)
    for folder in snapshots:
        Place(folder, INDEX).recover(lambda: FileLock("lock"))
        assert contents(folder) in (old, new)


@pytest.mark.parametrize("name", ["notes.txt", "index.json"])
def test_a_folder_that_is_not_ours_is_refused_even_with_overwrite(name):
    atomic.write_text(PLACE.folder / name, '{"pages": []}')
    with pytest.raises(PhraseMatchError, match="is not an index"):
        PLACE.is_kept(lambda: True, overwrite=True)
