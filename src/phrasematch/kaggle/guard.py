"""A rehearsal's `sitecustomize`: it denies the kernel what Kaggle would, on any system."""

import json
import os
import sys
from typing import Any

VARIABLE = "PHRASEMATCH_GUARD"
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
CHANGES = ("os.mkdir", "os.remove", "os.rename", "os.rmdir")


def stand(read_only: list[str], absent: list[str]) -> None:
    def within(path: object, folders: list[str]) -> bool:
        if not isinstance(path, str | os.PathLike):
            return False
        real = os.path.realpath(path) + os.sep
        return any(real.startswith(folder + os.sep) for folder in folders)

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.getaddrinfo" or (
            event == "socket.connect" and isinstance(arguments[1], tuple)
        ):
            raise OSError("a kernel has no network")
        if event == "open" and within(arguments[0], absent):
            raise FileNotFoundError(f"{arguments[0]} does not exist on Kaggle")
        writes = event == "open" and arguments[2] & WRITING
        if (writes and within(arguments[0], read_only)) or (
            # By its folder, since a link to an input may well be removed.
            event in CHANGES and within(os.path.dirname(arguments[0]), read_only)  # noqa: PTH120
        ):
            raise PermissionError(f"{arguments[0]} is read-only on Kaggle")

    sys.addaudithook(check)


if __name__ == "sitecustomize":
    stand(**json.loads(os.environ[VARIABLE]))
