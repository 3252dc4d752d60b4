"""Shows the package's log to a user who has not set up logging."""

import logging
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

log = logging.getLogger("phrasematch")


class _Console(logging.Handler):
    """News goes to stdout. A warning goes to stderr, once, however many folds raise it."""

    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            print(message, flush=True)
        elif message not in self.warned:
            self.warned.add(message)
            print(f"warning: {message}", file=sys.stderr, flush=True)


@contextmanager
def console() -> Iterator[None]:
    """It does nothing if the logger has been given a level, which is how a program opts out."""
    if log.level != logging.NOTSET:
        yield
        return
    handler, propagated = _Console(), log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # notebooks often have a root handler, which would repeat each line
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
        log.propagate = propagated


@contextmanager
def muted() -> Iterator[None]:
    """For a process whose news another one tells."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def as_command(words: Sequence[str]) -> str:
    """Quoted for this system's shell, so that a user can paste it."""
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    return f"{count / 1e6:.1f} MB" if count < 1e9 else f"{count / 1e9:.1f} GB"
