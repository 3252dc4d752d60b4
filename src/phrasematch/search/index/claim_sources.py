"""Finds the text of a claim that is given as a file, as a document's number, or as it is."""

from pathlib import Path

from phrasematch.errors import PhraseMatchError, quoted
from phrasematch.search.index.collection import Collection
from phrasematch.search.reading.numbers import looks_like_number
from phrasematch.search.reading.sources import read_text


def claim_text(collection: Collection, claim: str | Path) -> tuple[str, list[int]]:
    """And the document that it is from, if any, which is no prior art for itself."""
    if isinstance(claim, Path):
        return read_text(claim), []
    if collection.find(claim) is None and not looks_like_number(claim):
        return claim, []
    [source] = collection.named([claim])
    if not (text := collection.document(source).text("claims")):
        raise PhraseMatchError(
            f"the index has no claims of {quoted(claim)}.", "Add its PDF, or give the claim's file."
        )
    return text, [source]
