"""The trials of screening.py. Run in an environment that has ASReview, it prints that one's counts.

ASReview pins libraries that we use too, so this file imports nothing of ours.
"""

import json
import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd

RELEVANT, OTHERS, RECALL = 40, 2_000, 0.95


def landscapes(data):
    return pd.read_csv(Path(data) / "landscapes.csv.xz", dtype=str, keep_default_na=False)


def trial(table, topic, seed):
    """Shuffled documents. The others are the topic's own, and then those of the other topics."""
    rows = table[table.topic == topic]
    relevant, near = rows[rows.relevant == "1"], rows[rows.relevant == "0"]
    is_apart = ~table.id.isin(rows.id) & ~table.family.isin(relevant.family)
    far = table[is_apart].drop_duplicates("id").sample(OTHERS - len(near), random_state=seed)
    relevant = relevant.drop_duplicates("family").sample(RELEVANT, random_state=seed)
    documents = pd.concat([relevant, near, far]).sample(frac=1, random_state=seed)
    return documents.assign(relevant=documents.id.isin(relevant.id)).reset_index(drop=True)


def documents_read(labels, rank):
    """From one document of each kind. `rank` orders all the documents, given those that were read.

    It is asked again whenever the reading has grown by a twentieth.
    """
    read = [int(labels.argmax()), int(labels.argmin())]
    wanted = math.ceil(RECALL * labels.sum())
    while labels[read].sum() < wanted:
        order = rank(read)
        unread = order[~np.isin(order, read)]
        read += unread[: max(1, len(read) // 20)].tolist()
    return int(np.searchsorted(labels[read].cumsum(), wanted)) + 1


def asreview_read(documents):
    from asreview import ActiveLearningCycle
    from asreview.models.models import get_ai_config

    cycle = ActiveLearningCycle.from_meta(get_ai_config()["value"])
    features, labels = cycle.transform(documents), documents.relevant.to_numpy(int)
    return documents_read(
        labels, lambda read: cycle.fit(features[read], labels[read]).rank(features)
    )


if __name__ == "__main__":
    table, seeds = landscapes(sys.argv[1]), list(map(int, sys.argv[2:]))
    counts = {
        topic: [asreview_read(trial(table, topic, seed)) for seed in seeds]
        for topic in sorted(set(table.topic))
    }
    print(json.dumps(counts))
