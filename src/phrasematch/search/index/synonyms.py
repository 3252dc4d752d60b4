"""Lists the documents' wordings for a term: its matches, and apart from them what is related."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from phrasematch.search.index.answers import Excerpt
from phrasematch.search.index.collection import Collection
from phrasematch.search.index.postings import Numbers
from phrasematch.search.index.ranking import ranked
from phrasematch.search.index.signals import Probe
from phrasematch.search.language.boolean import boolean_queries
from phrasematch.search.language.matches import Sentence, contains, plain
from phrasematch.search.language.queries import QueryPhrase, words
from phrasematch.search.language.terms import definitions
from phrasematch.search.reading.documents import Document
from phrasematch.search.scoring import QUERY_PROBABILITY, LazyScorer, judge

COLUMNS = ["anchor", "context", "rank", "target", "score", "relation", "probability"]
COLUMNS += ["documents", "id", "sentence", "is_match"]
# Wordings come from this many of the best documents, and as many that lack the anchor's words.
DOCUMENTS = 80
# So many of the documents that have the anchor are searched for its definition.
DEFINING_DOCUMENTS = 2000
# The wordings that the model judges, besides those that hold the anchor itself.
CANDIDATES = 40
# The dataset's label for a phrase that is somewhat related.
RELATED_SCORE = 0.25
# Of two wordings that are equally near, the one in common use matters more.
USAGE_WEIGHT = 0.03


class Example(NamedTuple):
    number: int
    sentence: Sentence
    span: tuple[int, int]


def list_synonyms(
    collection: Collection,
    scorer: LazyScorer,
    anchor: str,
    context: str,
    allowed: Numbers,
    top: int,
) -> pd.DataFrame:
    """`top` rows, the matches first. `attrs["queries"]` has those as Boolean queries."""
    examples = _examples(_excerpts(collection, anchor, allowed))
    same = [wording for wording in examples if plain(wording) == plain(anchor)]
    defined = _defined_as(examples, same)
    full_text = collection.postings.has_descriptions()
    if not examples:
        table = pd.DataFrame(columns=COLUMNS).astype({"is_match": bool})
        table.attrs["queries"] = boolean_queries(anchor, [], full_text=full_text)
        return table

    nearest = _nearest(collection, anchor, examples, max(CANDIDATES, 2 * top))
    wordings = list(dict.fromkeys([*defined, *nearest]))
    if not context:
        first_places = (place for wording in wordings[:10] for place in examples[wording])
        context = collection.context(place.number for place in first_places)
    table = pd.DataFrame({"anchor": anchor, "context": context, "target": wordings}, wordings)
    # The model can only guess at an abbreviation, so it is shown the long form.
    long_forms = [max(_defined_as(examples, [wording]), key=len) for wording in wordings]
    table = table.join(judge(scorer(), table.assign(target=long_forms), QUERY_PROBABILITY))
    # The documents' word on these stands, whatever the model says.
    verdict = ["score", "relation", "probability", "is_match"]
    table.loc[defined, verdict] = (1.0, "abbreviation", 1.0, True)
    table.loc[same, verdict] = (1.0, "same", 1.0, True)

    table = table[table["is_match"] | (table["score"] >= RELATED_SCORE)]
    counts = [_count(collection, wording, examples[wording], allowed) for wording in table.index]
    table = _best(table.assign(documents=counts), anchor, top)
    shown = [examples[wording][0] for wording in table.index]
    table = table.assign(
        rank=range(1, len(table) + 1),
        id=[collection.table["id"].iat[example.number] for example in shown],
        sentence=[example.sentence.text for example in shown],
    )
    table = table.reset_index(drop=True)[COLUMNS]
    matches = table.loc[table["is_match"], "target"].tolist()
    matches += defined  # even beyond `top`
    table.attrs["queries"] = boolean_queries(anchor, matches, full_text=full_text)
    return table


def _excerpts(collection: Collection, anchor: str, allowed: Numbers) -> dict[int, Excerpt]:
    """Of the best documents, of the best that lack the anchor, and of those that define it."""
    if not len(allowed):
        return {}
    places = _places(collection, anchor)
    probe, numbers = Probe.of_text(collection, anchor), []
    for group in (allowed, np.setdiff1d(allowed, list(places))):
        if len(group):
            numbers += list(ranked(collection, [probe], group, DOCUMENTS, False))[:DOCUMENTS]
    excerpts = {number: Excerpt.for_texts(collection, number, [anchor]) for number in numbers}
    for number in np.intersect1d(allowed, list(places))[:DEFINING_DOCUMENTS].astype(int).tolist():
        document = collection.document(number)
        defining = [place for place in places[number] if _defines(document, place, anchor)]
        if defining:
            read = excerpts[number].positions if number in excerpts else []
            excerpts[number] = Excerpt.of(document, [*read, defining[0]])
    return excerpts


def _places(collection: Collection, wording: str) -> dict[int, list[int]]:
    phrase = tuple(words(wording))
    return collection.sieve.places(QueryPhrase(phrase)) if phrase else {}


def _defines(document: Document, position: int, anchor: str) -> bool:
    text = document.paragraphs[position].text
    names = (name for short, term in definitions(text) for name in (short, term.wording))
    return plain(anchor) in map(plain, names)


def _examples(excerpts: Mapping[int, Excerpt]) -> dict[str, list[Example]]:
    """Every wording of the excerpts, with its places."""
    examples = defaultdict(list)
    for number in sorted(excerpts):
        for sentence in excerpts[number].sentences:
            for start, end, wording in sentence.terms:
                examples[wording].append(Example(number, sentence, (start, end)))
    return examples


def _count(collection: Collection, wording: str, examples: list[Example], allowed: Numbers) -> int:
    """Of all the documents that have it, and not only of those that were read."""
    having = {*_places(collection, wording), *(example.number for example in examples)}
    return int(np.isin(list(having), allowed).sum())


def _best(table: pd.DataFrame, anchor: str, top: int) -> pd.DataFrame:
    """A wording that merely adds a word to the anchor adds nothing to a query, so it gives way."""
    order = ["is_match", "score", "documents", "target"]
    table = table.sort_values(order, ascending=[False, False, False, True])
    is_longer = [
        contains(text, anchor) and plain(text) != plain(anchor) for text in table["target"]
    ]
    preferred = table.assign(is_longer=is_longer).sort_values(
        ["is_match", "is_longer"], ascending=[False, True], kind="stable"
    )
    return table[table.index.isin(preferred.index[:top])]


def _defined_as(examples: Mapping[str, list[Example]], wordings: list[str]) -> list[str]:
    """Those wordings and their abbreviations or long forms, which stand at the same places."""
    defined = list(wordings)
    for example in chain.from_iterable(examples[wording] for wording in wordings):
        terms = example.sentence.terms
        defined += [term.wording for term in terms if (term.start, term.end) == example.span]
    return list(dict.fromkeys(defined))


def _nearest(
    collection: Collection, anchor: str, examples: Mapping[str, list[Example]], count: int
) -> list[str]:
    wordings = list(examples)
    usage = [len({example.number for example in examples[wording]}) for wording in wordings]
    cosines = collection.embed_terms(wordings) @ collection.embed_terms([anchor])[0]
    longer: list[str] = []
    others: list[str] = []
    for position in np.argsort(-cosines - USAGE_WEIGHT * np.log(usage), kind="stable"):
        (longer if contains(wordings[position], anchor) else others).append(wordings[position])
    # Those that merely add a word to the anchor would crowd out all others.
    return longer[: count // 4] + others[:count]
