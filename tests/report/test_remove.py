"""What `remove` says, deletes and spares."""

import io
import shutil
from pathlib import Path

import pytest

from phrasematch import PhraseMatchError, list_runs, note, remove, stack
from phrasematch.store import locks
from phrasematch.store.removal import Removal
from phrasematch.store.runs import Run


def test_remove_says_what_depends_on_it_and_asks_first(stacked, cli, monkeypatch):
    def answer(text):
        monkeypatch.setattr("sys.stdin", io.StringIO(text))

    for text in ("", "n\n"):
        answer(text)
        outcome = cli("remove", "bert", ok=False)
        assert "The stack stack keeps its own copy" in outcome.out and Path("oof/bert").exists()
    answer("y\n")
    cli("remove", "bert")
    assert list_runs().name.tolist() == ["roberta", "stack"] and not Path("oof/bert").exists()
    cli("predict", "stack")
    assert "Did you mean roberta" in cli("remove", "robrta", "--yes", ok=False).err
    for name in ("../input", "pretrained"):
        cli("remove", name, "--yes", ok=False)


def test_remove_counts_only_what_is_freed(stacked):
    def used():
        files = [
            file.stat()
            for home in ("models", "oof")
            for file in Path(home).rglob("*")
            if file.is_file()
        ]
        return sum({stat.st_ino: stat.st_size for stat in files}.values())

    stack(name="linked")  # a copy of the fixture has no hard links
    before, promised = used(), Removal.of("bert").freed_bytes()
    remove("bert")
    assert before - used() == promised


def test_remove_tells_kinds_apart_and_spares_what_is_busy(trained):
    stored = Path(__file__).parents[1] / "stored"
    shutil.copytree(stored / "study-1", "studies/run")
    shutil.copytree(stored / "index-2", "indexes/run")
    with pytest.raises(PhraseMatchError, match="--kind run or --kind study or --kind index"):
        remove("run")
    for kind in ("study", "index"):
        remove("run", kind=kind)
    run = Run.named("run")
    note("run", "mine")
    with (
        locks.locked(run, run.manifest(), 1),
        pytest.raises(PhraseMatchError, match="being trained"),
    ):
        remove("run")
    remove("run")
    assert not [
        path
        for home in ("models", "oof", "studies", "indexes")
        for path in Path(home).glob("[!.]*")
    ]
