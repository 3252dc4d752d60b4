"""The terms of real patents, and what their drafters say of them."""

import json
import lzma
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Set
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from phrasematch.data.text import canonical
from phrasematch.search.language.sentences import split_sentences
from phrasematch.search.language.terms import definitions, document_terms, singular

PLAIN_TERM = re.compile(r"[a-z0-9][a-z0-9 ,'/-]{1,48}[a-z0-9]")
ARTICLE = re.compile(r"^(?:an?|the|and/or|and|or) +")
# Drafters set these apart with brackets or commas, which tell where the second name ends.
OTHER_NAME = re.compile(
    r"[(,] ?(?:(?:also|commonly|otherwise|sometimes|often) "
    r"(?:known as|called|termed|referred to as)|a\.k\.a\.) ([^(),;.]+)[),.]"
)
EXAMPLES = re.compile(r"(?:such as|e\.g\.,?|consisting of|not limited to,?) ([^().;:]+)")


class Patent(NamedTuple):
    sentences: list[str]
    context: str
    """Its main CPC class, if that is known."""


def read_patents(data: Path) -> Iterator[Patent]:
    abstracts = pd.read_csv(data / "abstracts.csv.xz", keep_default_na=False)
    for abstract, classes in zip(abstracts["abstract"], abstracts["cpc"], strict=True):
        yield Patent(split_sentences(abstract), classes[:3])
    with lzma.open(data / "fulltext.jsonl.xz", "rt", encoding="utf-8") as lines:
        for patent in map(json.loads, lines):
            paragraphs = [patent["abstract"], *patent["claims"], *patent["description"]]
            yield Patent([part for text in paragraphs for part in split_sentences(text)], "")


def term_table(patents: list[Patent]) -> pd.DataFrame:
    """The terms of two patents or more: term, patents, context, and company.

    The company is a few terms that stand near it, which are related to it and little more.
    """
    counts: Counter[str] = Counter()
    contexts: dict[str, Counter[str]] = defaultdict(Counter)
    company: dict[str, Counter[str]] = defaultdict(Counter)
    for patent in patents:
        found = [term for sentence in document_terms(patent.sentences) for term in sentence]
        terms = list(dict.fromkeys(canonical(term.wording) for term in found))
        terms = list(filter(PLAIN_TERM.fullmatch, terms))
        counts.update(terms)
        for term, following in pairwise(terms):
            company[term][following] += 1
            company[following][term] += 1
        for term in terms if patent.context else ():
            contexts[term][patent.context] += 1
    rows = []
    for term, count in sorted(counts.items()):
        if count > 1:
            context = max(contexts[term], key=contexts[term].__getitem__, default="")
            others = [other for other, _ in company[term].most_common(4)]
            rows.append((term, count, context, "|".join(others)))
    return pd.DataFrame(rows, columns=["term", "patents", "context", "company"])


def abbreviations(sentence: str) -> Iterator[tuple[str, str]]:
    for short, term in definitions(sentence):
        yield canonical(short), canonical(term.wording)


def other_names(sentence: str, terms: Set[str]) -> Iterator[tuple[str, str]]:
    """`a heat sink, also called a heat spreader,`"""
    for match in OTHER_NAME.finditer(sentence):
        before = document_terms([sentence[: match.start()]])[0]
        last = max(before, key=lambda term: (term.end, -term.start), default=None)
        if last and not sentence[last.end : match.start()].strip():
            for name in map(as_term, match[1].split(" or ")):
                if name in terms:
                    yield canonical(last.wording), name


def listed_examples(sentence: str, terms: Set[str]) -> Iterator[list[str]]:
    """`such as gold, silver or copper`: things of one kind, and each another thing."""
    for match in EXAMPLES.finditer(sentence):
        items = [as_term(item) for item in re.split(r", | and/or | and | or ", match[1])]
        known = list(dict.fromkeys(item for item in items if item in terms))
        if len(known) >= 3 and len(known) >= 0.6 * len(items):
            yield known


def as_term(text: str) -> str:
    """As the terms of a document are written: no article, and in the singular."""
    bare = canonical(text).strip("\"“”' ")
    while match := ARTICLE.match(bare):
        bare = bare[match.end() :]
    first, space, last = bare.rpartition(" ")
    return first + space + singular(last)
