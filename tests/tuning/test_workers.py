"""Real workers on real databases, racing and killed."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import optuna
import pandas as pd
import pytest
import torch
from heartbeats import stop_heartbeats
from waiting import SECONDS, free_port, read_until

from phrasematch.tuning.objective import TrialObjective

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals"),
]

PASSWORD, IN_URL = "hunter@2/x", "hunter%402%2Fx"


def table(folder="studies/tiny"):
    return pd.read_csv(Path(folder, "trials.csv"))


@pytest.fixture
def postgres(needs):
    """The URL of a new server on loopback, which asks for the password."""
    found = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    needs(any(found), "PostgreSQL")
    programs, port = Path(next(filter(None, found))).resolve().parent, free_port()
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "me", "-A", "scram-sha-256", "--pwfile", "password", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k '' -F"
        run("pg_ctl", "start", "--wait", "-l", "log", "-o", options)
        yield f"postgresql://me:{IN_URL}@127.0.0.1:{port}/postgres"
        run("pg_ctl", "stop", "-m", "immediate")


@pytest.mark.sweep  # it waits out the real grace period
def test_two_machines_share_postgresql_and_one_is_killed(postgres, cli, fork, tuning, monkeypatch):
    command = [*tuning, 5, "--epochs", 6, "--storage", postgres]
    root, workers = Path.cwd(), []
    for machine in ("doomed", "survivor"):
        shutil.copytree(root / "input", root / machine / "input")
        shutil.copy(root / "tiny.toml", root / machine)
        monkeypatch.chdir(root / machine)
        workers.append(fork(*command, "--no-pruning"))
    monkeypatch.chdir(root)
    doomed, survivor = workers

    first = read_until(doomed, "epoch 1 of")
    doomed.kill()
    url = postgres.replace(":", "+psycopg:", 1)
    study = optuna.load_study(study_name="tiny", storage=url)
    before = study.trials
    second = survivor.stdout.read()  # with the real grace period
    assert survivor.wait() == 0 and second.count("is run again") == 1

    after = study.trials
    assert sorted(trial.state.name for trial in after) == ["COMPLETE"] * 5 + ["FAIL"]
    assert all(old in after for old in before if old.state.is_finished())
    assert len({trial.params["learning_rate"] for trial in after}) == 5
    complete = [trial.number for trial in after if trial.value is not None]
    assert all((first + second).count(f"trial {number}: Pearson") == 1 for number in complete)
    values = sorted(trial.value for trial in after if trial.value is not None)
    assert sorted(table("survivor/studies/tiny").value) == pytest.approx(values)

    joined = cli(*command, "--no-pruning", "--trials", 6).out
    assert table().state.tolist() == ["COMPLETE"] * 6
    cli(*command, "--trials", 1, "--overwrite")
    assert len(table()) == 1 and optuna.get_all_study_names(url) == ["tiny"]
    cli("report")
    wrong = cli(*command, "--storage", postgres.replace("hunter", "hunter-"), ok=False).err
    assert "password authentication failed" in wrong
    assert "hunter" not in first + second + joined + wrong
    assert not [f for f in root.rglob("*") if f.is_file() and b"hunter" in f.read_bytes()]


@pytest.mark.sweep
def test_workers_with_one_s_own_loss_and_the_dashboard_share_the_embedded_storage(fork, tuning):
    Path("mine.py").write_text(
        "def cubed(scores, labels):\n    return (scores - labels).abs() ** 3"
    )
    search = fork(*tuning, 5, "--workers", 2, "--seeds", 2, "--loss", "mine.cubed")
    output = read_until(search, "To watch it: ")
    program, url = output.split("To watch it: ")[1].split()
    port = free_port()
    command = [Path(sys.executable).with_name(program), url, "--port", str(port), "--quiet"]
    fetch, seen = build_opener(ProxyHandler({})).open, set()
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as dashboard:
        try:
            deadline = time.monotonic() + SECONDS
            while search.poll() is None:
                assert time.monotonic() < deadline
                time.sleep(0.5)
                try:
                    detail = json.load(fetch(f"http://127.0.0.1:{port}/api/studies/1"))
                except OSError:
                    assert not seen  # once it is up, it answers every time
                else:
                    seen |= {trial["state"] for trial in detail["trials"]} | {"up"}
        finally:
            dashboard.kill()
    output += search.stdout.read()
    assert search.wait() == 0 and "between seeds" in output, output
    assert "Complete" in seen
    trials = table()
    assert len(trials) == 5 and set(trials.state) <= {"COMPLETE", "PRUNED"}
    assert not trials.duplicated(["params_learning_rate", "params_warmup"]).any()


@pytest.mark.parametrize(
    ("number", "left"),
    [
        ("SIGKILL", ["RUNNING"]),
        pytest.param("SIGINT", ["FAIL", "WAITING"], marks=pytest.mark.sweep),
    ],
)
@pytest.mark.sweep
def test_an_interrupted_search_ends_as_an_unbroken_one(number, left, cli, fork, tuning):
    command = [*tuning, 3, "--epochs", 4, "--fold", "0,1", "--no-pruning", "--overwrite"]
    search = fork(*command)
    output = read_until(search, "trial 1, fold 1: epoch 1")
    search.send_signal(getattr(signal, number))
    assert "Traceback" not in output + search.stdout.read()
    search.wait()
    study = optuna.load_study(study_name="tiny", storage="sqlite:///studies/tiny/study.db")
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", *left]

    stop_heartbeats("studies/tiny/study.db")
    resumed = cli(*command).out
    assert "trial 1 was interrupted, and is run again as trial 2" in resumed
    assert "trial 2, fold 1" in resumed and "trial 2, fold 0" not in resumed
    assert table().number.tolist() == [0, 2, 3]
    cli(*command, "--name", "unbroken")
    kept = "^(value|state|params_)"
    assert table().filter(regex=kept).equals(table("studies/unbroken").filter(regex=kept))


def test_a_trial_that_keeps_being_killed_is_given_up(cli, tuning, untrained, monkeypatch):
    monkeypatch.setattr("phrasematch.tuning.storage.GRACE_SECONDS", 1)
    cli(*tuning, 1)
    study = optuna.load_study(study_name="tiny", storage="sqlite:///studies/tiny/study.db")
    study.ask().set_user_attr("kills", 3)  # running, with no worker and not one heartbeat
    assert "killed 3 times" in cli(*tuning, 3).out
    assert table().state.tolist() == ["COMPLETE", "FAIL", "COMPLETE"]


def test_interruptions_are_not_counted_as_kills(cli, tuning, untrained, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(TrialObjective, "_fold", interrupt)
        for _ in range(4):
            cli(*tuning, 2, ok=False)
    assert table().state.tolist() == ["WAITING"]
    output = cli(*tuning, 2).out
    assert "trial 4: the settings as given" in output and "trial 0" not in output
    assert table().state.tolist() == ["COMPLETE"] * 2


def test_a_worker_that_was_taken_for_dead_goes_on(cli, tuning, monkeypatch):
    def asleep(objective, job, fold, progress):
        if progress.trial.number == 0:
            progress.trial.study.tell(0, state=optuna.trial.TrialState.FAIL)
        return job.config.warmup

    monkeypatch.setattr(TrialObjective, "_fold", asleep)
    assert "silent for too long" in cli(*tuning, 2).out
    assert table().state.tolist() == ["COMPLETE"] * 2


def test_a_study_with_a_live_worker_is_not_replaced(cli, tuning, untrained):
    cli(*tuning, 1)
    study = optuna.load_study(study_name="tiny", storage="sqlite:///studies/tiny/study.db")
    study.ask()
    assert "running workers" in cli(*tuning, 1, "--overwrite", "--timeout", 1, ok=False).err


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_each_gpu_gets_a_worker(cli, tuning):
    cli(*tuning, 6, "--device", "cuda", "--epochs", 20, "--no-pruning")
    trials = table()
    assert (trials.datetime_start[1:].to_numpy() < trials.datetime_complete[:-1].to_numpy()).any()
