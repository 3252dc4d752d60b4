import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from phrasematch.model.network import Network
from phrasematch.runtime import atomic


@pytest.mark.slow
@pytest.mark.sweep
def test_a_full_or_read_only_disk_is_named_and_loses_nothing(stacked, backbone, namespace, cli):
    settings = ["--backbone", backbone(), "--epochs", "2", "--device", "cpu", "--name", "new"]
    # With the bytes that are left free: enough to fail early, and in the middle of a save.
    commands = [
        (["train", "--fold", "0", *settings], [0, 100_000, 500_000]),
        (["tune", "--trials", "1", *settings], [0, 60_000]),
        (["stack", "bert", "roberta", "--name", "second"], [0, 30_000]),
        (["predict", "stack"], [0]),
        (["report", "bert", "--output", "report.xlsx"], [4096]),
        (["kernel", "bert", "--owner", "ada", "--output", "bundle", "--no-wheels"], [100_000]),
    ]
    before = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
    script = Path(__file__).with_name("on_small_disk.py")
    command = [*namespace, sys.executable, script, json.dumps(commands)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr

    remedies = {"read-only": "a folder that you may write to", "full": "free some space"}
    for state, name, code, err in json.loads(Path("outcomes.json").read_text()):
        assert (code == 0) == (state == "sound") and remedies.get(state, "") in err, (name, err)
    assert all(("after" / file).read_bytes() == content for file, content in before.items())
    for command, _ in commands[:4]:
        cli(*command)
    results = ["oof/new/fold0.csv", "studies/new/best.toml", "oof/second/fold1.csv"]
    for file in [*results, "submissions/stack.csv"]:
        assert Path("after", file).read_bytes() == Path(file).read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["to", "forward"])
def test_a_gpu_out_of_memory_gets_a_remedy_and_no_blame_on_the_model(
    method, trained, backbone, cli, monkeypatch
):
    def refuse(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setattr(Network, method, refuse)
    err = cli("predict", "run", "--input", "input/train.csv", ok=False).err
    assert "out of memory" in err and "--device cpu" in err and "Copy it" not in err
    err = cli("train", "--fold", 0, "--backbone", backbone(), ok=False).err
    assert "out of memory" in err and "--gradient-checkpointing" in err


def test_a_folder_that_cannot_be_moved_in_leaves_the_old_one(monkeypatch):
    atomic.write_text(Path("model/weights"), "old")
    replace = Path.replace

    def refusing(source, target):
        if (source / "new").exists():
            raise PermissionError
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refusing)
    with pytest.raises(PermissionError), atomic.staged(Path("model")) as draft:
        atomic.write_text(draft / "new", "")
    assert [file.as_posix() for file in Path().glob("*/*")] == ["model/weights"]
