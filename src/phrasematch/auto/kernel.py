"""What the training kernel's script runs: `auto`, and then it tidies the output."""

import os
import sys
import time
import urllib.error
import urllib.request
import zipfile
from pathlib import Path

import torch

from phrasematch.auto import outcome
from phrasematch.auto.request import Request, prepare
from phrasematch.auto.tasks import REPORT
from phrasematch.errors import PhraseMatchError
from phrasematch.kaggle import script
from phrasematch.report.listing import read_oof
from phrasematch.runtime import atomic
from phrasematch.runtime.console import console
from phrasematch.store import kinds
from phrasematch.store.places import Place
from phrasematch.store.runs import Run
from phrasematch.store.stacks import Stack

HUB, HUB_SECONDS, HUB_TRIES = "https://huggingface.co", 20, 3


class UnfitSessionError(PhraseMatchError):
    """Other libraries would not help."""


def main() -> None:
    name, deadline, device = sys.argv[1:]
    try:
        check_session(device)
        with console():
            train(name, max(float(deadline) - time.time(), 1), device)
    except PhraseMatchError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(script.HOPELESS if isinstance(error, UnfitSessionError) else 1)


def check_session(device: str) -> None:
    """Kaggle accepts a kernel that asks for both, and may then run it with neither."""
    lacks = []
    if device == "cuda" and not torch.cuda.is_available():
        lacks.append("no GPU")
    if not any(_hub_answers() for _ in range(HUB_TRIES)):
        lacks.append("no internet")
    if lacks:
        raise UnfitSessionError(
            f"Kaggle gave this kernel {' and '.join(lacks)}, so nothing was trained.",
            "An account gets them only after phone verification: do that at kaggle.com/settings. "
            "If it is done, check your GPU hours with `kaggle quota`.",
        )


def train(name: str, seconds: float, device: str) -> None:
    scheduler = prepare(Request(name, settings={"device": device}), time.monotonic() + seconds)
    outcome.check_something_fits(scheduler, seconds)
    scheduler.follow()
    result = outcome.describe_result(scheduler)
    _pack_results(scheduler.stack, result)
    # The stack has its own links to the weights, and Kaggle would count each twice.
    for run in Run.all():
        Place(run.folder, kinds.RUN).delete()
    print(result, flush=True)


def _hub_answers() -> bool:
    request = urllib.request.Request(os.environ.get("HF_ENDPOINT", HUB), method="HEAD")
    try:
        urllib.request.urlopen(request, timeout=HUB_SECONDS).close()
    except urllib.error.HTTPError:
        return True  # a refusal is an answer
    except OSError:
        return False
    return True


def _pack_results(stack: Stack, result: str) -> None:
    with (
        atomic.staged(Path(script.RESULTS)) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        archive.writestr(script.SCORE, result)
        for stored in (stack, *Run.all()):
            if any(stored.oof_folder.glob("*.csv")):
                archive.writestr(f"{stored.name}.csv", read_oof(stored.folder).to_csv(index=False))
        if REPORT.exists():
            archive.write(REPORT)
