"""Finds what a name stands for: a run, a stack or an export."""

import os
from pathlib import Path

from phrasematch.errors import PhraseMatchError, quoted, quoted_list, suggestion
from phrasematch.store import hub
from phrasematch.store.exports import Export
from phrasematch.store.kinds import RUN
from phrasematch.store.places import Place
from phrasematch.store.runs import MODELS, Run
from phrasematch.store.stacks import Stack

Model = Run | Stack

PACKAGE = Path(__file__).resolve().parents[1]
PRETRAINED = Run(PACKAGE / "pretrained")
PRETRAINED_FAST = Export(PACKAGE / "pretrained-fast")


def find(name: str | Path) -> Model:
    model = find_any(name)
    if isinstance(model, Export):
        source = model.record().source
        raise PhraseMatchError(f"{model.name} is an export, which only scores. Name {source}.")
    return model


def find_any(name: str | Path) -> Model | Export:
    """By its name in models/, or by its folder. Both come before the shipped ones and the hub."""
    if not isinstance(name, str | os.PathLike):
        raise PhraseMatchError(f"expected a run's name or folder, and got {type(name).__name__}.")
    for folder in (MODELS / name, Path(name).expanduser()):
        Place(folder, RUN).recover(Run(folder).lock)  # stacks and exports have the same lock
        for kind in (Run, Stack, Export):
            if (folder / kind.RECORD).is_file():
                return kind(folder.resolve())
    for shipped in (PRETRAINED, PRETRAINED_FAST):
        if name == shipped.name:
            return shipped
    if hub.is_hub_name(name):
        return find_any(hub.shared_folder(name))
    known = [model.name for model in (*everything(), *Export.all())]
    hint = suggestion(str(name), [*known, PRETRAINED.name, PRETRAINED_FAST.name])
    advice = (
        f"The runs here: {quoted_list(known, 10)}." if known else "Train one, or use pretrained."
    )
    raise PhraseMatchError(
        f"there is no run {quoted(str(name))} in {MODELS}/, and no such folder with a "
        f"{Run.RECORD} or {Stack.RECORD}.{hint} {advice}"
    )


def everything() -> list[Model]:
    return [*Run.all(), *Stack.all()]
