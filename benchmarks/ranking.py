"""How well runs and exports score and rank fold 0, and how far a score depends on its company."""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd

from phrasematch import Matcher, read_pairs

TOP, LISTS, SIZE, DRIFT_GROUPS = 10, 5, 10, 100


def ndcg(labels, scores):
    """With the label as the gain."""
    discounts = 1 / np.log2(2 + np.arange(min(TOP, len(labels))))
    found, best = (labels[np.argsort(-by, kind="stable")][:TOP] for by in (scores, labels))
    return found @ discounts / (best @ discounts)


def drift(matcher, groups, pool, orders):
    """The standard deviation of one pair's score over random lists of other candidates."""
    chance, spreads = np.random.default_rng(0), []
    for (anchor, context), group in [g for g in groups if len(g[1]) > SIZE][:DRIFT_GROUPS]:
        target, *siblings = chance.permutation(group.target.to_numpy())
        lists = ([target, *chance.choice(pool or siblings, SIZE - 1, False)] for _ in range(LISTS))
        scores = [matcher.score(anchor, each, context, orders=orders)[0] for each in lists]
        spreads.append(np.std(scores, ddof=1))
    return np.mean(spreads)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="+", help="runs and exports in WORK that held fold 0 out")
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--work", type=Path, required=True)
parser.add_argument("--orders", type=int, default=1)
parser.add_argument("--threads", type=int, default=0)
arguments = parser.parse_args()
rows = read_pairs(arguments.data / "train.csv", labelled=True)
rows = rows.merge(pd.read_csv(arguments.data / "folds.csv")).query("fold == 0")
groups = [group for group in rows.groupby(["anchor", "context"]) if group[1].score.nunique() > 1]
os.chdir(arguments.work)

table = {}
for name in arguments.names:
    matcher, found = Matcher.load(name, device="cpu", threads=arguments.threads), {}
    assert not matcher.evaluate(rows[::100], orders=1).rows_with_trained_anchor
    for mode, alone in {"": False, ", independent": True}.items():
        scores = matcher.predict(rows, independent=alone, orders=arguments.orders)
        found[f"Pearson{mode}"] = scores.corr(rows.score)
        each = [ndcg(g.score.to_numpy(), scores[g.index].to_numpy()) for _, g in groups]
        found[f"nDCG@{TOP}{mode}"] = np.mean(each)
    found["drift, own group"] = drift(matcher, groups, None, arguments.orders)
    found["drift, any targets"] = drift(matcher, groups, sorted(set(rows.target)), arguments.orders)
    table[name] = found
print(pd.DataFrame(table).round(4).to_string())
shuffled = np.random.default_rng(0)
luck = np.mean([ndcg(g.score.to_numpy(), shuffled.random(len(g))) for _, g in groups])
print(f"nDCG@{TOP} of a random order: {luck:.4f}, over {len(groups)} groups")
