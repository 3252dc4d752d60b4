"""Ways to make one model of a run's folds, against a plain fit, in results/one-model.csv.

An outer fold stands for the test set, and the four others for the training data. Their four inner
models each leave out one more fold, and all start from the same weights. So no label of the outer
fold reaches a model, or the scores that a model learns from.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from command_line import absolute
from paired import BASES, gain_cells, link_inputs, name_of, outcome, seconds_of, training
from scipy.optimize import nnls
from tables import record

from phrasematch import read_oof
from phrasematch.data.contexts import read_titles
from phrasematch.data.groups import group_pairs
from phrasematch.model.storage import load_model
from phrasematch.runtime.hardware import set_up
from phrasematch.store.runs import FULL, Run

MEMBERS = {"network": BASES["L3"], "trees": "--config lexical"}
STACK_SHARE = 0.5


def inner_model(member, rows, left_out):
    """It serves both of its folds, each in turn as the outer one."""
    file = "without-{}-{}.csv".format(*sorted(left_out))
    rows[~rows.fold.isin(left_out)].drop(columns="fold").to_csv(file, index=False)
    command = training(f"{MEMBERS[member]} --input {file}")
    name = name_of(command, FULL)
    seconds_of(f"{command} --name {name} --fold {FULL}")
    return load_model(Run.named(name).model(FULL), set_up("cpu", "fp32", 1))


def predicted(model, rows):
    return pd.Series(model.predict(group_pairs(rows, read_titles())).scores, rows.index)


def with_mean_weights(models):
    """The first of the models, changed in place."""
    states = [model.network.state_dict() for model in models]
    means = {name: torch.stack([state[name] for state in states]).mean(0) for name in states[0]}
    models[0].network.load_state_dict(means)
    return models[0]


def out_of_fold(models, rows):
    return pd.concat(predicted(model, rows[rows.fold == fold]) for fold, model in models.items())


def fit_on_all(flags, fold, held_out):
    command = training(f"{MEMBERS['network']} {flags}".strip())
    outcome(command, fold)
    return held_out.id.map(read_oof(name_of(command, fold)).set_index("id").prediction)


def pearsons(rows, outer):
    """Of each way, alone and in a blend with the trees."""
    held_out, inner = rows[rows.fold == outer], rows[rows.fold != outer]
    models = {
        member: {fold: inner_model(member, rows, [outer, fold]) for fold in inner.fold.unique()}
        for member in MEMBERS
    }
    oof = pd.DataFrame({member: out_of_fold(models[member], inner) for member in MEMBERS})
    labels = inner.score[oof.index]
    weights = nnls(oof - oof.mean(), labels - labels.mean())[0]
    stacked = ((oof - oof.mean()) @ weights + labels.mean()).clip(0, 1)
    taught = rows.drop(columns="fold")
    taught.loc[oof.index, "score"] = labels + STACK_SHARE * (stacked - labels)
    taught.to_csv(f"taught-{outer}.csv", index=False)

    networks = list(models["network"].values())
    singles = [predicted(model, held_out) for model in networks]
    ways = {
        "A fit on all rows": [fit_on_all("", outer, held_out)],
        "One fold's model": singles,
        "The mean of four folds' predictions": [sum(singles) / len(singles)],
        "The mean of four folds' weights": [predicted(with_mean_weights(networks), held_out)],
        "A fit that also learns the stack's scores": [
            fit_on_all(f"--input taught-{outer}.csv", outer, held_out)
        ],
    }
    trees = np.mean([predicted(model, held_out) for model in models["trees"].values()], axis=0)
    return [
        {
            "way": way,
            "fold": outer,
            "alone": held_out.score.corr(scores),
            "blended": held_out.score.corr(weights[0] * scores + weights[1] * trees),
        }
        for way, alternatives in ways.items()
        for scores in alternatives
    ]


def table(rows, folds):
    found = pd.DataFrame(entry for fold in folds for entry in pearsons(rows, fold))
    found = found.groupby(["way", "fold"], sort=False).mean()
    plain, *others = found.index.unique("way")
    yield {"Model": plain, "Pearson": f"{found.alone[plain].mean():.4f}"}
    for way in others:
        gains = found.loc[way] - found.loc[plain]
        blended = gain_cells(gains.blended)
        yield {
            "Model": way,
            "Pearson": f"{found.alone[way].mean():.4f}",
            **gain_cells(gains.alone),
            "Gain in the blend": f"{blended['Gain']} ({blended['95% interval']})",
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folds", nargs="+", type=int, default=range(3))
    parser.add_argument("--data", type=absolute, required=True)
    parser.add_argument("--work", type=Path, required=True, help="may be that of ablation.py")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.work)
    record("one-model", list(table(link_inputs(arguments.data), arguments.folds)))
