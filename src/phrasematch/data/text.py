"""From bytes to text, and from text to the form in which phrases are compared."""

import hashlib
import logging
import re
import unicodedata

from phrasematch.errors import PhraseMatchError, quoted

log = logging.getLogger(__name__)

# With cp1250 among them, French and Spanish are misread.
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1252", "cp1251", "cp932", "gb18030"),
)
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff\ud800-\udfff]|\x1b\\[[0-9;]*m")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")


def decode(content: bytes, origin: str, given: str = "") -> str:
    encoding = given or _detected(content)
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise PhraseMatchError(
            f"{origin}, line {line}: this is not valid {encoding} text. Save the file as UTF-8, "
            "or for pairs give its --encoding."
        ) from None
    if not (given or text.isascii() or encoding.startswith("utf")):
        word = next(word for word in re.split(r"[\s,;|]", text, flags=re.A) if not word.isascii())
        log.warning(
            "%s is not UTF-8, and is read as %s, which gives %s. If that is wrong, save it as "
            "UTF-8, or for pairs give its --encoding.",
            *(origin, encoding, quoted(word)),
        )
    return text


def _detected(content: bytes) -> str:
    import chardet  # Kaggle's image may lack it, and the kernel names its file's encoding

    whole = len(content) + 1
    found = chardet.detect(
        content, max_bytes=whole, include_encodings=ENCODINGS, compat_names=False
    )
    return found["encoding"] or "utf-8"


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
