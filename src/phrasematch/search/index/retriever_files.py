"""An index's own copy of its retriever, so that later phrases and queries meet the same one."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors.numpy import load_file

from phrasematch.config import Config
from phrasematch.model.folders import loading, read_tokenizer
from phrasematch.runtime import atomic
from phrasematch.search.index.old_retriever import OldRecord
from phrasematch.search.index.passages import TextEncoder, TextSettings
from phrasematch.search.index.retriever import (
    STOCK,
    TERM_GRAPH,
    TEXT_GRAPH,
    TUNED,
    WEIGHTS,
    GistRetriever,
    Int8Retriever,
    Retriever,
    save_int8,
    save_shipped,
)
from phrasematch.store.indexes import INDEX_FORMAT
from phrasematch.store.records import check_files, file_checksum, read_record, typed, write_record

if TYPE_CHECKING:
    from phrasematch.runtime.hardware import Hardware

RECORD = "retriever.json"
LAST_OLD_FORMAT = 3


def store_retriever(name: str, folder: Path, for_documents: bool = False) -> None:
    is_ours = name in (STOCK, TUNED)
    with atomic.staged(folder) as draft:
        draft.mkdir()
        if is_ours:
            settings = save_shipped(name, draft)
            if for_documents:
                save_int8(name, draft)
        else:
            from phrasematch.search.index.torch_retriever import save_users

            settings = save_users(name, draft)
        modules = {path.name: _checksums(path) for path in sorted(draft.iterdir()) if path.is_dir()}
        files = {"files": _checksums(draft), "module_files": modules}
        write_record(
            draft / RECORD, INDEX_FORMAT, {"is_ours": is_ours, **asdict(settings), **files}
        )
        # safetensors writes for the owner alone, and a service under another user must read it.
        for weights in draft.rglob("*.safetensors"):
            shutil.copymode(draft / RECORD, weights)


def checked_record(folder: Path) -> dict[str, Any]:
    record = read_record(folder / RECORD, INDEX_FORMAT)
    check_files(folder, record)
    for module, files in record.get("module_files", {}).items():
        check_files(folder / Path(module).name, {"files": files})
    return record


def load_retriever(folder: Path, machine: Config) -> TextEncoder:
    """Ours stays on the CPU unless a device is named, since looking for one needs torch."""
    wants_torch = machine.device not in ("auto", "cpu") or machine.precision not in ("auto", "fp32")
    with loading(folder, "index again with --overwrite"):
        record = checked_record(folder)
        if record["format"] <= LAST_OLD_FORMAT:
            old = typed(OldRecord, record, folder / RECORD)
            if old.fits_graph(folder) and not wants_torch:
                return old.in_graph(folder, machine.threads)
            return old.in_torch(folder, _hardware(machine))
        settings, tokenizer = typed(TextSettings, record, folder / RECORD), read_tokenizer(folder)
        has_int8, threads = TEXT_GRAPH in record["files"], machine.threads
        retriever: TextEncoder
        if wants_torch or not record["is_ours"]:
            from phrasematch.search.index.torch_retriever import load_stored

            retriever = load_stored(folder, tokenizer, settings, _hardware(machine))
        elif has_int8:
            retriever = Int8Retriever(folder / TEXT_GRAPH, tokenizer, threads)
        else:
            retriever = Retriever(load_file(folder / WEIGHTS), tokenizer, settings, threads)
        if has_int8:
            return GistRetriever(retriever, Int8Retriever(folder / TERM_GRAPH, tokenizer, threads))
        return retriever


def _hardware(machine: Config) -> "Hardware":
    from phrasematch.runtime.hardware import set_up

    return set_up(machine.device, machine.precision, machine.threads)


def _checksums(folder: Path) -> dict[str, str]:
    return {file.name: file_checksum(file) for file in sorted(folder.iterdir()) if file.is_file()}
