"""Brings the competition's files, or Google's public release of the same phrases."""

import logging
import re
import tempfile
from pathlib import Path
from typing import Any

from phrasematch.data.pairs import TEST_COLUMNS, read_pairs
from phrasematch.data.sources import COMPETITION
from phrasematch.errors import PhraseMatchError, quoted, some
from phrasematch.kaggle import clients
from phrasematch.runtime import atomic
from phrasematch.runtime.console import console

log = logging.getLogger(__name__)

GOOGLE = "google/google-patent-phrase-similarity-dataset"
CREDIT = "Patent Phrase Similarity, by Grigor Aslanyan and Ian Wetherbee (Google), CC BY 4.0"


@console()
def download(
    *, source: str | None = None, output: str | Path = "input", overwrite: bool = False
) -> Path:
    """Fill `output` from the "competition" or from "google", as `phrasematch download` does.

    The default is the competition for a user with credentials. Returns the folder.
    """
    if source not in (None, "competition", "google"):
        raise PhraseMatchError(f"there is no source {quoted(source)}. Use competition or google.")
    hub, folder = clients.load("kagglehub"), Path(output).expanduser()
    try:
        account = hub.config.get_kaggle_credentials()
    except ValueError as error:
        raise PhraseMatchError(f"{error}. {clients.SIGN_IN}") from None
    if source == "competition" and not account:
        raise PhraseMatchError(
            f"the competition's files need an account. {clients.SIGN_IN} Or use --source google."
        )
    if source is None and not account:
        log.info("No Kaggle credentials were found, so this brings Google's public release.")

    secrets = [account.key, account.api_key] if account else []
    forbidden = f"{clients.RULES}, or use --source google."
    with tempfile.TemporaryDirectory() as temporary:
        logging.getLogger("kagglehub").setLevel(logging.WARNING)  # it names temporary files
        with clients.explained("the download", secrets, forbidden):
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
    found = [file for file in tables if re.search(rf"(^|[^a-z]){stem}$", file.stem.lower())]
    if len(found) != 1:
        names = some(file.name for file in tables) or "no table"
        raise PhraseMatchError(
            f"Kaggle sent {names}, and not one {stem}.csv. Get the files from its site instead."
        )
    return found[0]


def _place(contents: dict[Path, bytes], overwrite: bool) -> None:
    changed = [
        str(p) for p, content in contents.items() if p.exists() and p.read_bytes() != content
    ]
    if changed and not overwrite:
        raise PhraseMatchError(
            f"{', '.join(changed)}: other data is there already. Choose another --output, or "
            "replace it with --overwrite."
        )
    for path, content in contents.items():
        with atomic.staged(path) as draft:
            draft.write_bytes(content)
