import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from phrasematch import Matcher, PhraseMatchError
from phrasematch.runtime import hardware
from phrasematch.runtime.faults import memory_advice


def test_threads_follow_the_cores_that_are_available(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib takes it as it takes a container's quota
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", (chosen := []).append)
    hardware.set_up("cpu", "fp32", 0)
    assert chosen == [1]


@pytest.mark.parametrize(("major", "best"), [(6, "fp32"), (7, "fp16"), (8, "bf16"), (9, "bf16")])
def test_a_card_s_generation_decides_its_precision(major, best, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (major, 0))
    assert hardware.native_precisions(torch.device("cuda"))[0] == best


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="reads Linux's CPU flags")
def test_a_cpu_gets_bf16_only_if_it_has_the_instructions():
    native = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    assert hardware.set_up("cpu", "auto", 1).precision == ("bf16" if native else "fp32")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_a_missing_device_is_refused():
    with pytest.raises(PhraseMatchError, match="--device cpu"):
        hardware.choose_device("cuda")


@pytest.mark.skipif(sys.platform == "win32", reason="stands in for nvidia-smi with a script")
@pytest.mark.parametrize(
    ("answer", "cuda", "words"),
    [
        (
            "echo 'NVIDIA T4, 550.1'",
            None,
            "built without CUDA, and cannot use the NVIDIA T4. Install",
        ),
        (
            "echo 'NVIDIA T4, 550.1'",
            "13.0",
            "(550.1) is too old for this torch's CUDA 13.0. Update",
        ),
        ("echo 'NVIDIA T4, 550.1'", "12.8", "Check CUDA_VISIBLE_DEVICES"),
        ("echo 'Driver/library version mismatch'; exit 18", "13.0", "Restart"),
        ("echo 'No devices were found'; exit 6", None, None),
    ],
)
def test_a_card_that_is_not_used_gets_one_line(answer, cuda, words, monkeypatch, caplog):
    Path("nvidia-smi").write_text(f"#!/bin/sh\n{answer}\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    for kind in (torch.cuda, torch.backends.mps):
        monkeypatch.setattr(kind, "is_available", lambda: False)
    assert hardware.choose_device("auto").type == "cpu"
    assert [words in line and "\n" not in line for line in caplog.messages] == [True] * bool(words)
    with pytest.raises(PhraseMatchError) as refusal:
        hardware.choose_device("cuda")
    assert (words or "finds no cuda device") in str(refusal.value)

    caplog.clear()
    hardware.choose_device("cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    hardware.choose_device("auto")
    assert not caplog.messages


def test_running_out_of_memory_gives_the_remedy():
    with pytest.raises(PhraseMatchError, match="Use less"), memory_advice("Use less."):
        torch.empty(2**60, dtype=torch.uint8)


MPS = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs MPS")


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "deberta-v3"])
@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("cpu", "bf16"),
        ("cpu", "fp16"),
        pytest.param("cuda", "auto", marks=pytest.mark.gpu),
        pytest.param("cuda", "fp16", marks=pytest.mark.gpu),
        pytest.param("mps", "auto", marks=MPS),
    ],
)
def test_a_device_trains_a_model_that_any_cpu_can_run(
    family, device, precision, cli, training, backbone
):
    flags = ["--device", device, "--precision", precision, "--backbone", backbone(family)]
    cli(*training, *flags, "--epochs", 6, "--awp", 0.002, "--fgm", 0.01, "--ema", 0.9)
    oof = pd.read_csv("oof/run/fold0.csv")
    assert oof.score.corr(oof.prediction) > 0.8
    scores = Matcher.load("run", device="cpu").predict(oof)
    assert scores.tolist() == pytest.approx(oof.prediction.tolist(), abs=1e-3)


@pytest.mark.parametrize(
    ("device", "precision", "version", "fused"),
    [
        ("mps", "fp16", "2.9.1", False),
        ("mps", "fp16", "2.13.0", True),
        ("mps", "fp32", "2.9.1", True),
        ("cuda", "fp16", "2.9.1", True),
    ],
)
def test_adamw_is_fused_wherever_torch_can(device, precision, version, fused, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    assert hardware.Hardware(torch.device(device), precision).fuses_optimizer == fused
