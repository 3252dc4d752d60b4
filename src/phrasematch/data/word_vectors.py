"""Reads word2vec, GloVe and fastText files. None is a pickle, so none can run code."""

import bz2
import codecs
import gzip
import io
import logging
import struct
import zipfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phrasematch.data.text import canonical
from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.runtime.extras import extra

log = logging.getLogger(__name__)

# The files list common words first, and each fold's model holds a copy of all that are kept.
MOST_WORDS = 200_000
FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")
REMEDY = "Give a backbone's folder, or a word2vec, GloVe or fastText file"

DAMAGED = (OSError, EOFError, ValueError, struct.error, zipfile.BadZipFile)

Vector = NDArray[np.float32]


def read_word_vectors(path: Path) -> tuple[list[str], Vector]:
    """Single words in lower case. Of spellings that differ only in case, the first counts."""
    vectors: dict[str, Vector] = {}
    try:
        for word, vector in _entries(path):
            if (key := canonical(word)).isalnum() or len(key) == 1:
                vectors.setdefault(key, vector)
            if len(vectors) == MOST_WORDS:
                break
    except (*DAMAGED, AssertionError, NotImplementedError) as error:  # the last two are gensim's
        raise PhraseMatchError(f"{path} cannot be read ({first_line(error)}). {REMEDY}.") from None
    if len(vectors) < 2:
        raise PhraseMatchError(f"{path} holds no word vectors. {REMEDY}.")
    return list(vectors), np.stack(list(vectors.values()))


def _entries(path: Path) -> Iterator[tuple[str, Vector]]:
    openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".zip": _widest}
    with openers.get(path.suffix.lower(), open)(path, "rb") as file:
        start = file.read(4096)
        file.seek(0)
        wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if wide or not set(start) & set(range(9)):
            encoding = "utf-16" if wide else "utf-8-sig"
            yield from _from_text(path, io.TextIOWrapper(file, encoding, "replace"))
            return
    if _is_fasttext(start):
        vectors = extra("gensim.models.fasttext").load_facebook_vectors(str(path.resolve()))
    elif _is_header(start.partition(b"\n")[0].decode("latin-1")):
        vectors = extra("gensim.models").KeyedVectors.load_word2vec_format(
            str(path.resolve()), binary=True, unicode_errors="replace", limit=5 * MOST_WORDS
        )
    else:
        raise ValueError("it is in no known format")
    yield from zip(vectors.index_to_key, vectors.vectors, strict=True)


def _widest(path: Path, _: str) -> Any:
    """GloVe's zip holds the same words at several widths."""
    with zipfile.ZipFile(path) as archive:
        largest = max(archive.infolist(), key=lambda member: member.file_size)
        log.info("Word vectors: %s, the largest file in %s.", largest.filename, path.name)
        return archive.open(largest)


def _is_fasttext(start: bytes) -> bool:
    """Models from before the magic number begin with their settings."""
    width, *_, loss, kind = struct.unpack_from("<8i", start.ljust(32))
    return start.startswith(FASTTEXT_MAGIC) or (width > 0 and 1 <= loss <= 3 and 1 <= kind <= 3)


def _is_header(line: str) -> bool:
    """The number of words and their width, which GloVe leaves out."""
    cells = line.split()
    return len(cells) == 2 and all(map(str.isdigit, cells))


def _from_text(path: Path, file: io.TextIOWrapper) -> Iterator[tuple[str, Vector]]:
    lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
    if (first := next(lines, None)) is None:
        return
    headed = _is_header(first[1])
    width = int(first[1].split()[1]) if headed else len(first[1].split()) - 1
    for number, line in chain([] if headed else [first], lines):
        # From the right, since some of GloVe's words have spaces in them.
        cells = line.rsplit(None, width)
        try:
            vector = np.array(cells[-width:], dtype=np.float32)
        except ValueError:
            vector = np.empty(0, dtype=np.float32)
        if width < 2 or len(vector) != width or not np.isfinite(vector).all():
            raise PhraseMatchError(
                f"{path}, line {number}: this is not a word and {max(width, 2)} numbers.",
                f"{REMEDY}.",
            )
        if len(cells) > width:  # or the word is itself a kind of space
            yield cells[0], vector
