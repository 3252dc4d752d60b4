"""Writes a term and its matches as a query for the patent databases."""

import re
from collections.abc import Iterable

# One phrase in each one's syntax. Espacenet's `ctxt` is the title, the abstract and the claims.
SYNTAX = {"Google Patents": '"{}"', "Espacenet": 'ctxt="{}"', "Lens": '"{}"'}
# Other marks are wildcards or end the quotation, and no two databases escape them alike.
_SAFE_WORD = re.compile(r"\w+(?:[-.]\w+)*")


def boolean_queries(anchor: str, wordings: Iterable[str]) -> dict[str, str]:
    """For each database, the anchor or any of the wordings."""
    cleaned = [" ".join(_SAFE_WORD.findall(text.lower())) for text in (anchor, *wordings)]
    phrases = [phrase for phrase in dict.fromkeys(cleaned) if phrase]

    def is_covered(phrase: str) -> bool:
        """A search for `check valve` finds `ball check valve` too."""
        return any(other != phrase and f" {other} " in f" {phrase} " for other in phrases)

    needed = phrases[:1] + [phrase for phrase in phrases[1:] if not is_covered(phrase)]
    queries = {}
    for database, form in SYNTAX.items():
        alternatives = " OR ".join(form.format(phrase) for phrase in needed)
        queries[database] = f"({alternatives})"
    return queries
