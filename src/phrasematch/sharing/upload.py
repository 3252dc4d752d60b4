"""Puts a shared model's folder on the Hugging Face hub."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub

from phrasematch import __version__
from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.store.hub import HUB_SECONDS, reply_of

log = logging.getLogger(__name__)

# The hub puts this into every new repository.
ATTRIBUTES = ".gitattributes"
LOG_IN = "Log in with `hf auth login`, or set HF_TOKEN, with a token that may write."


def account() -> str:
    """The user's name on the hub."""
    if huggingface_hub.get_token() is None:
        raise PhraseMatchError("--push needs an account on the Hugging Face hub.", LOG_IN)
    with _asking_hub("say who you are"):
        return str(huggingface_hub.whoami()["name"])


def upload(folder: Path, files: list[str], repo: str, public: bool, overwrite: bool) -> None:
    """In one commit, after which the repository holds these files and no others."""
    with _asking_hub(f"take {repo}"):
        address = huggingface_hub.create_repo(repo, private=not public, exist_ok=True)
        before = huggingface_hub.model_info(repo, timeout=HUB_SECONDS)
        has_files = any(file.rfilename != ATTRIBUTES for file in before.siblings or [])
        if has_files and not overwrite:
            raise PhraseMatchError(
                f"{repo} on the Hugging Face hub has files already.",
                "Choose another --repo, or replace them with --overwrite.",
            )
        if public == bool(before.private):
            is_now = "private" if before.private else "public"
            flag = "Leave out --public" if public else "Add --public to upload all the same"
            raise PhraseMatchError(
                f"{repo} on the Hugging Face hub is {is_now}.",
                f"{flag}, or change that on its page.",
            )
        huggingface_hub.upload_folder(
            repo_id=repo,
            folder_path=folder,
            commit_message=f"Share with phrasematch {__version__}",
            allow_patterns=files,
            delete_patterns=["*"],  # or an earlier model's folds would mix with these
        )
    log.info("Uploaded to %s, which is %s.", address, "public" if public else "private")


@contextmanager
def _asking_hub(what: str) -> Iterator[None]:
    try:
        yield
    except PhraseMatchError:
        raise
    except Exception as error:  # the client passes on those of whichever HTTP library it has
        reply = reply_of(error)
        is_forbidden = reply is not None and reply.status_code in (401, 403)
        raise PhraseMatchError(
            f"the Hugging Face hub did not {what} ({first_line(error)}).",
            LOG_IN if is_forbidden else "Check the connection, and repeat the command.",
        ) from None
