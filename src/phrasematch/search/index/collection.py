"""The documents of an index: which of them answer an anchor, and with which words.

Vectors rank all the documents. The model then judges a few pairs of terms in the best of them.
"""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phrasematch.data.text import canonical, tidy
from phrasematch.errors import PhraseMatchError, quoted, suggestion
from phrasematch.matcher import Matcher
from phrasematch.runtime.turns import pause
from phrasematch.search.language.matches import Anchor, Evidence, Sentence, contains, plain
from phrasematch.search.language.terms import stem
from phrasematch.search.reading.exports import number_key

log = logging.getLogger(__name__)

Vectors = NDArray[np.float32]
Numbers = NDArray[np.intp]

# A document's score is the weighted mean of these. benchmarks/documents.py has the queries.
WEIGHTS = {"passage": 1.0, "like words": 0.35, "same words": 0.25, "terms": 0.2}
# Synonyms have about this cosine. Were the same word worth more, one that happens to be shared
# would outweigh several that are reworded.
LIKE_WORD = 0.65
SAME_WORD = 0.8
# By about this much a synonym's cosine exceeds that of a document's nearest word to a random one.
LIKE_WORD_MARGIN = 0.2
PROBE_WORDS = 200
MOST_WORDINGS = 6
# The model gives `valve` more for `check valve` than it gives a true synonym in other words.
BROADER = 0.75


@dataclass(frozen=True)
class Query:
    """An anchor with its vectors, and how they meet each document."""

    anchor: Anchor
    term_cosines: dict[str, Vectors]
    """For each of its terms, the rarest first, the cosine of every phrase of the index."""
    weights: dict[str, float]
    """The inverse document frequency of each word, by its stem."""
    signals: dict[str, Vectors]


@dataclass(frozen=True)
class Answer:
    """A document's, to one anchor."""

    context: str
    term_score: float
    evidence: list[Evidence]
    """Of each sentence, the best first. Those in which a term is matched come before the rest."""


class Collection:
    def __init__(
        self,
        tables: Mapping[str, pd.DataFrame],
        phrases: list[str],
        vectors: list[NDArray[np.float16]],
        embed: Callable[[list[str]], Vectors],
        embed_query: Callable[[str], Vectors],
        matcher: Callable[[], Matcher],
    ) -> None:
        self.documents, self.phrases, self.matcher = tables["documents"], phrases, matcher
        self._sentences, self._embed, self._embed_query = tables["sentences"], embed, embed_query
        owners = self._sentences["document"].to_numpy()[tables["places"]["sentence"].to_numpy()]
        self.places = tables["places"].assign(document=owners)
        self._words, self._passages = tables["words"], tables["passages"]
        # While an index is unfinished, its last phrases lack their vectors.
        embedded, width = sum(map(len, vectors)), embed(["a"]).shape[1]
        lacking = np.zeros((len(phrases) - embedded, width), np.float32)
        self._vectors = np.concatenate([*vectors, lacking])
        self.is_indexed = np.ones(len(self.documents), bool)
        for table in (self.places, self._words, self._passages):
            self.is_indexed[table.loc[table["phrase"] >= embedded, "document"]] = False

    def allowed(self, before: str | date | None, cpc: str | Iterable[str] | None) -> Numbers:
        """The documents that were published before that day, in any of those classes."""
        allowed = self.is_indexed.copy()
        if before is not None:
            day = _day(before)
            allowed &= self._filled("date", "--before").between("0", day, "neither").to_numpy()
        if cpc is not None:
            codes = _class_pattern(cpc if isinstance(cpc, str) else ",".join(cpc))
            allowed &= self._filled("classes", "--cpc").str.contains(codes).to_numpy()
        return np.flatnonzero(allowed)

    def _filled(self, column: str, flag: str) -> "pd.Series[str]":
        empty = int((self.documents[column] == "").sum())
        if empty == len(self.documents):
            raise PhraseMatchError(
                f"these documents have no {column}. Leave out {flag}, or index an export with them."
            )
        if empty:
            log.warning("%s leaves out %s document(s) with no %s.", flag, f"{empty:,}", column)
        return self.documents[column]

    def named(self, names: Iterable[str]) -> list[int]:
        numbers = {number_key(name): at for at, name in enumerate(self.documents["id"])}
        chosen = []
        for name in map(str, names):
            at = numbers.get(number_key(tidy(name)))
            if at is None or not self.is_indexed[at]:
                hint = suggestion(name, self.documents["id"][self.is_indexed])
                raise PhraseMatchError(
                    f"the index has no document {quoted(name)}.{hint} `search` shows the ids."
                )
            chosen.append(at)
        if not chosen:
            raise PhraseMatchError("the list of documents is empty. Name some, or leave it out.")
        return list(dict.fromkeys(chosen))

    def context(self, documents: Iterable[int]) -> str:
        """The commonest of their main classes."""
        codes = Counter(code for at in documents if (code := self.documents["classes"].iat[at][:3]))
        return max(codes, key=codes.__getitem__, default="")

    def cosines(self, texts: list[str]) -> Vectors:
        """Of each text with every phrase."""
        return np.asarray(self._embed(list(map(canonical, texts))) @ self._vectors.T)

    def query(self, text: str) -> Query:
        anchor, count = Anchor.of(text), len(self.documents)
        like, same, weights = np.zeros(count, np.float32), np.zeros(count, np.float32), []
        for vector in self._embed(anchor.words):
            pause()
            nearest = self._nearest_word(vector)
            weights.append(float(np.log((count + 1) / ((nearest > SAME_WORD).sum() + 0.5))))
            like += nearest.clip(max=LIKE_WORD) / len(anchor.words)
            same += weights[-1] * (nearest > SAME_WORD)
        passages = self._vectors @ self._embed_query(canonical(text))
        signals = {
            "passage": self._best(passages, self._passages),
            "like words": ((like - self._chance) / LIKE_WORD_MARGIN).clip(0, 1),
            # Cubed, since a shared word says little unless most are shared.
            "same words": (same / sum(weights)) ** 3,
        }
        stems = dict(zip(map(stem, anchor.words), weights, strict=True))
        terms = sorted(anchor.terms, key=lambda t: -sum(stems.get(stem(w), 0) for w in t.split()))
        return Query(anchor, dict(zip(terms, self.cosines(terms), strict=True)), stems, signals)

    def estimates(self, query: Query) -> Vectors:
        """Each document's score without the model, for which a lone term's cosine stands in."""
        signals = dict(query.signals)
        if len(query.term_cosines) == 1:
            [cosines] = query.term_cosines.values()
            signals["terms"] = self._best(cosines, self.places)
        return np.asarray(sum(WEIGHTS[name] * values for name, values in signals.items()))

    def score(self, query: Query, document: int, answer: Answer) -> float:
        signals = {name: values[document] for name, values in query.signals.items()}
        signals["terms"] = answer.term_score
        weighted = sum(WEIGHTS[name] * value for name, value in signals.items())
        return min(float(weighted / sum(WEIGHTS.values())), 1.0)

    def answers(
        self, queries: Sequence[Query], documents: Sequence[int], context: str, pairs: int
    ) -> list[list[Answer]]:
        """By document and query. The model judges at most about `pairs` pairs for each document."""
        ranked = [list(query.term_cosines.items()) for query in queries]
        cosines: dict[str, Vectors] = {}  # every query's rarest term, then its next, and so on
        for at in range(max(map(len, ranked))):
            cosines |= dict(own[at] for own in ranked if at < len(own))
        sentences = [self.sentences(document) for document in documents]
        contexts = [context or self.context([document]) for document in documents]
        # Where a claim names a pump and a valve, a document's pump is not its valve.
        taken = set(map(plain, cosines)) if len(queries) > 1 else set()
        asked = [
            self._pairs(document, own, cosines, pairs, taken)
            for document, own in zip(documents, sentences, strict=True)
        ]
        judged = self._judge(
            (*pair, code) for own, code in zip(asked, contexts, strict=True) for pair in own
        )
        answers = []
        for own, code, own_pairs in zip(sentences, contexts, asked, strict=True):
            scores: dict[str, dict[str, float]] = {term: {} for term in cosines}
            for term, wording in own_pairs:
                scores[term][wording] = judged[term, wording, code]
            for term, wording in self._aliases(own, cosines):
                scores[term][wording] = 1.0
            answers.append([_answer(query, own, scores, code) for query in queries])
        return answers

    def sentences(self, document: int) -> list[Sentence]:
        rows = _rows_of(self._sentences, document)
        places: dict[Any, list[tuple[int, int, str]]] = {at: [] for at in rows.index}
        for at, start, end, phrase, _ in _rows_of(self.places, document).to_numpy().tolist():
            places[at].append((start, end, self.phrases[phrase]))
        return list(map(Sentence, rows["field"], rows["text"], places.values()))

    def sentence_text(self, sentence: int) -> str:
        return str(self._sentences["text"].iat[sentence])

    def _pairs(
        self,
        document: int,
        sentences: list[Sentence],
        cosines: dict[str, Vectors],
        count: int,
        taken: set[str],
    ) -> list[tuple[str, str]]:
        """The terms that the document lacks, each with its nearest wordings there."""
        phrases = np.unique(_rows_of(self.places, document)["phrase"])
        phrases = phrases[[plain(self.phrases[phrase]) not in taken for phrase in phrases]]
        lacking = [t for t in cosines if not any(any(s.quotations(t)) for s in sentences)][:count]
        pairs = []
        for term in lacking:
            nearest = phrases[np.argsort(-cosines[term][phrases], kind="stable")]
            each = min(max(count // len(cosines), 1), MOST_WORDINGS)
            pairs += [(term, self.phrases[phrase]) for phrase in nearest[:each]]
        return pairs

    def _aliases(self, sentences: list[Sentence], terms: Iterable[str]) -> list[tuple[str, str]]:
        """The wordings that are a term itself, which finds it where its abbreviation stands."""
        own = {plain(wording): wording for one in sentences for _, _, wording in one.places}
        return [(term, own[plain(term)]) for term in terms if plain(term) in own]

    def _judge(self, asked: Iterable[tuple[str, str, str]]) -> dict[tuple[str, str, str], float]:
        """Each pair alone, so that whether a document answers does not depend on the others."""
        if not (distinct := list(dict.fromkeys(asked))):
            return {}
        terms, wordings, contexts = zip(*distinct, strict=True)
        scores = self.matcher().score(terms, wordings, contexts, independent=True)
        scores[list(map(contains, terms, wordings))] *= BROADER
        return dict(zip(distinct, scores.tolist(), strict=True))

    def _best(self, cosines: Vectors, table: pd.DataFrame) -> Vectors:
        """For each document, the highest of its phrases in that table."""
        best = np.zeros(len(self.documents), np.float32)
        np.maximum.at(best, table["document"].to_numpy(), cosines[table["phrase"].to_numpy()])
        return best

    def _nearest_word(self, vector: Vectors) -> Vectors:
        words, vectors = self._vocabulary
        cosines = np.zeros(len(self.phrases), np.float32)
        cosines[words] = vectors @ vector
        return self._best(cosines, self._words)

    @cached_property
    def _vocabulary(self) -> tuple[Numbers, Vectors]:
        words = np.unique(self._words["phrase"])
        return words, self._vectors[words]

    @cached_property
    def _chance(self) -> Vectors:
        """How near each document comes to any word. A long one has something like every word."""
        words = self._words["phrase"].to_numpy()
        probes = words[:: max(len(words) // PROBE_WORDS, 1)]
        chance = np.zeros(len(self.documents), np.float32)
        for vector in self._vectors[probes]:
            chance += self._nearest_word(vector).clip(max=LIKE_WORD) / len(probes)
        return chance


def _answer(
    query: Query, sentences: list[Sentence], scores: dict[str, dict[str, float]], context: str
) -> Answer:
    scores = {term: scores[term] for term in query.term_cosines}
    evidence = [Evidence.of(sentence, scores, query.weights) for sentence in sentences]
    best = {term: max(judged.values(), default=0.0) for term, judged in scores.items()}
    for match in (match for one in evidence for match in one.matches):
        best[match.term] = max(best[match.term], match.score)
    # A title seldom says as much as a sentence that matches as well.
    evidence.sort(key=lambda one: (not one.matches, -one.coverage, one.sentence.field == "title"))
    return Answer(context, float(np.mean([*best.values()])), evidence)


def _rows_of(table: pd.DataFrame, document: int) -> pd.DataFrame:
    start, stop = table["document"].to_numpy().searchsorted([document, document + 1])
    return table.iloc[start:stop]


def _day(given: str | date) -> str:
    text = str(given).strip()
    try:
        return date.fromisoformat(f"{text}-01-01" if len(text) == 4 else text[:10]).isoformat()
    except ValueError:
        raise PhraseMatchError(
            f"cannot read the date {quoted(text)}. Write it as 2015-04-23, or give a year."
        ) from None


def _class_pattern(given: str) -> str:
    """F16K15 and F16K15/00 are the main group, which F16K151/00 is not in."""
    starts = []
    for text in given.split(","):
        code = "".join(text.upper().split()).removesuffix("/00")
        if not (match := re.fullmatch(r"[A-HY](?:\d\d(?:[A-Z](?:(\d+)|\d+/\d+)?)?)?", code)):
            raise PhraseMatchError(
                f"{quoted(text)} is no CPC code. Give one such as F16, F16K or F16K15/03."
            )
        starts.append(f"{code}/" if match[1] else code)
    return f"(?:^| )(?:{'|'.join(starts)})"
