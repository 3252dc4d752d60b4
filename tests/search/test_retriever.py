import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from phrasematch import Index, PhraseMatchError
from phrasematch.model.retriever import Retriever
from phrasematch.runtime.hardware import Hardware
from phrasematch.store.indexes import IndexFolder

CPU = Hardware(torch.device("cpu"))
TEXTS = ["check valve", "a", "a pump with a valve, " * 4 + "and a seal"]
PROMPTS = {"query": "find: ", "document": "a part of a machine: "}


def saved(backbone, *later, **options):
    SentenceTransformer(modules=[modules.Transformer(backbone), *later], **options).save("own")
    return "own"


def assert_alike(folder):
    """The stored vectors of whole texts, and a query's from the stored retriever."""
    Index.build(TEXTS, "parts", retriever=folder, precision="fp32")
    index, reference = IndexFolder.find("parts"), SentenceTransformer(folder, device="cpu")
    record, options = index.record(), {"normalize_embeddings": True, "batch_size": 1}
    reference.tokenizer.pad_token = reference.tokenizer.pad_token or reference.tokenizer.eos_token
    _, wholes = np.unique(index.owners(record), return_index=True)
    expected = reference.encode_document(TEXTS, **options)
    np.testing.assert_allclose(index.vectors(record)[0][wholes], expected, atol=1e-3)
    query = Retriever.load(index.retriever(record)).query(TEXTS[0], CPU)
    np.testing.assert_allclose(query, reference.encode_query(TEXTS[0], **options), atol=1e-5)


@pytest.mark.parametrize("include_prompt", [True, False])
def test_each_pooling_and_prompt_is_that_of_sentence_transformers(backbone, include_prompt):
    pooling = modules.Pooling(32, modules.Pooling.POOLING_MODES, include_prompt)
    assert_alike(saved(backbone(), pooling, prompts=PROMPTS))


def test_so_are_dense_layers_in_a_folder_of_the_older_form(backbone):
    layers = [modules.Dense(32, 16), modules.Normalize(), modules.Dense(16, 8, False, None)]
    folder = saved(backbone("roberta"), modules.Pooling(32), *layers, prompts=PROMPTS)
    older = {"word_embedding_dimension": 32, "pooling_mode_cls_token": True}
    Path("own/1_Pooling/config.json").write_text(json.dumps(older))
    assert_alike(folder)


@pytest.mark.parametrize("family", ["bert", "mpnet", "llama", "t5"])
def test_so_are_the_vectors_of_a_plain_backbone(backbone, family):
    assert_alike(backbone(family))


def test_a_module_that_cannot_be_repeated_is_refused(backbone):
    folder = saved(backbone(), modules.Pooling(32), modules.LayerNorm(32))
    with pytest.raises(PhraseMatchError, match="the module LayerNorm"):
        Index.build(TEXTS, "parts", retriever=folder)
    assert not Path("indexes/parts").exists()


def test_every_word_of_a_long_text_or_query_counts(backbone):
    retriever = Retriever.pretrained(saved(backbone(), modules.Pooling(32), prompts=PROMPTS))
    words = ["valve"] * 300
    plain, _ = retriever.documents([" ".join(words)], CPU)
    query = retriever.query(" ".join(words), CPU)
    for at in range(0, 300, 23):
        text = " ".join([*words[:at], "a", *words[at + 1 :]])
        assert np.abs(retriever.documents([text], CPU)[0] - plain).max() > 1e-4
        assert np.abs(retriever.query(text, CPU) - query).max() > 1e-5
