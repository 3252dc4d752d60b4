"""A user's own parts and callbacks, as the commands load, compare, list and share them."""

from pathlib import Path

import pytest
import tiny

from phrasematch import PhraseMatchError, compare, list_runs, train

HEAD = """
import torch
from phrasematch import Head


class Narrow(Head):
    def __init__(self, width):
        super().__init__()
        self.layer = torch.nn.Linear(3 * width, 1)

    def forward(self, pairs):
        return {factor} * self.layer(pairs.features)[..., 0]
"""


def test_a_head_of_one_s_own_is_imported_compared_and_shared(training, cli, forget_parts):
    file = Path("code/my_head.py")
    file.parent.mkdir()
    command = [*training, "--epochs", 1]
    cli(*command)
    for name, factor in (("mine", 1), ("edited", 0.25)):
        file.write_text(HEAD.format(factor=factor))
        cli(*command, "--name", name, "--import", file, "--head", "my_head.Narrow")
        forget_parts()

    assert "head: was auto, now my_head.Narrow" in cli("compare", "run", "mine").out
    assert "my_head.Narrow computes other values" in cli("compare", "mine", "edited").out
    assert "--head my_head.Narrow" in cli("runs").out
    cli("share", "edited", "--output", "shared")
    assert "`my_head.Narrow`" in Path("shared/README.md").read_text("utf-8")
    assert not list(Path("shared").rglob("*.py"))
    predict = ["predict", "shared", "--input", "input/train.csv"]
    assert "--import FILE" in cli(*predict, ok=False).err
    cli(*predict, "--import", file)


def watch(entry):
    """A callback that changes nothing, which no one could know from outside."""


def test_a_callback_is_a_difference(backbone):
    options = {"backbone": backbone(), "input": tiny.pairs(10), "epochs": 1}
    train(0, name="plain", **options)
    train(0, name="watched", callbacks=[watch], seed=1, **options)
    result = compare("plain", "watched")
    assert "same settings" not in result.verdict
    assert (
        result.changes[-1].startswith("callbacks: was none, now") and "watch" in result.changes[-1]
    )
    assert "callbacks:" in list_runs().set_index("name").notes["watched"]
    with pytest.raises(PhraseMatchError, match=r"differ by more than their seed \(callbacks"):
        compare("plain,watched", "plain")
