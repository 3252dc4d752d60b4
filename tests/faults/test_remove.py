"""What `remove` says, deletes and spares."""

import io
import shutil
from pathlib import Path

import pytest

from phrasematch import PhraseMatchError, list_runs, note, remove, stack
from phrasematch.store import locks
from phrasematch.store.kinds import RUN
from phrasematch.store.places import Place
from phrasematch.store.removal import KINDS, Removal
from phrasematch.store.runs import Run

STORED = Path(__file__).parents[1] / "stored"


def write(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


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
    shutil.copytree(STORED / "study-1", "studies/run")
    shutil.copytree(STORED / "index-2", "indexes/run")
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


def files():
    return {file.as_posix() for file in Path().rglob("*") if file.is_file()}


@pytest.mark.parametrize("record", ['{"lr": 0.1}', '{"format": 1, "id": 7}', "[1]", "lr: 0.1"])
def test_another_tool_s_folders_stay(record):
    write("models/theirs/run.json", record)
    write("models/theirs/fold0/model.safetensors")
    write("oof/theirs/fold0.csv")
    before = files()
    with pytest.raises(PhraseMatchError, match="not written by phrasematch"):
        remove("theirs")
    assert files() == before


def test_a_user_s_files_and_annotated_predictions_stay(stacked, cli):
    mine = ["models/bert/notes.md", "models/bert/fold0/plot.png", "oof/bert/errors.csv"]
    for path in mine:
        write(path)
    shutil.copytree("models/bert/fold1", "models/bert/fold1-backup")
    mine += [file.as_posix() for file in Path("models/bert/fold1-backup").iterdir()]
    annotated = Path("oof/bert/fold1.csv")
    annotated.write_text(annotated.read_text().replace("prediction", "prediction,my notes", 1))
    assert "added or annotated there stays" in cli("remove", "bert", "--yes").out
    left = {file for file in files() if file.startswith(("models/bert/", "oof/bert/"))}
    assert left == {*mine, annotated.as_posix()}
    assert "bert" not in list_runs().name.tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_every_stored_example_goes_whole(kind):
    home, stored_kind = KINDS[kind]
    records = sorted(STORED.glob(f"*/{stored_kind.record}"))
    records = [file for file in records if "shared" not in file.parent.name]  # with their cards
    assert records
    for record in records:
        shutil.copytree(record.parent, home / record.parent.name)
        remove(record.parent.name)
    assert not list(home.glob("[!.]*"))


@pytest.mark.parametrize("damaged", ["", '{\n "format": 5,\n "chec', "\0\0\0"])
def test_a_damaged_run_goes(damaged, trained):
    Path("models/run/run.json").write_text(damaged)
    remove("run")
    assert not Path("models/run").exists()


def test_what_a_running_command_needs_stays(trained):
    with Place(Run.named("run").folder, RUN).in_use():
        with pytest.raises(PhraseMatchError, match="a running `auto`"):
            remove("run")
        assert Run.named("run").results()
    remove("run")
