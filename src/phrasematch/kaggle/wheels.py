"""Downloads the libraries that the kernel falls back on, in the versions that work here."""

import logging
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

log = logging.getLogger(__name__)

# Kaggle's image, and the one that it is built on, which has moved ahead.
PYTHON, NEXT_PYTHON = "3.12", "3.13"
KAGGLE = {
    "python_version": PYTHON,
    "python_full_version": f"{PYTHON}.0",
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


def spare_libraries() -> list[str]:
    """transformers and all that it needs. The rest of what scoring uses, any version serves."""
    versions, wanted = dict[str, str](), ["transformers"]
    while wanted:
        name = canonicalize_name(wanted.pop())
        if name not in versions and name not in NEVER_REPLACED:
            installed = distribution(name)
            versions[name] = installed.version
            needs = map(Requirement, installed.requires or [])
            wanted += [n.name for n in needs if not n.marker or n.marker.evaluate(KAGGLE)]
    return [f"{name}=={version}" for name, version in sorted(versions.items())]


def download_wheels(folder: Path) -> list[Path]:
    """None if they cannot be had: the kernel needs them only if the image's own fail."""
    try:
        _download(spare_libraries(), PYTHON, folder)
        bound = folder.glob("*-cp{0}-cp{0}-*.whl".format(PYTHON.replace(".", "")))
        if again := ["==".join(wheel.name.split("-")[:2]) for wheel in bound]:
            with suppress(subprocess.SubprocessError):  # today's image needs none of these
                _download(again, NEXT_PYTHON, folder)
    except (subprocess.SubprocessError, ModuleNotFoundError):
        log.warning(
            "pip could not download the wheels of transformers, so the kernel depends on the copy "
            "in Kaggle's image. Check the connection and run this again, or pass --no-wheels."
        )
        return []
    return sorted(folder.glob("*.whl"))


def _download(requirements: list[str], python: str, folder: Path) -> None:
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-input", "--retries=1"]
    command += ["--only-binary=:all:", f"--python-version={python}", f"--dest={folder}"]
    command += [f"--platform={platform}" for platform in PLATFORMS]
    # Its output is dropped, since it may name an index with a password.
    subprocess.run([*command, *requirements], capture_output=True, check=True, timeout=PIP_SECONDS)
