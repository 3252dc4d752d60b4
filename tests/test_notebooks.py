from pathlib import Path

import nbformat
import pytest
import tiny
from nbclient import NotebookClient

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("[0-9]*.ipynb"))


def test_the_notebooks_run_in_turn_on_the_sample(backbone, monkeypatch):
    monkeypatch.setenv("KAGGLE_INPUT_DIR", "no-mounts")
    Path("notebooks").mkdir()
    Path("input").mkdir()
    Path("input/test.csv").write_text("id,anchor,target,context\n007,pump,fan,F04\n")
    quick = {"epochs": 1, "folds": 2, "learning_rate": 3e-3, "head_learning_rate": 3e-3}
    members = [{"backbone": backbone(family), **quick} for family in ("bert", "roberta")]
    printed, pictures = [], 0
    for path in NOTEBOOKS:
        book = nbformat.read(path, 4)
        assert not any(cell.get("outputs") for cell in book.cells), "outputs may hold real rows"
        for cell in book.cells:
            if "parameters" in cell.metadata.get("tags", []):
                cell.source += f"\nMEMBERS = {members!r}"
        NotebookClient(book, timeout=300).execute(cwd="notebooks")
        outputs = [output for cell in book.cells for output in cell.get("outputs", [])]
        printed.append("".join(output.get("text", "") for output in outputs))
        pictures += sum("image/png" in output.get("data", {}) for output in outputs)
    assert "sample.csv: 670 pairs" in printed[0]
    assert "nested Pearson" in printed[1] and "on 670 held-out rows" in printed[2]
    assert pictures == 2 and Path("report.html").exists()
    [submission] = Path("submissions").iterdir()
    assert submission.read_text().startswith("id,score\n007,")


def test_the_kaggle_notebook_finds_the_data_and_passes_its_limit_on(monkeypatch):
    """tests/kernel runs the same `auto` to its end."""
    data = Path("mounts/competitions/us-patent-phrase-to-phrase-matching")
    data.mkdir(parents=True)
    tiny.pairs(7).to_csv(data / "train.csv", index=False)
    monkeypatch.setenv("KAGGLE_INPUT_DIR", "mounts")
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Interactive")
    book = nbformat.read(FOLDER / "auto-on-kaggle.ipynb", 4)
    book.cells[1].source += '\nTIME_LIMIT = "1s"'
    NotebookClient(book, timeout=300).execute()
    printed = "".join(output.text for cell in book.cells for output in cell.get("outputs", []))
    assert "7 anchors" in printed and "1 s is too short" in printed
