"""What an earlier release stored. The files in stored/ are never written again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from phrasematch import Matcher, config
from phrasematch.training.defaults import resolve

STORED = Path(__file__).parent / "stored"
ADDED_IN_FORMAT_2 = ("wording_clues", "attention_links")


def as_format_1(record):
    content = json.loads(record.read_text())
    for name in ADDED_IN_FORMAT_2:
        assert content["settings"].pop(name) is False
    del content["teaching"]
    record.write_text(json.dumps({**content, "format": 1}))


@pytest.fixture
def earlier(cli, monkeypatch):
    """Run a command with the presets of format 1."""

    def run(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(config, "PRESET_FOLDER", config.FORMER_PRESETS)
            cli(*arguments)

    return run


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_an_earlier_model_gives_the_scores_that_it_gave(name):
    rows = pd.read_csv(STORED / f"{name}.csv")
    found = Matcher.load(STORED / name).predict(rows)
    np.testing.assert_allclose(found, rows.prediction, atol=1e-5)


def test_a_model_of_format_1_can_teach(cli):
    shutil.copytree(STORED / "format-1", "models/old")
    cli("distill", "old", "--fold", 0, "--student", "pruned", "--epochs", 1, "--made-pairs", 0)
    assert Path("oof/old-student/fold0.csv").exists()


def test_a_run_goes_on_with_the_preset_that_it_began_with(cli, earlier, training):
    record = Path("models/run/run.json")
    earlier(*training)
    as_format_1(record)
    before = record.read_text()
    assert "earlier preset" in cli(*training, "--fold", 1).out
    cli(*training, "--fold", 1, "--overwrite")
    assert record.read_text() == before and Path("models/run/fold0").exists()
    assert not json.loads(Path("models/run/fold1/fold.json").read_text())["wording_clues"]
    assert "other settings" in cli(*training, "--wording-clues", ok=False).err

    cli(*training, "--fold", "all", "--overwrite")  # nothing of the earlier run remains
    assert json.loads(record.read_text())["settings"]["wording_clues"]


def test_a_study_goes_on_with_the_preset_that_it_began_with(cli, earlier, training):
    tuning = ["tune", *training[1:], "--trials"]
    earlier(*tuning, 1)
    assert "earlier preset" in cli(*tuning, 2).out
    assert not resolve("studies/run/best.toml", {})[0].wording_clues


@pytest.mark.parametrize(("heading", "rate"), [("format = 1", 3e-4), ("", None)])
def test_a_config_file_of_format_1_keeps_its_meaning(heading, rate):
    Path("mine.toml").write_text(f"{heading}\nepochs = 2\n")
    found, present = resolve("mine.toml", {"device": "cpu"})[0], resolve("minilm-l6", {})[0]
    assert found.learning_rate == (rate or present.learning_rate)
    assert found.wording_clues == (rate is None)
