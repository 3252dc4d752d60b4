"""Downloads the data and uploads a bundle, through Kaggle's own clients."""

import io
import json
import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from phrasematch.data.pairs import TEST_COLUMNS, read_pairs
from phrasematch.data.text import tidy
from phrasematch.errors import PhraseMatchError, first_line, quoted, quoted_list
from phrasematch.kaggle.bundle import DATASET, KERNEL, Address
from phrasematch.kaggle.script import COMPETITION, SUBMISSION
from phrasematch.runtime import atomic
from phrasematch.runtime.console import console
from phrasematch.runtime.extras import extra

log = logging.getLogger(__name__)

GOOGLE = "google/google-patent-phrase-similarity-dataset"
CREDIT = "Patent Phrase Similarity, by Grigor Aslanyan and Ian Wetherbee (Google), CC BY 4.0"
RULES = "Accept the rules at kaggle.com/c/{}/rules"
SIGN_IN = (
    "Make a token at kaggle.com/settings, and put it in KAGGLE_API_TOKEN or ~/.kaggle/access_token."
)
# With these set, the client prints each request's headers, the credential among them.
VERBOSITY = ("VERBOSE", "VERBOSE_OUTPUT")
READY_SECONDS = 3600
TOO_MANY_REQUESTS, PAUSES = 429, (0.5, 2, 8, 30, 60, 120)


@console()
def download(
    *, source: str | None = None, output: str | Path = "input", overwrite: bool = False
) -> Path:
    """Fill `output` from the "competition" or from "google", as `phrasematch download` does.

    The default is the competition for a user with credentials. Returns the folder.
    """
    if source not in (None, "competition", "google"):
        raise PhraseMatchError(f"there is no source {quoted(source)}. Use competition or google.")
    hub, folder = _load("kagglehub"), Path(output).expanduser()
    try:
        account = hub.config.get_kaggle_credentials()
    except ValueError as error:
        raise PhraseMatchError(f"{error}. {SIGN_IN}") from None
    if source == "competition" and not account:
        raise PhraseMatchError(
            f"the competition's files need an account. {SIGN_IN} Or use --source google."
        )
    if source is None and not account:
        log.info("No Kaggle credentials were found, so this brings Google's public release.")

    secrets = [account.key, account.api_key] if account else []
    forbidden = f"{RULES.format(COMPETITION)}, or use --source google."
    with tempfile.TemporaryDirectory() as temporary:
        logging.getLogger("kagglehub").setLevel(logging.WARNING)  # it names temporary files
        with _explained("the download", secrets, forbidden):
            fetch = _competition if account and source != "google" else _google
            files = fetch(hub, Path(temporary))
        rows = len(read_pairs(files["train.csv"], labelled=True))
        _place({folder / name: file.read_bytes() for name, file in files.items()}, overwrite)
    log.info("Wrote %s to %s: %s training rows.", ", ".join(files), folder, f"{rows:,}")
    log.info("The data is %s.", CREDIT)
    return folder


def _competition(hub: Any, scratch: Path) -> dict[str, Path]:
    folder = Path(hub.competition_download(COMPETITION, output_dir=str(scratch)))
    return {f"{stem}.csv": _only(folder, stem) for stem in ("train", "test", "sample_submission")}


def _google(hub: Any, scratch: Path) -> dict[str, Path]:
    """Its other splits are probably the hidden test set, so they must not become training data."""
    folder = Path(hub.dataset_download(GOOGLE, output_dir=str(scratch / "release")))
    rows = read_pairs(_only(folder, "test"))[TEST_COLUMNS].itertuples(index=False, name=None)
    atomic.write_csv(scratch / "test.csv", TEST_COLUMNS, rows)
    log.info("validation.csv is for `evaluate` alone, and test.csv comes without its labels.")
    splits = {f"{stem}.csv": _only(folder, stem) for stem in ("train", "validation")}
    return splits | {"test.csv": scratch / "test.csv"}


def _only(folder: Path, stem: str) -> Path:
    tables = sorted(folder.rglob("*.csv"))
    named = [file for file in tables if re.search(rf"(^|[^a-z]){stem}$", file.stem.lower())]
    if len(named) != 1:
        names = quoted_list(file.name for file in tables) or "no table"
        raise PhraseMatchError(
            f"Kaggle sent {names}, and not one {stem}.csv. Get the files from its site instead."
        )
    return named[0]


def _place(contents: dict[Path, bytes], overwrite: bool) -> None:
    existing = [path for path in contents if path.exists()]
    changed = [str(path) for path in existing if path.read_bytes() != contents[path]]
    if changed and not overwrite:
        raise PhraseMatchError(
            f"{', '.join(changed)}: other data is there already. Choose another --output, or "
            "replace it with --overwrite."
        )
    for path, content in contents.items():
        atomic.write_bytes(path, content)


def sign_in() -> Any:
    with redirect_stdout(io.StringIO()):  # it prints a page of help about its own command line
        client = _load("kaggle").KaggleApi()
        try:
            client.authenticate()
        except (Exception, SystemExit):
            raise PhraseMatchError(
                f"Kaggle's client could not sign in. Check the connection. {SIGN_IN}"
            ) from None
    return client


def push(client: Any, folder: Path, address: Address) -> None:
    with talking(client, "the upload", address):
        push_dataset(client, folder / DATASET, address.dataset)
        version = push_kernel(client, folder / KERNEL, address.kernel)
    say_how_to_submit(address, version)


def talking(client: Any, doing: str, address: Address) -> AbstractContextManager[None]:
    secrets = [client.config_values.get(name) for name in ("key", "token")]
    rules = RULES.format(address.competition)
    return _explained(doing, secrets, f"Check that you are signed in as {address.owner}. {rules}.")


def push_kernel(client: Any, folder: Path, name: str, seconds: int | None = None) -> int:
    """Returns its version. The client reports a refusal only in its reply."""
    reply = _retrying(client.kernels_push, str(folder), timeout=seconds)
    if reply.error:
        raise _refusal(f"the kernel {name}", reply.error)
    # The kernel is saved without such a source, and would then fail when it runs.
    competitions = list(reply.invalid_competition_sources)
    if lost := [*reply.invalid_dataset_sources, *competitions, *reply.invalid_kernel_sources]:
        remedy = f"{RULES.format(competitions[0])}." if competitions else "Push again."
        raise PhraseMatchError(f"Kaggle did not attach {', '.join(lost)} to the kernel.", remedy)
    return int(reply.version_number)


def say_how_to_submit(address: Address, version: int) -> None:
    command = f"kaggle competitions submit {address.competition} -k {address.kernel} -v {version}"
    log.info("Pushed version %d of %s. Once it has run, submit it:", version, address.kernel)
    log.info("  %s -f %s -m phrasematch", command, SUBMISSION)


def kernel_state(client: Any, name: str) -> tuple[str, list[str]]:
    """Its status, and as much of its log as Kaggle gives."""
    reply, text = _retrying(client.kernels_status, name), _retrying(client.kernels_logs, name)
    with suppress(ValueError, TypeError, KeyError):  # it may be a list of events, or plain text
        text = "".join(event["data"] for event in json.loads(text))
    lines = [*text.splitlines(), reply.failure_message or ""]
    return reply.status.name.lower(), [tidy(line) for line in lines if line.strip()]


def fetch_output(client: Any, name: str, file: str, folder: Path) -> None:
    _retrying(client.kernels_output, name, str(folder), f"^{re.escape(file)}$", page_size=100)


def push_dataset(client: Any, folder: Path, name: str) -> None:
    _, before = _state(client, name)
    log.info("Uploading %s of %s.", "a new version" if before else "the first version", name)
    options = {"quiet": not sys.stderr.isatty(), "convert_to_csv": False}
    if before:
        reply = _retrying(
            client.dataset_create_version, str(folder), "Packed by phrasematch", **options
        )
    else:
        reply = _retrying(client.dataset_create_new, str(folder), public=False, **options)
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
        state = json.loads(_retrying(client.dataset_status, name, format="json"))
    except OSError as error:
        if _status_of(error) in (403, 404):  # it does not tell absent from private
            return "absent", 0
        raise
    return state["status"], state["current_version_number"] or 0


def _retrying(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    for pause in PAUSES:
        try:
            return call(*args, **kwargs)
        except OSError as error:
            if _status_of(error) != TOO_MANY_REQUESTS:
                raise
        time.sleep(pause)
    return call(*args, **kwargs)


def _refusal(what: str, reason: str) -> PhraseMatchError:
    return PhraseMatchError(f"Kaggle refused {what}: {reason.rstrip('.')}. Mend it and push again.")


def _load(name: str) -> Any:
    hidden = {key: os.environ.pop(key) for key in VERBOSITY if key in os.environ}
    try:
        return extra(name)
    finally:
        os.environ.update(hidden)


def _status_of(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _without_secrets(text: str, secrets: Iterable[str | None]) -> str:
    """A server may quote the credential that it refuses."""
    for secret in filter(None, secrets):
        text = text.replace(secret, "[hidden]")
    return text


@contextmanager
def _explained(doing: str, secrets: Iterable[str | None], forbidden: str) -> Iterator[None]:
    try:
        yield
    except PhraseMatchError as error:
        raise PhraseMatchError(_without_secrets(error.cause, secrets), error.remedy) from None
    except Exception as error:  # the clients pass on the errors of several HTTP libraries
        remedies = {401: SIGN_IN, 403: forbidden}
        remedy = remedies.get(_status_of(error) or 0, "Check the connection, and run it again.")
        reason = first_line(Exception(_without_secrets(str(error) or repr(error), secrets)))
        raise PhraseMatchError(f"{doing} failed ({reason}). {remedy}") from None
