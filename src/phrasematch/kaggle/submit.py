"""What the kernel's script runs: from the hidden test.csv to a checked submission.csv."""

import logging
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from phrasematch.data.reading import Reading
from phrasematch.data.submissions import read_submission, write_submission
from phrasematch.data.tables import Source, read_table
from phrasematch.data.text import canonical, tidy
from phrasematch.errors import PhraseMatchError
from phrasematch.features.wording import Phrase, overlap
from phrasematch.kaggle.script import SUBMISSION
from phrasematch.kaggle.workers import score_all
from phrasematch.metrics import Floats
from phrasematch.runtime import atomic
from phrasematch.runtime.console import console
from phrasematch.stacking.ensemble import Ensemble, FoldModel
from phrasematch.store import catalogue

log = logging.getLogger("phrasematch.kaggle.submit")  # run by -m, its own name is __main__

STATUS = Path("phrasematch-status.json")


def submit(model: Path, test: Path, kept: Path, deadline: float) -> bool:
    """False if a model failed, so that other libraries are worth a try. `kept` spans the tries."""
    ensemble, rows = Ensemble(catalogue.find(model)), _read(test)
    usable = ((rows["anchor"] != "") & (rows["target"] != "")).to_numpy(dtype=bool)
    if not usable.all():
        log.warning("%d rows lack a phrase, and get the score 0.", (~usable).sum())
    pairs = rows[usable]

    files = {one: kept / f"{at}.npy" for at, one in enumerate(ensemble.models)}
    scores: dict[FoldModel, Floats] = {one: np.load(f) for one, f in files.items() if f.exists()}
    seconds, late = dict[str, float](), False
    try:
        for done in score_all([one for one in files if one not in scores], pairs, deadline):
            log.info("%s: scored on %s in %.0f s.", done.model, done.device, done.seconds)
            seconds[done.device] = seconds.get(done.device, 0) + done.seconds
            scores[done.model] = done.scores
            with atomic.staged(files[done.model]) as draft, draft.open("wb") as handle:
                np.save(handle, done.scores)
    except TimeoutError:
        late = True
    if not scores and not late:
        return False

    result = np.zeros(len(rows))
    result[usable] = ensemble.combine(pairs, scores, {}) if scores else _likeness(pairs)
    write_submission(SUBMISSION, rows["id"], result)
    read_submission(SUBMISSION, rows["id"].tolist())
    missing = [str(one) for one in files if one not in scores]
    atomic.write_json(STATUS, {"missing": missing, "out_of_time": late, "seconds": seconds})
    if missing:
        log.warning(
            "PARTIAL submission: %s, so it comes from %s. Missing: %s.",
            "the time limit is near" if late else "a model failed",
            f"{len(scores)} of {len(files)} models" if scores else "shared letters alone",
            ", ".join(missing),
        )
    log.info("Wrote and checked %s: %s rows.", SUBMISSION, f"{len(rows):,}")
    return late or not missing


def _read(test: Path) -> pd.DataFrame:
    """Unlike `read_pairs` it takes empty phrases: nobody can mend the hidden file."""
    source = Source(test, Reading(encoding="utf-8"))
    columns = read_table(source, ("id", "anchor", "target"), ("context",)).columns
    text = {name: list(map(tidy, cells)) for name, cells in columns.items()}
    return pd.DataFrame({"context": "", **text, "id": columns["id"]})


def _likeness(pairs: pd.DataFrame) -> Floats:
    """The last resort. A constant would have no Pearson, and so be a scoring error."""
    phrases = ([Phrase.of(canonical(t)) for t in pairs[name]] for name in ("anchor", "target"))
    return np.array([found.trigrams_shared for found in map(overlap, *phrases)])


if __name__ == "__main__":
    *paths, limit = sys.argv[1:]
    folder, table, scratch = map(Path, paths)
    try:
        with console():
            sys.exit(0 if submit(folder, table, scratch, float(limit)) else 1)
    except PhraseMatchError as error:
        sys.exit(f"error: {error}")
