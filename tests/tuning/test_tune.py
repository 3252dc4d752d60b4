import gc
import json
import shlex
import shutil
import sqlite3
import weakref
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import optuna
import pandas as pd
import pytest
import torch
from scipy import stats

from phrasematch import PhraseMatchError, list_runs, read_oof, remove, tune
from phrasematch.features.tokens import GroupTokenizer
from phrasematch.model.network import Network
from phrasematch.store.studies import StudyFolder
from phrasematch.tuning.objective import TrialObjective

STUDY = Path("studies/tiny")
STORED = Path(__file__).parents[1] / "stored"


def table(name="tiny"):
    return pd.read_csv(f"studies/{name}/trials.csv")


def results(name):
    return table(name).filter(regex="^(number|value|state|params_)")


@pytest.mark.slow
def test_a_search_from_its_first_trial_to_the_trained_winner(cli, tuning):
    output = cli(*tuning, 10, "--loss", "bce").out
    trials = table()
    assert trials.number.tolist() == list(range(10))
    assert set(trials.state) == {"COMPLETE", "PRUNED"} and trials.state[0] == "COMPLETE"
    assert (trials.params_learning_rate[0], trials.params_batch_tokens[0]) == (3e-3, 96)
    assert "params_loss" not in trials and "Held fixed by flags: loss" in output
    assert "optimistic" in output and "Pruning saved" in output
    assert ("--confirm" in output) != ("Best: trial 0," in output)
    assert not Path("models").exists() and not list(STUDY.rglob("*.safetensors"))

    best = trials[trials.state == "COMPLETE"].value.max()
    command = shlex.split(output.split("To train it: ")[1])
    machine = ["--device", "cpu", "--precision", "fp32"]
    cli(*command[1:], "--fold", 0, *machine)
    cli("train", "--fold", 0, "--config", "tiny.toml", "--loss", "bce", *machine)
    scores = list_runs().set_index("name").pearson
    assert scores[command[command.index("--name") + 1]] == pytest.approx(best, abs=1e-12)
    assert scores["tiny"] == pytest.approx(trials.value[0], abs=1e-12)

    assert "trial 9:" not in cli(*tuning, 10, "--loss", "bce").out
    assert table().equals(trials)


@pytest.mark.slow
@pytest.mark.sweep
def test_a_resumed_study_repeats_nothing_and_ends_as_an_unbroken_one(cli, tuning, untrained):
    for total in (3, 9):
        cli(*tuning, total, "--epochs", 1)
    cli(*tuning, 9, "--epochs", 1, "--name", "unbroken")
    assert results("tiny").equals(results("unbroken"))
    assert not table().duplicated(["params_learning_rate", "params_warmup"]).any()


@pytest.mark.slow
def test_the_pruners_steps_rise_through_the_folds_whatever_the_batches(cli, tuning):
    Path("space.toml").write_text("epochs = [1, 2, 4]\nbatch_tokens = [48, 96, 4000]")
    cli(*tuning, 4, "--fold", "0,2", "--space", "space.toml", "--no-pruning")
    trials = optuna.load_study(study_name="tiny", storage=f"sqlite:///{STUDY}/study.db").trials
    for trial in trials:
        assert sorted(trial.intermediate_values) == [2, 9, 18]
        first, second = trial.user_attrs["folds"]["scores"]
        assert trial.intermediate_values[9] == first
        assert trial.value == pytest.approx((first + second) / 2)


@pytest.mark.slow
def test_a_trial_that_starts_well_is_pruned_after_its_first_fold(cli, tuning, monkeypatch):
    # Scores within a fold are made equal, so that only a whole fold's can tell trials apart.
    monkeypatch.setattr("phrasematch.training.fold.HeldOut.quick_pearson", lambda *_: 0.5)
    Path("space.toml").write_text("epochs = [1, 6]")
    Path("tiny.toml").write_text(Path("tiny.toml").read_text().replace("epochs = 2", "epochs = 6"))
    output = cli(*tuning, 5, "--fold", "0,1", "--space", "space.toml").out
    assert table().state.tolist() == ["COMPLETE", "PRUNED"]
    assert table().user_attrs_share.tolist() == [1, 0.5]
    assert "only 2 different trials" in output


@pytest.mark.slow
def test_trials_that_diverge_or_run_out_of_memory_are_recorded(cli, tuning, monkeypatch):
    forward = Network.forward

    def greedy(network, batch, *rest):
        if network.training and batch.inputs.ids.numel() > 200:
            torch.empty(2**55)
        return forward(network, batch, *rest)

    monkeypatch.setattr(Network, "forward", greedy)
    Path("space.toml").write_text("learning_rate = [3e-3, 1e30]\nbatch_tokens = [96, 400]")
    cli(*tuning, 4, "--space", "space.toml")
    outcomes = table().set_index(["params_batch_tokens", "params_learning_rate"])
    assert outcomes.user_attrs_failure.fillna(outcomes.state).to_dict() == {
        (96, 3e-3): "COMPLETE",
        (96, 1e30): "diverged",
        (400, 3e-3): "out of memory",
        (400, 1e30): "out of memory",
    }
    failing = [*tuning, 2, "--name", "failing", "--batch-tokens", 400]
    assert "no trial is complete" in cli(*failing, ok=False).err
    assert table("failing").state.tolist() == ["FAIL", "FAIL"]
    cli("report")


@pytest.mark.slow
def test_tokens_are_prepared_once_and_no_network_outlives_its_trial(cli, tuning, monkeypatch):
    tokenized, networks, alive = [], weakref.WeakSet(), []
    tokenize, build = GroupTokenizer.__call__, Network.__init__

    def counted(network, *arguments):
        alive.append(len(networks))
        networks.add(network)
        build(network, *arguments)

    monkeypatch.setattr(GroupTokenizer, "__call__", lambda *a: tokenized.append(1) or tokenize(*a))
    monkeypatch.setattr(Network, "__init__", counted)
    gc.disable()  # so that only the search's own clearing counts
    try:
        cli(*tuning, 5, "--ema", 0.9, "--fgm", 0.01, "--gradient-checkpointing")
    finally:
        gc.enable()
    assert len(tokenized) == 2  # the training rows, and the held-out ones
    assert alive[2:] == [0] * 4 and "PRUNED" in set(table().state)


@pytest.mark.slow
def test_the_time_limit_stops_a_trial_which_then_waits(cli, tuning):
    Path("space.toml").write_text("epochs = [2, 3000]")
    clock = iter(range(10**6))
    with pytest.MonkeyPatch.context() as patch:
        for module in ("tune", "search", "objective"):  # a second passes whenever it is read
            patch.setattr(f"phrasematch.tuning.{module}.time", _Clock(clock))
        output = cli(*tuning, 2, "--space", "space.toml", "--timeout", 100, "--confirm").out
    assert "time is up after 1 of 2" in output and "Nothing is confirmed" in output
    assert table().state.tolist() == ["COMPLETE", "WAITING"]
    assert "epochs = 2\n" in (STUDY / "best.toml").read_text()


class _Clock:
    def __init__(self, ticks):
        self.time = self.perf_counter = lambda: next(ticks)


@pytest.mark.slow
def test_the_winner_is_confirmed_on_other_folds_over_seeds(cli, tuning):
    Path("space.toml").write_text("epochs = [2, 4]")
    command = [*tuning, 2, "--space", "space.toml", "--no-pruning", "--seeds", 2]
    output = cli(*command, "--confirm", "1,3").out
    assert "On folds 1, 3, which the search never scored" in output and "between seeds" in output
    result = StudyFolder.named("tiny").confirmation()
    assert result.trial == 1 and result.interval[0] < result.difference < result.interval[1]
    assert result.difference == pytest.approx((sum(result.winner) - sum(result.base)) / 2)
    runs = list(STUDY.glob("confirmation/models/[!.]*"))
    assert len(runs) == 4 and result.noise > 0
    assert not list(STUDY.rglob("*.safetensors"))

    for fold in (1, 3):
        flags = ["--seed", 1, "--name", "check", "--device", "cpu", "--precision", "fp32"]
        cli("train", "--fold", fold, "--config", STUDY / "best.toml", *flags)
    rows = read_oof("check")
    assert result.winner[1] == pytest.approx(stats.pearsonr(rows.score, rows.prediction)[0])
    again = cli(*command).out
    assert "On fold 1," in again and "Confirming" not in again


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("0", "--trials is 0"),
        ("2 --timeout -1", "--timeout is -1"),
        ("2 --workers 0", "--workers is 0"),
        ("2 --fold full", "no fold full"),
        ("2 --fold all --confirm", "no fold is left"),
        ("2 --confirm 0", "does not score: 1, 2, 3, 4"),
        ("2 --name ../up", "cannot name a study"),
        ("2 --space none.toml", "not a file"),
        ("2 --space epochs.toml --epochs 1", "fix every setting"),
        ("2 --space backbones.toml", "does not exist"),
        ("2 --storage redis://me:hunter2@db", "must read postgresql"),
        ("2 postgresql://me:hunter2@db/x", "unrecognized"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_made(flags, cause, cli, tuning, backbone):
    Path("epochs.toml").write_text("epochs = [1, 2]")
    Path("backbones.toml").write_text(f"backbone = ['{backbone()}', './missing']")
    error = cli(*tuning, *flags.split(), ok=False).err
    assert cause in error and "hunter2" not in error
    assert not Path("studies").exists()


@pytest.mark.slow
def test_a_study_is_replaced_only_when_asked(cli, tuning, untrained):
    cli(*tuning, 1)
    before = table()
    error = cli(*tuning, 2, "--epochs", 1, "--dropout", 0.1, "--fold", 1, ok=False).err
    for difference in ("epochs: was 2, now 1", "space of dropout", "--fold: was [0], now [1]"):
        assert difference in error
    assert "data:" in cli(*tuning, 2, "--folds", 4, ok=False).err
    assert "--storage that it had" in cli(*tuning, 2, "--storage", "sqlite:///b.db", ok=False).err
    assert table().equals(before)

    Path("studies/mine").mkdir()
    Path("studies/mine/best.toml").write_text("epochs = 3")
    assert "another search" in cli(*tuning, 1, "--name", "mine", ok=False).err

    (STUDY / "study.json").write_text("{")
    cli(*tuning, 1, "--threads", 1)
    assert table().equals(before) and StudyFolder.named("tiny").record().best
    for _ in range(2):
        assert "trial 0: Pearson" in cli(*tuning, 1, "--epochs", 1, "--overwrite").out
    assert "epochs = 1" in (STUDY / "best.toml").read_text()


def test_a_study_notices_that_its_ratings_changed(cli, tuning, untrained):
    Path("space.toml").write_text("rating_weight = [0.0, 0.1]")
    pairs = pd.read_csv("input/train.csv", dtype=str)
    pairs.assign(rating=pairs.score).to_csv("input/train.csv")
    cli(*tuning, 1, "--space", "space.toml", "--epochs", 1)
    pairs.assign(rating=pairs.context).to_csv("input/train.csv")
    assert "other ratings" in cli(*tuning, 2, "--space", "space.toml", "--epochs", 1, ok=False).err


@pytest.mark.slow
def test_an_interrupted_confirmation_does_not_cost_an_overwriting_search(cli, tuning, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    command = [*tuning, 1, "--seeds", 2, "--overwrite"]
    with monkeypatch.context() as patch:
        patch.setattr("phrasematch.training.fold.NetworkFold.train", interrupt)
        assert "resumes" in cli(*command, ok=False).err
    resumed = cli(*command).out
    assert "between seeds" in resumed and "trial 0: Pearson" not in resumed


@pytest.mark.slow
def test_a_winner_that_lost_its_confirmation_is_not_recommended(cli, tuning, monkeypatch):
    Path("space.toml").write_text("epochs = [1, 3]")
    command = [*tuning, 3, "--space", "space.toml", "--no-pruning"]
    with monkeypatch.context() as patch:  # on the searched fold, the shortest training is lucky
        patch.setattr(TrialObjective, "_fold", lambda _, job, *__: 1 / job.config.epochs)
        assert "with --confirm" in cli(*command).out
    assert "epochs = 1" in (STUDY / "best.toml").read_text()
    for flags in (["--confirm"], []):
        out = cli(*command, *flags).out
        assert "lost its confirmation" in out and "--name tiny-trial0" in out
        assert "epochs = 2" in (STUDY / "best.toml").read_text()


@pytest.mark.slow
def test_a_later_format_a_foreign_study_and_a_damaged_file_are_refused(cli, tuning, untrained):
    optuna.create_study(study_name="tiny", storage="sqlite:///theirs.db").ask()
    foreign = [*tuning, 1, "--storage", "sqlite:///theirs.db", "--overwrite"]
    assert "another program's study" in cli(*foreign, ok=False).err
    cli(*tuning, 1)
    study = optuna.load_study(study_name="tiny", storage=f"sqlite:///{STUDY}/study.db")
    study.set_user_attr("phrasematch", {**study.user_attrs["phrasematch"], "format": 99})
    assert "Upgrade" in cli(*tuning, 1, "--overwrite", ok=False).err
    record = STUDY / "study.json"
    record.write_text(json.dumps({**json.loads(record.read_text()), "format": 99}))
    assert "Upgrade" in cli("report", "tiny", ok=False).err
    with sqlite3.connect("theirs.db") as old:
        old.execute("UPDATE alembic_version SET version_num = 'v2.4.0.a'")
    assert "optuna storage upgrade" in cli(*foreign, ok=False).err
    Path("cut.db").write_text("not a database" * 100)
    assert "not a database" in cli(*tuning, 1, "--storage", "sqlite:///cut.db", ok=False).err


@pytest.mark.slow
def test_a_study_opens_in_an_odd_folder_and_without_a_newer_setting(cli, tuning, untrained):
    assert "trial 0 is itself the winner" in cli(*tuning, 1, "--confirm").out
    study = optuna.load_study(study_name="tiny", storage=f"sqlite:///{STUDY}/study.db")
    mark = study.user_attrs["phrasematch"]
    del mark["settings"]["fgm"]
    study.set_user_attr("phrasematch", mark)
    odd = Path.cwd().with_name(f"{Path.cwd().name} {{100%41}} é?")
    shutil.copytree(".", odd)
    with chdir(odd):
        assert "trial 0:" not in cli(*tuning, 2).out
        assert len(table()) == 2


def test_a_reader_does_not_block_the_search(tuning, untrained):
    settings = {"config": "tiny.toml", "device": "cpu", "epochs": 1}
    tune(1, **settings)
    reader = sqlite3.connect(STUDY / "study.db")
    reader.execute("BEGIN")
    assert reader.execute("SELECT count(*) FROM trials").fetchone() == (1,)
    assert tune(2, **settings).samefile(STUDY / "best.toml")
    assert len(table()) == 2
    reader.close()


def test_a_spreadsheet_runs_nothing_in_the_table_of_trials(cli, tuning, untrained, backbone):
    for name in ("=1+1", "@two"):
        shutil.copytree(backbone(), name)
    Path("space.toml").write_text('backbone = ["=1+1", "@two"]')
    cli(*tuning, 3, "--space", "space.toml", "--name", "s")
    assert set(pd.read_csv("studies/s/trials.csv").params_backbone.dropna()) == {"'=1+1", "'@two"}


def test_annotated_results_are_kept_and_the_search_goes_on(cli, tuning, untrained):
    cli(*tuning, 1)
    edited = {}
    for name in ("trials.csv", "best.toml"):
        edited[name] = (STUDY / name).read_text().replace("96", "97")
        (STUDY / name).write_text(edited[name])
    assert "kept as" in cli(*tuning, 3).err
    assert len(table()) == 3
    remove("tiny")
    assert {file.name: file.read_text() for file in STUDY.glob("kept/*")} == edited
    assert [path.name for path in STUDY.iterdir()] == ["kept"]


def test_a_running_search_is_not_removed(cli, tuning, monkeypatch):
    def fold(*_):
        with pytest.raises(PhraseMatchError, match="running"):
            remove("tiny")
        return 0.5

    monkeypatch.setattr(TrialObjective, "_fold", fold)
    cli(*tuning, 1)
    assert table().value.tolist() == [0.5]


def test_a_fault_within_a_trial_is_not_taken_for_a_lost_heartbeat(tuning, monkeypatch):
    monkeypatch.setattr(TrialObjective, "_fold", lambda *_: int("a fault"))
    with pytest.raises(ValueError, match="a fault"):
        tune(1, config="tiny.toml", device="cpu")


def test_a_stored_study_with_retries_takes_optuna_s_numbers_and_keeps_its_confirmation(cli):
    """Both of its trials were interrupted once, and its files call them 0 and 1."""
    name = "study-1-retried"
    shutil.copytree(STORED / name, f"studies/{name}")
    shutil.copytree(STORED / "pretraining-1", "pretraining-1")
    folder = StudyFolder.named(name)
    before, scores = folder.confirmation(), table(name).value.tolist()
    command = ["tune", "--name", name, "--no-pruning", "--config", STORED / "config-2.toml"]
    assert ": Pearson" not in cli(*command, "--trials", 2).out
    assert table(name)[["number", "value"]].to_dict("list") == {"number": [1, 3], "value": scores}
    assert folder.confirmation() == replace(before, trial=3, base_trial=1)
    assert "trial 4: Pearson" in cli(*command, "--trials", 3).out
    assert not (folder.path / "kept").exists()


def test_a_stored_study_with_a_retry_and_its_own_loss_goes_on(cli, untrained):
    shutil.copytree(STORED / "study-2", "studies/study-2")
    shutil.copytree(STORED / "pretraining-1", "pretraining-1")
    assert StudyFolder.named("study-2").confirmation().base_trial == 1
    flags = ["--config", STORED / "config-2.toml", "--loss", "torch.nn.SmoothL1Loss(beta=0.1)"]
    cli("tune", "--name", "study-2", "--no-pruning", "--trials", 3, *flags)
    assert table("study-2").number.tolist() == [1, 2, 3]
