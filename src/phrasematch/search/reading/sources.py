"""Tells what `index` was given: a list of phrases, a patent export or a folder of texts."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import pandas as pd

from phrasematch.data.candidates import read_candidates
from phrasematch.data.reading import DOCUMENT_ROLES, Reading
from phrasematch.data.tables import Source, TableLike
from phrasematch.errors import MissingColumnError, PhraseMatchError
from phrasematch.search.reading.exports import SAMPLE, export_columns, read_export, read_folder


def read_rows(content: object, reading: Reading) -> tuple[pd.DataFrame, str]:
    """Phrases, which have the column target, or documents. And what to call them in a message."""
    if isinstance(content, pd.Series):
        content = content.to_frame("target").assign(id=content.index)
    elif isinstance(content, Iterable) and not isinstance(content, TableLike | bytes | Mapping):
        content = pd.DataFrame({"target": pd.Series(list(content), dtype=object)})
    if isinstance(content, str) and content == "sample" and not Path(content).exists():
        content = SAMPLE
    source = Source.of(content, reading)
    return _read(source), str(source)


def _read(source: Source) -> pd.DataFrame:
    if source.path and source.path.is_dir():
        return read_folder(source)
    stated = source.reading.names
    if stated.keys() & set(DOCUMENT_ROLES):
        return read_export(source, export_columns(source) or stated)
    try:
        return read_candidates(source)
    except PhraseMatchError as error:
        columns = None
        with suppress(PhraseMatchError):  # the first error is the one to report
            columns = export_columns(source)
        if columns:
            return read_export(source, columns)
        if isinstance(error, MissingColumnError):
            advice = "For documents, give --columns id=A and any of title=B,abstract=C,claims=D."
            raise error.with_remedy(f"{error.remedy} {advice}".strip()) from None
        raise
