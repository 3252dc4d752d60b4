"""Kills at seeded moments, nearly all in the sweep. The environment's KILL_SEED draws others."""

import os
import random
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from heartbeats import stop_heartbeats

from phrasematch import Matcher, list_runs

if sys.platform == "win32":
    pytest.skip("Windows has no fork", allow_module_level=True)

import killing

pytestmark = pytest.mark.slow
sweep = pytest.mark.sweep

# These hold durations, or a new study's identity. A member's fold.json is compared by its scores.
VARYING = ("fold.json", "*.metrics.jsonl", "study.*", "trials.csv")


def steady_content(file):
    if file.name == "best.toml":  # its heading has the winner's number, which a retry changes
        return file.read_bytes().partition(b"\n")[2]
    return None if any(map(file.match, VARYING)) else file.read_bytes()


def visible(folder):
    files = (file.relative_to(folder) for file in Path(folder).rglob("*") if file.is_file())
    return {
        file: steady_content(Path(folder, file))
        for file in files
        if not any(part.startswith(".") for part in file.parts)
    }


def killed_copies(command, kills):
    """Yields a copy of the working folder after each kill, and what an unbroken command leaves."""
    chance, start = random.Random(f"{command[0]} {os.environ.get('KILL_SEED')}"), visible(".")

    def copy(name):
        for file in start:
            (Path(f".{name}") / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, Path(f".{name}") / file)
        return Path(f".{name}")

    changes = killing.run(command, copy("unbroken"))
    unbroken = visible(".unbroken")
    for number in range(kills):
        # One in each stretch of the command, so that its end is met as surely as its start.
        change = 1 + int((number + chance.random()) * changes / kills)
        folder = copy(number)
        assert killing.run(command, folder, change, chance.choice([0, 0, 0.001, 0.03])) is None
        assert start.items() <= visible(folder).items()
        yield folder, unbroken


def check_whole(folder, unbroken, changing=()):
    for file, content in visible(folder).items():
        if not any(map(file.match, changing)):
            assert content == unbroken[file], file
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        listed = list_runs()
        assert set(listed.name) == {
            record.parent.name for record in Path().glob("models/[!.]*/*.json")
        }
        for name in listed.name[listed.folds.map(bool)]:
            Matcher.load(name)


@pytest.mark.parametrize("kills", [1, pytest.param(8, marks=sweep)])
def test_train(kills, training):
    command = [*training, "--fold", "all", "--folds", 2, "--workers", 1]
    for folder, unbroken in killed_copies(command, kills):
        check_whole(folder, unbroken, ["*.checkpoint"])
        finished = {file: file.read_bytes() for file in folder.glob("models/run/fold?/fold.json")}
        killing.run(command, folder)
        assert visible(folder) == unbroken
        assert all(file.read_bytes() == content for file, content in finished.items())
        assert not list(folder.glob("models/run/.fold*"))


@sweep
def test_stack(stacked):
    command = ["stack", "--name", "second"]
    for folder, unbroken in killed_copies(command, 5):
        check_whole(folder, unbroken)
        killing.run(command, folder)
        assert visible(folder) == unbroken


@sweep
def test_tune(training):
    command = ["tune", *training[1:], "--trials", 3]

    def trials(folder):
        file = folder / "studies/run/trials.csv"
        table = pd.read_csv(file) if file.exists() else pd.DataFrame(columns=["state"])
        return table[table.state.isin(["COMPLETE", "PRUNED", "FAIL"])]

    for folder, unbroken in killed_copies(command, 5):
        finished = trials(folder)
        stop_heartbeats(folder / "studies/run/study.db")
        killing.run(command, folder)
        assert visible(folder) == unbroken
        found, expected = trials(folder), trials(Path(".unbroken"))
        results = found.filter(regex="^(value|state|params_)").columns
        pd.testing.assert_frame_equal(found[results], expected[results])
        for column in finished.filter(["datetime_complete", "value"]):
            assert found[column][finished.index].tolist() == finished[column].tolist()


@sweep
def test_kernel(trained):
    command = ["kernel", "run", "--owner", "ada", "--output", "bundle", "--no-wheels"]
    for folder, unbroken in killed_copies(command, 2):
        check_whole(folder, unbroken)
        assert (folder / "bundle/dataset").exists() >= (folder / "bundle/kernel").exists()
        killing.run(command, folder)
        assert visible(folder) == unbroken
