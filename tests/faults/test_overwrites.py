"""`--overwrite` costs nothing until the replacement is whole."""

import shutil
from pathlib import Path

import optuna
import pytest
from limiting import file_size_limit

from phrasematch import list_runs
from phrasematch.errors import TrainingFailedError
from phrasematch.store.studies import StudyFolder
from phrasematch.training.fold import NetworkFold
from phrasematch.tuning.objective import TrialObjective
from phrasematch.tuning.search import Search

pytestmark = pytest.mark.slow


def visible():
    files = (file for file in Path().rglob("*") if file.is_file() and "study.db" not in file.name)
    return {file: file.read_bytes() for file in files if "/." not in f"/{file.as_posix()}"}


def drafts():
    return [*Path().glob("*/.*.replace*"), *Path().rglob("*.partial")]


def interrupting(function, calls):
    """It does its work that many times, and is then interrupted."""
    left = iter(range(calls))

    def limited(*arguments, **keywords):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return function(*arguments, **keywords)

    return limited


@pytest.fixture
def both_folds(training, cli):
    command = [*training, "--epochs", 1, "--folds", 2, "--fold", "all"]
    cli(*command)
    return command


@pytest.mark.parametrize("changes", [[], ["--seed", 1]])
def test_an_interrupted_train_keeps_the_old_run_and_resumes(changes, both_folds, cli, monkeypatch):
    before, command = visible(), [*both_folds, *changes, "--overwrite"]
    with monkeypatch.context() as patch:
        patch.setattr(NetworkFold, "train", interrupting(NetworkFold.train, 1))
        cli(*command, ok=False)
    assert visible() == before and list_runs().complete.tolist() == [True]

    assert cli(*command).out.count("skipped") == 1
    after, oof = visible(), Path("oof/run/fold1.csv")
    assert after.keys() == before.keys() and not drafts()
    assert (after[oof] != before[oof]) == bool(changes)
    assert cli(*both_folds, *changes).out.count("skipped") == 2


def test_a_train_that_fails_keeps_the_old_fold(both_folds, cli):
    before, command = visible(), [*both_folds, "--fold", 0, "--overwrite"]
    assert "not finite" in cli(*command, "--learning-rate", 1e30, ok=False).err
    with file_size_limit(100_000):
        assert "too large" in cli(*command, ok=False).err
    assert visible() == before
    cli(*command)
    changed = {file.parts[2] for file, content in visible().items() if content != before[file]}
    assert changed == {"fold0", "fold0.metrics.jsonl"} and not drafts()


@pytest.mark.parametrize("changes", [pytest.param([], marks=pytest.mark.sweep), ["--seed", 1]])
def test_a_stop_at_any_move_is_finished_by_the_same_command(changes, both_folds, cli, monkeypatch):
    command = [*both_folds, "--fold", 0, *changes, "--overwrite"]
    snapshots, move = [], Path.replace

    def copying(source, target):
        """Keep what a kill just now would leave, from when the replacement is whole."""
        if Path("models/.run.replacement/.oof/fold0.csv").exists():
            snapshots.append(Path(f".{len(snapshots)}").resolve())
            for folder in ("input", "models", "oof"):
                shutil.copytree(folder, snapshots[-1] / folder)
        return move(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copying)
        cli(*command)
    expected = visible()
    assert len(snapshots) > 4
    for snapshot in snapshots:
        monkeypatch.chdir(snapshot)
        assert "skipped" in cli(*command).out
        assert visible() == expected and not list(Path().glob("models/.*.replace*"))


def test_two_commands_replace_a_run_s_folds_between_them(both_folds, cli, monkeypatch):
    command = [*both_folds, "--seed", 1, "--overwrite"]

    def after_the_other(task, train=NetworkFold.train):
        if task.fold == 0:
            cli(*command, "--fold", 1)
        return train(task)

    monkeypatch.setattr(NetworkFold, "train", after_the_other)
    cli(*command, "--fold", 0)
    assert cli(*both_folds, "--seed", 1).out.count("skipped") == 2 and not drafts()


@pytest.mark.parametrize(
    ("first", "changes"),
    [
        ("distill bert --fold 0 --student pruned --made-pairs 0 --epochs 1", "--seed 1"),
        ("pretrain --input input/train.csv --output out --epochs 1 --backbone {}", "--seed 1"),
        ("stack bert --name second", "--blender lightgbm"),
    ],
)
def test_a_failed_write_keeps_the_old_work(first, changes, stacked, backbone, cli):
    command = [word.format(backbone()) for word in first.split()]
    cli(*command)
    before, command = visible(), [*command, *changes.split(), "--overwrite"]
    with file_size_limit(10_000):
        error = cli(*command, ok=False).err
    assert "too large" in error and "partial" not in error and visible() == before
    cli(*command)
    assert visible() != before and not drafts()


@pytest.fixture
def searched(training, cli, monkeypatch):
    """A trial's score follows from its settings, with no training."""

    def score(objective, job, fold, progress):
        if job.config.learning_rate > 1:
            raise TrainingFailedError("diverged", "the loss is not finite.")
        progress.share = 1.0
        return job.config.warmup

    monkeypatch.setattr(TrialObjective, "_fold", score)
    command = ["tune", *training[1:], "--epochs", 1, "--no-pruning", "--trials", 2]
    cli(*command)
    return command


def test_an_interrupted_tune_keeps_the_old_study_and_resumes(searched, cli, monkeypatch):
    before, command = visible(), [*searched, "--seed", 1, "--overwrite"]
    with monkeypatch.context() as patch:
        patch.setattr(TrialObjective, "__call__", interrupting(TrialObjective.__call__, 1))
        cli(*command, ok=False)
    assert visible() == before
    assert "trial 0:" not in cli(*searched).out, "its database is whole too"

    out = cli(*command).out
    assert "trial 2:" in out and "trial 0:" not in out and ".replacement" not in out
    assert "seed = 1" in Path("studies/run/best.toml").read_text() and not drafts()
    assert "trial 2:" not in cli(*searched, "--seed", 1, "--trials", 3).out
    assert StudyFolder.named("run").record().finished == 3


@pytest.mark.parametrize("step", ["copy_study", "delete_study"])
def test_a_study_s_switch_that_is_stopped_halfway_is_finished(step, searched, cli, monkeypatch):
    command = [*searched, "--seed", 1]
    with monkeypatch.context() as patch:
        calls = {"copy_study": 0, "delete_study": 1}[step]
        patch.setattr(optuna, step, interrupting(getattr(optuna, step), calls))
        cli(*command, "--overwrite", ok=False)
    assert "trial 0:" not in cli(*command).out
    assert optuna.get_all_study_names("sqlite:///studies/run/study.db") == ["run"]
    assert "seed = 1" in Path("studies/run/best.toml").read_text() and not drafts()


def test_a_search_without_a_winner_keeps_the_old_study(searched, cli):
    before = visible()
    assert "no winner" in cli(*searched, "--learning-rate", 1e30, "--overwrite", ok=False).err
    assert visible() == before


def test_a_command_goes_on_when_another_moves_their_replacement_in(searched, cli, monkeypatch):
    command = [*searched, "--seed", 1, "--overwrite"]

    def after_the_other(search, *arguments, work=Search.work):
        if search.total == 3:
            cli(*command)
        work(search, *arguments)

    monkeypatch.setattr(Search, "work", after_the_other)
    cli(*command, "--trials", 3)
    record = StudyFolder.named("run").record()
    assert record.finished == 3 and record.definition.settings["seed"] == 1 and not drafts()


@pytest.mark.parametrize("changes", [[], ["--seed", 1]])
def test_a_user_s_files_in_a_run_outlive_its_replacement(changes, both_folds, cli):
    mine = [
        "models/run/notes.md",
        "models/run/fold0/a.png",
        "models/run/fold1/b.png",
        "oof/run/c.csv",
    ]
    for path in mine:
        Path(path).write_text("mine")
    Path("oof/run/fold0.csv").write_text("mine")
    assert "kept as" in cli(*both_folds, "--fold", 0, *changes, "--overwrite").err
    found = {file.as_posix() for file, content in visible().items() if content == b"mine"}
    if changes:  # fold 1 is gone, with the old settings
        mine[2] = "models/run/kept/fold1/b.png"
    assert found == {*mine, "oof/run/kept/fold0.csv"}
    cli(*both_folds, *changes)
    assert list_runs().complete.tolist() == [True]


def test_another_tool_s_run_is_not_overwritten(training, cli):
    Path("models/run").mkdir(parents=True)
    Path("models/run/run.json").write_text('{"lr": 0.1}')
    before = visible()
    assert "is not a run" in cli(*training, "--overwrite", ok=False).err
    assert visible() == before
