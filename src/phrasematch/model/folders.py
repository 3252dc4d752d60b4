"""What a fold's folder holds beside its weights, whether it is trained or exported. No torch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from phrasematch.data.groups import Group
from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.features.layouts import Layout
from phrasematch.features.tokens import Arrangement, GroupTokenizer, Specials, TokenizedGroup
from phrasematch.runtime.faults import memory_advice
from phrasematch.store.records import unreadable

TOKENIZER = "tokenizer.json"
# Short enough for the least `max_length`, so that probing never warns.
PROBE = Group("valve", "", ["tap", "a-2", "café"], 0, "F")
# Devices and library versions differ by far less; a changed tokenizer or weight by far more.
PROBE_TOLERANCE = 2e-3

Score = Callable[[list[TokenizedGroup]], NDArray[np.float64]]


@contextmanager
def loading(folder: Path, remedy: str) -> Iterator[None]:
    try:
        with memory_advice():
            yield
    except PhraseMatchError:
        raise
    except PermissionError as error:
        raise unreadable(error) from None
    except Exception as error:  # tokenizers raises the bare class
        raise PhraseMatchError(
            f"{folder} cannot be loaded ({first_line(error)}). Copy it again, or {remedy}."
        ) from None


def read_tokenizer(folder: Path) -> Tokenizer:
    return Tokenizer.from_str((folder / TOKENIZER).read_text("utf-8"))


def write_tokenizer(folder: Path, tokenizer: Tokenizer) -> None:
    (folder / TOKENIZER).write_text(tokenizer.to_str(), "utf-8")


def text_parts(tokenizer: Tokenizer, record: dict[str, Any]) -> tuple[GroupTokenizer, Layout]:
    layout = Layout(**record["layout"])
    specials, sections = Specials(**record["specials"]), record["section_tokens"]
    arrangement = Arrangement(record["separators"], record["order_free"])
    return GroupTokenizer(tokenizer, specials, layout.max_length, sections, arrangement), layout


def probe(tokenizer: GroupTokenizer, score: Score, group: Group = PROBE) -> dict[str, Any]:
    [tokenized] = tokenizer([group])
    ids = [tokenized.prefix, *tokenized.targets]
    return {"group": asdict(group), "ids": ids, "scores": score([tokenized]).tolist()}


def check_probe(
    folder: Path,
    record: dict[str, Any],
    tokenizer: GroupTokenizer,
    score: Score,
    tolerance: float = PROBE_TOLERANCE,
) -> None:
    expected = record["probe"]
    found = probe(tokenizer, score, Group(**expected["group"]))
    if found["ids"] != expected["ids"] or not np.allclose(
        found["scores"], expected["scores"], rtol=0, atol=tolerance
    ):
        raise changed(folder, record)


def changed(folder: Path, record: dict[str, Any]) -> PhraseMatchError:
    return PhraseMatchError(
        f"{folder} no longer gives the tokens and scores that it gave when it was saved. "
        f"Copy it again, or install the versions that saved it: {record.get('versions')}."
    )
