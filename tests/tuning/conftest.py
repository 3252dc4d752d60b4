from pathlib import Path

import pytest
import tiny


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
