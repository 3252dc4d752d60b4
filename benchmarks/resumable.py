"""Long lists of runs, which several processes share and any later command goes on with."""

import pandas as pd
from filelock import FileLock, Timeout

from phrasematch.data.text import digest
from phrasematch.runtime import atomic


def part_of_anchors(table, share, work):
    """A copy with that share of the anchors. A smaller share lies within a larger one."""
    if share == 1:
        return table
    rows = pd.read_csv(table, dtype=str, keep_default_na=False)
    anchors = sorted(set(rows.anchor), key=digest)
    kept = rows[rows.anchor.isin(anchors[: round(share * len(anchors))])]
    path = work / f"{table.stem}-{share}.csv"
    atomic.write_text(path, kept.to_csv(index=False))
    return path


def shared_work(jobs, measure, method, results, work):
    """Add a row to `results` for each job that has none by this method. Returns all such rows."""

    def read():
        return pd.read_csv(results) if results.exists() else pd.DataFrame(columns=["name", *method])

    def finished():
        rows = read()
        return rows[(rows[list(method)] == pd.Series(method)).all(axis=1)].set_index("name")

    work.mkdir(parents=True, exist_ok=True)
    for name, job in jobs.items():
        try:
            with FileLock(work / f".{digest(name)}.lock", timeout=0):
                if name in finished().index:
                    continue
                print(f"Running {name}", flush=True)
                row = {"name": name, **method, **measure(name, job)}
                with FileLock(work / ".results.lock"):
                    rows = pd.DataFrame([*read().to_dict("records"), row])
                    atomic.write_text(results, rows.to_csv(index=False))
        except Timeout:
            pass  # another process has it
    return finished()
