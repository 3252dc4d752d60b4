"""Each member's and each blender's Pearson, out of fold and on validation.csv.

Run benchmarks/members.sh first. The members score validation.csv once, and every blender is fitted
on the out-of-fold rows alone.
"""

import argparse
import os
from pathlib import Path

import phrasematch
from phrasematch.features.tabular import Features
from phrasematch.metrics import shown, span
from phrasematch.stacking import members, validation
from phrasematch.stacking.blenders import BLENDERS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--work", type=Path, required=True)
arguments = parser.parse_args()
pairs = phrasematch.read_pairs(arguments.data / "validation.csv", labelled=True)
os.chdir(arguments.work)

phrasematch.stack(overwrite=True)
gathered = members.gather([], [])
scores = {
    name: phrasematch.Matcher.load(name).predict(pairs).to_numpy() for name in gathered.scores
}
parts, features = validation.split(gathered.rows, gathered.scores, gathered.parts), Features(pairs)
blends = {name: fit(parts).predict(scores, features) for name, fit in BLENDERS.items()}

print("\nOn validation.csv, with the gain over the member that is best there:")
found = validation.compare(pairs, scores, blends)
for one in found.members + found.blenders:
    gain = "" if one.gain is None else f"{one.gain:+.4f}, {span(one.gain_interval, '+.4f')}"
    print(f"{one.name:16}{shown(one.pearson, one.interval)}  {gain}")
