"""The error that users are meant to see, and the pieces of its messages."""

import difflib
from collections.abc import Iterable, Mapping


class PhraseMatchError(Exception):
    """A problem that the user can mend. The message names the cause and the remedy."""


class MissingColumnError(PhraseMatchError):
    """A table was read, and is not of the kind that was asked for."""


class TrainingFailedError(PhraseMatchError):
    """These settings do not train here, but others may. A search notes it and goes on."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


def quoted(text: str) -> str:
    """Show a user's text short, and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def some(texts: Iterable[str], limit: int = 5) -> str:
    texts = list(texts)
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(map(quoted, texts[:limit])) + rest


def suggestion(typed: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(typed, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def changes(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return [
        f"{name}: was {was}, now {now}"
        for name in {**before, **after}
        if (was := before.get(name, "absent")) != (now := after.get(name, "absent"))
    ]


def first_line(error: BaseException) -> str:
    """A library's reason, cut to fit in one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".") if lines else type(error).__name__
