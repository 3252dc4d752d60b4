"""Deletes a run, a stack, an export, a study or an index, and none of a user's files."""

from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from phrasematch.errors import PhraseMatchError, quoted, quoted_list, suggestion
from phrasematch.runtime import atomic
from phrasematch.store import kinds, locks
from phrasematch.store.exports import Export
from phrasematch.store.indexes import INDEXES, IndexFolder
from phrasematch.store.names import check_name
from phrasematch.store.places import Place
from phrasematch.store.runs import MODELS, OOF, Replacement, Run
from phrasematch.store.stacks import Stack
from phrasematch.store.studies import STUDIES

# By the name that --kind takes: where each kind lives, and which files are its own.
KINDS = {
    "run": (MODELS, kinds.RUN),
    "stack": (MODELS, kinds.STACK),
    "export": (MODELS, kinds.EXPORT),
    "study": (STUDIES, kinds.STUDY),
    "index": (INDEXES, kinds.INDEX),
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
        wanted = [cls(name, candidate) for candidate in KINDS if kind in (None, candidate)]
        found = [removal for removal in wanted if removal.place.holds_work()]
        if len(found) > 1:
            flags = " or ".join(f"--kind {removal.kind}" for removal in found)
            raise PhraseMatchError(f"{name} is the name of several things.", f"Add {flags}.")
        if found:
            return found[0]
        known = []
        for removal in wanted:
            place = removal.place
            if place.record.exists():
                raise PhraseMatchError(
                    f"{place.record} was not written by phrasematch, so nothing is deleted.",
                    f"If {place.folder} is to go, delete it yourself.",
                )
            records = place.folder.parent.glob(f"[!.]*/{place.kind.record}")
            known += [record.parent.name for record in records]
        what = kind or "run, stack, export, study or index"
        raise PhraseMatchError(
            f"there is no {what} {quoted(name)} in this folder.{suggestion(name, known)}"
        )

    @property
    def place(self) -> Place:
        home, kind = KINDS[self.kind]
        return Place(home / self.name, kind)

    def paths(self) -> list[Path]:
        folders = [self.place.aside, *(place.folder for place in self._places())]
        return [folder for folder in folders if folder.exists()]

    def user_files(self) -> list[Path]:
        """Those in its folders that the product did not write. They stay."""
        return [path for place in self._places() for path in place.user_files()]

    def freed_bytes(self) -> int:
        """Without the weights that a stack or a bundle holds too, as hard links."""
        files = list(self.place.aside.rglob("*"))
        for place in self._places():
            if not place.folder.is_symlink():  # of which only the link goes
                files += place.own_files()
        stats = [file.lstat() for file in files if file.is_file()]
        links = Counter(stat.st_ino for stat in stats)
        sizes = {stat.st_ino: stat.st_size for stat in stats if links[stat.st_ino] >= stat.st_nlink}
        return sum(sizes.values())

    def consequences(self) -> list[str]:
        lines = []
        if spared := [path.as_posix() for path in self.user_files()]:
            lines.append(f"What you added or annotated there stays: {quoted_list(spared)}.")
        if self.kind == "study":
            lines.append("Trials in a --storage database stay there.")
        if self.kind in ("run", "stack"):
            lines += self._dependants()
        return lines

    def _dependants(self) -> list[str]:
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
        folder = self.place.folder.absolute()
        with ExitStack() as held:
            try:
                if self.kind != "study":
                    stored = IndexFolder(folder) if self.kind == "index" else Run(folder)
                    held.enter_context(stored.lock().acquire(timeout=2))
            except Timeout:
                raise PhraseMatchError(
                    f"another process is writing {self.name}.", "Wait for it, or stop it."
                ) from None
            if self.place.is_in_use():
                raise PhraseMatchError(
                    f"a running `auto` or `tune` needs {self.name}.", "Wait for it, or stop it."
                )
            if self.kind == "run":
                for run in (Run(folder), Replacement.of(Run(folder))):
                    locks.refuse_busy(run, None)
                    locks.forget_stops(run)
            self.place.sweep()
            atomic.discard(self.place.aside)
            for place in self._places():
                place.delete()

    def _places(self) -> list[Place]:
        """The one with the record comes last, so that the command can finish after a kill."""
        if self.kind in ("run", "stack"):
            return [Place(OOF / self.name, kinds.PREDICTIONS), self.place]
        return [self.place]


def remove(name: str, *, kind: str | None = None) -> None:
    """Delete it without asking, as `phrasematch remove --yes` does."""
    Removal.of(name, kind).apply()
