"""Writes the folder of a shared model: all that scores, a card, and none of the training rows."""

import logging
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError, quoted
from phrasematch.runtime import atomic
from phrasematch.runtime.console import console, size
from phrasematch.sharing import upload
from phrasematch.sharing.card import model_card
from phrasematch.stacking.ensemble import Ensemble
from phrasematch.store import catalogue, hub
from phrasematch.store.exports import Export
from phrasematch.store.kinds import Kind
from phrasematch.store.places import Place
from phrasematch.store.records import file_checksum, identity, read_record, typed, write_record
from phrasematch.store.runs import FOLD_RECORD, MODEL_FORMAT, RUN_RECORD, Stored

log = logging.getLogger(__name__)

RECORD, CARD = "shared.json", "README.md"
SHARED_FORMAT = 1
WEIGHTS = (".safetensors", ".onnx", ".data")
# In the card of a folder that was written without knowing the account.
UNKNOWN_OWNER = "YOUR_NAME"


@dataclass(frozen=True)
class Listing:
    """What `share` wrote. Loading the model does not need it."""

    models: str
    """A digest of the models in the folder."""
    files: dict[str, str]
    """Each file's checksum, by its path in the folder."""


@console()
def share(
    name: str | Path,
    *,
    output: str | Path,
    repo: str | None = None,
    credit: str | None = None,
    push: bool = False,
    public: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write a run, a stack or an export as a folder for the Hugging Face hub, with a model card.

    `credit` says whose your own data is. `push` uploads the folder as `repo`, by default under
    your account and the model's name. A new repository is private unless `public` is given.
    """
    stored = catalogue.find_any(name)
    if stored.folder.is_relative_to(catalogue.PACKAGE):
        raise PhraseMatchError(f"{stored.name} comes with the package.", "Name a run of your own.")
    if public and not push:
        raise PhraseMatchError("--public is about the upload.", "Add --push, or leave it out.")
    ensemble = Ensemble(stored.content() if isinstance(stored, Export) else stored)
    ensemble.check_self_contained("other people's pairs")
    repo = _repository(stored, repo, push)

    folder = Path(output).expanduser()
    earlier = _read_listing(folder)
    place = Place(folder, _kind(folder, earlier))
    models = digest(type(stored).__name__, *(model.identity for model in ensemble.models))
    is_same = place.is_kept(lambda: earlier.models == models, overwrite, flag="--output")
    if is_same and folder / CARD in place.user_files():
        log.info("%s is kept with your edits. --overwrite writes it anew.", folder / CARD)
    else:
        with place.staged() as draft:
            _copy_models(stored, ensemble, draft)
            atomic.write_text(draft / CARD, model_card(stored, ensemble, repo, credit))
            _write_listing(draft, models)

    files = [*_read_listing(folder).files, RECORD]
    total = sum((folder / file).stat().st_size for file in files)
    log.info("%s holds %s (%s) and its card, %s.", folder, stored.name, size(total), CARD)
    if push:
        upload.upload(folder, files, repo, public, overwrite)
        log.info('Load it with Matcher.load("%s").', repo)
    else:
        log.info("Read the card, and add --push to upload the folder.")
    return folder


def _repository(stored: Stored, repo: str | None, push: bool) -> str:
    if repo is not None and not hub.HUB_NAME.fullmatch(repo):
        raise PhraseMatchError(
            f"{quoted(repo)} cannot name a model on the hub.", "Write --repo USER/MODEL."
        )
    owner = upload.account() if push else UNKNOWN_OWNER
    # A run's name may have letters that the hub does not allow.
    model = re.sub(r"[^\w.-]+", "-", stored.name, flags=re.ASCII).strip("-") or "model"
    return repo or f"{owner}/{model}"


def _read_listing(folder: Path) -> Listing:
    file = folder / RECORD
    if not file.is_file():
        return Listing("", {})
    try:
        return typed(Listing, read_record(file, SHARED_FORMAT), file)
    except PhraseMatchError as error:
        raise error.with_remedy("Choose another --output.") from None


def _kind(folder: Path, earlier: Listing) -> Kind:
    def is_unchanged(path: Path) -> bool:
        name = path.relative_to(folder).as_posix()
        return name == RECORD or (path.is_file() and earlier.files.get(name) == file_checksum(path))

    patterns = tuple(map(re.escape, earlier.files))
    return Kind("a shared model", RECORD, ("models", "files"), patterns, is_unchanged)


def _copy_models(stored: Stored, ensemble: Ensemble, target: Path) -> None:
    """Only the records and the finished models: checkpoints, logs and notes stay behind."""
    ensemble.copy_records(target / ensemble.stored.folder.relative_to(stored.folder))
    shutil.copyfile(stored.folder / stored.RECORD, target / stored.RECORD)
    for model in ensemble.models:
        model.run.check_model(model.fold)
        copy = target / model.folder.relative_to(stored.folder)
        copy.mkdir()
        for file in _files_of_model(model.folder):
            # Weights are large, and nobody edits them in place.
            is_weights = file.suffix in WEIGHTS
            (atomic.link_or_copy if is_weights else shutil.copyfile)(file, copy / file.name)
    for record in target.rglob(RUN_RECORD):
        _drop_local_paths(record.parent)


def _files_of_model(folder: Path) -> list[Path]:
    """Those that its record lists, and so none that a user has put beside them."""
    names = read_record(folder / FOLD_RECORD, MODEL_FORMAT).get("files")
    if names is None:  # the first formats list none
        return [file for file in folder.iterdir() if file.suffix in (".json", *WEIGHTS)]
    return [folder / Path(name).name for name in [*names, FOLD_RECORD]]


def _drop_local_paths(run_folder: Path) -> None:
    """A path tells of the owner's machine, and a trained model does not read it."""
    file = run_folder / RUN_RECORD
    record = read_record(file, MODEL_FORMAT)
    settings = record["settings"]
    for name in ("backbone", "start_from"):
        if name in settings and not hub.is_hub_name(settings[name]):
            settings[name] = Path(settings[name]).name or settings[name]
    write_record(file, record["format"], record)

    # Each fold is tied to the checksum of its run's record.
    for fold_file in run_folder.glob(f"*/{FOLD_RECORD}"):
        fold_record = read_record(fold_file, MODEL_FORMAT)
        if fold_record["result"].get("run"):
            fold_record["result"]["run"] = identity(file)
            write_record(fold_file, fold_record["format"], fold_record)


def _write_listing(folder: Path, models: str) -> None:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    checksums = {file.relative_to(folder).as_posix(): file_checksum(file) for file in files}
    write_record(folder / RECORD, SHARED_FORMAT, {"models": models, "files": checksums})
