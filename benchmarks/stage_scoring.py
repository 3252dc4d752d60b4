"""Time scoring, from text to scores. `versus_peer.py` runs this as a process.

The contenders take turns on parts of the fold, because a shared machine's speed drifts by more
than one short timing can bear. The peer's head is untrained, which does not affect its speed.
"""

import argparse
import json
import time
from collections import Counter
from pathlib import Path

import pandas as pd
from sentence_transformers import CrossEncoder
from stage_peer import BACKBONE, BATCH, first_texts

from phrasematch import Matcher

PARTS = 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("stock", "fair", "result"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--run", required=True)
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()

    rows = pd.read_csv(f"oof/{args.run}/fold0.csv", keep_default_na=False)
    rows = rows.assign(stock=first_texts(rows, args.stock), fair=first_texts(rows, args.fair))
    matcher = Matcher.load(args.run, device="cpu", threads=args.threads)
    peer = CrossEncoder(BACKBONE, num_labels=1, device="cpu")

    def peer_scores(part, column):  # its `predict` sorts by length itself
        pairs = list(zip(part[column], part.target, strict=True))
        return peer.predict(pairs, batch_size=BATCH, show_progress_bar=False)

    contenders = {
        "stock": lambda part: peer_scores(part, "stock"),
        "fair": lambda part: peer_scores(part, "fair"),
        "phrasematch": lambda part: matcher.predict(part, orders=1),
    }
    seconds = Counter()
    for score in contenders.values():
        score(rows[:100])
    for _, part in rows.groupby(pd.factorize(rows.anchor)[0] % PARTS):
        for name, score in contenders.items():
            start = time.perf_counter()
            score(part)
            seconds[name] += time.perf_counter() - start
    args.result.write_text(json.dumps({name: len(rows) / seconds[name] for name in contenders}))


if __name__ == "__main__":
    main()
