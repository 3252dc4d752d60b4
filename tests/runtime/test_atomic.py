import errno
import shutil
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import tokenizers
import torch
from limiting import file_size_limit
from safetensors import SafetensorError
from safetensors.torch import save_file

from phrasematch.exporting import graph
from phrasematch.runtime import atomic
from phrasematch.runtime.faults import explained, write_fault

NUMBERS = np.random.default_rng(0).random(3000, dtype=np.float32)


def in_draft(write):
    def staged(path):
        with atomic.staged(path) as draft:
            write(draft)

    return staged


def onnx_folder(folder):
    weights = [onnx.numpy_helper.from_array(NUMBERS, "weights")]
    folder.mkdir()
    model = onnx.helper.make_model(onnx.helper.make_graph([], "graph", [], [], weights))
    graph.save_graph(model, folder / "model.onnx")


def tokenizer_file(file):
    words = tokenizers.models.WordLevel({str(word): word for word in range(900)}, "0")
    tokenizers.Tokenizer(words).save(str(file))


WRITERS = {
    "array.npy": lambda path: atomic.write_array(path, NUMBERS),
    "table.csv": lambda path: atomic.write_csv(path, ["number"], zip(NUMBERS)),
    "record.json": lambda path: atomic.write_json(path, NUMBERS.tolist()),
    "table.parquet": in_draft(pd.DataFrame({"number": NUMBERS}).to_parquet),
    "weights.safetensors": in_draft(lambda file: save_file({"a": torch.tensor(NUMBERS)}, file)),
    "tokenizer.json": in_draft(tokenizer_file),
    "graph": in_draft(onnx_folder),
    "copied-file": in_draft(lambda file: shutil.copyfile(".source/file", file)),
    "copied-folder": in_draft(lambda folder: shutil.copytree(".source", folder)),
    "nested": in_draft(lambda folder: atomic.write_array(folder / "array.npy", NUMBERS)),
}


@pytest.mark.parametrize("missing", [1, 500, 9000])
@pytest.mark.parametrize("name", WRITERS)
def test_a_write_that_fails_in_its_last_bytes_is_named_and_changes_nothing(
    name, missing, monkeypatch
):
    def files():
        return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}

    monkeypatch.setattr(graph, "LARGEST_GRAPH", 0)
    atomic.write_bytes(Path(".source/file"), NUMBERS.tobytes())
    WRITERS[name](Path(name))
    before = files()
    size = max(len(content) for file, content in before.items() if file.parts[0] == name)
    with pytest.raises(OSError) as caught, file_size_limit(size - missing):
        WRITERS[name](Path(name))
    assert caught.value.errno == errno.EFBIG and files() == before
    message = explained(caught.value)
    assert f"({Path(name).resolve()}" in message and "too large" in message
    assert "partial" not in message


@pytest.mark.parametrize(
    ("error", "fault"),
    [
        (SafetensorError("I/O error: Espace insuffisant sur le disque. (os error 112)"), "ENOSPC"),
        (SafetensorError('IoError(Os { code: 112, kind: StorageFull, message: "" })'), "ENOSPC"),
        (Exception("The disk is full. (os error 39)"), "ENOSPC"),
        (shutil.Error([("a", "b", "[WinError 1295] The quota was exceeded")]), "EDQUOT"),
        (shutil.Error([("a", "b", "[Errno 28] No space left on device")]), "ENOSPC"),
        (Exception("The printer is out of paper. (os error 28)"), "none"),
    ],
)
def test_a_full_disk_is_known_by_windows_own_numbers(error, fault):
    assert write_fault(error, "win32") == getattr(errno, fault, None)


def test_a_folder_that_a_kill_left_set_aside_comes_back():
    atomic.write_text(Path(".model.replaced/weights"), "old")
    atomic.sweep(Path("model"))
    assert [file.as_posix() for file in Path().glob("*/*")] == ["model/weights"]


def test_a_failed_write_leaves_the_old_file_and_nothing_else():
    def rows():
        yield ["new"]
        raise OSError("disk full")

    Path("table.csv").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        atomic.write_csv(Path("table.csv"), ["header"], rows())
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"table.csv": "old"}


def test_a_folder_appears_only_when_it_is_whole():
    with atomic.staged(Path("model")) as draft:
        draft.mkdir()
        (draft / "weights").write_text("w")
        assert not Path("model").exists()
    assert Path("model/weights").read_text() == "w"


def test_what_a_kill_leaves_is_deleted_by_any_later_write(monkeypatch):
    left = Path(".other.csv.123.partial")
    left.mkdir()
    with atomic.staged(Path("file")) as draft:
        draft.write_text("new")
        draft.with_name(".tmp-of-a-library").touch()
    assert sorted(path.name for path in Path().iterdir()) == [left.name, "file"]
    monkeypatch.setattr(atomic, "STALE_SECONDS", -1)
    another_tool_s = Path(".file.1st-upload.partial")
    another_tool_s.touch()
    atomic.sweep(Path("file"))
    atomic.write_text(Path("file"), "newer")
    assert sorted(path.name for path in Path().iterdir()) == [another_tool_s.name, "file"]
