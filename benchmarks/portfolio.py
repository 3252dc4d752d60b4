"""Works out the order of `auto`'s steps from the out-of-fold predictions in runs/.

`train` makes those that are missing, on one core. `order` writes the package's portfolio.json.
"""

import argparse
import json
import math
import os
import time
from collections import namedtuple
from functools import cache
from itertools import product, starmap
from pathlib import Path

import pandas as pd
from scipy.optimize import nnls
from scores import RUNS, keep
from sweep import RECIPES
from tables import RESULTS, record

from phrasematch import read_pairs, train
from phrasematch.auto import timing
from phrasematch.auto.planning import PORTFOLIO, Member
from phrasematch.runtime import hardware
from phrasematch.store.runs import FULL, Run

MPNET = "sentence-transformers/all-mpnet-base-v2"
BASE_PLAIN = RECIPES["base-plain"]
BASE_SHORT = {**BASE_PLAIN, "epochs": 1, "learning_rate": 1.2e-4, "dropout": 0.0}
BASE_QUICK = {"config": "best", "awp": 0.0, "small_groups": 0.03}
BASE_QUICK |= {"learning_rate": 1e-4, "dropout": 0.0}
# Settings, the backbone's width, and the gigabytes of a fold in memory and on disk.
MEMBERS = {
    "lexical": ({"config": "lexical"}, 0, 1, 0.002),
    "frozen": ({"config": "frozen"}, 384, 1.5, 0.1),
    "frozen-mpnet": ({"config": "frozen", "backbone": MPNET}, 768, 2, 0.45),
    "minilm-short": ({"config": "minilm-l6", "epochs": 2, "awp": 0}, 384, 1.5, 0.1),
    "minilm-l6": ({"config": "minilm-l6"}, 384, 1.5, 0.1),
    "base-shallow": ({**BASE_SHORT, "head_layer": 8}, 768, 3, 0.65),
    "base-short": (BASE_SHORT, 768, 3.5, 0.75),
    "base-quick": ({**BASE_QUICK, "epochs": 3}, 768, 3.5, 0.75),
    "base-nine-layers": ({**BASE_QUICK, "epochs": 4, "head_layer": 9}, 768, 3, 0.65),
    "base-plain": (BASE_PLAIN, 768, 3.5, 0.75),
    "cpu-best": ({"config": "cpu-best"}, 768, 4, 0.75),
}
# These have no clean timing in runs/. They follow cpu-best's fit on all rows. The last number is
# their layers times their passes over the rows, against cpu-best's.
LARGE = {
    "nli-deberta-v3-large": ({"config": "nli-deberta-v3-large"}, 1024, 10, 1.75, 2.8),
    "deberta-v3-large": ({"config": "deberta-v3-large"}, 1024, 10, 1.75, 2.8),
}
# These ran on a faster machine than the rest, so their time is scaled from a member of like width.
TIMED_LIKE = {
    "base-shallow": "base-short",
    **dict.fromkeys(["base-quick", "base-nine-layers", "cpu-best"], "base-plain"),
}
# It is also trained with another seed, and without one more fold.
VARIED = "minilm-short"
# They differ in little but chance, which moves this backbone less than MiniLM.
BASE_TWINS = "cpu-best", "best"
PLACES, SEEDS, LEAST_GAIN = [0, FULL, 1, 2, 3, 4], [0, 1], 1e-5
Entry = namedtuple("Entry", ["name", "seed", "place"])


def make(args):
    rows = read_pairs(args.data / "train.csv", labelled=True)
    folds = rows.anchor.map(pd.read_csv(args.data / "folds.csv", index_col="anchor").fold)
    variants = {name: (name, {}, rows) for name in MEMBERS}
    variants[f"{VARIED}-seed1"] = VARIED, {"seed": 1}, rows
    variants[f"{VARIED}-less"] = VARIED, {}, rows[folds != 4]
    args.work.mkdir(parents=True, exist_ok=True)
    os.chdir(args.work)
    for name, (member, more, training_rows) in variants.items():
        if not (RUNS / name).exists():
            start, settings = time.process_time(), {**MEMBERS[member][0], **more, "threads": 1}
            train(0, name=name, input=training_rows, folds_file=args.data / "folds.csv", **settings)
            keep(Run.named(name), 0, **costs(member, time.process_time() - start))


def costs(name, seconds):
    """With this machine's probes, so that times from several machines compare."""
    settings, width, _, _ = MEMBERS[name]
    trains = Member(name, settings, width, 0, 0, 0).config.member == "network"
    machine = hardware.set_up("cpu", "auto", 1)
    work = seconds - timing.READING * timing.python_probe()
    probes = round(work / timing.probe(width, trains, machine, 1)) if width else 0
    return {"whole_seconds": round(seconds), "machine": str(machine), "probes": probes}


def about(name):
    return json.loads((RUNS / name / "fold0.json").read_text())


class Blends:
    """The Pearson to expect on new anchors from a linear blend of some models of each member."""

    def __init__(self, data):
        def read(name):
            return pd.read_csv(RUNS / name / "fold0.csv.xz", index_col="id").prediction

        names = [*MEMBERS, f"{VARIED}-seed1", f"{VARIED}-less", "best"]
        table = pd.DataFrame({name: read(name) for name in names}).dropna()
        labels = pd.read_csv(data / "train.csv", index_col="id").score.loc[table.index]
        self.table, self.labels = (table - table.mean()) / table.std(), labels - labels.mean()
        # The share of a network's variance that is its own, and that a mean of several divides.
        twins = {384: (VARIED, f"{VARIED}-seed1"), 768: BASE_TWINS}
        self.noise = dict.fromkeys(MEMBERS, 0.0)
        for name, (_, width, _, _) in MEMBERS.items():
            if about(name)["settings"]["member"] == "network":
                first, second = twins[width]
                self.noise[name] = 1 - table[first].corr(table[second])
        # From three folds to four, carried on to five.
        gain = labels.corr(table[VARIED]) - labels.corr(table[f"{VARIED}-less"])
        self.of_all_rows = max(gain, 0) * math.log(5 / 4) / math.log(4 / 3)

    def pearson(self, steps):
        if not steps:
            return 0.0
        steps = pd.DataFrame(steps, columns=["name", "seed", "place"])
        counts = steps.groupby("name").size()
        columns = self.table[counts.index]
        weights = pd.Series(nnls(columns, self.labels)[0], counts.index)
        blend = columns @ weights
        averaged = (weights**2 * pd.Series(self.noise)[counts.index] * (1 - 1 / counts)).sum()
        # What one fold's model lacks is its own error too, so a mean with other folds divides it.
        alike = steps[steps.place != FULL].groupby(["name", "place"], sort=False).size()
        lacking = (alike**2).groupby("name").sum() / counts**2
        on_all_rows = 1 - lacking @ weights / weights.sum()
        pearson = blend.cov(self.labels) / self.labels.std() / math.sqrt(blend.var() - averaged)
        return pearson + self.of_all_rows * on_all_rows


@cache
def minutes(name, place=0):
    seconds = about(name)["whole_seconds"]
    if like := TIMED_LIKE.get(name):
        seconds = about(like)["whole_seconds"] * about(name)["probes"] / about(like)["probes"]
    return seconds / 60 * (1.25 if place == FULL else 1)


def greedy(blends, names):
    """The steps of those members, each with its gain for a minute and the Pearson after it."""
    steps, left = {}, list(starmap(Entry, product(names, SEEDS, PLACES)))
    while True:
        now = blends.pearson(list(steps))
        rates = {}
        for move in moves(steps, left):
            if (gain := blends.pearson([*steps, *move]) - now) >= LEAST_GAIN:
                rates[move] = round(gain / sum(minutes(step.name, step.place) for step in move), 9)
        if not rates:
            return steps
        best = max(rates, key=rates.get)  # of equals, the first
        for step in best:
            steps[step] = rates[best], blends.pearson([*steps, step])
            left.remove(step)


def moves(taken, left):
    """A run begins with fold 0, which may pay only together with the fit on all rows."""
    for step in left:
        if step.place == 0:
            yield (step,)
            yield step, step._replace(place=FULL)
        elif step._replace(place=0) in taken:
            yield (step,)


def order(args):
    blends, names = Blends(args.data), sorted(MEMBERS, key=minutes)
    first, rows = greedy(blends, names), []
    for (name, seed, place), (rate, pearson) in first.items():
        what = "all rows" if place == FULL else f"fold {place}"
        rows.append(
            {
                "Step": f"`{name}`, {what}{', another seed' if seed else ''}",
                "Minutes of a core": f"{minutes(name, place):.1f}",
                "Gain a minute": f"{rate:.5f}",
                "Pearson to expect": f"{pearson:.4f}",
            }
        )
    # A limit may be too short for the slowest members. Others are then worth more steps.
    rest = [step for count in range(1, len(names)) for step in greedy(blends, names[:-count])]
    steps = list(dict.fromkeys([*first, *rest]))
    (RESULTS / "portfolio.csv").unlink(missing_ok=True)
    record("portfolio", rows[:16])

    def entry(settings, width, memory, disk, probes):
        return {
            "settings": settings,
            "width": width,
            "probes": probes,
            "memory": memory,
            "disk": disk,
        }

    members = {name: entry(*sizes, about(name)["probes"]) for name, sizes in MEMBERS.items()}
    for name, member in members.items():
        member["pearson"] = round(blends.labels.corr(blends.table[name]), 3)
    base = members["cpu-best"]["probes"]
    members |= {name: entry(*sizes, round(times * base)) for name, (*sizes, times) in LARGE.items()}
    end = steps.index(("cpu-best", 0, FULL)) + 1
    steps[end:end] = [(name, 0, place) for place in PLACES for name in LARGE]
    members = ",\n".join(
        f"  {json.dumps(name)}: {json.dumps(member)}" for name, member in members.items()
    )
    steps = ",\n".join(f"  {json.dumps(step)}" for step in steps)
    PORTFOLIO.write_text(f'{{\n "members": {{\n{members}\n }},\n "order": [\n{steps}\n ]\n}}\n')


if __name__ == "__main__":
    parts = {"train": make, "order": order}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--work", type=Path, default="work", help="For `train`.")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)
