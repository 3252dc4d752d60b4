import numpy as np
import pytest
import tiny
import torch
from transformers import AutoModel

from phrasematch import Matcher, PhraseMatchError, Reranker

DOCUMENTS = ["heat drill", "flow valve", "roof pad"]


@pytest.mark.slow
def test_it_answers_in_the_shapes_that_cross_encoder_does(trained, backbone):
    from sentence_transformers import CrossEncoder

    ours, peer = Reranker("run", context="F16"), CrossEncoder(backbone(), num_labels=1)
    pairs = [("pump", text) for text in DOCUMENTS]
    scores = Matcher.load("run").score("pump", DOCUMENTS, "F16", independent=True)
    np.testing.assert_allclose(ours.predict(pairs, batch_size=2), scores, atol=1e-6)
    logits = ours.predict(sentences=pairs, activation_fn=torch.nn.Identity())
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), scores, atol=1e-6)
    for inputs in (pairs, pairs[0], []):
        for options in ({}, {"convert_to_tensor": True}, {"convert_to_numpy": False}):
            found, expected = (model.predict(inputs, **options) for model in (ours, peer))
            assert type(found) is type(expected) and np.shape(found) == np.shape(expected)
    found, expected = (model.rank("pump", DOCUMENTS, 2, True) for model in (ours, peer))
    assert [hit.keys() for hit in found] == [hit.keys() for hit in expected]
    assert [hit["corpus_id"] for hit in found] == list((-scores).argsort()[:2])

    with pytest.raises(ImportError, match="use Reranker from phrasematch"):
        CrossEncoder("models/run/fold0")
    assert AutoModel.from_pretrained("models/run/fold0").config.model_type == "bert"
    for wrong in ({"inputs": [("a", "b", "c")]}, {"inputs": None}, {"inputs": [], "prompt": "a"}):
        with pytest.raises(PhraseMatchError):
            ours.predict(**wrong)


def test_it_works_inside_the_evaluators(trained):
    from sentence_transformers.cross_encoder import evaluation

    model, rows = Reranker("run"), tiny.pairs(4)
    pairs, labels = rows[["anchor", "target"]].to_numpy().tolist(), rows.score.tolist()
    scores = Matcher.load("run").score(rows.anchor, rows.target, independent=True)
    correlation = evaluation.CrossEncoderCorrelationEvaluator(pairs, labels)(model)
    assert correlation["pearson"] == pytest.approx(np.corrcoef(scores, labels)[0, 1], abs=1e-4)
    alike = (scores > np.median(scores) + 1e-5).astype(int).tolist()
    assert evaluation.CrossEncoderClassificationEvaluator(pairs, alike)(model)["accuracy"] == 1
    best, second, last = (hit["text"] for hit in model.rank("pump", DOCUMENTS, None, True))
    samples = [{"query": "pump", "positive": [second], "negative": [best, last, ""]}]
    assert evaluation.CrossEncoderRerankingEvaluator(samples)(model)["mrr@10"] == 0.5
    assert model.model_card_data.metrics["mrr@10"] == 0.5


def test_it_rescores_mined_negatives(trained, backbone):
    from datasets import Dataset
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.util import mine_hard_negatives

    model = Reranker("run")
    positives = Dataset.from_dict({"query": ["pump", "fan", "gear"], "answer": DOCUMENTS})
    mined = mine_hard_negatives(
        positives,
        SentenceTransformer(backbone(), device="cpu"),
        cross_encoder=model,
        num_negatives=1,
        range_max=2,
        max_score=1.0,
        output_scores=True,
        verbose=False,
    )
    assert len(mined) == 3
    for row in mined:
        pairs = [(row["query"], row["answer"]), (row["query"], row["negative"])]
        assert row["scores"] == pytest.approx(model.predict(pairs), abs=1e-5)


def test_cross_encoder_s_arguments_work_or_are_refused_by_name(trained):
    expected = Reranker("run").predict(("pump", "flow valve"))
    usual = {"device": None, "trust_remote_code": True, "num_labels": 1, "revision": None}
    short = Reranker(model_name_or_path="run", max_length=2, model_kwargs={}, **usual)
    assert short.predict(("pump", "flow valve roof pad"), apply_softmax=True, pool=None) == expected
    raw = Reranker("run", device=torch.device("cpu"), activation_fn=torch.nn.Identity())
    assert 1 / (1 + np.exp(-raw.predict(("pump", "flow valve")))) == pytest.approx(expected)
    assert raw.predict(("pump", "flow valve"), activation_fct=torch.sigmoid) == pytest.approx(
        expected
    )
    for name, value in {"num_labels": 3, "backend": "onnx", "max_length": 0, "typo": 1}.items():
        with pytest.raises(PhraseMatchError, match=name):
            Reranker("run", **{name: value})
