"""What a fold's folder holds beside its weights, whether it is trained or exported. No torch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from phrasematch.data.groups import Group, Grouping
from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.features.layouts import Layout
from phrasematch.features.templates import PLAIN
from phrasematch.features.tokens import Arrangement, GroupTokenizer, Specials
from phrasematch.model.predictions import Predictor
from phrasematch.parts import OF_MODEL, is_own
from phrasematch.runtime.faults import memory_advice
from phrasematch.store.records import unreadable

TOKENIZER, HEAD, LORA = "tokenizer.json", "head.safetensors", "lora.safetensors"
# Short enough for the least `max_length`, so that probing never warns.
PROBE = Group("valve", "", ["tap", "a-2", "café"], 0, "F")
# Devices and library versions differ by far less; a changed tokenizer or weight by far more.
PROBE_TOLERANCE = 2e-3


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
    arrangement = Arrangement(*(record[name] for name in Arrangement._fields))
    length, template = layout.max_length, record["template"]
    return GroupTokenizer(tokenizer, specials, length, sections, arrangement, template), layout


def probe(model: Predictor, group: Group | None = None) -> dict[str, Any]:
    assert model.tokenizer
    if group is None:  # without a context, a change in its template would go unseen
        is_plain = model.tokenizer.template_name == PLAIN
        group = PROBE if is_plain else replace(PROBE, context="pipes")
    [tokenized] = model.tokenizer([group])
    scores = model.predict(Grouping([group], np.arange(len(group.targets)))).scores
    ids = [tokenized.prefix, *tokenized.targets]
    return {"group": asdict(group), "ids": ids, "scores": scores.tolist()}


def check_probe(
    folder: Path,
    record: dict[str, Any],
    repeat: Callable[[Group], dict[str, Any]],
    tolerance: float = PROBE_TOLERANCE,
) -> None:
    expected = record["probe"]
    actual = repeat(Group(**expected["group"]))
    close = np.allclose(actual["scores"], expected["scores"], rtol=0, atol=tolerance)
    if close and actual.get("ids") == expected.get("ids"):
        return
    remedy = f"Copy it again, or install the versions that saved it: {record.get('versions')}."
    raise PhraseMatchError(
        f"{folder} no longer gives the tokens and scores that it gave when it was saved.",
        code_remedy(record) or remedy,
    )


def code_remedy(record: dict[str, Any]) -> str:
    """For a model with a user's parts, whose code is the likeliest thing to have changed."""
    names = [record[setting] for setting in OF_MODEL if is_own(record.get(setting, ""))]
    return f"Import {' and '.join(names)} as the code stood at its training." if names else ""
