"""From bytes to text, and from text to the form in which phrases are compared."""

import codecs
import hashlib
import re
import unicodedata

from phrasematch.errors import PhraseMatchError

_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff\ud800-\udfff]|\x1b\\[[0-9;]*m")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")


def decode(content: bytes, origin: str) -> str:
    """Read UTF-8, UTF-16 or Windows-1252."""
    start = content[:200]
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif start.count(0) > len(start) / 3:
        encoding = "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    elif content.decode("utf-8", "ignore").isascii() and not content.isascii():
        encoding = "cp1252"  # no accent in it is valid UTF-8, so it is not damaged UTF-8
    else:
        encoding = "utf-8"
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise PhraseMatchError(
            f"{origin}, line {line}: this is not valid {encoding} text. Save the file as UTF-8."
        ) from None


def tidy(text: str) -> str:
    """Undo differences that nobody sees: spacing, control characters, Unicode forms."""
    if not (text.isascii() and text.isprintable()):
        text = _CONTROL.sub(" ", unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)))
    return " ".join(text.split())


def canonical(phrase: str) -> str:
    """The phrase as folds, groups and models see it. The training data is all lower case."""
    return tidy(phrase).lower()


def digest(*parts: object) -> str:
    """A hash that is the same in every process and on every machine."""
    joined = "\x1f".join(map(str, parts)).encode("utf-8", "backslashreplace")
    return hashlib.blake2b(joined, digest_size=8).hexdigest()
