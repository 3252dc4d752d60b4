"""Deletes a run, a stack, an export, a study or an index, with all of its files."""

from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from phrasematch.errors import PhraseMatchError, quoted, suggestion
from phrasematch.runtime import atomic
from phrasematch.store import locks
from phrasematch.store.exports import Export
from phrasematch.store.indexes import INDEXES, RECORD, IndexFolder
from phrasematch.store.names import check_name
from phrasematch.store.runs import MODELS, OOF, Replacement, Run
from phrasematch.store.stacks import Stack
from phrasematch.store.studies import STUDIES

# Where each kind lives, and the record that tells it from a user's own folder.
KINDS = {
    "run": (MODELS, Run.RECORD),
    "stack": (MODELS, Stack.RECORD),
    "export": (MODELS, Export.RECORD),
    "study": (STUDIES, "study.json"),
    "index": (INDEXES, RECORD),
}


@dataclass(frozen=True)
class Removal:
    name: str
    kind: str

    @classmethod
    def of(cls, name: str, kind: str | None = None) -> "Removal":
        if kind not in (None, *KINDS):
            raise PhraseMatchError(f"there is no kind {kind!r}. Choose from: {', '.join(KINDS)}.")
        check_name(str(name), "thing to remove")
        names = {
            one: [file.parent.name for file in home.glob(f"[!.]*/{record}")]
            for one, (home, record) in KINDS.items()
            if kind in (None, one)
        }
        kinds = [one for one in names if name in names[one]]
        if not kinds:
            hint = suggestion(name, [known for each in names.values() for known in each])
            what = kind or "run, stack, export, study or index"
            raise PhraseMatchError(f"there is no {what} {quoted(name)} in this folder.{hint}")
        if len(kinds) > 1:
            raise PhraseMatchError(
                f"{name} is the name of several things. Add --kind {' or --kind '.join(kinds)}."
            )
        return cls(name, kinds[0])

    def paths(self) -> list[Path]:
        """The folder with the record comes last, so that the command can finish after a kill."""
        home = KINDS[self.kind][0]
        hidden = [home / f".{self.name}.{end}" for end in ("replacement", "replaced")]
        oof = [OOF / self.name] if self.kind in ("run", "stack") else []
        return [path for path in (*oof, *hidden, home / self.name) if path.exists()]

    def freed_bytes(self) -> int:
        """Without the weights that a stack or a bundle holds too, as hard links."""
        folders = [path for path in self.paths() if not path.is_symlink()]
        stats = [file.lstat() for path in folders for file in path.rglob("*") if file.is_file()]
        links = Counter(stat.st_ino for stat in stats)
        sizes = {stat.st_ino: stat.st_size for stat in stats if links[stat.st_ino] >= stat.st_nlink}
        return sum(sizes.values())

    def consequences(self) -> list[str]:
        if self.kind == "study":
            return ["Stop its workers first. Trials in a --storage database stay there."]
        if self.kind not in ("run", "stack"):
            return []
        name, lines = self.name, []
        for stack in Stack.all():
            if stack.member(name).folder.exists():
                lines.append(
                    f"The stack {stack.name} keeps its own copy, and still predicts. It cannot "
                    "be stacked again with this member."
                )
        for export in Export.all():
            if (export.folder / name).exists():
                lines.append(f"The export {export.name} was made from it, and still scores.")
        for run in Run.all():
            with suppress(PhraseMatchError):  # a damaged run depends on nothing
                if name in run.manifest().ancestors:
                    lines.append(
                        f"The run {run.name} learnt from it. Its finished folds still predict, "
                        "and it can train no more."
                    )
        return lines

    def apply(self) -> None:
        folder = KINDS[self.kind][0].absolute() / self.name
        with ExitStack() as held:
            try:
                if self.kind != "study":
                    stored = IndexFolder(folder) if self.kind == "index" else Run(folder)
                    held.enter_context(stored.lock().acquire(timeout=2))
            except Timeout:
                raise PhraseMatchError(
                    f"another process is writing {self.name}. Wait for it, or stop it."
                ) from None
            if self.kind == "run":
                for run in (Run(folder), Replacement.of(Run(folder))):
                    locks.refuse_busy(run, None)
                    locks.forget_stops(run)
            for path in self.paths():
                atomic.discard(path)
            atomic.sweep(folder)


def remove(name: str, *, kind: str | None = None) -> None:
    """Delete it without asking, as `phrasematch remove --yes` does."""
    Removal.of(name, kind).apply()
