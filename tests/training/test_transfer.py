"""The head's options, the ways to transfer a backbone, and starting from another run."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest
import tiny
import torch

from phrasematch import Matcher, read_oof, train
from phrasematch.data.groups import group_pairs
from phrasematch.model.head import TokenStates
from phrasematch.model.storage import load_scorer, save_scorer
from phrasematch.parts import find
from phrasematch.runtime import extras
from phrasematch.runtime.hardware import Hardware
from phrasematch.store.runs import FoldResult, Run
from phrasematch.training.fold import UNRATED, Split, fit
from phrasematch.training.techniques import EpochAverage

CPU = Hardware(torch.device("cpu"))
PAIRS = tiny.pairs(4).assign(fold=0, rating=lambda rows: rows.score.astype(str))
METHODS = [
    *({"pooling": name} for name in ("first", "last", "attention", "joined")),
    *({name: True} for name in ("layer_mix", "bilstm", "section_tokens")),
    *({name: 1} for name in ("head_layer", "freeze_layers", "reinit_layers")),
    *({name: 0.5} for name in ("unfreeze", "layer_drop", "label_smoothing")),
    *({name: 0.5} for name in ("token_weight", "rating_weight", "mlm_weight")),
    *({name: 2} for name in ("lora_rank", "average_epochs")),
]


def fitted(model, config, watch=None):
    config = config.model_copy(update={"epochs": 2, "batch_tokens": 96})
    fit(model, Split.of(PAIRS, {}, "full", model.tokenizer), config, CPU, "test", watch=watch)
    return model


def changed(before, network):
    return {name for name, weight in network.state_dict().items() if not weight.equal(before[name])}


def snapshot(network):
    return {name: weight.clone() for name, weight in network.state_dict().items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", tiny.sweep(METHODS, {"bilstm": True}, {"lora_rank": 2}), ids=str
)
def test_a_method_changes_the_model_resumes_ignores_padding_and_reloads(
    settings, scorer, interrupted, grouping
):
    model = interrupted(*scorer(batch_tokens=96, **settings))
    grouped = group_pairs(PAIRS, {})
    scores = model.predict(grouped).scores
    assert abs(fitted(*scorer()).predict(grouped).scores - scores).max() > 1e-5

    save_scorer(model, FoldResult(0, None, 1, False, False, 0), Path("fold"))
    loaded = load_scorer(Path("fold"), CPU.device)
    assert loaded.predict(grouped).scores == pytest.approx(scores, abs=1e-6)
    first = PAIRS[PAIRS.anchor == PAIRS.anchor[0]]
    alone = loaded.predict(group_pairs(first, {})).scores
    assert alone == pytest.approx(scores[first.index], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", tiny.sweep(["deberta-v3", "albert", "xlnet", "gpt2", "t5"], "gpt2")
)
@pytest.mark.parametrize(
    "method", tiny.sweep([{"lora_rank": 2}, {"reinit_layers": 1}], {"reinit_layers": 1}), ids=str
)
def test_the_methods_work_together_in_unlike_families(family, method, scorer, interrupted):
    settings = {"layer_mix": True, "bilstm": True, "section_tokens": True, "pooling": "joined"}
    settings |= {"unfreeze": 0.5, "layer_drop": 0.3, "mlm_weight": 0.1, "rating_weight": 0.1}
    settings |= {"attention_links": family in tiny.LINKED, "gradient_checkpointing": True}
    settings |= {"token_weight": 1}
    interrupted(*scorer(family, batch_tokens=96, fgm=0.1, awp=0.01, **settings, **method))


def test_each_pooling_reads_the_tokens_that_it_names():
    states = torch.tensor([9.0, 1, 2, 9, 3, 7, 5, 1, 9])[None, :, None]
    member = torch.zeros(1, 4, 9)  # two anchors and their targets; the second slot is empty
    member[0, 0, 1:3] = member[0, 2, 4:8] = 1

    def pooled(name, closed=True):
        found = find("pooling", name)(1)(TokenStates(states, [], member, closed))[0]
        assert not found[1::2].any()
        return found[::2].tolist()

    assert pooled("first") == [[1], [3]] and pooled("attention") == [[1.5], [4]]
    assert pooled("joined") == [[2, 1.5, 2], [5, 4, 7]]
    assert pooled("last", closed=False) == [[2], [1]]


def test_a_section_s_token_leads_the_context_and_no_text_can_give_it(scorer):
    model, _ = scorer(section_tokens=True)
    groups = group_pairs(
        pd.DataFrame({"anchor": "a", "target": "[f]", "context": ["F16", "f x"]}), {}
    )
    coded, worded = model.tokenizer(groups.groups)
    assert coded.prefix[3] == -6 and min(worded.prefix + worded.targets[0]) >= 0


def test_frozen_layers_and_all_below_them_stay(scorer):
    model, config = scorer(freeze_layers=1)
    before = snapshot(model.network)
    moved = {name for name in changed(before, fitted(model, config).network) if "backbone" in name}
    assert moved and all(".layer.1." in name for name in moved)


def test_layers_join_from_the_top_down(scorer):
    model, config = scorer(unfreeze=0.6)
    before, joined = snapshot(model.network), {}

    def watch(done, _):
        for name in changed(before, model.network):
            joined.setdefault(name, done)

    fitted(model, config, watch)
    assert joined["backbone.embeddings.LayerNorm.weight"] > 0.6
    layers = [joined[f"backbone.encoder.layer.{layer}.output.dense.weight"] for layer in (1, 0)]
    assert layers[0] < 0.3 < layers[1] <= 0.75


def test_only_the_top_layer_is_drawn_anew(scorer):
    model, config = scorer(reinit_layers=1, learning_rate=1e-12, weight_decay=0)
    before, after = snapshot(model.network), fitted(model, config).network.state_dict()
    moved = {n for n in before if "backbone" in n and (before[n] - after[n]).abs().max() > 1e-3}
    assert len(moved) == 6 and all(".layer.1." in name for name in moved)


def test_lora_leaves_an_ordinary_model_that_differs_by_its_rank(scorer):
    model, config = scorer(lora_rank=2)
    before, after = snapshot(model.network), fitted(model, config).network.state_dict()
    assert before.keys() == after.keys()
    moved = [after[n] - before[n] for n in changed(before, model.network) if "backbone" in n]
    assert [torch.linalg.matrix_rank(change, rtol=1e-3) for change in moved] == [2] * 12


def test_a_dropped_layer_costs_nothing(scorer):
    def passes(**settings):
        (model, config), calls = scorer(**settings), []
        inner = model.network.layers[1].output
        inner.register_forward_hook(lambda module, *_: calls.append(module.training))
        fitted(model, config)
        return sum(calls)

    assert passes(layer_drop=0.8) < passes()


def test_the_average_is_that_of_the_last_epochs_ends():
    weight = torch.zeros(1)
    mean = EpochAverage({"weight": weight}, count=3, epochs=4)
    for step in range(20):
        weight.fill_((step + 1) ** 2)
        mean.update(step, 20)
    assert mean.values["weight"].item() == pytest.approx((10**2 + 15**2 + 20**2) / 3)


def test_ratings_of_the_held_out_fold_are_not_read(scorer):
    pairs = PAIRS.assign(fold=(PAIRS.anchor == PAIRS.anchor[0]).astype(int))
    pairs.loc[pairs.fold == 1, "rating"] = "secret"
    pairs.loc[pairs.score == 0, "rating"] = ""
    ratings = Split.of(pairs, {}, 1, scorer()[0].tokenizer).ratings
    assert set(ratings.tolist()) == {UNRATED, 0, 1, 2, 3}


@pytest.mark.slow
def test_the_command_reads_the_ratings_or_asks_for_them(cli, training):
    assert "no column `rating`" in cli(*training, "--rating-weight", 0.1, ok=False).err
    tiny.pairs().assign(Rating=lambda rows: 4 * rows.score).to_csv("input/train.csv")
    cli(*training, "--rating-weight", 0.1, "--epochs", 1)
    tiny.pairs().assign(Rating=lambda rows: rows.context).to_csv("input/train.csv")
    assert "other ratings" in cli(*training, "--rating-weight", 0.1, "--epochs", 1, ok=False).err
    cli(*training, "--rating-weight", 0.1, "--epochs", 1, "--name", "other")
    assert not read_oof("run").prediction.equals(read_oof("other").prediction)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "flags", "message"),
    [
        ("bert", "--prefix-mask", "takes no prefix mask"),
        ("bert", "--encoder-only", "not an encoder-decoder"),
        ("bert", "--head-layer 3", "only 2 layers"),
        ("bert", "--freeze-layers 2 --reinit-layers 1", "too few"),
        ("bert", "--average-epochs 3", "only 2 epochs"),
        ("bert", "--average-epochs 2 --ema 0.9", "Choose one"),
        ("bert", "--head-layer 1 --layer-mix", "too few layers to mix"),
        ("gpt2", "--pooling first", "cannot see a phrase"),
        ("xlnet", "--attention-links", "--no-attention-links"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(family, flags, message, cli, training, backbone):
    assert message in cli(*training, "--backbone", backbone(family), *flags.split(), ok=False).err


@pytest.mark.slow
def test_lora_without_peft_names_the_extra(cli, training, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    extras.extra.cache_clear()
    assert 'pip install "peft' in cli(*training, "--lora-rank", 2, ok=False).err


def going_on(cli, start, *flags, ok=True):
    slowly = [
        "--epochs",
        "1",
        "--learning-rate",
        "1e-9",
        "--head-learning-rate",
        "1e-9",
        "--device",
        "cpu",
    ]
    return cli("train", "--start-from", start, "--fold", 0, *slowly, *flags, ok=ok)


@pytest.mark.slow
def test_a_run_goes_on_from_a_fold_that_has_not_seen_its_labels(cli, trained):
    going_on(cli, "run")
    first, second = (pd.read_csv(f"oof/{name}/fold0.csv") for name in ("run", "run-continued"))
    assert second.prediction.tolist() == pytest.approx(first.prediction.tolist(), abs=1e-4)
    assert "started from run" in cli("runs").out

    assert "has seen labels of fold 1" in going_on(cli, "run", "--fold", "all", ok=False).err
    assert "has seen labels" in going_on(cli, "run", "--folds", 2, "--name", "b", ok=False).err
    assert "cannot have True" in going_on(cli, "run", "--bilstm", "--name", "b", ok=False).err
    assert "run to start from" in going_on(cli, "run", "--name", "run", "--overwrite", ok=False).err
    assert Path("models/run/fold0").exists()


@pytest.mark.slow
def test_a_loss_of_one_s_own_is_not_handed_on(backbone, capsys):
    quick = {"input": PAIRS, "folds": 2, "epochs": 1, "device": "cpu"}
    train(0, name="first", backbone=backbone(), loss=torch.nn.L1Loss(), **quick)
    train(0, name="next", start_from="first", **quick)
    assert Run.named("next").manifest().config.loss == "mse"
    assert "own loss is not handed on" in capsys.readouterr().out


@pytest.mark.slow
def test_a_fold_whose_epoch_was_picked_has_seen_its_labels(cli, trained):
    file = Path("models/run/fold0/fold.json")
    record = json.loads(file.read_text())
    record["result"]["picked_on_held_out"] = True
    file.write_text(json.dumps({**record, "checksum": None}))
    assert "has seen labels" in going_on(cli, "run", ok=False).err


@pytest.mark.slow
def test_labels_are_followed_through_a_run_on_other_anchors(cli, trained, caplog):
    tiny.pairs().assign(anchor=lambda rows: "new " + rows.anchor).to_csv("other.csv")
    going_on(cli, "run", "--input", "other.csv", "--name", "between", "--fold", 3)
    assert "has seen labels" in going_on(cli, "between", "--fold", 1, ok=False).err
    assert Matcher.load("between").evaluate(PAIRS).rows_with_trained_anchor == len(PAIRS)
