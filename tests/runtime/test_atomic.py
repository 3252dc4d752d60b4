from pathlib import Path

import pytest

from phrasematch.runtime import atomic


def test_a_failed_write_leaves_the_old_file_and_nothing_else():
    def rows():
        yield ["new"]
        raise OSError("disk full")

    Path("table.csv").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        atomic.write_csv(Path("table.csv"), ["header"], rows())
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"table.csv": "old"}


def test_a_folder_appears_only_when_it_is_whole():
    with atomic.staged(Path("model")) as draft:
        draft.mkdir()
        (draft / "weights").write_text("w")
        assert not Path("model").exists()
    assert Path("model/weights").read_text() == "w"


def test_what_a_kill_leaves_is_deleted_by_any_later_write(monkeypatch):
    left = Path(".other.csv.123.partial")
    left.mkdir()
    with atomic.staged(Path("file")) as draft:
        draft.write_text("new")
        draft.with_name(".tmp-of-a-library").touch()
    assert sorted(path.name for path in Path().iterdir()) == [left.name, "file"]
    monkeypatch.setattr(atomic, "STALE_SECONDS", -1)
    atomic.write_text(Path("file"), "newer")
    assert [path.name for path in Path().iterdir()] == ["file"]
