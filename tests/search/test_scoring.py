"""When a wording is a match, and the model that documents get."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from phrasematch import Matcher, read_pairs
from phrasematch.config import Config
from phrasematch.data.pairs import RELATIONS
from phrasematch.data.sources import SAMPLE
from phrasematch.exporting.cached import int8_copy
from phrasematch.search.scoring import MATCH_PROBABILITY, MATCH_SCORE, judge, lazy_scorer
from phrasematch.store.catalogue import PRETRAINED

ASSETS = "huggingface_hub.constants.HF_ASSETS_CACHE"
PAIRS = read_pairs(SAMPLE)[:24]
WITHOUT_TORCH = """
import sys
from phrasematch.cli.main import main
assert main(["index", "sample", "--name", "patents"]) == 0
assert main(["search", "patents", "--anchor", "check valve"]) == 0
assert "torch" not in sys.modules
"""


def verdict(**columns):
    return judge(SimpleNamespace(judge=lambda _: pd.DataFrame([columns])), PAIRS[:1]).iloc[0]


@pytest.mark.parametrize("relation", RELATIONS.values())
@pytest.mark.parametrize("score", [0.1, 0.9])
def test_the_relation_decides_a_match_and_the_score_does_not(relation, score):
    certain = dict.fromkeys(RELATIONS.values(), 0.0) | {relation: 1.0}
    judged = verdict(score=score, relation=relation, probability=1.0, **certain)
    assert judged.is_match == (relation in ("same", "synonym", "narrower"))
    assert judged.relation == relation


@pytest.mark.parametrize(
    ("margin", "relation"), [(0.01, "synonym or narrower"), (-0.01, "related")]
)
def test_the_probabilities_of_the_matching_relations_add_up(margin, relation):
    shares = dict.fromkeys(["same", "synonym", "narrower"], (MATCH_PROBABILITY + margin) / 3)
    judged = verdict(score=0.5, relation="related", probability=0.99, **shares)
    assert (judged.is_match, judged.relation) == (margin > 0, relation)
    assert judged.probability == pytest.approx(MATCH_PROBABILITY + margin if margin > 0 else 0.99)


def test_without_relations_a_match_needs_more_than_a_sibling_s_score():
    assert not verdict(score=0.5).is_match and verdict(score=MATCH_SCORE).is_match
    assert verdict(score=0.75).relation == ""


def documents_model():
    return lazy_scorer(None, True, Config())()


def test_documents_get_pretrained_in_int8_and_a_pair_scores_alike_in_any_company(downloads):
    model = documents_model()
    together = model.judge(PAIRS).score
    gaps = together - Matcher.load("pretrained", device="cpu").judge(PAIRS).score
    assert 1e-4 < np.sqrt(np.mean(gaps**2)) < 0.025
    alone = [model.judge(PAIRS.loc[[row]]).score[row] for row in PAIRS.index[::6]]
    np.testing.assert_allclose(alone, together[::6], atol=0.02)


@pytest.mark.sweep
def test_the_int8_copy_is_made_again_only_if_it_is_damaged(downloads, monkeypatch, caplog):
    expected, copy = documents_model().judge(PAIRS[:5]), int8_copy(PRETRAINED, 1).folder
    cached = Path("assets/phrasematch", copy.name).absolute()
    shutil.copytree(copy, cached, ignore=shutil.ignore_patterns("model.onnx"))
    monkeypatch.setattr(ASSETS, str(cached.parents[1]))
    for is_made in (True, False):
        caplog.clear()
        pd.testing.assert_frame_equal(documents_model().judge(PAIRS[:5]), expected)
        assert ("saved an int8 copy" in caplog.text) == is_made
    shutil.rmtree(cached)  # pytest keeps its last folders, and this one is large


def test_without_room_for_the_copy_it_runs_in_float32(downloads, monkeypatch, caplog):
    Path("file").touch()
    monkeypatch.setattr(ASSETS, "file/assets")
    assert len(documents_model().judge(PAIRS[:2])) == 2 and "runs in float32" in caplog.text


@pytest.mark.slow
def test_documents_are_indexed_and_searched_without_torch(downloads):
    assert "backflow preventer" in subprocess.check_output(
        [sys.executable, "-c", WITHOUT_TORCH], text=True
    )
