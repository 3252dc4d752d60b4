"""Reads a list of phrases to rank."""

import re
from pathlib import Path

from phrasematch.data.tables import read_table
from phrasematch.data.text import canonical, decode, tidy
from phrasematch.errors import PhraseMatchError


def read_candidates(path: Path) -> list[str]:
    """A .txt file, or one with no suffix, has a phrase on each line. A table has a column target."""
    if path.is_file() and path.suffix.lower() in (".txt", ""):
        lines = decode(path.read_bytes(), str(path)).splitlines()
        if not lines or "target" not in re.split(r"\s*[,;|]\s*", canonical(lines[0].replace("\t", ","))):
            if not any(map(tidy, lines)):
                raise PhraseMatchError(f"{path} is empty. Write one candidate on each line.")
            return list(filter(None, map(tidy, lines)))
    cells = read_table(path, ("target",), ("id", "anchor", "context")).columns["target"]
    return list(filter(None, map(tidy, cells)))
