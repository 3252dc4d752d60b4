"""`tune` beside a random search, on a backbone that no preset was chosen for.

`curves` is the random search. It prunes nothing, and keeps each trial's scores in curves.csv.
`pruners` replays those. `search` runs `tune`, and then both searches' winners on other folds.
"""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import optuna
import pandas as pd
from command_line import parser_for, run_parts
from optuna.pruners import HyperbandPruner, MedianPruner, SuccessiveHalvingPruner
from scipy import stats
from tables import record

from phrasematch import read_oof, train, tune
from phrasematch.store.studies import FOLD_STEPS
from phrasematch.tuning.attempts import HalvingPruner

CURVES = Path(__file__).resolve().with_name("curves.csv")
BACKBONE = "sentence-transformers/paraphrase-MiniLM-L3-v2"
SETTINGS = {"backbone": BACKBONE, "epochs": 1, "awp": 0, "threads": 1}
RECORDED_STEPS = (1, 2, 3, 5)
# Each with the steps at which it decides.
PRUNERS = {
    "Ours: the better half, at 2/9": (HalvingPruner, [2]),
    "The best third, at 1/9 and 3/9": (lambda: SuccessiveHalvingPruner(1, 3), [1, 3]),
    "Hyperband": (lambda: HyperbandPruner(1, FOLD_STEPS), [1, 3]),
    "Optuna's median, at all four": (MedianPruner, RECORDED_STEPS),
}
ORDERS = 100
TRIALS = 40
FRESH_FOLDS = [1, 2, 3, 4]


def inputs(args):
    return {"input": args.data / "train.csv", "folds_file": args.data / "folds.csv"}


def trials_of(name):
    storage = f"sqlite:///studies/{name}/study.db"
    return optuna.load_study(study_name=name, storage=storage).trials


def curves(args):
    with (
        patch("phrasematch.tuning.objective.CHECKS", RECORDED_STEPS),
        patch("phrasematch.tuning.proposals.RANDOM_TRIALS", args.random_trials),
    ):
        tune(args.random_trials, name="random", pruning=False, **inputs(args), **SETTINGS)
    rows = []
    for trial in trials_of("random"):
        if trial.value is not None:
            scores = trial.intermediate_values
            row = {f"{step}/{FOLD_STEPS}": round(scores[step], 5) for step in sorted(scores)}
            rows.append(row | trial.params)
    pd.DataFrame(rows).to_csv(CURVES, index=False)


def replayed(table, order, make_pruner, steps):
    """The share of each trial that runs. As in `tune`, the first runs to its end."""
    name = " ".join(map(str, order))  # from which Hyperband draws its brackets
    study = optuna.create_study(study_name=name, direction="maximize", pruner=make_pruner())
    shares = pd.Series(1.0, table.index)
    for number in order:
        trial = study.ask()
        trial.suggest_int("number", number, number)
        for step in steps:
            trial.report(table.loc[number, f"{step}/{FOLD_STEPS}"], step)
            if trial.should_prune() and number:
                shares[number] = step / FOLD_STEPS
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, table.loc[number, "end"])
    return shares


def pruners(args):
    table = pd.read_csv(CURVES).rename(columns={f"{FOLD_STEPS}/{FOLD_STEPS}": "end"})
    best, rng = table.end.nlargest(3).index, np.random.default_rng(0)
    orders = [[0, *rng.permutation(table.index[1:]).tolist()] for _ in range(ORDERS)]
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rows = []
    for name, (make_pruner, steps) in PRUNERS.items():
        shares = pd.DataFrame(replayed(table, order, make_pruner, steps) for order in orders)
        kept = (shares[best] == 1).mean()
        rows.append(
            {
                "Pruner": name,
                "Keeps the best trial": f"{kept.iloc[0]:.0%}",
                "Keeps each of the best three": f"{kept.mean():.0%}",
                "Training that is left": f"{shares.mean(axis=None):.0%}",
            }
        )
    record("pruners", rows)


def on_fresh_folds(args, name, trial):
    """Each fold has another seed."""
    pearsons = []
    for fold in FRESH_FOLDS:
        run = f"{name}-{trial.number}-{fold}"
        train(fold, name=run, seed=fold, **inputs(args), **SETTINGS, **trial.params)
        rows = read_oof(run)
        pearsons.append(rows.score.corr(rows.prediction))
    return np.array(pearsons)


def search(args):
    """The random search gets as much training as `tune` took."""
    tune(TRIALS, name="tuned", **inputs(args), **SETTINGS)
    tuned = trials_of("tuned")
    trainings = round(sum(trial.user_attrs["share"] for trial in tuned))
    args.random_trials = max(args.random_trials, trainings)
    curves(args)
    base = on_fresh_folds(args, "tuned", tuned[0])
    rows = [{"Search": "None", "Trials": 1, "Fold 0": f"{tuned[0].value:.4f}"}]
    rows[0]["Other folds"] = f"{base.mean():.4f}"
    for name, trials in {"tuned": tuned, "random": trials_of("random")[:trainings]}.items():
        complete = [trial for trial in trials if trial.state == optuna.trial.TrialState.COMPLETE]
        winner = max(complete, key=lambda trial: trial.value)
        pearsons = on_fresh_folds(args, name, winner)
        low, high = stats.ttest_rel(pearsons, base).confidence_interval()
        rows.append(
            {
                "Search": "`tune`" if name == "tuned" else "Random",
                "Trials": len(trials),
                "Fold 0": f"{winner.value:.4f}",
                "Other folds": f"{pearsons.mean():.4f}",
                "Gain there": f"{(pearsons - base).mean():+.4f}",
                "95% interval": f"{low:+.4f} to {high:+.4f}",
            }
        )
    record("tuning", rows)


if __name__ == "__main__":
    parts = (curves, pruners, search)
    parser = parser_for(parts, __doc__)
    parser.add_argument("--random-trials", type=int, default=21)
    run_parts(parts, parser.parse_args())
