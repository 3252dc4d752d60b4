import json
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from phrasematch import Index, PhraseMatchError
from phrasematch.config import Config
from phrasematch.model.hub import pinned_folder
from phrasematch.runtime.extras import extra
from phrasematch.search.index.files import StoredIndex
from phrasematch.search.index.retriever import (
    STOCK,
    STOCK_REVISION,
    TUNED,
    TUNED_FACTORS,
    Retriever,
)
from phrasematch.search.index.retriever_files import load_retriever, store_retriever
from phrasematch.store.records import write_record

TEXTS = ["check valve", "a", "a pump with a valve, " * 4 + "and a seal"]
CPU = Config(device="cpu", precision="fp32")
STORED = Path(__file__).parents[1] / "stored"
PROMPTS = {"query": "find: ", "document": "a part of a machine: "}


def saved(backbone, *later, **options):
    SentenceTransformer(modules=[modules.Transformer(backbone), *later], **options).save("own")
    return "own"


def assert_alike(folder):
    """The stored vectors of whole texts, and a query's from the stored retriever."""
    Index.build(TEXTS, "parts", retriever=folder, precision="fp32")
    index, reference = StoredIndex.find("parts"), SentenceTransformer(folder, device="cpu")
    record, options = index.record(), {"normalize_embeddings": True, "batch_size": 1}
    reference.tokenizer.pad_token = reference.tokenizer.pad_token or reference.tokenizer.eos_token
    _, wholes = np.unique(index.owners(record), return_index=True)
    expected = reference.encode_document(TEXTS, **options)
    np.testing.assert_allclose(index.vectors(record)[0][wholes], expected, atol=1e-3)
    query = load_retriever(index.retriever(record), CPU).query(TEXTS[0])
    np.testing.assert_allclose(query, reference.encode_query(TEXTS[0], **options), atol=1e-5)


@pytest.mark.parametrize("include_prompt", [True, False])
def test_each_pooling_and_prompt_is_that_of_sentence_transformers(backbone, include_prompt):
    pooling = modules.Pooling(32, modules.Pooling.POOLING_MODES, include_prompt)
    assert_alike(saved(backbone(), pooling, prompts=PROMPTS))


def test_so_are_dense_layers_in_a_folder_of_the_older_form(backbone):
    layers = [modules.Dense(32, 16), modules.Normalize(), modules.Dense(16, 8, False, None)]
    layers.append(modules.LayerNorm(8))
    folder = saved(backbone("roberta"), modules.Pooling(32), *layers, prompts=PROMPTS)
    older = {"word_embedding_dimension": 32, "pooling_mode_cls_token": True}
    Path("own/1_Pooling/config.json").write_text(json.dumps(older))
    assert_alike(folder)


@pytest.mark.parametrize("family", ["bert", "mpnet", "llama", "t5"])
def test_so_are_the_vectors_of_a_plain_backbone(backbone, family):
    assert_alike(backbone(family))


def test_a_retriever_with_code_of_its_own_is_refused_and_the_code_never_runs(backbone):
    folder = saved(backbone(), modules.Pooling(32))
    Path("own/mine.py").write_text("open('ran', 'w').close()\nclass Pooling: pass")
    listed = json.loads(Path("own/modules.json").read_text())
    listed[1]["type"] = "mine.Pooling"
    Path("own/modules.json").write_text(json.dumps(listed))
    with pytest.raises(PhraseMatchError, match="choose another --retriever"):
        Index.build(TEXTS, "parts", retriever=folder)
    assert not Path("indexes/parts").exists() and not Path("ran").exists()


def test_a_retriever_that_lacks_weights_is_refused(backbone):
    file = Path(saved(backbone(), modules.Pooling(32)), "config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"num_hidden_layers": 3}))
    with pytest.raises(PhraseMatchError, match="do not match"):
        Index.build(TEXTS, "parts", retriever="own")


def test_a_changed_module_is_noticed(backbone):
    Index.build(TEXTS, "parts", retriever=saved(backbone(), modules.Pooling(32)))
    Path("indexes/parts/retriever/1_Pooling/config.json").write_text("{}")
    with pytest.raises(PhraseMatchError, match="cut short or edited"):
        Index.load("parts")


def test_a_user_s_retriever_names_the_extra_that_it_needs(backbone, monkeypatch):
    extra.cache_clear()
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(PhraseMatchError, match='pip install "sentence-transformers'):
        Index.build(TEXTS, "parts", retriever=backbone())


def test_every_word_of_a_long_text_or_query_counts(backbone):
    store_retriever(saved(backbone(), modules.Pooling(32), prompts=PROMPTS), Path("stored"))
    retriever = load_retriever(Path("stored"), CPU)
    words = ["valve"] * 300
    plain, _ = retriever.documents([" ".join(words)])
    query = retriever.query(" ".join(words))
    for position in range(0, 300, 23):
        text = " ".join([*words[:position], "a", *words[position + 1 :]])
        assert np.abs(retriever.documents([text])[0] - plain).max() > 1e-4
        assert np.abs(retriever.query(text) - query).max() > 1e-5


@pytest.mark.parametrize("name", [STOCK, TUNED])
def test_our_retriever_gives_in_onnx_what_sentence_transformers_gives(downloads, name):
    reference = SentenceTransformer(str(pinned_folder(STOCK, STOCK_REVISION)), device="cpu")
    factors = load_file(TUNED_FACTORS) if name == TUNED else {}
    for key, weight in reference[0].model.named_parameters():
        if f"{key}.up" in factors:
            weight.data += factors[f"{key}.up"].float() @ factors[f"{key}.down"].float()
    expected = reference.encode(TEXTS, normalize_embeddings=True)
    store_retriever(name, Path("stored"))
    retriever = load_retriever(Path("stored"), CPU)
    assert isinstance(retriever, Retriever)
    np.testing.assert_allclose(retriever.whole(TEXTS), expected, atol=1e-5)
    # As on a GPU, sentence-transformers then runs the stored copy.
    in_torch = load_retriever(Path("stored"), Config(device="cpu", precision="bf16"))
    assert not isinstance(in_torch, Retriever) and in_torch.query(TEXTS[1]) @ expected[1] > 0.99


@pytest.mark.parametrize("settings", [{"format": 1}, {"format": 3, "own_template": True}])
def test_our_retriever_in_an_older_index_runs_in_onnx_too(downloads, settings):
    store_retriever(STOCK, folder := Path("stored"))
    specials = {"start": 101, "separator": 102, "padding": 0, "unknown": 100}
    write_record(folder / "retriever.json", settings["format"], {"specials": specials, **settings})
    retriever, texts = load_retriever(folder, CPU), [*TEXTS, "valve seat " * 200]
    assert isinstance(retriever, Retriever)
    np.testing.assert_allclose(retriever.whole(texts), Retriever.stock().whole(texts), atol=1e-6)


@pytest.mark.parametrize("name", ["index-1", "index-2", "index-3", "index-4"])
def test_a_stored_retriever_gives_the_vectors_that_it_gave(name):
    index = StoredIndex(STORED / name)
    record = index.record()
    texts = index.rows(record).drop_duplicates("phrase").target.str.lower().tolist()
    retriever = load_retriever(index.retriever(record), CPU)
    vectors = retriever.whole(texts) if record.has_documents else retriever.documents(texts)[0]
    np.testing.assert_allclose(vectors, np.concatenate(index.vectors(record)), atol=5e-3)
