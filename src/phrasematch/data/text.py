"""From bytes to text, and from text to the form in which phrases are compared."""

import hashlib
import logging
import re
import unicodedata

from phrasematch.errors import PhraseMatchError, quoted

log = logging.getLogger(__name__)

WESTERN = "cp1252"
UTFS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
WINDOWS_PAGES = [f"cp{page}" for page in range(1250, 1258)]
ENCODINGS = [*UTFS, *WINDOWS_PAGES, "cp874", "cp932", "cp949", "gb18030", "big5"]
# A few words of French or Italian can pass for Czech, but not by this margin.
MARGIN = 1.5
LINE_END = re.compile(r"\r\n?|\n")
"""As an editor counts lines. `splitlines` also splits at form feeds and U+2028."""
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff\ud800-\udfff]|\x1b\\[[0-9;]*m")
# The accents of Latin, Greek and Cyrillic. In other scripts a mark makes another letter.
_ACCENT = re.compile("[\u0300-\u036f]")
# Fillers and variation selectors, which are invisible although they are no format characters.
_BLANK = re.compile(
    "[\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\ufe00-\ufe0f\U000e0100-\U000e01ef]"
)
_BETWEEN_WORDS = re.compile("[ .\u3002\\-\u058a\u05be\u2010-\u2015\u2043\u2212\u2e17]+")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")


def decode(content: bytes, origin: str, given: str = "") -> str:
    encoding = given or _detected(content, origin)
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        if encoding.lower().startswith("utf") and _is_mostly_utf_8(content):
            raise PhraseMatchError(
                f"{_place(origin, before)}: the byte 0x{error.object[error.start]:02X} after "
                f"{quoted(before[-25:])} is not UTF-8, as the rest is. Open the file as UTF-8 and "
                "retype that character. Another encoding would garble the rest."
            ) from None
        raise PhraseMatchError(
            f"{_place(origin, before)}: this is not valid {encoding} text. Save the file as UTF-8, "
            "or for a table give its --encoding."
        ) from None
    if not (given or text.isascii() or encoding.startswith("utf")):
        word = next(word for word in re.split(r"[\s,;|]", text, flags=re.A) if not word.isascii())
        log.warning(
            f"{origin} is not UTF-8, and is read as {encoding}, which gives {quoted(word)}. If "
            "that is wrong, save it as UTF-8, or for a table give its --encoding."
        )
    return text


def _detected(content: bytes, origin: str) -> str:
    """chardet's choice. Where that is too close to call, the user must choose."""
    import chardet  # Kaggle's image may lack it, and the kernel names its file's encoding

    guesses = chardet.detect_all(
        content,
        ignore_threshold=True,
        max_bytes=len(content) + 1,
        include_encodings=ENCODINGS,
        compat_names=False,
    )
    best = guesses[0]["encoding"] or "utf-8"
    if best.startswith("utf"):
        return best
    if _is_mostly_utf_8(content):
        return "utf-8"  # so that the stray byte is refused
    one, other = content.decode(best, "replace"), content.decode(WESTERN, "replace")
    if one == other:
        return WESTERN
    confidence = {guess["encoding"]: guess["confidence"] for guess in guesses}
    if MARGIN * confidence.get(WESTERN, 0) <= confidence[best]:
        return best
    at = next(at for at, letter in enumerate(one) if letter != other[at])
    near = slice(max(at - 10, 0), at + 10)
    raise PhraseMatchError(
        f"{_place(origin, one[:at])}: this is not UTF-8, and may be {quoted(one[near])} or "
        f"{quoted(other[near])}. Save the file as UTF-8, or for a table give --encoding {best} "
        f"for the first or --encoding {WESTERN} for the second."
    )


def _is_mostly_utf_8(content: bytes) -> bool:
    """Text in a code page seldom forms a valid UTF-8 letter by chance."""
    valid = content.decode("utf-8", "ignore")
    stray = len(content) - len(valid.encode())
    return 0 < stray <= len(valid) - len(valid.encode("ascii", "ignore"))


def _place(origin: str, before: str) -> str:
    return f"{origin}, line {len(LINE_END.findall(before)) + 1}"


def tidy(text: str) -> str:
    """Undo differences that nobody sees: spacing, control characters, Unicode forms."""
    if not (text.isascii() and text.isprintable()):
        text = _CONTROL.sub(" ", unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)))
    return " ".join(text.split())


def canonical(phrase: str) -> str:
    """The phrase as groups and models see it. The training data is all lower case."""
    return tidy(phrase).lower()


def plain_words(phrase: str) -> list[str]:
    """In lower case, without hyphens, full stops, accents and invisible characters."""
    text = canonical(phrase)
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text.casefold())
        text = "".join(letter for letter in letters if unicodedata.category(letter) != "Cf")
        text = _BLANK.sub("", _ACCENT.sub("", text))
    return [word for word in _BETWEEN_WORDS.split(text) if word]


def phrase_key(phrase: str) -> str:
    """The same for all spellings of a phrase: `re-use`, `re use`, `reuse.` and `réuse`.

    It decides what counts as one anchor, in folds and in every guard against leaks.
    """
    return "".join(plain_words(phrase)) or canonical(phrase)


def digest(*parts: object) -> str:
    """A hash that is the same in every process and on every machine."""
    joined = "\x1f".join(map(str, parts)).encode("utf-8", "backslashreplace")
    return hashlib.blake2b(joined, digest_size=8).hexdigest()
