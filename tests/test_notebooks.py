import re
from pathlib import Path

import nbformat
import pytest
import tiny
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("[0-9]*.ipynb"))
MOST_TABLE_ROWS = 6


def outputs_of(book):
    return [output for cell in book.cells for output in cell.get("outputs", [])]


def text_of(output):
    return output.get("text") or output.get("data", {}).get("text/plain", "")


def executed(path, parameters, **options):
    """What the notebook prints, with these lines added to its parameters."""
    book = nbformat.read(path, 4)
    for cell in book.cells:
        if "parameters" in cell.metadata.get("tags", []):
            cell.source += f"\n{parameters}"
    NotebookClient(book, timeout=300).execute(**options)
    return "\n".join(map(text_of, outputs_of(book)))


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_stored_as_run_with_few_rows_and_no_paths(path):
    book = nbformat.read(path, 4)
    counts = [cell.execution_count for cell in book.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    outputs = outputs_of(book)
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert "error" not in [output.output_type for output in outputs]
    text = "\n".join(map(text_of, outputs))
    assert re.search(r"0\.\d{3}", text) and not re.search(r"(^|[\s'\"])/\w+/|sample", text)
    for output in outputs:
        table_body = output.get("data", {}).get("text/html", "").partition("<tbody>")[2]
        assert table_body.count("<tr") <= MOST_TABLE_ROWS


@pytest.mark.slow
@pytest.mark.sweep
def test_the_notebooks_run_in_turn_on_the_sample(backbone, monkeypatch):
    monkeypatch.setenv("KAGGLE_INPUT_DIR", "no-mounts")
    Path("notebooks").mkdir()
    Path("input").mkdir()
    Path("input/test.csv").write_text("id,anchor,target,context\n007,pump,fan,F04\n")
    network = {"backbone": backbone(), "epochs": 2, "head_learning_rate": 3e-3}
    parameters = f"NETWORK, TRIALS = {network!r}, 2"
    data, training, errors = (executed(path, parameters, cwd="notebooks") for path in NOTEBOOKS)
    assert "sample.csv: 670 pairs" in data
    assert "head: was auto, now __main__.HiddenLayer" in training and "COMPLETE" in training
    assert "held-out rows" in errors and Path("report.html").exists()
    assert [text.count("<Figure") for text in (data, training, errors)] == [2, 2, 1]
    [submission] = Path("submissions").glob("*.csv")
    assert submission.read_text().startswith("id,score\n007,")


@pytest.mark.slow
@pytest.mark.sweep
def test_the_kaggle_notebook_finds_the_data_and_passes_its_limit_on(monkeypatch):
    """tests/kernel runs the same `auto` to its end."""
    data = Path("mounts/competitions/us-patent-phrase-to-phrase-matching")
    data.mkdir(parents=True)
    tiny.pairs(60).to_csv(data / "train.csv", index=False)
    monkeypatch.setenv("KAGGLE_INPUT_DIR", "mounts")
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Interactive")
    printed = executed(FOLDER / "auto-on-kaggle.ipynb", 'TIME_LIMIT = "1s"')
    assert "60 anchors" in Path("auto.log").read_text() and "1 s is too short" in printed
