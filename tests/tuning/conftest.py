from pathlib import Path

import pytest
import tiny

from phrasematch.tuning.objective import TrialObjective


@pytest.fixture
def tuning(backbone):
    """A short search, which lacks only its number of trials."""
    Path("input").mkdir()
    tiny.pairs().to_csv("input/train.csv", index=False)
    Path("tiny.toml").write_text(
        f"backbone = '{backbone()}'\nepochs = 2\nbatch_tokens = 96\n"
        "learning_rate = 3e-3\nhead_learning_rate = 3e-3\n"
    )
    return ["tune", "--config", "tiny.toml", "--device", "cpu", "--precision", "fp32", "--trials"]


@pytest.fixture
def untrained(monkeypatch):
    """A trial's score follows from its settings, with no training."""

    def fold(_, job, __, progress):
        progress.share = 1.0
        return job.config.warmup

    monkeypatch.setattr(TrialObjective, "_fold", fold)
