"""`auto` or AutoGluon under a time limit. Keep the machine idle.

The test file is validation.csv without its labels, so predicting counts towards the limit.
Each run also draws docs/auto.png anew.
"""

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
from matplotlib import pyplot
from tables import DOCS, read, record

# Its usual backbones do not download everywhere, so it gets the one that stock CrossEncoder has.
AUTOGLUON = """
import sys, pandas as pd
from autogluon.multimodal import MultiModalPredictor
data, seconds = sys.argv[1], float(sys.argv[2])
titles = pd.read_csv(f"{data}/cpc_titles.csv").set_index("code").title
def read(file):
    rows = pd.read_csv(file, keep_default_na=False)
    return rows.assign(context=rows.context.map(titles))
rows = read(f"{data}/train.csv").merge(pd.read_csv(f"{data}/folds.csv"))
columns = ["anchor", "target", "context"]
tuning = rows.anchor.isin(rows.query("fold == 0").anchor.unique()[::3])
predictor = MultiModalPredictor("score", "regression", eval_metric="pearsonr")
predictor.fit(
    rows.loc[~tuning, [*columns, "score"]],
    tuning_data=rows.loc[tuning, [*columns, "score"]],
    time_limit=seconds,
    column_types=dict.fromkeys(columns, "text"),
    hyperparameters={"model.hf_text.checkpoint_name": "sentence-transformers/all-MiniLM-L6-v2"},
)
predictor.predict(read("test.csv")[columns]).to_csv("predicted.csv")
"""


def run_auto(args):
    limit = f"{args.minutes - args.after}m"
    command = [sys.executable, "-m", "phrasematch", "auto", "--time-limit", limit]
    command += ["--input", args.data / "train.csv", "--folds-file", args.data / "folds.csv"]
    command += ["--test", "test.csv"]
    print(plan := subprocess.check_output([*command, "--plan"], cwd=args.work, text=True))
    start = time.perf_counter()
    subprocess.run(command, cwd=args.work, check=True)
    name = "`auto`, " + re.search(r"(bf16|fp16|fp32)\.", plan)[1]
    planned = re.search(r"predicting: (.*?)\. ", plan)[1]
    return name, time.perf_counter() - start, "submissions/auto.csv", planned


def run_autogluon(args):
    start = time.perf_counter()
    command = [args.autogluon, "-c", AUTOGLUON, args.data, str(60 * args.minutes)]
    subprocess.run(command, cwd=args.work, check=True)
    return "AutoGluon, fp32", time.perf_counter() - start, "predicted.csv", ""


def minutes(cell):
    """Of such as `15 + 45 min`."""
    return sum(map(float, re.findall(r"[\d.]+", cell)))


def draw():
    figure, axes = pyplot.subplots(figsize=(6, 3.4), layout="constrained")
    for name, rows in read("auto").groupby("Program"):
        points = sorted(zip(rows.Took.map(minutes), rows.iloc[:, -1].map(float), strict=True))
        axes.plot(*zip(*points, strict=True), "o-", label=name.replace("`", ""))
        # The two lines of `auto` are close, so their labels face away from each other.
        shift = (0, 7) if "bf16" in name else (0, -15)
        for point in points:
            axes.annotate(f"{point[1]:.3f}", point, shift, textcoords="offset points", ha="center")
    axes.margins(0.15)
    axes.set(xlabel="Minutes on two CPU cores", ylabel="Pearson on unseen anchors", xlim=0)
    axes.legend(loc="lower right")
    figure.savefig(DOCS / "auto.png", dpi=100)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("minutes", type=int)
parser.add_argument("--after", type=int, default=0, help="Extend WORK's run, of this limit.")
parser.add_argument("--autogluon", help="Run it instead, with the Python of its own environment.")
for folder in ("data", "work"):
    parser.add_argument(f"--{folder}", type=lambda text: Path(text).resolve(), required=True)
args = parser.parse_args()
args.work.mkdir(parents=True, exist_ok=True)
validation = pd.read_csv(args.data / "validation.csv", keep_default_na=False)
validation[["anchor", "target", "context"]].to_csv(args.work / "test.csv", index_label="id")

name, seconds, file, planned = run_autogluon(args) if args.autogluon else run_auto(args)
pearson = validation.score.corr(pd.read_csv(args.work / file).score)
row = {"Program": name, "Limit": f"{args.minutes} min", "Took": f"{seconds / 60:.1f} min"}
row["Planned"] = planned
if args.after:
    runs = read("auto")
    first = runs[(runs.Program == name) & (runs.Limit.map(minutes) == args.after)].iloc[-1]
    row["Limit"] = f"{args.minutes - args.after} min"
    for column in ("Limit", "Took", "Planned"):
        row[column] = f"{first[column].removesuffix(' min')} + {row[column]}"
record("auto", [{**row, "`validation.csv`": f"{pearson:.4f}"}], keys=2)
draw()
