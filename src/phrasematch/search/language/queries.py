"""Parses a Boolean query, as searchers write it for the patent databases, into a tree.

NEAR binds most tightly, then NOT, AND and OR. Terms with nothing between them are joined by AND.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import reduce

from phrasematch.errors import PhraseMatchError, quoted, suggestion
from phrasematch.search.language.forms import word_forms
from phrasematch.search.reading.cpc import checked_code
from phrasematch.search.reading.dates import DATE_KINDS, bound, first_day, last_day
from phrasematch.search.reading.documents import SECTIONS

QUERY_LETTERS = 20_000
DEPTH = 40
NEAR_WORDS = 5
"""What NEAR allows without a number."""
PARAGRAPH_WORDS = 1_000_000
EARLIEST, LATEST = 1, 99_991_231


@dataclass(frozen=True)
class QueryPhrase:
    """Words in a row, within one paragraph. One word is a phrase too."""

    words: tuple[str, ...]
    fields: tuple[str, ...] = SECTIONS


@dataclass(frozen=True)
class Near:
    """Both sides in one paragraph, with at most `distance` words between them."""

    left: "Query"
    right: "Query"
    distance: int
    is_ordered: bool = False


@dataclass(frozen=True)
class And:
    parts: tuple["Query", ...]


@dataclass(frozen=True)
class Or:
    parts: tuple["Query", ...]


@dataclass(frozen=True)
class Not:
    part: "Query"


@dataclass(frozen=True)
class Class:
    code: str


@dataclass(frozen=True)
class Number:
    number: str


@dataclass(frozen=True)
class Dated:
    """All of the date lies from `first` to `last`, which are numbers such as 20150423."""

    kind: str
    first: int
    last: int


Query = QueryPhrase | Near | And | Or | Not | Class | Number | Dated

# Ours, and those of Espacenet, Google Patents, Lens and the USPTO.
_TEXT_FIELDS = {
    ("title",): "title ti ttl",
    ("abstract",): "abstract ab abst",
    ("claims",): "claims claim cl clm clms aclm",
    ("description",): "description desc spec",
    ("title", "abstract"): "ta",
    ("title", "abstract", "claims"): "tac ctxt",
    SECTIONS: "text txt ftxt nftxt full_text",
    ("applicant",): "applicant assignee pa",
}
_SECTIONS_OF = {name: fields for fields, names in _TEXT_FIELDS.items() for name in names.split()}
_DATE_FIELDS = {"pd": "publication", "date": "publication", **{kind: kind for kind in DATE_KINDS}}
FIELD_NAMES = (*_SECTIONS_OF, *_DATE_FIELDS, "cpc", "ipc", "pn", "number", "before", "after")

# These scripts put no spaces between words, so each of their letters counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
WORD = re.compile(rf"[^\W_{_UNSPACED}]+|(?=\w)[{_UNSPACED}]")
_ASCII_WORD = re.compile("[a-z0-9]+")
_WILD_WORD = re.compile(rf"(?:[^\W_{_UNSPACED}]|[*?])+|(?=\w)[{_UNSPACED}]")
_ACCENT = re.compile("[\u0300-\u036f]")
_TOKEN = re.compile(
    r"""\s*(?:
      (?P<bracket>[()])
    | (?P<near>(?:(?i:(?:NEAR|ADJ)/?\d+|(?:PRE|W)/\d+|prox/distance<=?\d+(?:/ordered)?)
                 |NEAR|ADJ|SAME)(?=[\s("]|$))
    | (?P<operator>(?i:AND\ ?NOT|AND|OR|NOT)(?=[\s("]|$)|&&?|\|\|?|-(?=[^\W\d]|[("]))
    | (?P<field>[A-Za-z_]{2,}(?:\s*(?:<=|>=|[=<>])|:(?:(?:publication|filing|priority):)?
                               |\ (?:any|all)(?=\ ")))
    | (?P<phrase>"[^"]*"(?:~\d+)?)
    | (?P<word>[^\s()"]+)
    | (?P<stray>")
    )""",
    re.VERBOSE,
)
_QUOTES = str.maketrans("\u201c\u201d\u201e\u00ab\u00bb", '"""""')
_SIGNS_OF_A_QUERY = re.compile(
    r"(?<!exclusive)(?<!logical)(?<!logic)(?<!bitwise)(?<=[\w*\")])\s+(?:AND|OR|NOT)\s+"
    r"(?!(?:gate|circuit|logic|operat|function|array|plane|element)\w*\b)[\w\"(]"
    r"|\b(?i:NEAR/?|ADJ/?)\d+\s|\s(?:NEAR|ADJ)\s|[a-z]{3}\*(?:[\s)\"]|$)"
    r"|\" (?:and|or|not) \""
    r"|(?:^|[\s(])(?i:ti|ab|cl|ta|tac|ctxt|ftxt|cpc|ipc|pn|title|abstract|claims)[:=][\"(a-zA-Z]"
)


def fold(word: str) -> str:
    """In lower case and without accents."""
    if word.isascii():
        return word.lower()
    letters = _ACCENT.sub("", unicodedata.normalize("NFD", word.casefold()))
    return unicodedata.normalize("NFC", letters)


def words(text: str) -> list[str]:
    """What a query's words are compared with."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return [fold(word) for word in WORD.findall(text)]


def word_pattern(word: str) -> str:
    """A regular expression for all that a query's word finds, for Python and for tantivy."""
    if "*" in word or "?" in word:
        return word.replace("?", ".?").replace("*", ".*")
    return f"({'|'.join(word_forms(word))})"


def looks_like_query(anchor: str) -> bool:
    """Not so `exclusive OR gate`, a title in capitals, or a claim."""
    text = anchor.translate(_QUOTES).strip()
    is_prose = len(text.split()) > 12 and text.endswith(".")
    is_shouted = text.isupper() and not re.search(r'["*=]|NEAR/', text)
    return not is_prose and not is_shouted and bool(_SIGNS_OF_A_QUERY.search(text))


def parse(text: str) -> Query:
    if len(text) > QUERY_LETTERS:
        raise PhraseMatchError(f"the query is over {QUERY_LETTERS:,} characters.", "Shorten it.")
    return _Parser(text).query()


@dataclass(frozen=True)
class _Field:
    name: str = "text"
    relation: str = "="
    """Such as `<`, Espacenet's `any`, or the kind of date in Google's `before:priority:`."""


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        normal = unicodedata.normalize("NFKC", text).translate(_QUOTES).strip()
        matches = _TOKEN.finditer(normal)
        self.tokens = [(str(match.lastgroup), match[0].strip()) for match in matches]
        self.position = 0

    def query(self) -> Query:
        query = self._alternatives(_Field(), 0)
        if self.position < len(self.tokens):
            raise self._error("a bracket closes that was never opened", "Remove it.")
        return query

    def _alternatives(self, field: _Field, depth: int) -> Query:
        parts = [self._conjunction(field, depth)]
        while self._take("OR", "|", "||"):
            parts.append(self._conjunction(field, depth))
        return parts[0] if len(parts) == 1 else Or(tuple(parts))

    def _conjunction(self, field: _Field, depth: int) -> Query:
        parts = [self._negation(field, depth)]
        while self._next()[1].upper() not in ("", ")", "OR", "|", "||"):
            self._take("AND", "&", "&&")
            parts.append(self._negation(field, depth))
        return parts[0] if len(parts) == 1 else And(tuple(parts))

    def _negation(self, field: _Field, depth: int) -> Query:
        if self._take("NOT", "AND NOT", "ANDNOT", "-"):
            return Not(self._proximity(field, depth))
        return self._proximity(field, depth)

    def _proximity(self, field: _Field, depth: int) -> Query:
        query = self._term(field, depth)
        while self._next()[0] == "near":
            operator = self._advance()[1].upper()
            depth += 1
            other = self._term(field, depth)
            if not (_has_places(query) and _has_places(other)):
                raise self._error(
                    f"{operator} joins only words, phrases and their alternatives",
                    f"Write it as (valve OR tap) {operator} spring, and put AND and NOT outside.",
                )
            is_ordered = operator.startswith(("ADJ", "PRE")) or operator.endswith("ORDERED")
            query = Near(query, other, _distance(operator), is_ordered)
        return query

    def _term(self, field: _Field, depth: int) -> Query:
        if depth > DEPTH:
            raise self._error(f"it is nested more than {DEPTH} deep", "Simplify it.")
        kind, token = self._advance()
        if kind == "field":
            return self._term(self._field(token), depth + 1)
        if token == "(":
            query = self._alternatives(field, depth + 1)
            if not self._take(")"):
                raise self._error("a bracket is left open", "Close it.")
            return query
        if kind in ("word", "phrase"):
            return self._leaf(token, field)
        if kind == "stray":
            raise self._error("a quotation mark is left open", "Close it.")
        place = f"before {token}" if token else "at the end"
        raise self._error(
            f"a term is missing {place}",
            'Add one. To search for an operator as a word, put it in quotes, as in "OR gate".',
        )

    def _field(self, token: str) -> _Field:
        name, relation = re.split(r"\b", token.lower(), maxsplit=2)[1:]
        if name not in FIELD_NAMES:
            raise self._error(
                f"{name} is not a field",
                "Use title, abstract, claims, description, applicant, cpc, pn, publication, filing "
                f"or priority, or put the text in quotes.{suggestion(name, FIELD_NAMES)}",
            )
        relation = relation.strip(" :") or "="
        if relation[0] in "<>" and name not in _DATE_FIELDS:
            raise self._error(f"{name} cannot be compared by {relation}", f"Write {name}:.")
        return _Field(name, relation)

    def _leaf(self, token: str, field: _Field) -> Query:
        text, _, slop = token[1:].rpartition('"') if token[0] == '"' else (token, "", "")
        if field.relation in ("any", "all") and text.split():
            parts = tuple(self._leaf(word, _Field(field.name)) for word in text.split())
            return Or(parts) if field.relation == "any" else And(parts)
        if field.name in ("cpc", "ipc"):
            return Class(checked_code(text))
        if field.name in ("pn", "number"):
            return Number(text)
        if field.name not in _SECTIONS_OF:
            return _dated(text, field)
        if suffix := re.search(r"\.(ti|ab|clm|spec|cpc|pn)\.$", text, re.IGNORECASE):
            raise self._error(f"{suffix[0]} is not read", f"Write {suffix[1]}:(...) in front.")
        wild = re.sub(r"\$(\d?)", lambda match: "?" * int(match[1] or 0) or "*", text)
        found = tuple(fold(word) for word in _WILD_WORD.findall(re.sub(r"\*[*?]*", "*", wild)))
        if not found or not all(word.strip("*?") for word in found):
            raise self._error(f"{quoted(token)} has a part with no letter or digit", "Remove it.")
        fields = _SECTIONS_OF[field.name]
        if not slop:
            return QueryPhrase(found, fields)
        if len(found) > DEPTH:
            raise self._error(f"~ follows more than {DEPTH} words", "Shorten the phrase.")
        singles: list[Query] = [QueryPhrase((word,), fields) for word in found]
        return reduce(lambda left, right: Near(left, right, int(slop[1:8])), singles)

    def _next(self) -> tuple[str, str]:
        return self.tokens[self.position] if self.position < len(self.tokens) else ("", "")

    def _advance(self) -> tuple[str, str]:
        token = self._next()
        self.position += 1
        return token

    def _take(self, *spellings: str) -> bool:
        kind, token = self._next()
        is_there = kind in ("operator", "bracket") and token.upper() in spellings
        self.position += is_there
        return is_there

    def _error(self, problem: str, remedy: str) -> PhraseMatchError:
        return PhraseMatchError(f"in the query {quoted(self.text)}, {problem}.", remedy)


def _has_places(query: Query) -> bool:
    if isinstance(query, Or):
        return all(map(_has_places, query.parts))
    return isinstance(query, QueryPhrase | Near)


def _distance(operator: str) -> int:
    if stated := re.search(r"\d{1,6}", operator):
        return int(stated[0])
    return {"NEAR": NEAR_WORDS, "ADJ": 0, "SAME": PARAGRAPH_WORDS}[operator]


def _dated(text: str, field: _Field) -> Dated:
    day = bound(text, field.name)
    first, last = first_day(day), last_day(day)
    kind, relation = _DATE_FIELDS.get(field.name, "publication"), field.relation
    if field.name in ("before", "after"):
        kind = relation if relation in DATE_KINDS else kind
        relation = "<" if field.name == "before" else ">"
    ranges = {
        "<": (EARLIEST, first - 1),
        "<=": (EARLIEST, last),
        ">": (last + 1, LATEST),
        ">=": (first, LATEST),
    }
    return Dated(kind, *ranges.get(relation, (first, last)))
