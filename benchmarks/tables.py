"""Copies results/*.csv into the tables of docs/results.md, and draws docs/frontier.png.

The other commands write those files through `record`.
"""

import re
from pathlib import Path

import pandas as pd
from filelock import FileLock

RESULTS = Path(__file__).resolve().with_name("results")
DOCS = RESULTS.parents[1] / "docs"
PEER, OWN = "#c2410c", "#1d4ed8"


def read(name):
    file = RESULTS / f"{name}.csv"
    return pd.read_csv(file, dtype=str, keep_default_na=False) if file.exists() else pd.DataFrame()


def record(name, rows, keys=1):
    """Each row takes the place of any that has the same first `keys` cells."""
    rows = pd.DataFrame(rows).fillna("").astype(str)
    print(rows.to_string(index=False), flush=True)
    with FileLock(RESULTS / ".lock"):
        table = pd.concat([read(name), rows]).drop_duplicates(rows.columns[:keys], keep="last")
        table.to_csv(RESULTS / f"{name}.csv", index=False)


def shown(name):
    table = read(name)
    if "Seed" in table:  # a run to a row becomes a variant to a row
        table["run"] = "Fold " + table.Fold + ", seed " + table.Seed
        order = table.Variant.unique()
        table = table.pivot(index="Variant", columns="run", values="Pearson").loc[order]
        table = table.fillna("").reset_index()
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def filled(page):
    return re.sub(r"(<!-- (\S+)\.csv -->\n)(\|.*\n)*", lambda at: at[1] + shown(at[2]), page)


def draw_frontier():
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter, StrMethodFormatter

    rows, figure = read("release-frontier"), Figure(figsize=(10, 5.5), layout="constrained")
    costs = ["Minutes of training steps", "Pairs a second"]
    for axes, cost in zip(figure.subplots(1, 2, sharey=True), costs, strict=True):
        for name, *point in rows[["Model", cost, "Pearson on fold 0"]].to_numpy():
            point, colour = tuple(map(float, point)), PEER if "CrossEncoder" in name else OWN
            axes.plot(*point, "o", color=colour)
            label = {"xytext": (7, 0), "textcoords": "offset points", "va": "center"}
            axes.annotate(name.replace("`", ""), point, color=colour, **label)
        axes.set(xscale="log", xlabel=cost)
        axes.set_xlim(right=8 * axes.get_xlim()[1])  # room for the names
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.25)
    figure.axes[0].set_ylabel("Pearson on fold 0")
    figure.savefig(DOCS / "frontier.png", dpi=100)


if __name__ == "__main__":
    results = DOCS / "results.md"
    results.write_text(filled(results.read_text("utf-8")), "utf-8")
    draw_frontier()
