"""Reads a list of phrases to rank."""

import re

from phrasematch.data.formats import read_lines
from phrasematch.data.tables import Source, read_table
from phrasematch.data.text import canonical, tidy
from phrasematch.errors import PhraseMatchError


def read_candidates(source: Source) -> list[str]:
    """From a table's column `target`, or from a text file with a phrase on each line."""
    cells, path = None, source.path
    if path and not source.reading.names and path.is_file() and path.suffix.lower() in (".txt", ""):
        lines = list(filter(str.strip, read_lines(path, source.reading)))
        if not lines or "target" not in map(canonical, re.split(r"[,;|\t]", lines[0])):
            cells = lines
    if cells is None:
        cells = read_table(source, ("target",), ("id", "anchor", "context")).columns["target"]
    if candidates := list(filter(None, map(tidy, cells))):
        return candidates
    raise PhraseMatchError(f"{source} has no candidates. Write one on each line.")
