import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import tiny

from phrasematch import list_runs

pytestmark = pytest.mark.slow

RECIPES = Path(__file__).parents[1] / "recipes"
ON_A_CPU = {"cpu-best": "deberta-v3", "minilm-l6": "bert", "frozen-mpnet": "mpnet"}
STAND_INS = {"cpu": ON_A_CPU, "gpu": {"best-mix": "deberta-v3", **ON_A_CPU}}


@pytest.mark.parametrize("recipe", STAND_INS)
def test_a_recipe_goes_from_the_data_to_a_rehearsed_bundle(recipe, backbone, monkeypatch, capsys):
    for member, family in STAND_INS[recipe].items():
        shutil.copytree(backbone(family), f"stand-ins/{member}")
    pairs = tiny.pairs(60)
    pairs.to_csv("train.csv", index=False)
    anchors = pairs[["anchor"]].drop_duplicates()
    anchors.assign(fold=[0, 1] * (len(anchors) // 2)).to_csv("folds.csv", index=False)
    flags = "--owner me --input train.csv --folds-file folds.csv --backbones stand-ins --epochs 3"
    monkeypatch.setattr(sys, "argv", [recipe, *flags.split(), "--no-wheels"])
    monkeypatch.syspath_prepend(RECIPES)
    runpy.run_path(str(RECIPES / f"{recipe}.py"), run_name="__main__")

    runs = list_runs().set_index("name")
    assert set(runs.index) == {*STAND_INS[recipe], f"{recipe}-stack"} and runs.complete.all()
    assert "Rehearsed offline" in capsys.readouterr().out
    kernel = json.loads(Path(f"bundle/{recipe}-stack/kernel/kernel-metadata.json").read_text())
    assert kernel["id"].startswith("me/")
