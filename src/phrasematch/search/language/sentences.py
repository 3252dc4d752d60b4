"""Splits a patent's text into sentences, and a claim into its elements."""

import re

from phrasematch.data.text import LINE_END, tidy
from phrasematch.errors import PhraseMatchError
from phrasematch.search.language.terms import content_words

# A text with no full stop is cut here, so that a cell of a chart stays readable.
SENTENCE_LETTERS = 600
# Patents join whole clauses with semicolons. `FIG. 2`, `e.g. LEDs` and `1. A pump` end nothing.
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Za-z]\.)(?<!\b(?i:fig|pat|ser|ref)\.)(?<!\b(?i:no|vs)\.)(?<!(?i:figs)\.)"
    r"(?<!^\d\.)(?<!^\d\d\.)(?<!\. \d\.)(?<!\. \d\d\.) (?=[A-Z0-9\"“(\[])|(?<=;) "
)
_PARAGRAPH_END = re.compile(r"\n\s*\n")
_HEADING = re.compile(
    r"\s*(?:(?:what is claimed(?: is)?|(?:we|i) claim|the invention claimed is)\b ?:?"
    r"|claims?\s*(?::|\n))",
    re.IGNORECASE,
)
_NUMBER = r"(?:claim )?(\d{1,3}) ?[.):] ?(?=[^\d\s])"
# A number that a wrapped line happens to begin with, as in `of claim\n1. `, follows no full stop.
_CLAIM_START = re.compile(rf"(?:^|(?<=\.) ){_NUMBER}", re.IGNORECASE)
_TRANSITION = (
    r"\b(?:comprising|comprises|consisting(?: essentially)? of|including|characteri[sz]ed by)"
    r"(?: the(?: following)? steps of)?"
)
_CLAUSE = r"(?:where(?:in|by)|characteri[sz]ed in that)\b"
_ELEMENT_END = re.compile(
    rf"(?<=[;:]) |(?<=,) (?=(?:and )?(?:{_CLAUSE}|\(?(?:[a-h]|[ivx]+)\) |[-•–] ))"  # noqa: RUF001
    rf"|(?<!\band)(?<![,;:]) (?={_CLAUSE})",
    re.IGNORECASE,
)
_LISTED = re.compile(r"(?<=,) (?=(?:and )?(?:an?|at least one|one or more|means) )")
_LEADING = re.compile(r"^(?:(?:and|or)\b,? ?|[-•–] )+")  # noqa: RUF001


def split_sentences(text: str) -> list[str]:
    sentences = []
    for paragraph in _PARAGRAPH_END.split(LINE_END.sub("\n", text)):
        for sentence in _SENTENCE_END.split(tidy(paragraph)):
            while len(sentence) > SENTENCE_LETTERS:
                opening = sentence[:SENTENCE_LETTERS]
                cut = opening.rfind(", ", 100) + 1 or opening.rfind(" ") + 1 or len(opening)
                sentences.append(sentence[:cut].strip())
                sentence = sentence[cut:].strip()
            sentences.append(sentence)
    return [sentence for sentence in sentences if re.search(r"[^\W\d_]", sentence)]


def split_claims(text: str) -> dict[int, str]:
    """Each claim by its number, on one line. A text with no numbers is claim 1."""
    text = LINE_END.sub("\n", text)
    if heading := _HEADING.match(text):
        text = text[heading.end() :]
    text = tidy(re.sub(r"(?<=\w-)[ \t]*\n\s*(?!and\b|or\b)", "", text))  # `spring-\nloaded`
    claims, number, start = {}, 1, 0
    for match in _CLAIM_START.finditer(text):
        if match.start() and int(match[1]) <= number:
            continue
        claims[number] = text[start : match.start()]
        number, start = int(match[1]), match.end()
    claims[number] = text[start:]
    return {number: claim for number, claim in claims.items() if claim}


def claim_elements(text: str, number: int | None = None) -> list[str]:
    """Of that claim or the first. A dependent one begins with those of the claim it refers to."""
    claims = split_claims(text)
    if not claims:
        raise PhraseMatchError("the claim is empty. Give its text.")
    number = next(iter(claims)) if number is None else number
    if number not in claims:
        known = ", ".join(map(str, claims))
        raise PhraseMatchError(f"there is no claim {number}. Give one of {known} as --number.")
    elements = _elements(claims[number])
    parent = re.search(r"\bclaims? (\d+)", claims[number], re.IGNORECASE)
    if not (parent and int(parent[1]) in claims and int(parent[1]) < number):
        return elements
    if len(elements) > 1 and parent[0] in elements[0]:
        del elements[0]  # `The pump of claim 1,` adds nothing
    return claim_elements(text, int(parent[1])) + elements


def _elements(claim: str) -> list[str]:
    """Punctuation decides, and line ends never do."""
    parts = [claim]
    transition = re.search(rf"{_TRANSITION},? ", claim, re.IGNORECASE)
    if transition and ":" not in claim.partition(";")[0]:
        parts = [claim[: transition.end()], claim[transition.end() :]]
    if ";" not in claim:
        parts[-1:] = _LISTED.split(parts[-1])
    elements, carried = [], ""
    for piece in (piece for part in parts for piece in _ELEMENT_END.split(part)):
        piece = carried + _LEADING.sub("", piece.strip())
        if content_words(piece):
            elements.append(piece.rstrip(";,. "))
            carried = ""
        else:  # `A method comprising:` and `wherein:` belong to what follows
            carried = f"{piece} ".lstrip()
    if elements and carried.strip(";,. "):
        elements[-1] += f" {carried.rstrip(';,. ')}"
    return elements or [claim]
