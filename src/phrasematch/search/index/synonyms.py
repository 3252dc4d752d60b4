"""Lists the documents' wordings for a term: its matches, and apart from them what is related."""

import numpy as np
import pandas as pd

from phrasematch.search.index.collection import Collection, Numbers
from phrasematch.search.language.boolean import boolean_queries
from phrasematch.search.language.matches import contains, plain
from phrasematch.search.scoring import LazyScorer, judge

COLUMNS = ["anchor", "context", "rank", "target", "score", "relation", "probability"]
COLUMNS += ["documents", "id", "sentence", "is_match"]
# The wordings that the model judges, besides those that hold the anchor itself.
CANDIDATES = 40
# The dataset's label for a phrase that is somewhat related.
RELATED_SCORE = 0.25
# Of two wordings that are equally near, the one in common use matters more.
USAGE_WEIGHT = 0.03


def list_synonyms(
    collection: Collection,
    scorer: LazyScorer,
    anchor: str,
    context: str,
    allowed: Numbers,
    top: int,
) -> pd.DataFrame:
    """`top` rows, the matches first. `attrs["queries"]` has those as Boolean queries."""
    places = collection.places[collection.places["document"].isin(allowed)]
    document_counts = places.groupby("phrase")["document"].nunique()
    same = _same_wordings(collection, anchor, document_counts.index.tolist())
    defined = _defined_as(places, same)
    nearest = _nearest(collection, anchor, document_counts, max(CANDIDATES, 2 * top))
    phrases = list(dict.fromkeys([*defined, *nearest]))
    if not phrases:
        table = pd.DataFrame(columns=COLUMNS).astype({"is_match": bool})
        table.attrs["queries"] = boolean_queries(anchor, [])
        return table

    if not context:
        context = collection.context(places.loc[places["phrase"].isin(phrases[:10]), "document"])
    wordings = [collection.phrases[phrase] for phrase in phrases]
    table = pd.DataFrame({"anchor": anchor, "context": context, "target": wordings}, index=phrases)
    table = table.join(judge(scorer(), table)).assign(documents=document_counts)
    # The documents' word on these stands, whatever the model says.
    verdict = ["score", "relation", "probability", "is_match"]
    table.loc[defined, verdict] = (1.0, "abbreviation", 1.0, True)
    table.loc[same, verdict] = (1.0, "same", 1.0, True)

    table = _best(table[table["is_match"] | (table["score"] >= RELATED_SCORE)], anchor, top)
    examples = places.drop_duplicates("phrase").set_index("phrase").loc[table.index]
    table = table.assign(
        rank=range(1, len(table) + 1),
        id=collection.documents["id"].to_numpy()[examples["document"]],
        sentence=[collection.sentence_text(sentence) for sentence in examples["sentence"]],
    )
    table = table.reset_index(drop=True)[COLUMNS]
    matches = table.loc[table["is_match"], "target"].tolist()
    matches += [collection.phrases[phrase] for phrase in defined]  # even beyond `top`
    table.attrs["queries"] = boolean_queries(anchor, matches)
    return table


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


def _same_wordings(collection: Collection, anchor: str, phrases: list[int]) -> list[int]:
    """Those that differ from the anchor only in case, number and hyphens."""
    wanted = plain(anchor)
    # Making a phrase plain takes long, and leaves its first letter as it is.
    alike = [phrase for phrase in phrases if collection.phrases[phrase][0].lower() == wanted[:1]]
    return [phrase for phrase in alike if plain(collection.phrases[phrase]) == wanted]


def _defined_as(places: pd.DataFrame, phrases: list[int]) -> list[int]:
    """Those phrases and their abbreviations or long forms, which stand at the same places."""
    span = ["sentence", "start", "end"]
    spans = places.loc[places["phrase"].isin(phrases), span]
    return places.merge(spans)["phrase"].drop_duplicates().tolist()


def _nearest(
    collection: Collection, anchor: str, document_counts: "pd.Series[int]", count: int
) -> list[int]:
    [cosines] = collection.cosines([anchor])
    nearness = cosines[document_counts.index] + USAGE_WEIGHT * np.log(document_counts)
    longer: list[int] = []
    others: list[int] = []
    for phrase in nearness.nlargest(20 * count).index:
        has_anchor = contains(collection.phrases[phrase], anchor)
        (longer if has_anchor else others).append(phrase)
    # Those that merely add a word to the anchor would crowd out all others.
    return longer[: count // 4] + others[:count]
