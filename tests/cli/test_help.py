"""What the command line answers before it does any work."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from phrasematch.config import Config, preset_names
from phrasematch.report.presets import MEASUREMENTS

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        ("--help", 0, "--learning-rate"),
        ("--fold 0 --warmup 10", 1, "less than 1"),
        pytest.param(
            "--fold 0 --name caf\udce9",
            2,
            "'caf?' is not UTF-8",
            marks=pytest.mark.skipif(os.name == "nt", reason="its arguments are not bytes"),
            id="latin-1",
        ),
    ],
)
def test_help_and_mistakes_are_answered_without_torch(arguments, code, text):
    command = [sys.executable, "-X", "importtime", ROOT / "train.py", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == code and text in done.stdout + done.stderr
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "phrasematch.config" in imported and not imported & {"torch", "transformers", "pandas"}


def settings_in(text):
    flags = re.findall(r"^  --([a-z-]+)", text, re.M)
    return {flag.replace("-", "_") for flag in flags} & set(Config.model_fields)


@pytest.mark.parametrize("command", ["train", "tune"])
def test_help_shows_ten_settings_and_says_where_the_rest_are(command, cli):
    short = cli(command, "--help").out
    assert len(settings_in(short)) == 10 and "docs/settings.md" in short
    assert f"There are {len(Config.model_fields) - 10} more" in short and "--help-all" in short
    assert settings_in(cli(command, "--help-all").out) == set(Config.model_fields)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --fold 0 --epoch 3", "Did you mean --epochs?"),
        ("train --fold 0 --layer-decai 1", "Did you mean --layer-decay?"),
        ("train --fold 0 --lr 1e-5", "Here that is --learning-rate."),
        ("train --fold 0 --batch-size=16", "Here that is --batch-tokens. It counts tokens"),
        ("train --fold 0 --import missing.py", "no file missing.py"),
        ("train --fold 0 --loss l1", "bce"),
        ("note run caf\udce9", "is not UTF-8"),
        ("search parts --anchor=\udcff", "is not UTF-8"),
    ],
    ids=ascii,
)
def test_a_wrong_argument_gets_its_remedy(arguments, message, cli):
    assert message in cli(*arguments.split(), ok=False).err


def test_presets_gives_each_its_figures_or_says_that_it_is_unmeasured(cli):
    measured = pd.read_csv(MEASUREMENTS)
    assert set(measured.name) < set(preset_names()) and measured.hardware.notna().all()
    lines = [line.split() for line in cli("presets").out.split("\n\n")[0].splitlines()[1:]]
    expected = [[row.name, f"{row.pearson:.3f}"] for row in measured.itertuples()]
    expected += [[name, "unmeasured"] for name in set(preset_names()) - set(measured.name)]
    assert sorted(cells[:2] for cells in lines) == sorted(expected)
    assert lines[0][0] == measured.name[measured.pearson.idxmax()]
    listed = json.loads(cli("presets", "--json").out)
    assert {row["name"] for row in listed if row["pearson"]} == set(measured.name)
