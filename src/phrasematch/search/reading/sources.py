"""Tells what `index` was given, phrases or documents, and reads each file by its kind."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import pandas as pd

from phrasematch.data.candidates import read_candidates
from phrasematch.data.formats import TABLE_SUFFIXES, read_lines
from phrasematch.data.reading import AS_IT_IS, DOCUMENT_ROLES, Reading
from phrasematch.data.tables import Source, TableLike
from phrasematch.data.text import canonical
from phrasematch.errors import MissingColumnError, PhraseMatchError, quoted, quoted_list
from phrasematch.search.reading.columns import names_publications
from phrasematch.search.reading.documents import Document
from phrasematch.search.reading.exports import SAMPLE, PatentExport, find_export, read_export
from phrasematch.search.reading.joining import join
from phrasematch.search.reading.numbers import looks_like_number, parse_number
from phrasematch.search.reading.pdf import pdf_claims, read_pdf
from phrasematch.search.reading.prose import paragraphs_of_prose
from phrasematch.search.reading.uspto import read_uspto
from phrasematch.search.reading.word import word_paragraphs

log = logging.getLogger(__name__)

DOCUMENT_SUFFIXES = (".pdf", ".docx", ".doc", ".xml", ".jsonl")
NAME_THE_COLUMNS = "For documents, give --columns id=A and any of title=B,abstract=C,claims=D."


def read_content(content: object, reading: Reading) -> tuple[pd.DataFrame | list[Document], str]:
    """Phrases, which have the column target, or documents. And what to call them in a message."""
    if isinstance(content, pd.Series):
        content = content.to_frame("target").assign(id=content.index)
    elif isinstance(content, Iterable) and not isinstance(content, TableLike | bytes | Mapping):
        items = list(content)
        if not items or not all(isinstance(item, Path) for item in items):
            content = pd.DataFrame({"target": pd.Series(items, dtype=object)})
        elif len(items) > 1:
            return read_documents(items, reading), quoted_list(map(str, items))
        else:
            content = items[0]
    if isinstance(content, str) and content == "sample" and not Path(content).exists():
        content = SAMPLE
    source = Source.of(content, reading)
    if source.path and (source.path.is_dir() or source.path.suffix.lower() in DOCUMENT_SUFFIXES):
        return read_documents([source.path], reading), str(source)
    table = _phrases_or_export(source)
    if isinstance(table, PatentExport):
        return _reviewed(read_export(table)), str(source)
    return table, str(source)


def read_documents(paths: Sequence[Path], reading: Reading = AS_IT_IS) -> list[Document]:
    """Files and folders, joined by number. Documents without text stay, to join stored ones."""
    files, unknown = _files([Path(path).expanduser() for path in paths])
    # An export comes first, so that a document has its id and its clean abstract.
    tables = [file for file in files if _is_table(file)]
    documents, failures = [], []
    for file in [*tables, *(file for file in files if not _is_table(file))]:
        try:
            documents += _read_file(file, files[file], reading)
        except PhraseMatchError as error:
            # A fault in an export would lose many documents, so it stops the command.
            if _is_table(file) and not isinstance(error, MissingColumnError):
                raise
            failures.append(error)
    for failure in failures if documents else failures[:-1]:
        log.warning("skipped: %s", failure)
    if unknown:
        log.warning("skipped, as no export, PDF, Word, XML or text file: %s.", quoted_list(unknown))
    if failures and not documents:
        raise failures[-1]
    if not documents:
        raise PhraseMatchError(
            f"{', '.join(map(str, paths))} has no documents.",
            "Give exports, or .pdf, .docx, .xml or .txt files.",
        )
    if others := len(files) - len(tables):
        read = others - sum(not isinstance(error, MissingColumnError) for error in failures)
        log.info("Read %s of %s files of full text.", f"{read:,}", f"{others:,}")
    if len(files) > 1:
        documents = _joined(documents)
    return _reviewed(documents)


def read_text(path: Path) -> str:
    """The text of a file of claims. Of a whole patent, its claims."""
    suffix = path.suffix.lower()
    if suffix == ".pdf":
        return pdf_claims(path)
    if suffix == ".xml":
        return read_uspto(path)[0].text("claims")
    if suffix not in (".docx", ".doc"):
        return "\n".join(read_lines(path))
    text = "\n".join(_word_paragraphs(path))
    whole = Document(path.stem, paragraphs_of_prose(text))
    return whole.text("claims") if whole.first_claim and whole.section("description") else text


def _phrases_or_export(source: Source) -> pd.DataFrame | PatentExport:
    stated = source.reading.names.keys()
    if stated & set(DOCUMENT_ROLES):
        return _export(source)
    export = None
    if not stated & {"target", "text"}:
        with suppress(PhraseMatchError):  # reading it as phrases will report the same
            export = find_export(source)
    if export and not _has_phrases(export):
        return export
    try:
        phrases = read_candidates(source)
    except MissingColumnError as error:
        if stated & {"target", "text"}:
            raise
        find_export(source)
        raise MissingColumnError(
            f"{source}: no column is known as a document's number and text, or as a phrase.",
            f"{NAME_THE_COLUMNS} For phrases: {error}",
        ) from None
    if sum(map(looks_like_number, phrases["target"][:100])) > 0.8 * len(phrases[:100]):
        raise PhraseMatchError(
            f"{source} lists publication numbers, such as {quoted(phrases['target'].iloc[-1])}, "
            "and nothing is fetched from the internet.",
            "Paste them into Espacenet or Lens and index the export, or index their PDFs.",
        )
    return phrases


def _has_phrases(export: PatentExport) -> bool:
    header = set(map(canonical, export.sheet.rows[0][1]))
    has_text_column = "text" in header and not names_publications(export.roles)
    return has_text_column or not header.isdisjoint({"target", "phrase"})


def _export(source: Source) -> PatentExport:
    if export := find_export(source):
        return export
    if source.reading.names:
        raise MissingColumnError(
            f"{source}: --columns must name the id and a text as the header spells them, such as "
            "id=Number,abstract=Summary."
        )
    raise MissingColumnError(
        f"{source}: no column is known as a document's number and text.", NAME_THE_COLUMNS
    )


def _files(paths: list[Path]) -> tuple[dict[Path, str], list[str]]:
    """Each readable file with the id that its name gives, and the names of the others."""
    files, unknown = {}, []
    for path in paths:
        if not path.exists():
            raise PhraseMatchError(f"{path} does not exist.", "Check the path.")
        folder = path if path.is_dir() else path.parent
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            name = file.relative_to(folder)
            # Word keeps a file named ~$... beside each one that is open.
            if file.is_dir() or any(part.startswith((".", "~$")) for part in name.parts):
                continue
            if file.suffix.lower() in TABLE_SUFFIXES + DOCUMENT_SUFFIXES:
                files[file] = name.with_suffix("").as_posix()
            else:
                unknown.append(name.as_posix())
    return files, unknown


def _is_table(file: Path) -> bool:
    return file.suffix.lower() in {*TABLE_SUFFIXES, ".jsonl"} - {".txt"}


def _read_file(file: Path, name: str, reading: Reading) -> list[Document]:
    suffix = file.suffix.lower()
    if _is_table(file):
        source = Source(file, reading)
        # --columns may be meant for only one of several exports.
        unnamed = Source(file, reading.model_copy(update={"columns": ""}))
        export = find_export(source) or (find_export(unnamed) if reading.names else None)
        return read_export(export or _export(source))
    if suffix == ".xml":
        return read_uspto(file)
    number = parse_number(file.stem)
    name = file.stem if number and number.country else name
    if suffix == ".pdf":
        return [read_pdf(file, name)]
    if suffix == ".txt":
        text = "\n".join(read_lines(file, reading))
    else:
        text = "\n\n".join(_word_paragraphs(file))
    return [Document(name, paragraphs_of_prose(text), source=file.name)]


def _word_paragraphs(path: Path) -> list[str]:
    if path.suffix.lower() == ".doc":
        raise PhraseMatchError(f"{path} is in Word's old format.", "Save it as .docx.")
    return word_paragraphs(path)


def _joined(documents: list[Document]) -> list[Document]:
    """File by file, so that each later one's corrections are told."""
    held: dict[str, Document] = {}
    changes = []
    for _, batch in groupby(documents, _table_name):
        joined = join(held, batch, keep_textless=True)
        held |= {document.id: document for document in joined.added + joined.updated}
        changes += joined.changes
    for change in changes:
        log.info("%s", change)
    return list(held.values())


def _table_name(document: Document) -> str:
    """Empty for the other files, which are many and are told of together."""
    return document.source if _is_table(Path(document.source)) else ""


def _reviewed(documents: list[Document]) -> list[Document]:
    sections = {part.section for document in documents for part in document.paragraphs}
    if sections == {"title"}:
        log.warning("there are no abstracts or claims, so only the titles can be searched.")
    if foreign := [document.id for document in documents if not document.is_english]:
        log.warning(
            "not in English, and so found by their words only, not by meaning: %s. To search "
            "them fully, export their English translations.",
            quoted_list(foreign),
        )
    return documents
