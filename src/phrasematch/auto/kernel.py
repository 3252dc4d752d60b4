"""What the training kernel's script runs: `auto`, and then it tidies the output."""

import sys
import time
import zipfile
from pathlib import Path

from phrasematch.auto.run import auto
from phrasematch.auto.schedule import conclusion
from phrasematch.auto.tasks import REPORT
from phrasematch.errors import PhraseMatchError
from phrasematch.kaggle.script import RESULTS, SCORE
from phrasematch.report.listing import read_oof
from phrasematch.runtime import atomic
from phrasematch.store.runs import Run
from phrasematch.store.stacks import Stack


def train(name: str, deadline: float) -> None:
    stack = Stack.named(auto(round(max(deadline - time.time(), 1)), name=name))
    runs = Run.all()
    with (
        atomic.staged(Path(RESULTS)) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as out,
    ):
        out.writestr(SCORE, conclusion(stack))
        for stored in (stack, *runs):
            if any(stored.oof_folder.glob("*.csv")):
                out.writestr(f"{stored.name}.csv", read_oof(stored.folder).to_csv(index=False))
        if REPORT.exists():
            out.write(REPORT)
    # The stack has its own links to the weights, and Kaggle would count each twice.
    for run in runs:
        atomic.discard(run.folder)


if __name__ == "__main__":
    try:
        train(sys.argv[1], float(sys.argv[2]))
    except PhraseMatchError as error:
        sys.exit(f"error: {error}")
