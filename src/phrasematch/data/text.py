"""From bytes to text, and from text to the form in which phrases are compared."""

import codecs
import hashlib
import logging
import re
import unicodedata

from phrasematch.errors import PhraseMatchError, quoted

log = logging.getLogger(__name__)

UTFS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
WINDOWS_PAGES = [f"cp{page}" for page in range(1250, 1258)]
EAST_ASIAN = ["cp932", "cp949", "gb18030", "big5", "big5hkscs"]
ENCODINGS = [*UTFS, *WINDOWS_PAGES, "cp874", *EAST_ASIAN]
MIXED = "mixed"
"""The --encoding for UTF-8 with Western European bytes in it, as some databases export it."""
LINE_END = re.compile(r"\r\n?|\n")
"""As an editor counts lines. `splitlines` also splits at form feeds and U+2028."""

_STRAY_SIGNS = set("°±µ®©§".encode("cp1252").decode("utf-8", "surrogateescape"))
_WORD = re.compile(rb'[^\s,;|"]+')
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff\ud800-\udfff]|\x1b\\[[0-9;]*m")
# The accents of Latin, Greek and Cyrillic. In other scripts a mark makes another letter.
_ACCENT = re.compile("[\u0300-\u036f]")
# Fillers and variation selectors, which are invisible although they are no format characters.
_BLANK = re.compile(
    "[\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\ufe00-\ufe0f\U000e0100-\U000e01ef]"
)
_BETWEEN_WORDS = re.compile("[ .\u3002\\-\u058a\u05be\u2010-\u2015\u2043\u2212\u2e17]+")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")


def decode(content: bytes, origin: str, stated: str = "") -> str:
    """chardet names the encoding, unless the user has."""
    encoding = stated or (MIXED if _has_only_stray_signs(content) else _detected(content))
    is_guess = not stated and encoding not in (*UTFS, MIXED) and not content.isascii()
    if is_guess:
        _check_unmixed(content, origin, encoding)
    try:
        text = content.decode("utf-8", MIXED) if encoding == MIXED else content.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        raise PhraseMatchError(
            f"{origin}, line {_line(before)}: this is not valid {encoding} text.",
            "Save the file as UTF-8, or for a table give its --encoding, which is "
            f"`{MIXED}` for UTF-8 with Western European bytes in it.",
        ) from None
    if is_guess:
        word = next(word for word in re.split(r"[\s,;|]", text, flags=re.A) if not word.isascii())
        log.warning(
            f"{origin} is not UTF-8, and is read as {encoding}, which gives {quoted(word)}. If "
            "that is wrong, save it as UTF-8, or for a table give its --encoding."
        )
    return text.removeprefix("\ufeff")


def _has_only_stray_signs(content: bytes) -> bool:
    """Espacenet writes UTF-8 with a bare byte for a sign such as °, which leaves no doubt."""
    text = content.decode("utf-8", "surrogateescape")
    if text.isascii():
        return False
    strays = set(re.findall("[\udc80-\udcff]", text))
    has_utf_8 = bool(re.search("[^\x00-\x7f\udc80-\udcff]", text))
    return has_utf_8 and bool(strays) and strays <= _STRAY_SIGNS


def _detected(content: bytes) -> str:
    import chardet  # Kaggle's image may lack it, and the kernel names its file's encoding

    guess = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=ENCODINGS, compat_names=False
    )
    return guess["encoding"] or "utf-8"


def _check_unmixed(content: bytes, origin: str, encoding: str) -> None:
    """Refuse a file that is partly UTF-8, since any one encoding would garble the other part."""
    words = [word for word in _WORD.finditer(content) if not word[0].isascii()]
    utf_8 = [word for word in words if _is_utf_8(word[0])]
    others = [word for word in words if not _is_utf_8(word[0])]
    # In East Asian encodings, a short word is often valid UTF-8 by chance.
    by_chance = len(others) if encoding in EAST_ASIAN else 0
    if not others or len(utf_8) <= by_chance:
        return
    good, bad = utf_8[0], others[0]
    good_line = _line(content[: good.start()].decode("latin-1"))
    bad_line = _line(content[: bad.start()].decode("latin-1"))
    raise PhraseMatchError(
        f"{origin}, line {bad_line}: {quoted(bad[0].decode('utf-8', MIXED))} is not UTF-8, "
        f"while {quoted(good[0].decode())} on line {good_line} is.",
        f"If both read rightly here, give a table --encoding {MIXED}. Otherwise retype the first "
        "in an editor, or give the one --encoding that the file has.",
    )


def _is_utf_8(word: bytes) -> bool:
    return word.decode("utf-8", "ignore").encode() == word


def _line(before: str) -> int:
    return len(LINE_END.findall(before)) + 1


def _as_western(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(MIXED, _as_western)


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
