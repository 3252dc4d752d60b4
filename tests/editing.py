"""Changes to stored work that are made on purpose, and so must pass its checks."""

import json
from pathlib import Path

from phrasematch import read_oof
from phrasematch.metrics import pearson
from phrasematch.store.runs import Run


def edit_json(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps({**content, "checksum": None}))


def edit_oof(name, change):
    run = Run.named(name)
    for fold, rows in change(read_oof(name)).groupby("fold"):
        run.write_oof(fold, rows)
        found = {"rows": None, "pearson": pearson(rows.score, rows.prediction)}
        edit_json(run.model(fold) / "fold.json", lambda r, found=found: r["result"].update(found))
