import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import tiny

from phrasematch import list_runs, train

pytestmark = pytest.mark.slow

RECIPES = Path(__file__).parents[1] / "recipes"
STAND_INS = {"cpu-best": "deberta-v3", "minilm-l6": "bert", "frozen-mpnet": "mpnet"}


def test_the_cpu_recipe_goes_from_the_data_to_a_rehearsed_bundle(backbone, monkeypatch, capsys):
    for member, family in STAND_INS.items():
        shutil.copytree(backbone(family), f"stand-ins/{member}")
    pairs = tiny.pairs(60)
    pairs.to_csv("train.csv", index=False)
    anchors = pairs[["anchor"]].drop_duplicates()
    anchors.assign(fold=[0, 1] * (len(anchors) // 2)).to_csv("folds.csv", index=False)
    flags = "--owner me --input train.csv --folds-file folds.csv --backbones stand-ins --epochs 3"
    monkeypatch.setattr(sys, "argv", ["cpu", *flags.split(), "--no-wheels"])
    monkeypatch.syspath_prepend(RECIPES)
    runpy.run_path(str(RECIPES / "cpu.py"), run_name="__main__")

    runs = list_runs().set_index("name")
    assert set(runs.index) == {*STAND_INS, "cpu-stack"} and runs.complete.all()
    assert "Rehearsed offline" in capsys.readouterr().out
    kernel = json.loads(Path("bundle/cpu-stack/kernel/kernel-metadata.json").read_text())
    assert kernel["id"].startswith("me/")


def test_the_gpu_recipe_adds_a_member_that_trains(backbone, monkeypatch):
    monkeypatch.syspath_prepend(RECIPES)
    members = {}
    monkeypatch.setattr("steps.follow", lambda name, given, folds: members.update(given))
    runpy.run_path(str(RECIPES / "gpu.py"), run_name="__main__")
    assert set(members) == {"best-mix", *STAND_INS}
    train(0, input=tiny.pairs(), backbone=backbone("deberta-v3"), epochs=1, **members["best-mix"])
    assert list_runs().pearson.notna().tolist() == [True]
