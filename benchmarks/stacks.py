"""Trains and stacks a recipe's members, and records their scores in results/RECIPE-stack.csv.

Only after the stack is fitted does `--validate` read validation.csv.
"""

import argparse
import os
import runpy
import sys
from pathlib import Path

from tables import record

from phrasematch import Matcher, compare, read_oof, read_pairs, stack, train

RECIPES = Path(__file__).resolve().parents[1] / "recipes"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("recipe", choices=["cpu", "gpu"])
parser.add_argument("--folds", nargs="+", default=["all"])
parser.add_argument("--validate", action="store_true")
parser.add_argument("--data", type=Path, required=True, help="holds train.csv and folds.csv")
parser.add_argument("--work", type=Path, required=True)
given = parser.parse_args()
data = given.data.resolve()
sys.path.append(str(RECIPES))
members = runpy.run_path(str(RECIPES / f"{given.recipe}.py"))["MEMBERS"]
given.work.mkdir(parents=True, exist_ok=True)
os.chdir(given.work)

rows = {"input": data / "train.csv", "folds_file": data / "folds.csv"}
for member, settings in members.items():
    for fold in given.folds:
        train(fold, name=member, **rows, **settings)
blenders = {"The stack without trees": "nnls", "The stack": None}
names = {f"`{member}`": member for member in members}
for label, blender in blenders.items():
    name = f"{given.recipe}-{blender or 'stack'}"
    names[label] = stack(list(members), name=name, blender=blender, overwrite=True)

first, shared = next(iter(members)), set(read_oof(names["The stack"]).id)
table = []
for label, name in names.items():
    held_out = read_oof(name).query("id in @shared")
    found = {"Model": label, "Pearson": f"{held_out.score.corr(held_out.prediction):.4f}"}
    if label in blenders:
        gain = "{:+.4f} to {:+.4f}".format(*compare(first, name).interval)
        found[f"Gain over `{first}`, 95% interval"] = gain
    table.append(found)
for found, name in zip(table, names.values(), strict=True):
    if given.validate and name in (first, names["The stack"]):
        pairs = read_pairs(data / "validation.csv", labelled=True)
        found["`validation.csv`"] = f"{Matcher.load(name).evaluate(pairs).pearson:.4f}"
record(f"{given.recipe}-stack", table)
