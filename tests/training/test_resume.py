"""Real processes, interrupted and racing."""

import re
import shlex
import signal
import sys
from pathlib import Path

import pytest
from waiting import wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals"),
]

CHECKPOINT = Path("models/run/fold0.checkpoint")
EVERYTHING = shlex.split(
    "--epochs 3 --batch-tokens 48 --accumulation 2 --attention-dropout 0.1 --awp 0.01 --fgm 0.05 "
    "--awp-every 3 --ema 0.9 --keep best --no-freeze-embeddings"
)


def losses(run):
    return re.findall(r'"loss": [\d.e-]+', Path(f"models/{run}/fold0.metrics.jsonl").read_text())


@pytest.mark.parametrize(
    ("number", "flags"),
    [
        ("SIGKILL", ["--checkpoint-seconds", 0]),
        ("SIGINT", ["--overwrite"]),
        pytest.param("SIGTERM", ["--precision", "fp16"], marks=pytest.mark.sweep),
    ],
)
def test_an_interrupted_fold_ends_as_an_unbroken_one(number, flags, cli, fork, training):
    command = [*training, *EVERYTHING, *flags]
    process = fork(*command)
    wait_for(CHECKPOINT, process)
    process.send_signal(getattr(signal, number))
    output, code = process.stdout.read(), process.wait()
    assert not Path("models/run/fold0").exists()
    if number != "SIGKILL":
        assert code == 130 and "resumes" in output and "Traceback" not in output
    assert "fold 0 unfinished" in cli("runs").out
    assert "seed: was 0, now 1" in cli(*training, *EVERYTHING, "--seed", 1, ok=False).err

    assert "resuming after step" in cli(*command).out
    cli(*command, "--name", "unbroken", "--checkpoint-seconds", 300)
    assert Path("oof/run/fold0.csv").read_text() == Path("oof/unbroken/fold0.csv").read_text()
    assert losses("run") == losses("unbroken")
    left = {path.name for path in Path("models/run").iterdir()}
    assert left == {"run.json", "fold0", "fold0.metrics.jsonl"}


def test_two_folds_train_at_once_and_the_same_fold_does_not(cli, fork, training):
    command = [*training, "--epochs", 6, "--folds", 2]
    process = fork(*command)
    wait_for(CHECKPOINT, process)
    process.send_signal(signal.SIGSTOP)  # it holds its fold for as long as this test needs

    for flags in ([], ["--overwrite"], ["--fold", 1, "--seed", 1, "--overwrite"]):
        assert "another process" in cli(*command, *flags, ok=False).err
    assert "fold 0 of run is being trained" in cli(*command, "--fold", "all", ok=False).err
    assert Path("oof/run/fold1.csv").exists()

    process.send_signal(signal.SIGCONT)
    assert process.wait() == 0
    assert cli(*command, "--fold", "all").out.count("skipped") == 2


def test_an_interrupted_overwrite_keeps_the_folds_that_it_finished(cli, fork, training):
    command = [*training, "--epochs", 6, "--folds", 2, "--fold", "all", "--overwrite"]
    process = fork(*command)
    wait_for(Path("oof/run/fold0.csv"), process)
    process.kill()
    process.wait()
    assert cli(*command).out.count("skipped") == 1
    assert "skipped" not in cli(*command).out


def test_without_checkpoints_none_is_written_and_the_metrics_are(cli, training, monkeypatch):
    monkeypatch.setattr("phrasematch.training.trainer.save_checkpoint", None)
    cli(*training, "--epochs", 1, "--no-checkpoints", "--checkpoint-seconds", 0)
    assert losses("run")


def test_a_damaged_checkpoint_names_the_remedy(cli, training):
    cli(*training, "--epochs", 1, "--fold", 1)
    CHECKPOINT.write_bytes(b"cut short")
    assert "Delete it" in cli(*training, "--epochs", 1, ok=False).err
