"""Reads a list of phrases to rank."""

import re
from pathlib import Path

from phrasematch.data.formats import read_lines
from phrasematch.data.tables import read_table
from phrasematch.data.text import canonical, tidy
from phrasematch.errors import PhraseMatchError


def read_candidates(path: Path) -> list[str]:
    """From a table's column `target`, or from a text file with a phrase on each line."""
    cells = None
    if path.is_file() and path.suffix.lower() in (".txt", ""):
        lines = list(filter(str.strip, read_lines(path)))
        if not lines or "target" not in map(canonical, re.split(r"[,;|\t]", lines[0])):
            cells = lines
    if cells is None:
        cells = read_table(path, ("target",), ("id", "anchor", "context")).columns["target"]
    if candidates := list(filter(None, map(tidy, cells))):
        return candidates
    raise PhraseMatchError(f"{path} has no candidates. Write one on each line.")
