"""One contender of `serving.py`. For each line that it reads, it prints one timing of each kind."""

import json
import statistics
import sys
import time

import pandas as pd

BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
SINGLES = 60


def peer(column, threads):
    """Its head is untrained, which does not affect its speed."""
    import torch
    from sentence_transformers import CrossEncoder

    torch.set_num_threads(threads)
    model = CrossEncoder(BACKBONE, num_labels=1, device="cpu")

    def score(first, targets):
        return model.predict(list(zip(first, targets, strict=True)), show_progress_bar=False)

    return (
        lambda rows: score(rows[column], rows.target),
        lambda row: score([getattr(row, column)], [row.target]),
    )


def own(name, threads):
    from phrasematch import Matcher

    matcher = Matcher.load(name, device="cpu", threads=threads)
    return (
        matcher.predict,
        lambda row: matcher.score(row.anchor, row.target, row.context),
    )


def seconds(work, given):
    start = time.perf_counter()
    work(given)
    return time.perf_counter() - start


def main():
    table, threads, kind, *arguments = sys.argv[1:]
    answers, sys.stdout = sys.stdout, sys.stderr
    rows = pd.read_csv(table, keep_default_na=False)
    many, one = {"peer": peer, "own": own}[kind](*arguments, int(threads))
    many(rows[:50])
    print("{}", file=answers, flush=True)
    for line in sys.stdin:
        part = rows[rows.part == int(line)]
        singles = part.sample(SINGLES, random_state=0).itertuples()
        timing = {"rows": len(part), "seconds": seconds(many, part)}
        timing["delay"] = statistics.median(seconds(one, row) for row in singles)
        print(json.dumps(timing), file=answers, flush=True)


if __name__ == "__main__":
    main()
