"""Writes a term's synonyms as a query for the patent databases."""

import re

import pandas as pd

from phrasematch.search.language.matches import contains

# One phrase in each one's syntax. Espacenet's `ctxt` is the title, the abstract and the claims.
SYNTAX = {"Google Patents": '"{}"', "Espacenet": 'ctxt="{}"', "Lens": '"{}"'}
# These would bring in documents about other things.
LEFT_OUT = ("broader", "part of", "whole of", "unrelated")


def boolean_queries(anchor: str, synonyms: pd.DataFrame) -> dict[str, str]:
    """For each database, the anchor or any of its wordings."""
    # A `non-` is enough for the model to suspect an antonym, as in `non-return valve`.
    is_antonym = (synonyms["relation"] == "antonym") & (synonyms["probability"] > 0.5)
    wordings = synonyms.loc[~(synonyms["relation"].isin(LEFT_OUT) | is_antonym), "target"]
    wanted = [anchor, *(one for one in wordings if not contains(anchor, one))]
    # Other marks are wildcards or end the quotation, and no two databases escape them alike.
    phrases = [" ".join(re.findall(r"\w+(?:[-.]\w+)*", one.lower())) for one in wanted]
    phrases = [phrase for phrase in dict.fromkeys(phrases) if phrase]
    # A search for `check valve` finds `ball check valve` too.
    needed = [one for one in phrases if sum(f" {other} " in f" {one} " for other in phrases) == 1]
    return {name: f"({' OR '.join(map(form.format, needed))})" for name, form in SYNTAX.items()}
