"""Finds what a name stands for: a run or a stack."""

from pathlib import Path

from phrasematch.errors import PhraseMatchError, quoted, some, suggestion
from phrasematch.runs import MODELS, Run
from phrasematch.stacking.stored import Stack

Model = Run | Stack


def find(name: str | Path) -> Model:
    """By its name in models/, or by the path of its folder."""
    for folder in (MODELS / name, Path(name).expanduser()):
        for kind in (Run, Stack):
            if (folder / kind.RECORD).is_file():
                return kind(folder.resolve())
    known = [model.name for model in everything()]
    advice = f"The runs here: {some(known, 10)}." if known else "Train one first."
    raise PhraseMatchError(
        f"there is no run {quoted(str(name))} in {MODELS}/, and no such folder with a "
        f"{Run.RECORD} or {Stack.RECORD}.{suggestion(str(name), known)} {advice}"
    )


def everything() -> list[Model]:
    return [*Run.all(), *Stack.all()]
