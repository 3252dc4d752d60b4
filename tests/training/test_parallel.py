"""Folds side by side, and one fold shared by several processes."""

import json
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from waiting import free_port, read_until, wait_for, wait_until

from phrasematch.config import Config
from phrasematch.runtime.distributed import World
from phrasematch.runtime.hardware import Hardware
from phrasematch.training import workers
from phrasematch.training.job import Job
from phrasematch.training.workers import environment

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")

LAUNCHERS = {
    "torchrun": "torch.distributed.run",
    "accelerate": "accelerate.commands.accelerate_cli",
}
TRAIN_PY = Path(__file__).parents[2] / "train.py"


def oof(run, fold=0, folder="."):
    return pd.read_csv(f"{folder}/oof/{run}/fold{fold}.csv", dtype={"id": str})


def losses(run):
    lines = Path(f"models/{run}/fold0.metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["loss"] for line in lines]


@given(st.lists(st.integers(1, 6), min_size=1, max_size=9), st.integers(1, 5))
def test_a_team_shares_out_every_sequence_once(lengths, size):
    step = [[(batch, row) for row in range(length)] for batch, length in enumerate(lengths)]
    shares = [World(rank, size).share(step) for rank in range(size)]
    assert all(batch for share in shares for batch in share)
    dealt = [sequence for share in shares for batch in share for sequence in batch]
    assert sorted(dealt) == [sequence for batch in step for sequence in batch]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "flags"),
    [
        # Batches of one sequence leave a process empty; with accumulation, the shares differ.
        ("torchrun", "--batch-tokens 48 --awp 0.01 --awp-every 3 --fgm 0.01 --ema 0.9 --keep best"),
        pytest.param(
            "accelerate",
            "--batch-tokens 128 --accumulation 3 --loss bce --no-freeze-embeddings",
            marks=pytest.mark.sweep,
        ),
        pytest.param(
            "torchrun", "--batch-tokens 128 --device cuda", marks=[pytest.mark.gpu, two_gpus]
        ),
    ],
)
@pytest.mark.sweep
def test_two_processes_make_the_updates_of_one(launcher, flags, cli, training):
    command = [*training, "--dropout", "0", *flags.split()]
    port = str(free_port())
    launch = {
        "torchrun": ["--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", port],
        "accelerate": ["launch", "--multi_gpu", "--num_processes=2", "--main_process_port", port],
    }[launcher]
    done = subprocess.run(
        [sys.executable, "-m", LAUNCHERS[launcher], *launch, TRAIN_PY, *command[1:]],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert "in each of 2 processes" in done.stdout and done.stdout.count("Saved:") == 1

    cli(*command, "--name", "alone")
    assert losses("run") == pytest.approx(losses("alone"), abs=1e-5)
    assert oof("run").id.tolist() == oof("alone").id.tolist()
    assert oof("run").prediction.tolist() == pytest.approx(oof("alone").prediction, abs=1e-4)
    together, alone = (load_file(f"models/{n}/fold0/model.safetensors") for n in ("run", "alone"))
    torch.testing.assert_close(together, alone, atol=2e-4, rtol=0)


@pytest.fixture
def nodes(fork, monkeypatch):
    """Two processes, each in a folder of its own, with the environment that a launcher gives."""

    def start(*commands):
        root, port, started = Path.cwd(), free_port(), []
        for rank, command in enumerate(commands):
            (root / f"node{rank}").mkdir(exist_ok=True)
            with monkeypatch.context() as patch:
                patch.chdir(root / f"node{rank}")
                place = {"RANK": rank, "WORLD_SIZE": 2, "MASTER_PORT": port}
                for name, value in {**place, "MASTER_ADDR": "127.0.0.1"}.items():
                    patch.setenv(name, str(value))
                started.append(fork(*command, "--input", root / "input"))
        return started

    return start


@pytest.mark.slow
@pytest.mark.sweep
def test_nodes_with_no_shared_disk_resume_after_a_kill_and_a_signal(nodes, cli, training):
    command = [*training, "--dropout", 0, "--epochs", 4, "--batch-tokens", 48, "--ema", 0.9]
    checkpoint = Path("node0/models/run/fold0.checkpoint")
    leader, other = nodes(command, command)
    wait_for(checkpoint, leader)
    other.kill()
    output = leader.stdout.read()
    assert leader.wait() == 1 and "another process" in output and "Traceback" not in output

    leader, other = nodes(command, command)
    read_until(leader, "epoch")
    other.send_signal(signal.SIGTERM)
    assert (leader.wait(), other.wait()) == (130, 130)

    leader, other = nodes(command, command)
    assert "resuming after step" in leader.stdout.read()
    assert (leader.wait(), other.wait()) == (0, 0)
    assert other.stdout.read() == "" and not list(Path("node1").iterdir())
    cli(*command)
    shared, alone = oof("run", folder="node0"), oof("run")
    assert shared.id.tolist() == alone.id.tolist()
    assert shared.prediction.tolist() == pytest.approx(alone.prediction, abs=1e-4)


@pytest.mark.slow
def test_nodes_that_differ_are_refused(nodes, training):
    for process in nodes(training, [*training, "--seed", 1]):
        assert "differ in their data or settings" in process.stdout.read()


@pytest.mark.slow
def test_processes_that_are_given_different_folds_train_alone(nodes, training):
    assert [process.wait() for process in nodes(training, [*training, "--fold", 1])] == [0, 0]
    assert set(oof("run", 0, "node0").fold) == {0} and set(oof("run", 1, "node1").fold) == {1}


@pytest.mark.slow
@pytest.mark.sweep
def test_folds_side_by_side_stop_with_their_parent_and_end_as_in_turn(cli, fork, training):
    command = [*training, "--fold", "all", "--folds", 2, "--epochs", 12, "--threads", 1]
    parent = fork(*command, "--workers", 2)
    # Not for both folds: on a busy machine one may end before the other has begun.
    wait_until(lambda: any(Path("models/run").glob("*.metrics.jsonl")))
    children = psutil.Process(parent.pid).children()
    assert sum("LokyProcess" in " ".join(child.cmdline()) for child in children) == 2
    parent.send_signal(signal.SIGKILL)
    for worker in children:
        with suppress(psutil.NoSuchProcess):
            wait_until(lambda worker=worker: worker.status() == psutil.STATUS_ZOMBIE)
    assert list(Path("models/run").glob("*.checkpoint"))

    assert "resuming after" in cli(*command, "--workers", 2).out
    assert "side by side" not in cli(*command, "--name", "in-turn").out
    for fold in range(2):
        assert oof("run", fold).equals(oof("in-turn", fold))


def test_workers_follow_the_gpus_the_cores_and_the_memory(training, backbone, monkeypatch):
    job = Job.read(None, None, None, None, {"backbone": backbone(), "epochs": 1000})
    cpu, cuda = Hardware(torch.device("cpu")), Hardware(torch.device("cuda"))
    need = workers.needed_memory(Config(backbone=backbone()))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    cards = [(8, 0), (6, 0), (7, 5)]  # the second is too old for this build
    monkeypatch.setattr(torch.cuda, "device_count", cards.__len__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", cards.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    for free, expected in ((9 * need, 4), (3 * need, 3), (need // 2, 1)):
        monkeypatch.setattr(workers, "free_memory", lambda free=free: free)
        assert workers.fold_workers(job, cpu) == expected
    monkeypatch.setattr(workers, "free_memory", lambda: 9 * need)
    assert workers.fold_workers(job, cuda) == 2
    assert workers.fold_workers(job.changed(threads=2), cpu) == 1
    assert workers.fold_workers(job.changed(epochs=2), cpu) == 1

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 6, 7")
    found = [environment(worker, workers.gpus(cuda), 1) for worker in range(3)]
    assert [variables["CUDA_VISIBLE_DEVICES"] for variables in found] == ["5", "7", "5"]


@pytest.mark.slow
@pytest.mark.gpu
@two_gpus
def test_each_gpu_trains_a_fold(cli, training):
    flags = ["--fold", "all", "--folds", 2, "--device", "cuda", "--epochs", 200]
    assert "Folds 0, 1 train side by side" in cli(*training, *flags).out
