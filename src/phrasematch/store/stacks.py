"""A stack's files. Its folder holds its members too, so it can be moved, and outlives them."""

import shutil
from pathlib import Path

from phrasematch.runtime import atomic
from phrasematch.store.records import identity
from phrasematch.store.runs import RUN_RECORD, Run, Stored

STACK_FORMAT = 2


class Stack(Stored):
    RECORD = "stack.json"

    def member(self, name: str) -> Run:
        return Run(self.folder / "members" / name)

    def external(self, name: str) -> Path:
        return self.folder / "external" / f"{name}.csv"

    def adopt(self, run: Run) -> None:
        copy = self.member(run.name)
        copy.folder.mkdir(parents=True)
        shutil.copyfile(run.folder / RUN_RECORD, copy.folder / RUN_RECORD)
        for result in run.results():
            run.check_model(result.fold)
            source, target = run.model(result.fold), copy.model(result.fold)
            shutil.copytree(source, target, copy_function=_copy)

    def adopt_further_folds(self, run: Run) -> None:
        copy = self.member(run.name)
        if identity(run.folder / RUN_RECORD) != identity(copy.folder / RUN_RECORD):
            return  # it has been trained anew
        for result in run.results():
            if not copy.model(result.fold).exists():
                run.check_model(result.fold)
                with atomic.staged(copy.model(result.fold)) as draft:
                    shutil.copytree(run.model(result.fold), draft, copy_function=_copy)


def _copy(source: str, target: str) -> None:
    """Only the weights are linked: a person might edit one of the other files in place."""
    (atomic.link_or_copy if source.endswith(".safetensors") else shutil.copyfile)(source, target)
