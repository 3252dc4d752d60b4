"""What a training stage measures and records, the same for the peer and for phrasematch."""

import json
import resource
import sys


def peak_megabytes(who=resource.RUSAGE_SELF):
    peak = resource.getrusage(who).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def record(path, *, pearson, epochs, train_seconds, step_seconds, peak_mb):
    result = {
        "pearson": float(pearson),
        "epochs": epochs,
        "train_seconds": train_seconds,
        "epoch_seconds": step_seconds / epochs,
        "peak_mb": peak_mb,
    }
    path.write_text(json.dumps(result))
