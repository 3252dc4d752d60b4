"""Each kind of stored work, and which files in its folder are the product's and not a user's."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from phrasematch.runtime import atomic, receipts

# What a killed write leaves, our receipts, and what a file manager drops in any folder it shows.
_LITTER = (
    rf"(.*/)?({atomic.DRAFT_NAME.pattern}|\.[^/]+\.replaced)(/.*)?",
    rf"{re.escape(receipts.FOLDER)}(/.*)?",
    r"(.*/)?(\.DS_Store|Thumbs\.db)",
)
# Each of these lists the files beside it, as `files`.
_LISTING_RECORDS = ("fold.json", "retriever.json", "pretraining.json", "index.json")
_RECORD_START = b'{"format":'
_OOF_HEADER = b"id,anchor,target,context,score,fold,prediction"
_STUDY_RESULTS = {
    "trials.csv": r"(?s)number(,(value|duration|(datetime|params|user_attrs)_\w+))*,state\n.*",
    "best.toml": r"# Trial \d+ of the study \S+\n(\w+ = [^#\n]*\n)*",
}


@dataclass(frozen=True)
class Kind:
    description: str
    """For messages, with its article: "a run"."""
    record: str
    fields: tuple[str, ...]
    """Some that every version of the record has had. They tell it from another tool's."""
    files: tuple[str, ...]
    """Regular expressions for the paths of its other files, with / between folders."""
    is_unchanged: Callable[[Path], bool] | None = None
    """For kinds with files that people open and annotate, which then become theirs."""

    def owns(self, folder: Path, path: Path) -> bool:
        if self._names(folder, path):
            return self.is_unchanged is None or self.is_unchanged(path)
        records = (path.with_name(name) for name in _LISTING_RECORDS)
        return any(self._names(folder, file) and _lists(file, path.name) for file in records)

    def recognises(self, folder: Path) -> bool:
        """Whether the product wrote the folder's record, even if that is damaged by now."""
        file = folder / self.record
        if not file.is_file():
            return False
        if (record := _parsed(file)) is None:
            start = b"".join(file.read_bytes()[:100].split())[: len(_RECORD_START)]
            if _RECORD_START.startswith(start):  # it was cut short
                return True
        elif _is_record(record) or {"format", *self.fields} <= record.keys():
            return True
        inner_records = [path for name in _LISTING_RECORDS for path in folder.glob(f"*/{name}")]
        return any(_is_record(_parsed(path) or {}) for path in inner_records)

    def _names(self, folder: Path, path: Path) -> bool:
        if not path.parent.is_relative_to(folder):
            return False
        relative = path.relative_to(folder).as_posix()
        patterns = (re.escape(self.record), *self.files, *_LITTER)
        return any(re.fullmatch(pattern, relative) for pattern in patterns)


def oof_names(folder: Path) -> list[str]:
    """Of the files there that would be read as a fold's predictions, whoever wrote them."""
    return [file.name for file in sorted(folder.glob("fold*")) if re.fullmatch(_OOF[0], file.name)]


def _parsed(file: Path) -> dict[str, Any] | None:
    """None if it is missing, or is not JSON."""
    try:
        content = json.loads(file.read_bytes())
    except (FileNotFoundError, IsADirectoryError, ValueError):
        return None
    return content if isinstance(content, dict) else {}


def _is_record(content: dict[str, Any]) -> bool:
    has_checksum = re.fullmatch("[0-9a-f]{16}", str(content.get("checksum"))) is not None
    return has_checksum and isinstance(content.get("format"), int)


def _lists(record_file: Path, name: str) -> bool:
    record = _parsed(record_file) or {}
    return _is_record(record) and name in record.get("files", ())


def _inside(folder: str, patterns: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{folder}/({pattern})" for pattern in patterns)


def _has_oof_header(path: Path) -> bool:
    if path.suffix != ".csv" or not path.is_file():
        return True
    with path.open("rb") as file:
        return file.readline(100).rstrip() == _OOF_HEADER


def _is_unchanged_in_study(path: Path) -> bool:
    if path.name not in _STUDY_RESULTS or not path.is_file():
        return True
    if receipts.exists(path):
        return receipts.writer(path) is not None
    # Format 1 had no receipts, and a copy may lack them.
    return re.fullmatch(_STUDY_RESULTS[path.name], path.read_text("utf-8", "replace")) is not None


_FOLD = r"(fold\d+|full)"
# Named here as well as in their record, which may be damaged, or from before records listed files.
_WEIGHTS = (
    r"(config|tokenizer|tokenizer_config|forest)\.json",
    r"(model|head|lora|dense)\.safetensors",
    r"(model|constants)\.onnx(\.data)?",
)
_RUN = (
    r"(run|note)\.json",
    rf"{_FOLD}\.(checkpoint|lesson|metrics\.jsonl)",
    *_inside(_FOLD, (r"fold\.json", *_WEIGHTS)),
    r"\.overwriting-\w+|\.oof(/.*)?",
    r"\.test-\w+\.npy",
)
_STACK = (r"(stack|note)\.json", r"external/[^/]+\.csv", *_inside("members/[^/]+", _RUN))
_OOF = (r"fold\d+\.csv",)
_INDEX = (
    r"index\.json",
    r"part\d+\.(\w+\.)?(parquet|npy)",
    r"tantivy/(words|stems)(/(meta\.json|\.[^/]+|[0-9a-f]{32}\.[\w.]+))?",
    r"vectors\.db(-journal)?",
    *_inside("retriever", (r"retriever\.json", r"(texts|terms)\.onnx", *_WEIGHTS)),
    # The modules of sentence-transformers. Some have an empty folder.
    r"retriever/\d+_[A-Z]\w*(/config\.json|/model\.safetensors)?",
)
_STUDY = (
    r"(study|confirmation)\.json",
    r"trials\.csv|best\.toml",
    r"study\.db(-wal|-shm|-journal)?|\.study\.db\.lock",
    r"confirmation/models/\.locks/.*",
    *_inside(r"confirmation/models/\w+", _RUN),
    *_inside(r"confirmation/oof/\w+", _OOF),
)

RUN = Kind("a run", "run.json", ("settings", "anchor_folds"), _RUN)
STACK = Kind("a stack", "stack.json", ("blender", "members", "anchor_folds"), _STACK)
EXPORT = Kind(
    "an export", "export.json", ("source", "int8"), _inside("(?!kept/)[^/]+", _RUN + _STACK)
)
STUDY = Kind("a study", "study.json", ("identity", "definition"), _STUDY, _is_unchanged_in_study)
# Up to format 3, --overwrite left an index's files in a folder that was named by a digest.
INDEX = Kind(
    "an index", "index.json", ("retriever", "files"), _INDEX + _inside("[0-9a-f]{16}", _INDEX)
)
PRETRAINING = Kind("a result of `pretrain`", "pretraining.json", ("settings", "task"), _WEIGHTS)
# A run's or a stack's folder in oof/, whose record is theirs.
PREDICTIONS = Kind("a folder of predictions", "", (), _OOF, _has_oof_header)
