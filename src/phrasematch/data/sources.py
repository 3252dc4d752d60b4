"""Finds the training or test table in a folder, however the competition's files were put there."""

import logging
import zipfile
from pathlib import Path

from phrasematch.data.formats import TABLE_SUFFIXES, is_named
from phrasematch.data.reading import AS_IT_IS, Reading
from phrasematch.data.tables import Source, TableLike
from phrasematch.errors import PhraseMatchError, quoted_list

log = logging.getLogger(__name__)

INPUT = Path("input")
SAMPLE = Path(__file__).parent / "sample.csv"
COMPETITION = "us-patent-phrase-to-phrase-matching"
NOT_FOR_TRAINING = ("test", "validation", "sample_submission")


def locate(place: TableLike | None, stem: str, reading: Reading = AS_IT_IS) -> Source:
    """The file that was given, or the table called `stem` in the given or the input folder."""
    source = Source.of(INPUT if place is None else place, reading)
    if not (path := source.path) or (place is not None and not path.is_dir()):
        return source
    if not (table := search(path, stem)):
        raise PhraseMatchError(
            f"there is no {path / stem}.csv. Put it there, or name a table with --input."
        )
    return Source(table, reading)


def locate_training(place: TableLike | None, reading: Reading = AS_IT_IS) -> Source:
    """As `locate`, but with no data anywhere it is the bundled sample."""
    if place is not None or search(INPUT, "train"):
        return locate(place, "train", reading)
    tables = [file.name for file in _files(INPUT) if file.suffix.lower() in TABLE_SUFFIXES]
    unused = [name for name in tables if not any(is_named(name, stem) for stem in NOT_FOR_TRAINING)]
    log.warning(
        "there is no %s, so this trains on the bundled SAMPLE. It is small and model-labelled: "
        "its scores say nothing about the competition.\n"
        "  For the real data: phrasematch download%s",
        INPUT / "train.csv",
        f"\n  To train on {quoted_list(unused)} instead, name it with --input." if unused else "",
    )
    return Source(SAMPLE, reading)


def _files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*") if file.is_file())


def search(folder: Path, stem: str) -> Path | None:
    files = _files(folder)
    zips = [file for file in files if file.suffix.lower() == ".zip"]
    choices = (
        [file for file in files if file.name.lower() == f"{stem}.csv"],
        [file for file in files if is_named(file.name, stem)],
        [file for file in _files(folder / COMPETITION) if is_named(file.name, stem)],
        [file for file in zips if file.name.lower().startswith(COMPETITION)],
        [file for file in zips if holds(file, stem)],
    )
    for matches in choices:
        if len(matches) > 1:
            raise PhraseMatchError(
                f"{folder} holds {quoted_list(file.name for file in matches)}.",
                "Choose one with --input.",
            )
        if matches:
            return matches[0]
    return None


def holds(archive: Path, stem: str) -> bool:
    try:
        with zipfile.ZipFile(archive) as opened:
            return any(is_named(name, stem) for name in opened.namelist())
    except zipfile.BadZipFile:
        return True  # a broken download: reading it will say so, where the sample would hide it
