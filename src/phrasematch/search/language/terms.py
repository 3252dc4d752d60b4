"""Finds the technical terms of a text: noun phrases, without numerals and patent boilerplate.

TextBlob's lexicon gives each word its commonest part of speech. Patents use many words as noun and
as verb (`the pump outputs`, `the pump's outputs`), and the rules here decide by the neighbours.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

import tantivy

TERM_WORDS = 8
WORD = re.compile(r"[^\W_]+")
# The parts of a chemical name: `1,2-`, `N,N'-`, `(2R,3S)-`, `poly(vinyl alcohol)` and `Ca2+`.
_PRIME = "['\u2019\u2032]"
_LOCANTS = rf"(?:(?:\d+[a-z]?|[NOSα-ω]){_PRIME}*,)*(?:\d+[a-z]?|[NOSα-ω]){_PRIME}*(?=[-‐][^\d\s])"  # noqa: RUF001
_BRACKET = r"[(\[](?:[^()\[\];]|[(\[][^()\[\];]*[)\]]){1,60}[)\]]"
# After a word, these hold a plural, a reference numeral or an abbreviation.
_NO_RADICAL = r"(?!\((?:e?s|\d+[a-z]?(?:[,;] ?\d+[a-z]?)*|(?![IVX]+\))[A-Z]{2,}s?)\)(?![\w-]))"
_PIECE = rf"(?:{_LOCANTS}|\w+)"
_NAME = (
    rf"(?:(?=\S+[)\]][-‐]?[^\W\d]){_BRACKET}[-‐]?)?{_PIECE}"  # noqa: RUF001
    rf"(?:[-‐/]{_PIECE}|\.\d+|\.su[bp]\.\w+|[-‐]?{_NO_RADICAL}{_BRACKET}\w*)*"  # noqa: RUF001
    r"(?:\++(?![\w(]))?"
)
# Here a letter or a number is a name, and no reference numeral.
_DESIGNATED = (
    r"(?i:vitamin|hepatitis|influenza|immunoglobulin|coenzyme|cytochrome|protein|factor|type|class)"
    r" (?:[IVX]+|[A-Z]\d*)\b(?!-)|(?i:type|interleukin|caspase) \d\d?\b(?![-.]\w)"
)
_TOKEN = re.compile(rf"(?i:and/or|e\.g\.|i\.e\.)|['’]s\b|{_DESIGNATED}|{_NAME}|\S")  # noqa: RUF001
# `12`, `12a`, `3.5` and `10-14`, but not `3D`.
_NUMERAL = re.compile(r"[\d.,/-]+(?:[a-z]|st|nd|rd|th)?")
_KEEPS_CASE = re.compile(r"\w[A-Z]|[(\[,]\d*[A-Z]|^\d\S*-[A-Z]-|[A-Z]\w*\+")
_SHORT_FORM = re.compile(r"(?=.*[A-Z].*[A-Z])[\w/-]{2,10}")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Like `the`, these announce a term and are no part of it.
DETERMINERS = _words(
    """a an the said each every another its their his her any some such these those this no both
    first second third fourth fifth sixth one two three four five six several many various other
    same respective corresponding predetermined predefined preselected particular certain given
    additional further novel new improved present plural different desired preferred exemplary
    suitable appropriate aforementioned above-mentioned so-called own entire associated selected
    specified resulting resultant more most less least only few numerous subsequent previous next
    following latter former typical convenient conventional alternative actual known available
    necessary possible relevant optional timely acceptable good better best important significant
    considerable sufficient overall calculated computed determined generated obtained acquired
    identified extracted received detected produced required reliable successful likely
    straightforward arbitrary remaining unknown advantageous innovative inventive sophisticated
    powerful proper correct excellent satisfactory undesired unwanted usual ordinary traditional
    existing great substantial greatest identical distinct prior-art related chosen n m"""
)
# These link two terms, whatever the lexicon calls them.
LINKS = _words(
    """comprising comprises comprise including includes include having consisting containing using
    utilizing employing representing indicating providing being based according wherein whereby
    thereof therein thereto therefrom thereon thereby therebetween therewith therefor therewithin
    herein configured adapted operable operative capable responsive indicative representative
    relative due equal adjacent able useful suited proportional similar via versus and/or e.g. i.e.
    etc disclosed described provided claimed upstream downstream prior depending relating involving
    defining constituting extending incorporating regarding concerning characterizing characterized
    characterised uses employs utilizes relates consists receives generates determines provides
    performs contains has have is are
    be anything something"""
)
# Before a noun, these links are adjectives: `relative humidity`.
_ALSO_ADJECTIVES = _words("relative equal adjacent upstream downstream proportional prior")
# Before these, a number or the like does not count, but names a kind: `three phase motor`.
_KINDS = _words(
    """dimensional way phase stroke photon harmonic order derivative messenger type squares
    significant"""
)
_COUNTS = _words("one two three four five six first second third fourth least most n")
_NO_MANNER = _words("typically specifically basically automatically periodically dynamically")
_NOUN_BEFORE = _words("with from via through into between at")
# Alone, these name nothing technical.
GENERIC = _words(
    """method system apparatus device invention embodiment plurality claim step mean means process
    technique approach aspect example disclosure application use number set portion part end side
    type kind way manner order case basis accordance response respect addition result purpose
    variety amount time unit element member arrangement implementation fig figure pair group series
    term form effect advantage problem need instance art detail feature object level value operation
    function information ability capability combination presence place fact point range subset thing
    degree extent conjunction association relation procedure scheme methodology improvement change
    difference component structure mechanism configuration condition state characteristic property
    performance determination multiplicity lot course account turn view absence behalf virtue
    fashion item product area field quantity"""
)
# Singular nouns in patents, though not in the newspapers that the lexicon comes from.
NOUNS = _words(
    """data media learning modeling training potential variable terminal transform net set die key
    current average routine recipient solvent liquid composite adhesive abrasive constant offset
    bore saw coupling bearing relay clamp mount lock pump file tap cover handle spark lead stand
    harmonic"""
)
_EMPTY = _words(
    """method system apparatus device invention embodiment plurality claim step means be been was
    were do does had arranged disposed"""
)
_EMPTY_HEADS = _words("manner fashion way embodiment invention subset form purpose aspect")
_ARTICLES = _words("a an each every another one")
_VERB_BEFORE = _words(
    "to further which that who can may will must should could would might then also"
)
_SUBJECTS = _words("which that further system method apparatus device invention")
_OBJECT_START = _words("a an the said each its their them it whether these those")


class Term(NamedTuple):
    start: int
    end: int
    wording: str
    """In the singular, and in lower case but for abbreviations."""


def document_terms(sentences: Sequence[str]) -> list[list[Term]]:
    """Each sentence's. Where a defined abbreviation stands, its term is listed too."""
    defined = {short: term for sentence in sentences for short, term in definitions(sentence)}
    terms_of_sentences = []
    for sentence in sentences:
        terms = set(_noun_phrases(sentence))
        terms.update(term for _, term in definitions(sentence))
        for token in _TOKEN.finditer(sentence) if defined else ():
            if (short := token[0].removesuffix("s")) in defined:
                terms |= {Term(*token.span(), short), Term(*token.span(), defined[short].wording)}
        terms_of_sentences.append(sorted(terms))
    return terms_of_sentences


def _noun_phrases(sentence: str) -> Iterator[Term]:
    tokens = _tokens(sentence)
    words = _spellings([token[0] for token in tokens], sentence)
    tags = _tags(words)
    for start, end in _noun_runs(words, tags):
        wording = " ".join([*words[start : end - 1], singular(words[end - 1])])
        # `wherein the receiving is`, but not `a housing`
        is_named = _tag(wording) == "NN" and tags[start - 1 : start] == ["determiner"]
        is_gerund = end - start == 1 and _is_gerund(wording) and not is_named
        is_generic = wording in GENERIC or wording.split()[-1] in _EMPTY_HEADS
        has_word = re.search(r"[^\W\d]{2}|\d[dD]$|\w\+|[A-Z]\d+[A-Z]", wording)
        if has_word and not (is_generic or is_gerund):
            yield Term(tokens[start].start(), tokens[end - 1].end(), wording)


def _tokens(sentence: str) -> list[re.Match[str]]:
    """Without an abbreviation that interrupts its term, as in `magnetoresistive (MR) sensor`."""
    tokens: list[re.Match[str]] = []
    for token in _TOKEN.finditer(sentence):
        tokens.append(token)
        if token[0] == ")" and len(tokens) > 3:
            before, bracket, short = (earlier[0] for earlier in tokens[-4:-1])
            if bracket == "(" and _SHORT_FORM.fullmatch(short) and _tag(before.lower()) == "JJ":
                del tokens[-3:]
    return tokens


def _noun_runs(words: list[str], tags: list[str]) -> Iterator[tuple[int, int]]:
    """The start and end of each run of adjectives and nouns, up to its last noun."""
    start = 0
    for position, tag in enumerate([*tags, "other"]):
        if tag in ("noun", "adjective"):
            continue
        end = position + 1 if tag == "plural" else position  # a plural is its term's last word
        while end > start and (tags[end - 1] == "adjective" or words[end - 1] in ("step", "steps")):
            end -= 1
        if end > start:
            yield max(start, end - TERM_WORDS), end
        start = position + 1


def is_phrase(text: str) -> bool:
    """Whether it is a few words with nothing between them, as a searcher types a term."""
    words = text.lower().split()
    joins = any(_tag(word) in ("DT", "IN", "CC", "TO") or word in LINKS for word in words)
    return len(words) <= 2 or (len(words) <= 4 and not joins)


def content_words(text: str) -> list[str]:
    """The distinct nouns, verbs and adjectives, in lower case."""
    words = dict.fromkeys(WORD.findall(text.lower()))
    return [word for word in words if _is_content(word)]


@lru_cache(100_000)
def _is_content(word: str) -> bool:
    if len(word) < 2 or _NUMERAL.fullmatch(word) or word in DETERMINERS or word in LINKS:
        return False
    return _tag(word).startswith(("NN", "VB", "JJ")) and singular(word) not in _EMPTY


def is_word(word: str) -> bool:
    """Whether the lexicon has it."""
    return word in _lexicon() or singular(word) in _lexicon()


@lru_cache(100_000)
def stem(word: str) -> str:
    return "".join(_stemmer().analyze(singular(word).lower()))


@cache
def _stemmer() -> tantivy.TextAnalyzer:
    """Snowball's, as in the index."""
    builder = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.raw())
    return builder.filter(tantivy.Filter.stemmer("english")).build()


@lru_cache(100_000)
def singular(word: str) -> str:
    if not word.islower() and not word.istitle():  # LEDs, but GaAs
        return re.sub(r"(?<=[A-Z]{2})s$", "", word)
    if not word.endswith("s") or word.endswith(("ss", "us", "is", "ics")) or word in _UNCOUNTED:
        return word
    if _tag(word) == "NN":  # gas, lens
        return word
    forms = [re.sub(f"{old}$", new, word) for old, new in _PLURALS if re.search(f"{old}$", word)]
    return next((form for form in forms if form.rpartition("-")[2] in _lexicon()), forms[0])


_PLURALS = [
    ("ies", "y"),
    ("(ss|x|[cs]h)es", r"\1"),
    ("s", ""),
    ("([so])es", r"\1"),
    ("ices", "ix"),
    ("ses", "sis"),
]
_UNCOUNTED = _words("means series species news bayes")


def _spellings(words: list[str], sentence: str) -> list[str]:
    """Capitals mark an abbreviation, except in a title that is all capitals."""
    if sentence.isupper() and len(words) > 1:
        return [word.lower() for word in words]
    return [word if _KEEPS_CASE.search(word) else word.lower() for word in words]


def _tags(words: list[str]) -> list[str]:
    """For each word: noun, plural, adjective, determiner or other."""
    tags: list[str] = []
    opener = ""  # the word before the current noun phrase
    for position, word in enumerate(words):
        before = words[position - 1] if position else ""
        after = words[position + 1] if position + 1 < len(words) else "."
        previous = tags[-1] if tags else "other"
        # In `a first pump`, the article stays the opener.
        follows_article = opener in _ARTICLES and before not in ("the", "said")
        is_within = previous in ("noun", "adjective")
        if not (is_within or (previous == "determiner" and follows_article)):
            opener = before
        tags.append(_role(word, before, after, previous, opener))
    return tags


def _role(word: str, before: str, after: str, previous: str, opener: str) -> str:
    tag = _tag(word)
    if word == "further" and previous != "determiner":  # `the method further constructs`
        return "other"
    if word == "set" and after in ("by", "to", "at", "forth"):
        return "other"
    if _is_first_word(word, before, after, previous):
        return "adjective"
    if word in DETERMINERS or tag == "POS":
        return "determiner"
    if previous == "noun" and word.endswith("ed") and _is_nominal(after) and _tag(after) != "JJ":
        return "adjective"  # `charge coupled device`
    if word in LINKS or not WORD.search(word) or _NUMERAL.fullmatch(word):
        return "other"
    opens = previous in ("determiner", "adjective")
    goes_on = _is_nominal(after)
    takes_object = after in _OBJECT_START and _can_be_verb(word)
    if previous == "noun" and re.fullmatch(r"[a-z]\d+[a-z]?", word):  # `layer L5`
        return "other"
    if _is_gerund(word):
        if opens:
            return "noun"
        if previous == "noun":  # `signal processing unit`, `machine learning`
            ends = tag == "NN" or not after[0].isalnum() or after in ("of", "is")
            is_noun = _tag(after).startswith("NN") if goes_on else ends
            return "noun" if is_noun and after not in DETERMINERS else "other"
        is_verb = after in DETERMINERS or (goes_on and word not in ("learning", "training"))
        is_verb = is_verb or (goes_on and before in ("for", "by"))
        return "noun" if tag == "NN" and not is_verb else "other"
    if tag in ("VBN", "VBD"):
        if opens and not goes_on and not word.endswith("ed"):  # `a cut`
            return "noun"
        is_passive = previous == "plural" or before in ("is", "are", "be", "been", "has", "have")
        return "adjective" if opens or (goes_on and not is_passive) else "other"
    if tag in ("NNS", "VBZ"):
        if opens:
            return "plural"
        follows_subject = before in _SUBJECTS or _tag(before) == "RB"
        is_verb = after in _OBJECT_START or (follows_subject and _can_be_verb(word))
        if previous == "noun" and _can_be_verb(word):  # `a pump draws`, `the pump draws liquid`
            is_verb = is_verb or opener in _ARTICLES or (goes_on and not after.endswith("ing"))
        if tag == "VBZ":  # `coil springs are`
            is_verb = is_verb or not (after in ("of", "are", ",", ".", ";") and previous == "noun")
        return "other" if is_verb else "plural"
    if tag in ("NN", "VB", "VBP"):
        if opens:
            return "noun"
        if previous == "noun":
            # After `a`, a verb would end in s: `an etch stop film`.
            can_be_noun = _tag(f"{word}s") == "NNS" or (opener in _ARTICLES and goes_on)
            return "noun" if tag == "NN" or (can_be_noun and not takes_object) else "other"
        follows_subject = previous == "plural" or before in _VERB_BEFORE
        is_verb = tag != "NN" or takes_object or (follows_subject and _can_be_verb(word))
        return "other" if is_verb else "noun"
    if tag == "JJ" or (tag == "JJR" and goes_on):
        return "adjective"
    return "other"


def _is_first_word(word: str, before: str, after: str, previous: str) -> bool:
    """Whether it qualifies what follows, though elsewhere it counts, links or is a verb."""
    if after == "dimensional" or (word in _COUNTS and after in _KINDS):
        return True
    if _is_manner(word):  # `electrically conductive layer`
        is_attribute = _tag(after) in ("JJ", "VBN") or previous == "determiner"
        return is_attribute and previous not in ("noun", "plural")
    if word in ("acceptable", "significant"):
        return previous == "adjective" and (_is_manner(before) or before in _COUNTS)
    if previous in ("noun", "plural") or not _is_nominal(after):
        return False
    if word in _ALSO_ADJECTIVES:
        return after != "art"
    if word in LINKS or word in DETERMINERS:
        return False
    if _is_gerund(word):  # `with cooling water`, but not `of cooling water`
        return before in _NOUN_BEFORE
    return _tag(word) in ("VB", "VBP") and before in (*_NOUN_BEFORE, "in", "of")  # `in write mode`


def _is_manner(word: str) -> bool:
    return word.endswith(("ically", "thermally")) and word not in _NO_MANNER


def _is_gerund(word: str) -> bool:
    return word.endswith("ing") and _tag(word) in ("VBG", "NN") and _can_be_verb(word)


def _is_nominal(word: str) -> bool:
    if word in LINKS or word in DETERMINERS or not re.search(r"^[^\W\d]|[^\W\d]{3}", word):
        return False
    return _tag(word) in ("NN", "NNS", "JJ")


@cache
def _lexicon() -> dict[str, str]:
    """Read as a file, since importing TextBlob brings in NLTK, which takes a second."""
    file = Path(str(distribution("textblob").locate_file("textblob/en/en-lexicon.txt")))
    rows = (line.split() for line in file.read_text("utf-8").splitlines())
    return {row[0]: row[1] for row in rows if len(row) > 1 and row[0] != ";;;"}


@lru_cache(100_000)
def _tag(word: str) -> str:
    """The Penn Treebank's. An unknown word is judged by its last part, and then by its ending."""
    if word in ("'s", "’s"):  # noqa: RUF001
        return "POS"
    if word in NOUNS:
        return "NN"
    if word in ("fast", "worst", "upper", "lower", "forward", "back", "higher", "multiple"):
        return "JJ"
    if not word.islower() or " " in word or (len(word) > 1 and word.endswith((")", "+"))):
        return "NNS" if re.search("[A-Z]s$", word) else "NN"
    if tag := _lexicon().get(word):
        return {"NNP": "NN", "NNPS": "NNS", "FW": "NN"}.get(tag, tag)
    first, _, last = word.rpartition("-")
    if first and last:
        tag = _tag(last)
        return {"VBZ": "NNS", "VB": "NN"}.get(tag, tag if tag.startswith("NN") else "JJ")
    for ending, tag in _ENDINGS.items():
        if re.search(f"(?:{ending})$", word):
            return tag
    return "NN"


_ENDINGS = {
    "ing": "VBG",
    "ed": "VBN",
    "ly": "RB",
    "i[sz]es|fies|[^l]ates": "VBZ",
    "i[sz]e|fy": "VB",
    "[^siu]s": "NNS",
    "al|ic|ive|ble|ous|ar|less": "JJ",
}


@lru_cache(100_000)
def _can_be_verb(word: str) -> bool:
    """Whether the lexicon has a participle of it."""
    stem = re.sub(r"(?:ing|es|e|(?<!s)s)$", "", word)
    forms = [stem + ending for ending in ("ed", "ing", f"{stem[-1:]}ed", f"{stem[-1:]}ing")]
    known = any(form in _lexicon() for form in forms if form != word)
    return known or _tag(word).startswith("VB") or stem in ("input", "output")


def definitions(sentence: str) -> Iterator[tuple[str, Term]]:
    """The abbreviations that it defines, each with its term."""
    yield from _terms_before_brackets(sentence)
    yield from _terms_in_brackets(sentence)


def _terms_before_brackets(sentence: str) -> Iterator[tuple[str, Term]]:
    """`light-emitting diode (LED)`: the fewest words before it that hold its letters in order.

    That is Schwartz and Hearst's rule (Pacific Symposium on Biocomputing, 2003).
    """
    for bracket in re.finditer(r" ?\([\"“]?([\w/-]+)[\"”]?\)", sentence):
        if not _SHORT_FORM.fullmatch(bracket[1]):
            continue
        short = bracket[1].removesuffix("s")
        letters = re.compile(".*".join(filter(str.isalnum, short)), re.IGNORECASE)
        clause = re.split(r"[,;:()]", sentence[: bracket.start()])[-1]
        word_starts = [word.start() for word in re.finditer(r"\b\w", clause)]
        nearest_first = reversed(word_starts[-len(short) - 2 :])
        first_letter = next(
            (start for start in nearest_first if letters.match(clause, start)), None
        )
        if first_letter is None:
            continue
        long_form = clause[clause.rfind(" ", 0, first_letter) + 1 :]
        wording = _wording(long_form)
        if len(wording) > len(short) + 1 and _tag(wording.split()[0]) not in ("DT", "CC"):
            yield short, Term(bracket.start() - len(long_form), bracket.start(), wording)


def _terms_in_brackets(sentence: str) -> Iterator[tuple[str, Term]]:
    """`LED (light-emitting diode)`. Brackets hold many other things, so the initials must fit."""
    for bracket in re.finditer(r"(?P<short>[\w/-]+) ?\((?P<long>\w[\w -]*\w)\)", sentence):
        short = bracket["short"].removesuffix("s")
        initials = "".join(word[0] for word in WORD.findall(bracket["long"]))
        if _SHORT_FORM.fullmatch(short) and initials.lower() == short.lower():
            yield short, Term(*bracket.span("long"), _wording(bracket["long"]))


def _wording(long_form: str) -> str:
    *words, last = long_form.lower().split()
    return " ".join([*words, singular(last)])
