"""Undoes what a printed page adds to its text: line numbers, page numbers and broken words."""

import re

from phrasematch.data.text import LINE_END, tidy
from phrasematch.search.language.terms import is_word

# Word's optional hyphen, and PDFium's marks for a hyphen at the end of a line.
_SOFT_BREAK = re.compile(r"\u00ad[ \t]*\n\s*")
_PDFIUM_HYPHEN = re.compile(r"[\x02\ufffe]\n?")
_PAGE_LINE = re.compile(
    r"page \d+(?: of \d+)?|- ?\d+ ?-"
    r"|(?:attorney |atty\.? )?docket (?:no|number)\b.*|(?:application|appl\.|serial) no\b.*"
    r"|(?:US|EP|WO) ?\d[\d ,/]{6,} ?[AB]\d",
    re.IGNORECASE,
)
_MARGIN = re.compile(r"(\d{1,2})(?: |$)")
# No quantity stands before these.
_NO_UNIT = re.compile(r"\d+ (?:\d+\. [A-Z(]|(?:an?|the|said|wherein) )")
_CLAUSE_END = re.compile(r"(?:[;:.]|; and|; or)$")
_BROKEN_WORD = re.compile(r"(?<![^\W_])([^\W_]*)(?<=\S)[-\u2010]\n+(?=(\S[^\W_]*))")


def unprinted(text: str) -> tuple[str, list[str]]:
    """The text in tidy lines, and what was left out of it."""
    text = _PDFIUM_HYPHEN.sub("-\n", _SOFT_BREAK.sub("", LINE_END.sub("\n", text)))
    lines = [tidy(line) for line in text.split("\n")]
    left_out = list(dict.fromkeys(line for line in lines if _PAGE_LINE.fullmatch(line)))
    lines = [line for line in lines if line not in left_out]
    numbered = _numbered_lines(lines)
    if numbered:
        left_out.append("line numbers " + ", ".join(map(str, numbered.values())))
    for position in numbered:
        lines[position] = lines[position].partition(" ")[2]
    return _join_words("\n".join(lines)), left_out


def _numbered_lines(lines: list[str]) -> dict[int, int]:
    """The margin's numbers by position. A wrapped line may also begin with one, as in `5 mm`."""
    margins = {}
    for position, line in enumerate(lines):
        if margin := _MARGIN.match(line):
            margins[position] = int(margin[1])
    every_line = list(range(len(lines)))
    filled = [position for position in every_line if lines[position]]
    numbered = _regular(margins, filled, step=1, least=5)
    for counted in (every_line, filled):  # some margins count empty lines
        numbered = numbered or _regular(margins, counted, step=5, least=3)
    numbered = numbered or _irregular(margins, lines)
    return {position: margins[position] for position in sorted(numbered)}


def _regular(margins: dict[int, int], counted: list[int], step: int, least: int) -> set[int]:
    """Numbers on every `step`th line, which rise by as much, or start again on a new page."""
    runs: list[list[int]] = []
    for offset in range(step):
        previous = None
        for position in counted[offset::step]:
            number = margins.get(position)
            if number and number % step == 0:
                if not (previous and number in (previous + step, step)):
                    runs.append([])
                runs[-1].append(position)
                previous = number
            else:
                previous = None

    def is_margin(run: list[int]) -> bool:
        numbers = {margins[position] for position in run}
        starts_text = step > 1 and run[0] == counted[step - 1] and margins[run[0]] == step
        return min(numbers) <= 2 * step and len(numbers) >= least - starts_text

    return {position for run in runs if len(run) > 1 and is_margin(run) for position in run}


def _irregular(margins: dict[int, int], lines: list[str]) -> set[int]:
    """Copying loses or adds lines. Then one number of a run must be unable to be a quantity."""
    runs: list[list[int]] = []
    for position, number in margins.items():
        if not number or number % 5:
            continue
        last = runs[-1][-1] if runs else None
        if last is None or margins[last] + 5 != number or position - last > 11:
            runs.append([])
        runs[-1].append(position)
    sure = [run for run in runs if any(_is_surely_margin(lines, position) for position in run)]
    return {position for run in sure for position in run}


def _is_surely_margin(lines: list[str], position: int) -> bool:
    before = " ".join(lines[max(0, position - 2) : position]).strip()
    ends_clause = _CLAUSE_END.search(before) and not re.search(r"(?i)\b(?:nos?|fig)[.:]$", before)
    return bool(ends_clause and _NO_UNIT.match(lines[position]))


def _join_words(text: str) -> str:
    """`mem-` and `brane` lose their hyphen, and `spring-` and `loaded` keep it."""
    spellings = set(re.findall(r"[^\W_]+", text.lower()))
    spellings.update(re.findall(r"(?<![^\W_])(?=([^\W_]+-[^\W_]+))", text.lower()))

    def joined(broken: re.Match[str]) -> str:
        head, tail = broken[1].lower(), broken[2]
        if tail in ("and", "or", "to") and not is_word(head + tail):  # `iron- and zinc-based`
            return f"{broken[1]}- "
        is_spelt_out = head.isalpha() and len(head) > 1 and not broken[1].isupper()
        if not (is_spelt_out and tail.isalpha() and tail.islower()):
            return f"{broken[1]}-"
        if f"{head}-{tail}" in spellings:
            return f"{broken[1]}-"
        is_compound = len(tail) > 3 and is_word(tail)
        is_whole = head + tail in spellings or is_word(head + tail) or not is_compound
        return broken[1] if is_whole else f"{broken[1]}-"

    return _BROKEN_WORD.sub(joined, text)
