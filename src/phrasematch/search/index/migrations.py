"""Upgrades what earlier formats of an index stored, as it is read."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count, product, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.data.text import canonical, digest
from phrasematch.errors import PhraseMatchError
from phrasematch.search.reading.documents import SECTIONS, Document, Paragraph
from phrasematch.search.reading.paragraphs import paragraphs_of

OLD_PARAGRAPH_SENTENCES = 6


def index_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Format 1 did not record which ids are automatic. Only those that count from 0 can be."""
    unknown = rows["automatic"].isna()
    counted = takewhile(set(rows.loc[unknown, "id"]).__contains__, map(str, count()))
    rows.loc[unknown & ~rows["id"].isin(list(counted)), "automatic"] = False
    return rows


def index_owners(vector_files: Sequence[Path]) -> NDArray[np.int64]:
    """The phrase of each vector of format 1, which has one for each phrase and lists none."""
    unlisted = [file for file in vector_files if not file.with_suffix(".phrases.npy").exists()]
    return np.arange(sum(len(np.load(file, mmap_mode="r")) for file in unlisted))


def truncated_phrases(
    vector_files: Sequence[Path],
    rows: pd.DataFrame,
    owners: NDArray[np.int64],
    is_long: Callable[[str], bool],
) -> list[int]:
    """The texts of which format 1 embedded only the first 64 tokens, and which lack the rest."""
    old = index_owners(vector_files)
    rows = rows[rows["phrase"].isin(np.setdiff1d(old, owners[len(old) :]))]
    texts = dict(zip(rows["phrase"].tolist(), rows["target"].tolist(), strict=True))
    # No token is shorter than a byte, which spares most phrases the tokenizer.
    maybe_long = {phrase: text for phrase, text in texts.items() if len(text.encode()) > 60}
    return [phrase for phrase, text in maybe_long.items() if is_long(canonical(text))]


def check_index_addition(name: str, record: Mapping[str, Any], rows: pd.DataFrame) -> None:
    """Format 1 stored rows with their vectors, so only its own file can finish such an index."""
    if record["format"] > 1 or not record["unfinished"]:
        return
    cells = rows.to_numpy().ravel()
    flags = product([False, True], [None, record["retriever"]])
    requests = [digest(overwrite, retriever, *cells) for overwrite, retriever in flags]
    if record["unfinished"] not in requests:
        raise PhraseMatchError(
            f"{name} is only partly indexed, from another file. Repeat that `index` command "
            "first, or start anew with --overwrite."
        )


def old_documents(table: pd.DataFrame, sentences: pd.DataFrame) -> list[Document]:
    """Format 3 kept sentences, and lost the ends of paragraphs. So a description has no numbers."""
    texts = sentences.groupby(["document", "field"])["text"].agg(list).to_dict()
    documents = []
    for number, row in enumerate(table.to_dict("records")):
        paragraphs = []
        for section in SECTIONS:
            parts = texts.get((number, section), [])
            if section == "description":
                starts = range(0, len(parts), OLD_PARAGRAPH_SENTENCES)
                runs = (parts[start : start + OLD_PARAGRAPH_SENTENCES] for start in starts)
                paragraphs += [Paragraph(section, " ".join(run), "Description") for run in runs]
            else:
                paragraphs += paragraphs_of(section, " ".join(parts))
        facts = {"publication_date": row["date"], "link": row["link"]}
        classes = tuple(row["classes"].split())
        documents.append(Document(row["id"], tuple(paragraphs), classes=classes, **facts))
    return documents


def old_document_vectors(
    passages: pd.DataFrame, phrase_vectors: NDArray[np.float16]
) -> tuple[NDArray[np.float16], NDArray[np.bool_]]:
    """Of each document's first passage in format 3, and whether it was embedded."""
    first_passages = passages.groupby("document")["phrase"].first().to_numpy()
    is_embedded = first_passages < len(phrase_vectors)
    vectors = np.zeros((len(first_passages), phrase_vectors.shape[1]), np.float16)
    vectors[is_embedded] = phrase_vectors[first_passages[is_embedded]]
    return vectors, is_embedded
