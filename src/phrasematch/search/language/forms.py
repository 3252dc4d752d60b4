"""The forms of a word that a searcher means by it: both numbers, and both spellings."""

import re
from functools import lru_cache

# Singular and plural. A regular plural is found as well.
_PAIRS = """
alga/algae antenna/antennae apex/apices axis/axes bacterium/bacteria basis/bases child/children
cortex/cortices criterion/criteria datum/data die/dice focus/foci foot/feet formula/formulae
fungus/fungi half/halves helix/helices index/indices knife/knives lamella/lamellae leaf/leaves
life/lives locus/loci man/men matrix/matrices maximum/maxima medium/media minimum/minima
mitochondrion/mitochondria modulus/moduli mouse/mice nucleus/nuclei phenomenon/phenomena
radius/radii shelf/shelves spectrum/spectra stimulus/stimuli stratum/strata tooth/teeth
vertebra/vertebrae vertex/vertices vortex/vortices woman/women echo/echoes cargo/cargoes
potato/potatoes tomato/tomatoes torpedo/torpedoes
"""
_IRREGULAR = dict(pair.split("/") for pair in _PAIRS.split())
_SINGULARS = {plural: word for word, plural in _IRREGULAR.items() if plural != "bases"}
_SINGULAR_IN_S = re.compile(r".*(?:ss|us|sis|tis)|(?:de|bio|syn)?gas|(?:micro)?lens|bias|axis|iris")
_UNCHANGING = re.compile(r".{1,2}|.*\d|means|series|species|news|.*(?:ous|less)|has|was|its|this")
_PLURAL_IN_ES = re.compile(
    r".*(?:ss|x|zz|sh|(?<!ca)ch)es|(?:.*gas|.*lens|bias|bus|.*virus|apparatus|status|stylus)es"
)

# British and American, as patterns for a whole word with the changing part in the middle.
_SPELLINGS = [
    (r".*(?:arm|behavi|col|fav|flav|harb|hum|lab|neighb|od|tum|vap)", "our", "or",
     r"(?:s|ed|ing|ings|less|ant|ants|al|able)?"),
    (r".*(?:calib|cent|fib|louv|tit)|(?:|milli|centi|micro|nano|kilo)(?:met|lit)", "re", "er",
     r"(?:s|glass|board|line|lines)?"),
    (r".{2,}[^aeiouvwc]i|.*(?:anal|catal|dial|electrol|hydrol|pyrol)y", "s", "z",
     r"(?:e|es|ed|er|ers|ing|able|ation|ations)"),
    (r".*", "sulph", "sulf", r".*"),
    (r"", "aluminium", "aluminum", r""),
    (r"(?:|over|pre|re|de)", "mould", "mold", r".*"),
    (r"", "haem", "hem", r"(?:o|at).+"),
    (r"(?:an|isch|leuk|.*glyc)", "aemi", "emi", r"[ac]s?"),
    (r"", "oe", "e", r"(?:strogen|sophag|dema).*"),
    (r"an|orthop", "ae", "e", r"(?:sthe|dic).*"),
    (r"", "paediatric", "pediatric", r"s?"),
    (r"", "foet", "fet", r"(?:al|us|uses)"),
    (r"", "caesium", "cesium", r""),
    (r"", "tyre", "tire", r"s?"),
    (r"", "grey", "gray", r"(?:s|scale)?"),
    (r"", "disc", "disk", r"s?"),
    (r"", "plough", "plow", r"s?"),
    (r"anal|catal|dial|homol", "ogue", "og", r"s?"),
    (r"de|of", "fence", "fense", r"s?"),
    (r"", "licence", "license", r"s?"),
    (r"", "ageing", "aging", r""),
    (r".*(?:cance|channe|fue|labe|leve|mode|signa|trave|tunne)", "ll", "l", r"(?:ed|ing|er|ers)"),
]  # fmt: skip
_ONE_SPELLING = re.compile(r".*(?:pris|promis|premis|advertis|expertis|treatis|chis|siz|lyses).*")


@lru_cache(maxsize=10_000)
def word_forms(word: str) -> tuple[str, ...]:
    """The word itself comes first. It must be in lower case."""
    forms = [form for number in numbers_of(word) for form in (number, *spellings_of(number))]
    return tuple(dict.fromkeys(forms))


def numbers_of(word: str) -> list[str]:
    """The word, its singular and its plurals."""
    if _UNCHANGING.fullmatch(word) or not word.isascii():
        return [word]
    singular = _singular(word)
    plurals = [_IRREGULAR[singular]] if singular in _IRREGULAR else []
    if not plurals or singular.endswith(("a", "e", "x", "um", "o")):
        plurals.append(_regular_plural(singular))
    return list(dict.fromkeys([word, singular, *plurals]))


def spellings_of(word: str) -> tuple[str, str]:
    """The British and the American."""
    british = american = word
    if _ONE_SPELLING.fullmatch(word):
        return british, american
    for head, british_part, american_part, tail in _SPELLINGS:
        pattern = f"({head})(?:{british_part}|{american_part})({tail})"
        if match := re.fullmatch(pattern, british):
            british = match[1] + british_part + match[2]
        if match := re.fullmatch(pattern, american):
            american = match[1] + american_part + match[2]
    return british, american


def _singular(word: str) -> str:
    if word in _SINGULARS:
        return _SINGULARS[word]
    if not word.endswith("s") or _SINGULAR_IN_S.fullmatch(word):
        return word
    if word.endswith(("lyses", "theses", "gnoses")):
        return word[:-2] + "is"
    if word.endswith("ies") and len(word) > 4 and word not in ("movies", "cookies", "calories"):
        return word[:-3] + "y"
    return word[:-2] if _PLURAL_IN_ES.fullmatch(word) else word[:-1]


def _regular_plural(word: str) -> str:
    if word.endswith("sis"):
        return word[:-2] + "es"
    if word.endswith(("s", "x", "z", "sh", "ch")):
        return word + "es"
    if re.search("[^aeiou]y$", word):
        return word[:-1] + "ies"
    return word + "s"
