"""The command that trains a study's winner, for the user to paste."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phrasematch import parts
from phrasematch.runtime.console import as_command
from phrasematch.store.studies import StudyFolder
from phrasematch.training.job import Job


def training_command(
    folder: StudyFolder,
    trial: int,
    recipe: Mapping[str, Any],
    sources: Mapping[str, object],
    job: Job,
) -> str:
    """`sources` has what the search was given for each flag that takes a file."""
    words = ["phrasematch", "train", "--fold", "all"]
    words += ["--config", f"studies/{folder.name}/best.toml"]
    words += ["--name", f"{folder.name[:88]}-trial{trial}"]
    for flag, place in sources.items():
        if isinstance(place, str | Path):
            words += [flag, str(place)]
    for flag, value in job.source.reading.model_dump(exclude_defaults=True).items():
        words += [f"--{flag}", str(value)]
    for source, weight in job.extra.sources if job.extra else []:
        if source.path:
            words += ["--extra", str(source.path), f"{weight:g}"]
    for file in _files_to_import(recipe):
        words += ["--import", str(file)]
    return as_command(words)


def _files_to_import(recipe: Mapping[str, Any]) -> list[Path]:
    """The user's files with its parts. `train` finds a package's, and the working folder's."""
    files = set()
    for setting in parts.SETTINGS:
        name = recipe[setting]
        if not parts.is_own(name) or parts.unshareable({setting: name}):
            continue
        module = inspect.getmodule(parts.find(setting, name).func)
        if module and module.__file__ and not module.__package__:
            files.add(Path(module.__file__).resolve())
    return sorted(file for file in files if file.parent != Path.cwd().resolve())
