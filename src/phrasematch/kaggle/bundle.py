"""Writes the two folders that Kaggle's client uploads."""

import hashlib
import json
import logging
import re
import subprocess
import sys
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError, quoted
from phrasematch.kaggle import script
from phrasematch.runtime import atomic

log = logging.getLogger(__name__)

BUNDLE_FORMAT = 1
PACKAGE = Path(__file__).parents[1]
PACKAGE_SUFFIXES = (".py", ".toml", ".tsv", ".csv", ".html", ".js", ".json")
# Kaggle takes 50 files at the top of a dataset. These leave room for the archive and two records.
LOOSE_FILES = 47
DATASET, KERNEL, TRAINER, CODE_FILE = "dataset", "kernel", "trainer", "kernel.py"
METADATA = {part: f"{part}-metadata.json" for part in (DATASET, KERNEL)}

# Kaggle's image, and the one that it is built on, which has moved ahead.
PYTHONS = ("3.12", "3.13")
KAGGLE = {
    "python_version": PYTHONS[0],
    "python_full_version": f"{PYTHONS[0]}.0",
    "os_name": "posix",
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "extra": "",
}
PLATFORMS = ("manylinux2014_x86_64", "manylinux_2_28_x86_64")
# The image's torch and pandas are built against its NumPy. pydantic works only with its own core,
# whose wheel would not fit another Python.
NEVER_REPLACED = {"numpy", "pydantic"}
PIP_SECONDS = 600
CHECKSUM = "# phrasematch replaces this kernel only while its checksum is "
_KAGGLE_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]*"


@dataclass(frozen=True)
class Address:
    """Where a bundle lives on Kaggle."""

    owner: str
    slug: str
    competition: str

    @classmethod
    def of(cls, owner: str, name: str, competition: str = script.COMPETITION) -> "Address":
        if not re.fullmatch(_KAGGLE_NAME, owner):
            raise PhraseMatchError(
                f"{quoted(owner)} is no Kaggle user name.", "Give --owner as in kaggle.com/NAME."
            )
        if not re.fullmatch(_KAGGLE_NAME, competition):
            raise PhraseMatchError(
                f"{quoted(competition)} is no competition's name.",
                "Give --competition as in kaggle.com/competitions/SLUG.",
            )
        competition = competition.lower()
        plain = re.sub("[^a-z0-9]+", "-", name.lower())[:24].strip("-")
        # Two bundles must not share a slug, or one would be pushed over the other.
        mark = "" if plain == name else digest(name)[:6]
        if competition != script.COMPETITION:
            mark = digest(name, competition)[:6]
        return cls(owner, "-".join(filter(None, ["phrasematch", plain, mark])), competition)

    @property
    def kernel(self) -> str:
        return f"{self.owner}/{self.slug}"

    @property
    def trainer(self) -> str:
        return f"{self.kernel}-run"

    @property
    def dataset(self) -> str:
        return f"{self.kernel}-data"


def write_bundle(
    model: Path,
    wheels: Sequence[Path],
    address: Address,
    folder: Path,
    code: Mapping[str, Path] | None = None,
    constants: Mapping[str, str] | None = None,
) -> None:
    """`code` has further files by their paths in the bundle, and `constants` are the script's."""
    sources = {f"models/{model.name}/{name}": file for name, file in _files(model).items()}
    sources.update(code or {})
    identity = _write_dataset(sources, wheels, address, folder, name=model.name)
    constants = {**(constants or {}), "BUNDLE": identity, "COMPETITION": address.competition}
    _write_kernel(folder / KERNEL, constants, _kernel_metadata(address))


def write_training_bundle(
    name: str, seconds: float, wheels: Sequence[Path], address: Address, folder: Path
) -> None:
    """A dataset of code alone, a kernel that trains, and one that submits from its output."""
    identity = _write_dataset({}, wheels, address, folder, name=name, seconds=seconds)
    usual, title = _kernel_metadata(address), address.trainer.split("/")[1]
    training = {**usual, "id": address.trainer, "title": title, "enable_internet": True}
    _write_kernel(folder / TRAINER, {"BUNDLE": identity, "TASK": script.TRAIN}, training)
    submitting = {**usual, "kernel_sources": [address.trainer]}
    _write_kernel(folder / KERNEL, {"BUNDLE": identity, "TASK": script.FROM_OUTPUT}, submitting)


def _write_dataset(
    sources: dict[str, Path],
    wheels: Sequence[Path],
    address: Address,
    folder: Path,
    **about: object,
) -> str:
    """It is flat, since the client drops folders. Its marker says where each file goes."""
    for name, file in _files(PACKAGE).items():
        if file.suffix in PACKAGE_SUFFIXES and not name.startswith("pretrained"):
            sources[f"code/phrasematch/{name}"] = file
    flat = {relative: _flat_name(file) for relative, file in sources.items()}

    dataset = folder / DATASET
    dataset.mkdir(parents=True)
    # Equal files, such as a run's tokenizers, have equal names, and so travel once.
    files = {name: sources[relative] for relative, name in flat.items()}
    weights = [name for name, file in files.items() if file.match("model*.safetensors")]
    with zipfile.ZipFile(dataset / script.ARCHIVE, "w") as archive:
        for name, file in (files | {wheel.name: wheel for wheel in wheels}).items():
            if name in weights[:LOOSE_FILES]:
                atomic.link_or_copy(file, dataset / name)
            else:
                archive.writestr(zipfile.ZipInfo(name), file.read_bytes(), zipfile.ZIP_DEFLATED)

    identity = digest(*about.values(), *flat.items(), *(wheel.name for wheel in wheels))
    marker = {
        "format": BUNDLE_FORMAT,
        "id": identity,
        **about,
        "files": {path: (name, sources[path].stat().st_size) for path, name in flat.items()},
        "wheels": [wheel.name for wheel in wheels],
    }
    atomic.write_json(dataset / script.MARKER, marker)
    atomic.write_json(dataset / METADATA[DATASET], _dataset_metadata(address))
    return identity


def _write_kernel(folder: Path, constants: Mapping[str, str], metadata: dict[str, object]) -> None:
    lines = Path(script.__file__).read_text(encoding="utf-8").splitlines()
    for number, line in enumerate(lines):
        name, _, _ = line.partition(" = ")
        if name in constants:
            lines[number] = f"{name} = {constants[name]!a}"
    code = "\n".join(lines) + "\n"
    atomic.write_json(folder / METADATA[KERNEL], metadata)
    atomic.write_text(folder / CODE_FILE, f"{_checksum_line(folder, code)}\n{code}")


def _checksum_line(folder: Path, code: str) -> str:
    """Of the files that a user might edit: the script, and the two of metadata."""
    files = folder / METADATA[KERNEL], folder.with_name(DATASET) / METADATA[DATASET]
    return CHECKSUM + digest(code, *(file.read_bytes() for file in files if file.exists()))


def check_replaceable(output: Path) -> None:
    """A bundle is cheap and may be replaced. A user's own files and edits in it are not."""
    remedy = "Move it, or choose another --output."
    ours = _listed_files(output)
    for folder in (output / DATASET, output / KERNEL):
        for path in [folder] if folder.is_file() else sorted(folder.glob("*")):
            if path.name not in ours and path.name != ".DS_Store":
                cause = f"{path} is not part of a bundle, and would be lost."
                raise PhraseMatchError(cause, remedy)
    for folder in (output / KERNEL, output / TRAINER):
        if _is_edited(folder):
            cause = f"{folder} or its metadata has been edited, and that would be lost."
            raise PhraseMatchError(cause, remedy)


def _listed_files(output: Path) -> set[str]:
    try:
        marker = json.loads((output / DATASET / script.MARKER).read_bytes())
        listed = [*marker["wheels"], *(name for name, _ in marker["files"].values())]
    except (OSError, ValueError, KeyError, TypeError):
        return set()
    return {*listed, script.MARKER, script.ARCHIVE, CODE_FILE, *METADATA.values()}


def _is_edited(folder: Path) -> bool:
    """A script from before there was a checksum cannot tell."""
    if not (folder / CODE_FILE).exists():
        return False
    text = (folder / CODE_FILE).read_text("utf-8", "replace")
    first_line, _, code = text.partition("\n")
    return CHECKSUM in text and first_line != _checksum_line(folder, code)


def download_wheels(folder: Path, also: Sequence[str] = ()) -> list[Path]:
    """No wheels if they cannot be had: the kernel needs them only if the image's libraries fail."""
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-input", "--retries=1"]
    command += ["--only-binary=:all:", f"--dest={folder}", *_spare_libraries(also)]
    command += [f"--platform={platform}" for platform in PLATFORMS]
    try:
        for python in PYTHONS:
            # Its output is dropped, since it may name an index with a password.
            for_python = [*command, f"--python-version={python}"]
            subprocess.run(for_python, capture_output=True, check=True, timeout=PIP_SECONDS)
    except subprocess.SubprocessError:
        log.warning(
            "pip could not download the wheels of transformers, so the kernel depends on the copy "
            "in Kaggle's image. Check the connection and run this again."
        )
        return []
    return sorted(folder.glob("*.whl"))


def _spare_libraries(also: Sequence[str] = ()) -> list[str]:
    """transformers and all that it needs. The rest of what scoring uses, any version serves."""
    versions, wanted = dict[str, str](), ["transformers", *also]
    while wanted:
        name = canonicalize_name(wanted.pop())
        if name not in versions and name not in NEVER_REPLACED:
            installed = distribution(name)
            versions[name] = installed.version
            for need in map(Requirement, installed.requires or []):
                if not need.marker or need.marker.evaluate(KAGGLE):
                    wanted.append(need.name)
    return [f"{name}=={version}" for name, version in sorted(versions.items())]


def _files(folder: Path) -> dict[str, Path]:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file for file in files}


def _flat_name(file: Path) -> str:
    with file.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()[:16] + file.suffix


def _dataset_metadata(address: Address) -> dict[str, object]:
    return {
        "id": address.dataset,
        "title": address.dataset.split("/")[1],
        "isPrivate": True,
        # The backbones and the wheels keep their own licences.
        "licenses": [{"name": "other"}],
    }


def _kernel_metadata(address: Address) -> dict[str, object]:
    return {
        "id": address.kernel,
        "title": address.slug,
        "code_file": CODE_FILE,
        "language": "python",
        "kernel_type": "script",
        "is_private": True,
        "enable_gpu": True,
        "machine_shape": "NvidiaTeslaT4",
        "enable_internet": False,
        "dataset_sources": [address.dataset],
        "competition_sources": [address.competition],
        "kernel_sources": [],
        "model_sources": [],
    }
