"""Downloads from the Hugging Face hub: patiently, and with a remedy for each refusal."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.runtime import atomic
from phrasematch.runtime.faults import write_fault
from phrasematch.store.exports import Export
from phrasematch.store.runs import MODELS, Run
from phrasematch.store.stacks import Stack

log = logging.getLogger(__name__)

HUB_SECONDS = 10
# After a 429. The hub counts requests over five minutes, so no wait need be longer.
RETRIES, LONGEST_WAIT = 5, 300
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
RECORDS = [Run.RECORD, Stack.RECORD, Export.RECORD]

Snapshot = Callable[[bool], Path]
"""Brings a model's files to a folder. Given True, it looks only in the cache."""


class NotOnHubError(PhraseMatchError):
    """The hub did not give a model, for the `reason` that its client gave."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(
            f"the folder {name} does not exist, and the Hugging Face hub did not give a model of "
            f"that name ({reason}).",
            "Check the name and the connection. For a private model, log in with `hf auth login`.",
        )
        self.reason = reason


def is_hub_name(name: object) -> bool:
    """Whether it is USER/MODEL. A mistyped path here, such as models/bert, is not sent away."""
    if not isinstance(name, str) or not HUB_NAME.fullmatch(name):
        return False
    owner = Path(name).parent
    return owner != MODELS and not owner.exists()


@cache
def shared_folder(name: str) -> Path:
    """The newest commit of a model that `share` wrote. Without the hub, the cached one."""
    return download(name, partial(_shared_snapshot, name))


def download(name: str, snapshot: Snapshot) -> Path:
    from huggingface_hub import model_info

    retries = 0
    while True:
        try:
            # Asked first, as the download has no time limit, and would hang on a silent network.
            model_info(name, timeout=HUB_SECONDS)
            return snapshot(False)
        except PhraseMatchError:
            raise
        except Exception as error:  # the client passes on those of whichever HTTP library it has
            with suppress(Exception):
                return snapshot(True)  # a copy in the cache will do
            if write_fault(error):
                raise
            reply = reply_of(error)
            if reply is None or reply.status_code != 429 or retries == RETRIES:
                raise _refusal(name, error) from None
        wait = min(_asked_wait(reply.headers) or 2**retries, LONGEST_WAIT)
        log.warning("the Hugging Face hub has had too many requests. Waiting %d seconds.", wait)
        time.sleep(wait)
        retries += 1


def _shared_snapshot(name: str, offline: bool) -> Path:
    from huggingface_hub import constants, snapshot_download

    # The record comes first, so that no other kind of model is downloaded whole.
    with without_bars():
        records = Path(snapshot_download(name, allow_patterns=RECORDS, local_files_only=offline))
    if not any((records / record).is_file() for record in RECORDS):
        raise PhraseMatchError(
            f"{name} on the Hugging Face hub was not written by `phrasematch share`.",
            f"To fine-tune it, use `phrasematch train --backbone {name}`.",
        )

    # A model has its folder's name, and the client names a folder by its commit. So the files
    # are linked into one that has the model's name, and that appears only once it is whole.
    commit, (owner, model) = records.name, name.split("/")
    folder = Path(constants.HF_ASSETS_CACHE, "phrasematch", owner, commit, model)
    if not folder.exists():
        if offline:
            raise FileNotFoundError(folder)
        log.warning("downloading %s from the Hugging Face hub.", name)
        files = Path(snapshot_download(name, revision=commit))
        with atomic.staged(folder) as draft:
            atomic.copy(files, draft)
    return folder


@contextmanager
def without_bars() -> Iterator[None]:
    """The client draws one even where it has nothing to fetch."""
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    had_bars = not are_progress_bars_disabled()
    disable_progress_bars()
    try:
        yield
    finally:
        if had_bars:
            enable_progress_bars()


def reply_of(error: BaseException | None) -> Any:
    """The hub's HTTP response, if it gave one. Its client may wrap one error in another."""
    while error and getattr(error, "response", None) is None:
        error = error.__cause__
    return getattr(error, "response", None)


def _asked_wait(headers: Mapping[str, str]) -> int | None:
    from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

    if (limit := parse_ratelimit_headers(headers)) and not limit.remaining:
        return limit.reset_in_seconds
    seconds = headers.get("Retry-After", "")
    return int(seconds) if seconds.isdecimal() else None


def _refusal(name: str, error: Exception) -> PhraseMatchError:
    reply = reply_of(error)
    if reply is not None and reply.headers.get("X-Error-Code") == "GatedRepo":
        return PhraseMatchError(
            f"{name} is a gated model.",
            "Ask for access on its page of the Hugging Face hub, then log in with `hf auth login` "
            "or set HF_TOKEN.",
        )
    if reply is not None and reply.status_code == 429:
        return PhraseMatchError(
            f"the Hugging Face hub has had too many requests, and did not give {name}.",
            "Try again in five minutes. Logging in with `hf auth login` or HF_TOKEN raises the "
            "limit.",
        )
    return NotOnHubError(name, first_line(error))
