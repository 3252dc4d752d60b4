"""The int8 inference model, beside transformers and in a cache that fails."""

import numpy as np
import pytest
from huggingface_hub import constants

from phrasematch.exporting.inference import InferenceModel, base_folder
from phrasematch.model.hub import pinned_folder
from phrasematch.search.index import relevance

pytestmark = pytest.mark.sweep

PAIRS = [
    ("The enzyme cleaves both strands of the target DNA.", "generating a double-strand break"),
    ("The enzyme generates a single-stranded break.", "generating a double-strand break"),
    # Long enough for the distances that share a bucket.
    ("The pump has no valve. " + "Its housing is painted blue on one side. " * 18, "a valve"),
]


def test_it_agrees_with_transformers(downloads):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(base_folder()).eval()
    tokenizer = AutoTokenizer.from_pretrained(base_folder())
    with torch.no_grad():
        logits = [model(**tokenizer(*pair, return_tensors="pt")).logits for pair in PAIRS]
    expected = torch.cat(logits).softmax(dim=1)[:, :2].numpy()
    np.testing.assert_allclose(InferenceModel.load(1).predict(PAIRS), expected, atol=0.05)


def test_a_damaged_or_unwritable_cache_changes_no_answer(downloads, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path))
    expected = InferenceModel.load(1).predict(PAIRS[:2])
    [graph] = tmp_path.rglob("*.onnx")
    graph.write_bytes(b"damaged")
    np.testing.assert_array_equal(InferenceModel.load(1).predict(PAIRS[:2]), expected)
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(graph / "below a file"))
    np.testing.assert_array_equal(InferenceModel.load(1).predict(PAIRS[:2]), expected)


def test_the_relevance_model_agrees_with_transformers(downloads):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    pairs = [
        ("a check valve at the inlet", "A check valve sits at the intake."),
        ("a check valve at the inlet", "The weather was fine."),
        ("an indicator lamp", "It has a warning light."),
    ]
    folder = pinned_folder(relevance.NAME, relevance.REVISION)
    batch = AutoTokenizer.from_pretrained(folder)(pairs, padding=True, return_tensors="pt")
    logits = AutoModelForSequenceClassification.from_pretrained(folder)(**batch).logits[:, 0]
    assert relevance.RelevanceModel(1).predict(pairs) == pytest.approx(logits.tolist(), abs=0.6)
