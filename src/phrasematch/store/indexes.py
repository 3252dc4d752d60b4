"""Where an index stands, which `remove` must know too. search/index/ reads and writes it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock

from phrasematch.errors import PhraseMatchError, quoted, quoted_list, suggestion
from phrasematch.store.kinds import INDEX
from phrasematch.store.names import check_name
from phrasematch.store.places import Place

INDEXES = Path("indexes")
INDEX_FORMAT = 4
RECORD = INDEX.record


@dataclass(frozen=True)
class IndexFolder:
    folder: Path

    @classmethod
    def named(cls, name: str) -> Self:
        return cls(INDEXES.absolute() / check_name(name, "search index"))

    @classmethod
    def find(cls, name: object) -> Self:
        """By its name in indexes/, or by the path of its folder."""
        if not isinstance(name, str | Path):
            raise PhraseMatchError(f"expected an index's name, and got {type(name).__name__}.")
        for folder in (INDEXES / name, Path(name).expanduser()):
            cls(folder).place.recover(cls(folder).lock)
            if (folder / RECORD).is_file():
                return cls(folder.resolve())
        known = [record.parent.name for record in sorted(INDEXES.glob(f"[!.]*/{RECORD}"))]
        advice = f"Those here: {quoted_list(known)}." if known else "`phrasematch index` makes one."
        raise PhraseMatchError(
            f"there is no index {quoted(str(name))} in {INDEXES}/, and no such folder."
            f"{suggestion(str(name), known)} {advice}"
        )

    @property
    def place(self) -> Place:
        return Place(self.folder, INDEX)

    def lock(self) -> FileLock:
        """Outside the folder, which may be replaced while it is held."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder.with_name(f".{self.folder.name}.lock"))
