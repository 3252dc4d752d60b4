"""Turns documents into the phrases that an index embeds, and the tables that lead back from them.

| Table | A row | Columns |
|---|---|---|
| documents | a document | id, title, date, classes, link, and the digest of its texts |
| sentences | a sentence | document, field, text |
| places | a term where it stands | sentence, start, end, phrase |
| words | a document's distinct word | document, phrase |
| passages | about an abstract's worth of text | document, phrase |

Documents and sentences are numbered by their rows, through all of an index's parts.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping

import pandas as pd

from phrasematch.data.text import canonical, digest, tidy
from phrasematch.errors import PhraseMatchError, quoted
from phrasematch.search.language.sentences import split_sentences
from phrasematch.search.language.terms import content_words, document_terms
from phrasematch.search.reading.exports import FIELDS, number_key

log = logging.getLogger(__name__)

# Most abstracts fit, and so does most of that into the default retriever's 256 tokens.
PASSAGE_LETTERS = 1500


def new_documents(
    documents: pd.DataFrame, rows: pd.DataFrame, stored: Mapping[str, pd.DataFrame], origin: str
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """The phrases and the tables' rows that an index with these `rows` and tables lacks."""
    texts = documents[list(FIELDS)].itertuples(index=False)
    documents = documents.assign(digest=[digest(*map(canonical, fields)) for fields in texts])
    first_document, first_sentence = 0, 0
    if stored:
        documents = _unknown(documents, stored["documents"], origin)
        first_document, first_sentence = len(stored["documents"]), len(stored["sentences"])
    numbers = dict(zip(map(canonical, rows["target"]), rows["phrase"].tolist(), strict=True))
    phrases, places, words, passages = [], [], [], []
    sentences: list[tuple[int, str, str]] = []

    def number(text: str) -> int:
        if (key := canonical(text)) not in numbers:
            numbers[key] = len(numbers)
            phrases.append((str(numbers[key]), text, numbers[key], True))
        return int(numbers[key])

    for document, record in enumerate(documents.to_dict("records"), first_document):
        fields = {field: split_sentences(record[field]) for field in FIELDS}
        all_sentences = [sentence for field in FIELDS for sentence in fields[field]]
        next_sentence = first_sentence + len(sentences)
        for sentence, terms in enumerate(document_terms(all_sentences), next_sentence):
            places += [(sentence, term.start, term.end, number(term.wording)) for term in terms]
        sentences += [(document, field, text) for field in FIELDS for text in fields[field]]
        words += [(document, number(word)) for word in content_words(" ".join(all_sentences))]
        for part in (fields["title"] + fields["abstract"], fields["claims"], fields["description"]):
            passages += [(document, number(passage)) for passage in _passages(part)]

    kept = documents[["id", "title", "date", "classes", "link", "digest"]]
    tables = {
        "documents": kept.assign(title=kept["title"].map(tidy)),
        "sentences": pd.DataFrame(sentences, columns=["document", "field", "text"]),
        "places": pd.DataFrame(
            places, columns=["sentence", "start", "end", "phrase"], dtype="int32"
        ),
        "words": pd.DataFrame(words, columns=["document", "phrase"], dtype="int32"),
        "passages": pd.DataFrame(passages, columns=["document", "phrase"], dtype="int32"),
    }
    return pd.DataFrame(phrases, columns=rows.columns).astype(rows.dtypes), tables


def _unknown(documents: pd.DataFrame, stored: pd.DataFrame, origin: str) -> pd.DataFrame:
    digests = dict(zip(map(number_key, stored["id"]), stored["digest"], strict=True))
    held = documents["id"].map(lambda name: digests.get(number_key(name), ""))
    if len(changed := documents.loc[(held != "") & (held != documents["digest"]), "id"]):
        raise PhraseMatchError(
            f"{origin}: the index holds {quoted(changed.iloc[0])} with another text. Remove that "
            "document from what you add, or start anew with --overwrite."
        )
    if known := int((held != "").sum()):
        log.info("%s documents are in the index already.", f"{known:,}")
    return documents[held == ""]


def _passages(sentences: list[str]) -> list[str]:
    """Whole sentences, in parts of about equal length."""
    letters = sum(map(len, sentences))
    count = math.ceil(letters / PASSAGE_LETTERS)
    parts, end = defaultdict(list), 0
    for sentence in sentences:
        end += len(sentence)
        parts[(end - 1) * count // letters].append(sentence)
    return [" ".join(part) for part in parts.values()]
