import pytest
import tiny


@pytest.fixture
def phrases():
    rows = tiny.pairs()[["target"]].drop_duplicates(ignore_index=True)
    rows.insert(0, "id", [f"US{at:03}" for at in range(len(rows))])
    rows.to_csv("phrases.csv", index=False)
    return rows


@pytest.fixture
def indexing(phrases, backbone):
    return ["index", "phrases.csv", "--name", "parts", "--retriever", backbone()]


@pytest.fixture
def indexed(trained, indexing, cli):
    """A working folder with the run `run` and the index `parts`."""
    cli(*indexing, "--precision", "fp32")
