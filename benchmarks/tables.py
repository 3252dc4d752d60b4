"""Copies results/*.csv into the tables of docs/results.md.

The other commands write those files through `record`.
"""

import re
from pathlib import Path

import pandas as pd
from filelock import FileLock

RESULTS = Path(__file__).resolve().with_name("results")
DOCS = RESULTS.parents[1] / "docs"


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


if __name__ == "__main__":
    results = DOCS / "results.md"
    results.write_text(filled(results.read_text("utf-8")), "utf-8")
