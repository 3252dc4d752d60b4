from pathlib import Path

import pandas as pd
import pytest
import torch

from phrasematch import Matcher, PhraseMatchError, hardware
from phrasematch.cores import available_cores
from phrasematch.faults import memory_advice


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": "50000 100000"}, True),
        ({"cpu.max": "max 100000"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_threads_follow_a_container_s_quota(files, limited):
    free = available_cores(Path())
    Path("cpu").mkdir()
    for name, content in files.items():
        Path(name).write_text(content)
    assert available_cores(Path()) == (1 if limited else free)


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


def test_running_out_of_memory_gives_the_remedy():
    with pytest.raises(PhraseMatchError, match="Use less"), memory_advice("Use less."):
        torch.empty(2**60, dtype=torch.uint8)


CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
MPS = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs MPS")


@pytest.mark.parametrize("family", ["bert", "deberta-v3"])
@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("cpu", "bf16"),
        ("cpu", "fp16"),
        pytest.param("cuda", "auto", marks=CUDA),
        pytest.param("cuda", "fp16", marks=CUDA),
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
