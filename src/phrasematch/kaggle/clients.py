"""What the upload and the download share: Kaggle's own clients, and errors without secrets."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from phrasematch.data.sources import COMPETITION
from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.runtime.extras import extra

RULES = f"Accept the rules at kaggle.com/c/{COMPETITION}/rules"
SIGN_IN = (
    "Make a token at kaggle.com/settings, and put it in KAGGLE_API_TOKEN or ~/.kaggle/access_token."
)
# With these set, the client prints each request's headers, the credential among them.
VERBOSITY = ("VERBOSE", "VERBOSE_OUTPUT")


def load(name: str) -> Any:
    hidden = {key: os.environ.pop(key) for key in VERBOSITY if key in os.environ}
    try:
        return extra(name)
    finally:
        os.environ.update(hidden)


def status_of(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def without_secrets(text: str, secrets: Iterable[str | None]) -> str:
    """A server may quote the credential that it refuses."""
    for secret in filter(None, secrets):
        text = text.replace(secret, "[hidden]")
    return text


@contextmanager
def explained(doing: str, secrets: Iterable[str | None], forbidden: str) -> Iterator[None]:
    try:
        yield
    except PhraseMatchError as error:
        raise PhraseMatchError(without_secrets(str(error), secrets)) from None
    except Exception as error:  # the clients pass on the errors of several HTTP libraries
        remedies = {401: SIGN_IN, 403: forbidden}
        remedy = remedies.get(status_of(error) or 0, "Check the connection, and run it again.")
        reason = first_line(Exception(without_secrets(str(error) or repr(error), secrets)))
        raise PhraseMatchError(f"{doing} failed ({reason}). {remedy}") from None
