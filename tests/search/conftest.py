import pytest
import tiny

from phrasematch import PhraseMatchError
from phrasematch.model.hub import pinned_folder
from phrasematch.search.index import relevance
from phrasematch.search.index.retriever import STOCK, STOCK_REVISION
from phrasematch.store.catalogue import PRETRAINED
from phrasematch.store.runs import read_fold_record


@pytest.fixture
def phrases():
    rows = tiny.pairs()[["target"]].drop_duplicates(ignore_index=True)
    rows.insert(0, "id", [f"US{row:03}" for row in range(len(rows))])
    rows.to_csv("phrases.csv", index=False)
    return rows


@pytest.fixture
def indexing(phrases, backbone):
    return ["index", "phrases.csv", "--name", "parts", "--retriever", backbone()]


@pytest.fixture
def indexed(trained, indexing, cli):
    """A working folder with the run `run` and the index `parts`."""
    cli(*indexing, "--precision", "fp32")


@pytest.fixture(scope="session")
def downloads(needs):
    """The real models that search downloads, from the cache or the hub."""
    try:
        pinned_folder(STOCK, STOCK_REVISION)
        pinned_folder(relevance.NAME, relevance.REVISION)
        pinned_folder(**read_fold_record(PRETRAINED.model("full"))["base"])
    except PhraseMatchError:
        needs(False, "the Hugging Face hub, or its cache")
