"""A tiny model, packed by the real recipe, stands in for the one that ships.

CI runs the shipped one, with its backbone from the hub, in the README's examples.
"""

import json
import runpy
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from transformers import AutoModel, AutoTokenizer

from phrasematch import Index, Matcher, read_pairs, train
from phrasematch.config import read_settings
from phrasematch.data.pairs import RELATIONS
from phrasematch.data.sources import SAMPLE
from phrasematch.kaggle import kernel
from phrasematch.model import storage
from phrasematch.model.network import Network
from phrasematch.stacking.ensemble import Ensemble
from phrasematch.store import catalogue
from phrasematch.store.runs import Run, read_fold_record

RECIPES = Path(__file__).parents[1] / "recipes"
BASE = {"name": "tiny/deberta", "revision": "a" * 40}
RATINGS = {0: "0", 0.25: "1a", 0.5: "2a", 0.75: "3", 1: "4"}


@pytest.fixture(scope="module")
def packed(backbone, tmp_path_factory):
    folder, pairs = tmp_path_factory.mktemp("packed"), tiny.pairs()
    snapshot = folder / "hub/models--tiny--deberta/snapshots" / BASE["revision"]
    AutoModel.from_pretrained(backbone("deberta-v3")).float().save_pretrained(snapshot)
    AutoTokenizer.from_pretrained(backbone("deberta-v3")).save_pretrained(snapshot)
    settings = {"backbone": str(snapshot), "lora_rank": 4, "epochs": 10, "isolated": 0.6}
    settings |= {"batch_tokens": 96, "head_learning_rate": 1e-2, "rating_weight": 0.1, "dropout": 0}
    rated = pairs.assign(rating=pairs.score.map(RATINGS))
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder / "hub"))
        patch.syspath_prepend(RECIPES)
        train("full", name="merged", input=rated, precision="fp32", **settings)
        scorer = storage.load_scorer(Run.named("merged").model("full"), torch.device("cpu"))
        pack_adapter = runpy.run_path(RECIPES / "packing.py")["pack_adapter"]
        pack_adapter(scorer, BASE, 4, rated, Run(folder / "pretrained"))
    return folder


@pytest.fixture
def stand_in(packed, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(packed / "hub"))
    monkeypatch.setattr(catalogue, "PRETRAINED", Run(packed / "pretrained"))
    tiny.pairs().to_csv("pairs.csv", index=False)
    return tiny.pairs()


def test_what_ships_is_whole_small_and_pinned():
    run = catalogue.find("pretrained")
    run.check_model("full")
    files = [*run.folder.rglob("*"), *catalogue.PRETRAINED_FAST.folder.rglob("*")]
    assert sum(file.stat().st_size for file in files) <= 30_000_000
    record = read_fold_record(run.model("full"))
    assert record["base"]["name"] == read_settings("cpu-best")["backbone"]
    assert len(record["base"]["revision"]) == 40 and set(record["ratings"]) == set(RELATIONS)
    assert run.usable_folds() == ["full"] and len(run.manifest().anchor_folds) >= 733


def test_the_fast_one_needs_no_download_and_gives_a_pair_one_score(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "nowhere")
    matcher, pairs = Matcher.load("pretrained-fast"), read_pairs(SAMPLE, labelled=True)
    together = matcher.predict(pairs)
    assert together.corr(pairs.score) > 0.75
    alone = [matcher.score(*row)[0] for row in pairs[["anchor", "target", "context"]][::9].values]
    np.testing.assert_allclose(alone, together[::9], atol=0.01)
    best = matcher.rank("car", ["banana", "automobile"], relations=True)
    assert best.target.tolist() == ["automobile", "banana"] and best.score[1] < 0.5 < best.score[0]
    assert best.relation[0] == "synonym" and best.relation[1] != "synonym"


def test_the_fast_one_tells_most_synonyms_from_their_neighbours():
    triples = pd.read_csv(RECIPES.parent / "benchmarks/labels/triples.tsv", sep="\t")
    matcher, named = Matcher.load("pretrained-fast"), {}
    for column in ("synonym", "neighbour"):
        pairs = triples.assign(anchor=triples.term, target=triples[column])
        named[column] = matcher.relations(pairs).relation.isin(["synonym", "same"]).mean()
    assert named["synonym"] > 0.6 and named["neighbour"] < 0.3


@pytest.mark.parametrize("options", [{}, {"independent": True}, {"orders": 3}])
def test_the_graphs_score_as_torch_does(options, stand_in, monkeypatch):
    expected = Matcher.load("pretrained").predict_table(stand_in, relations=True, **options)
    monkeypatch.setattr(Network, "forward", lambda *_: pytest.fail("torch ran"))
    actual = Matcher.load("pretrained", device="cpu").predict_table(
        stand_in, relations=True, **options
    )
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4)


def test_a_search_scores_a_pair_alike_whatever_else_the_index_holds(trained, backbone):
    phrases, scores = tiny.pairs().target.unique().tolist(), []
    for count in (2, 20):
        Index.build(phrases[:count], f"of-{count}", retriever=backbone())
        results = Index.load(f"of-{count}", model="run").search("pump", top=count)
        scores.append(results.set_index("target").score[phrases[:2]].tolist())
    assert scores[0] == pytest.approx(scores[1], abs=1e-6)


def test_a_few_corrections_of_one_anchor_are_enough_to_train_on(stand_in):
    marks = stand_in[:4].assign(anchor="own", score=1 - stand_in.score)
    train("full", name="mine", start_from="pretrained", input=marks, epochs=30, learning_rate=3e-3)
    before, after = (
        abs(Matcher.load(n).predict(marks) - marks.score).mean() for n in ("pretrained", "mine")
    )
    assert after < before / 2


def test_a_few_corrections_get_low_rates_unless_one_is_stated(stand_in):
    for name, stated in {"usual": {}, "own": {"learning_rate": 1e-4}}.items():
        train("full", name=name, start_from="pretrained", input=stand_in[:20], epochs=1, **stated)
    usual, own = (Run.named(name).manifest().config for name in ("usual", "own"))
    assert (usual.learning_rate, usual.head_learning_rate) == (2e-5, 2e-5)
    assert (own.learning_rate, own.head_learning_rate) == (1e-4, 1e-3)


def test_the_merged_adapter_scores_as_the_trained_model(stand_in, packed):
    actual = Matcher.load("pretrained").predict(stand_in)
    expected = Matcher.load(packed / "models/merged").predict(stand_in)
    np.testing.assert_allclose(actual, expected, atol=2e-3)
    assert actual.corr(stand_in.score) > 0.9
    claim = "a valve with a seat and a ball " * 200
    assert Matcher.load("pretrained").score(claim, claim.upper()) == [1]


def test_relations_are_named_with_their_probability(stand_in, cli):
    cli("predict", "pretrained", "--input", "pairs.csv", "--relations")
    actual = pd.read_csv("submissions/pretrained.csv")
    assert list(actual) == ["id", "score", "relation", "probability"]
    assert (actual.relation == stand_in.score.map(RATINGS).map(RELATIONS)).mean() > 0.9
    assert actual.probability.between(0.2, 1).all()
    ranking = ["rank", "pretrained", "--anchor", "pump", "--candidates", "heat drill", "Pump"]
    best, worst = json.loads(cli(*ranking, "--relations", "--json").out)
    assert (best["relation"], best["probability"], worst["relation"]) == ("same", 1, "unrelated")
    assert Matcher.load("pretrained").relations(stand_in[:0]).empty


def test_scores_and_relations_come_from_one_pass(stand_in, monkeypatch):
    matcher, passes, forward = Matcher.load("pretrained"), [], Network.forward
    pairs = stand_in[:5].set_axis([9, 7, 5, 3, 1])
    expected = pd.concat([matcher.predict(pairs), matcher.relations(pairs)], axis=1)
    monkeypatch.setattr(Network, "forward", lambda *args: passes.append(1) or forward(*args))
    table = matcher.predict_table(pairs, relations=True).drop(columns="id")
    pd.testing.assert_frame_equal(table, expected.reset_index(drop=True))
    assert len(passes) == 1
    matcher.rank("pump", ["heat drill", "fuel pad"], relations=True)
    assert len(passes) == 2


def test_a_run_without_ratings_says_so_and_a_user_s_own_name_wins(stand_in, trained, cli):
    Path("models/run").rename("models/pretrained")
    command = ["predict", "pretrained", "--input", "pairs.csv", "--relations"]
    assert "--rating-weight" in cli(*command, ok=False).err


@pytest.mark.slow
def test_it_counts_as_having_seen_its_anchors(stand_in, cli):
    assert "optimistic" in cli("evaluate", "pretrained", "--input", "pairs.csv").err
    assert "has seen every training anchor" in cli("stack", "pretrained", ok=False).err
    start = ["train", "--start-from", "pretrained", "--fold", 0, "--epochs", 1, "--input"]
    assert "would be" in cli(*start, "pairs.csv", ok=False).err
    stand_in.assign(anchor="own " + stand_in.anchor).to_csv("own.csv", index=False)
    cli(*start, "own.csv")
    assert Run.named("pretrained-continued").result(0).pearson > 0.8


@pytest.mark.slow
@pytest.mark.sweep
def test_its_export_and_its_kernel_need_no_hub(stand_in, cli, monkeypatch):
    expected = Matcher.load("pretrained").predict(stand_in)
    cli("export", "pretrained", "--input", "pairs.csv")
    ensemble = Ensemble(catalogue.find("pretrained"))
    kernel._copy_models(ensemble, Path("packed"), half=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "nowhere")
    monkeypatch.setattr(storage, "pinned_folder", lambda **_: pytest.fail("asked the hub"))
    for name in ("pretrained-onnx", "./packed"):
        np.testing.assert_allclose(Matcher.load(name).predict(stand_in), expected, atol=1e-4)
