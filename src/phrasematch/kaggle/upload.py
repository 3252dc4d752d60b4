"""Pushes a bundle through Kaggle's client, which reports a refusal only in its reply."""

import io
import json
import logging
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from phrasematch.errors import PhraseMatchError
from phrasematch.kaggle import clients
from phrasematch.kaggle.bundle import DATASET, KERNEL, Address
from phrasematch.kaggle.script import COMPETITION, SUBMISSION

log = logging.getLogger(__name__)

READY_SECONDS = 3600
TOO_MANY_REQUESTS, PAUSES = 429, (0.5, 2, 8, 30, 60, 120)


def sign_in() -> Any:
    with redirect_stdout(io.StringIO()):  # it prints a page of help about its own command line
        client = clients.load("kaggle").KaggleApi()
        try:
            client.authenticate()
        except (Exception, SystemExit):
            raise PhraseMatchError(
                f"Kaggle's client could not sign in. Check the connection. {clients.SIGN_IN}"
            ) from None
    return client


def push(client: Any, folder: Path, address: Address) -> None:
    secrets = [client.config_values.get(name) for name in ("key", "token")]
    forbidden = f"Check that you are signed in as {address.owner}. {clients.RULES}."
    with clients.explained("the upload", secrets, forbidden):
        _push_dataset(client, folder / DATASET, address.dataset)
        reply = _patiently(client.kernels_push, str(folder / KERNEL))
        if reply.error:
            raise _refusal(f"the kernel {address.kernel}", reply.error)
        # The kernel is saved without such a source, and would then fail when it runs.
        if lost := [*reply.invalid_dataset_sources, *reply.invalid_competition_sources]:
            raise PhraseMatchError(
                f"Kaggle did not attach {', '.join(lost)} to the kernel. {clients.RULES}."
            )
    log.info(
        "Pushed version %d of %s. Once it has run, submit it:\n"
        "  kaggle competitions submit %s -k %s -v %d -f %s -m phrasematch",
        *(reply.version_number, address.kernel),
        *(COMPETITION, address.kernel, reply.version_number, SUBMISSION),
    )


def _push_dataset(client: Any, folder: Path, name: str) -> None:
    _, before = _state(client, name)
    log.info("Uploading %s of %s.", "a new version" if before else "the first version", name)
    options = {"quiet": not sys.stderr.isatty(), "convert_to_csv": False}
    if before:
        reply = _patiently(
            client.dataset_create_version, str(folder), "Packed by phrasematch", **options
        )
    else:
        reply = _patiently(client.dataset_create_new, str(folder), public=False, **options)
    if reply.error or str(reply.status).lower() != "ok":
        raise _refusal(f"the dataset {name}", reply.error or f"status {reply.status}")

    # A kernel that is pushed sooner gets no dataset, or the version before.
    deadline, pause = time.monotonic() + READY_SECONDS, 0.25
    while time.monotonic() < deadline:
        status, version = _state(client, name)
        if status == "ready" and version > before:
            return
        if status in ("failed", "deleted"):
            raise _refusal(f"the dataset {name}", f"status {status}")
        time.sleep(pause := min(2 * pause, 20))
    raise PhraseMatchError(
        f"Kaggle is still preparing {name}. When its page shows the files, run "
        f"`kaggle kernels push -p {folder.with_name(KERNEL)}`."
    )


def _state(client: Any, name: str) -> tuple[str, int]:
    try:
        state = json.loads(_patiently(client.dataset_status, name, format="json"))
    except OSError as error:
        if clients.status_of(error) in (403, 404):  # it does not tell absent from private
            return "absent", 0
        raise
    return state["status"], state["current_version_number"] or 0


def _patiently(call: Callable[..., Any], *given: Any, **named: Any) -> Any:
    for pause in PAUSES:
        try:
            return call(*given, **named)
        except OSError as error:
            if clients.status_of(error) != TOO_MANY_REQUESTS:
                raise
        time.sleep(pause)
    return call(*given, **named)


def _refusal(what: str, reason: str) -> PhraseMatchError:
    return PhraseMatchError(f"Kaggle refused {what}: {reason.rstrip('.')}. Mend it and push again.")
