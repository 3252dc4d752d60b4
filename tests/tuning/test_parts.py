"""A search takes the user's own parts, as `train` does."""

import shlex
from pathlib import Path

import pandas as pd
import pytest
from torch import nn

from phrasematch import PhraseMatchError, list_runs, tune
from phrasematch.store.studies import Definition, StudyFolder

pytestmark = pytest.mark.slow

MACHINE = {"device": "cpu", "precision": "fp32"}
IDEAS = """
import torch
from phrasematch import Head

class Narrow(Head):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(3 * width, 1)

    def forward(self, pairs):
        return 2 * self.linear(pairs.features)[..., 0]
"""


def trials():
    return pd.read_csv("studies/tiny/trials.csv")


@pytest.fixture
def ideas(tuning, forget_parts):
    """A head beside its space, in a folder that nothing imports from by itself."""
    Path("ideas").mkdir()
    Path("ideas/mine.py").write_text(IDEAS)
    Path("ideas/space.toml").write_text('head = ["mine.Narrow", "linear"]')
    return ["--space", "ideas/space.toml", "--no-pruning"]


def test_the_printed_command_trains_the_winner_with_one_s_own_head(
    cli, tuning, ideas, forget_parts
):
    Path("ideas/space.toml").write_text("warmup = [0.1, 0.2]")
    Path("ideas/run.toml").write_text(Path("tiny.toml").read_text() + 'head = "mine.Narrow"')
    flags = ["--config", "ideas/run.toml", "--name", "tiny"]
    output = cli(*tuning, 2, *ideas, *flags).out
    assert trials().state.tolist() == ["COMPLETE"] * 2
    forget_parts()
    command = shlex.split(output.split("To train it: ")[1])
    cli(*command[1:], "--fold", 0, "--device", "cpu", "--precision", "fp32")
    assert list_runs().pearson[0] == pytest.approx(trials().value.max(), abs=1e-6)


def test_a_searched_part_that_was_edited_is_not_mixed_in(cli, tuning, ideas, forget_parts):
    cli(*tuning, 3, *ideas, "--epochs", 1)
    assert set(trials().params_head.dropna()) == {"mine.Narrow", "linear"}
    assert trials().value.nunique() > 1
    forget_parts()
    Path("ideas/mine.py").write_text(IDEAS.replace("2 * ", "30 * "))
    error = cli(*tuning, 3, *ideas, "--epochs", 1, ok=False).err
    assert "head: mine.Narrow computes other values" in error


def test_each_template_gets_its_own_tokens(cli, tuning):
    Path("space.toml").write_text('template = ["plain", "the {anchor} [SEP] {target}"]')
    cli(*tuning, 2, "--space", "space.toml", "--no-pruning", "--epochs", 1)
    assert trials().value.nunique() == 2


def test_own_parts_are_held_fixed_and_a_program_s_run_in_one_process(tuning, untrained, capsys):
    settings = {"config": "tiny.toml", "loss": nn.SmoothL1Loss(beta=0.1), **MACHINE}
    settings["schedule"] = lambda step, steps: 1 - step / steps
    with pytest.raises(PhraseMatchError, match="only this process has your schedule"):
        tune(2, workers=2, **settings)
    best = tune(2, **settings).read_text()
    assert 'loss = "torch.nn.SmoothL1Loss(beta=0.1)"' in best
    assert not {"params_loss", "params_schedule"} & set(trials())
    assert "Only this program has your schedule" in capsys.readouterr().out
    with pytest.raises(PhraseMatchError, match=r"loss: was .*beta=0\.1"):
        tune(2, **settings | {"loss": nn.SmoothL1Loss(beta=0.2)})


def test_the_default_space_leaves_a_config_file_s_own_loss_alone(cli, tuning, untrained):
    Path("tiny.toml").write_text(Path("tiny.toml").read_text() + 'loss = "torch.nn.L1Loss"')
    cli(*tuning, 2)
    assert "params_loss" not in trials() and "params_schedule" in trials()


def test_a_stored_study_keeps_its_own_loss():
    stored = StudyFolder(Path(__file__).parents[1] / "stored/study-1").record().definition
    content = vars(stored) | {"own_loss": "huber", "own_loss_probe": [0.5]}
    definition = Definition.stored(content, Path("study.json"))
    assert definition.settings["loss"] == "__main__.huber"
    assert definition.part_probes == {"loss": [0.5]}
