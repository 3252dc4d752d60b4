import numpy as np
import pytest
import torch
from transformers import AutoModel

from phrasematch import Matcher, PhraseMatchError, Reranker

pytestmark = pytest.mark.slow

DOCUMENTS = ["heat drill", "flow valve", "roof pad"]


def test_it_answers_in_the_shapes_that_cross_encoder_does(trained, backbone):
    from sentence_transformers import CrossEncoder

    own, peer = Reranker("run", context="F16"), CrossEncoder(backbone(), num_labels=1)
    pairs = [("pump", text) for text in DOCUMENTS]
    scores = Matcher.load("run").score("pump", DOCUMENTS, "F16", independent=True)
    np.testing.assert_allclose(own.predict(pairs, batch_size=2), scores, atol=1e-6)
    logits = own.predict(sentences=pairs, activation_fn=torch.nn.Identity())
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), scores, atol=1e-6)
    for given in (pairs, pairs[0], []):
        for options in ({}, {"convert_to_tensor": True}, {"convert_to_numpy": False}):
            found, expected = (model.predict(given, **options) for model in (own, peer))
            assert type(found) is type(expected) and np.shape(found) == np.shape(expected)
    found, expected = (model.rank("pump", DOCUMENTS, 2, True) for model in (own, peer))
    assert [hit.keys() for hit in found] == [hit.keys() for hit in expected]
    assert [hit["corpus_id"] for hit in found] == list((-scores).argsort()[:2])

    with pytest.raises(ImportError, match="use Reranker from phrasematch"):
        CrossEncoder("models/run/fold0")
    assert AutoModel.from_pretrained("models/run/fold0").config.model_type == "bert"
    for wrong in ({"inputs": [("a", "b", "c")]}, {"inputs": None}, {"inputs": [], "prompt": "a"}):
        with pytest.raises(PhraseMatchError):
            own.predict(**wrong)
