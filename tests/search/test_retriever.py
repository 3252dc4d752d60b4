import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from phrasematch import Index, PhraseMatchError
from phrasematch.search.index.files import StoredIndex
from phrasematch.search.index.queries import MeanBert, query_encoder
from phrasematch.search.index.retriever import Retriever

TEXTS = ["check valve", "a", "a pump with a valve, " * 4 + "and a seal"]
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
    query = query_encoder(index.retriever(record), threads=1).query(TEXTS[0])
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
    plain, _ = retriever.documents([" ".join(words)])
    query = retriever.query(" ".join(words))
    for at in range(0, 300, 23):
        text = " ".join([*words[:at], "a", *words[at + 1 :]])
        assert np.abs(retriever.documents([text])[0] - plain).max() > 1e-4
        assert np.abs(retriever.query(text) - query).max() > 1e-5


@pytest.mark.parametrize("include_prompt", [True, False])
def test_a_plain_bert_embeds_queries_without_torch_as_it_does_with(backbone, include_prompt):
    pooling = modules.Pooling(32, include_prompt=include_prompt)
    retriever = Retriever.pretrained(saved(backbone(), pooling, prompts=PROMPTS))
    for weight in retriever.embedder.backbone.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    retriever.save(Path("stored"))
    light, texts = query_encoder(Path("stored"), threads=1), [*TEXTS, "valve seat " * 400]
    assert isinstance(light, MeanBert)
    np.testing.assert_allclose(light.whole(texts), retriever.whole(texts), atol=1e-5)
    np.testing.assert_allclose(light.query(texts[-1]), retriever.query(texts[-1]), atol=1e-5)
