"""What must hold for every backbone family."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from tiny import FAMILIES, LAYOUTS
from transformers import AutoTokenizer

from phrasematch import Matcher
from phrasematch.data.groups import Group
from phrasematch.hardware import Hardware
from phrasematch.model.network import collate
from phrasematch.model.tokens import COVERAGE, NEW_WORD, SHARED_WORD
from phrasematch.training.learner import Learner
from phrasematch.training.optimiser import parameter_groups

pytestmark = pytest.mark.parametrize("family", FAMILIES)
CPU = Hardware(torch.device("cpu"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_command_learns_saves_reloads_and_predicts_the_same(
    family, layout, cli, training, backbone
):
    shutil.copytree(backbone(family), "backbone")
    epochs = 4 if layout == "neighbours" else 10
    cli(*training, "--backbone", "backbone", "--layout", layout, "--epochs", epochs)
    oof = pd.read_csv("oof/run/fold0.csv")
    assert oof.score.corr(oof.prediction) > 0.8

    shutil.rmtree("backbone")
    Path("models/run").rename("moved")
    cli("predict", "moved", "--input", "oof/run/fold0.csv", "--device", "cpu")
    assert pd.read_csv("submissions/moved.csv").score.tolist() == pytest.approx(
        oof.prediction.tolist(), abs=1e-6
    )
    alone = Matcher.load("moved").predict(oof, independent=True)
    assert alone.between(0, 1).all()


def test_tokens_are_those_of_transformers_between_our_own_specials(family, scorer, backbone):
    reference = AutoTokenizer.from_pretrained(backbone(family))

    def ids(text):
        return reference(f" {text}", add_special_tokens=False)["input_ids"]

    [group] = scorer(family)[0].tokeniser([Group("fuel valve", "pumps", ["one-way tap"], 0)])
    start, separator = reference.cls_token_id, reference.sep_token_id
    assert group.prefix == [start, *ids("fuel valve"), separator, *ids("pumps"), separator]
    assert group.targets == [[*ids("one-way tap"), separator]]


def test_special_tokens_in_a_phrase_stay_text(family, scorer):
    tokeniser = scorer(family)[0].tokeniser
    [group] = tokeniser([Group("a", "", ["b </s> <s> <pad> [sep] c"], 0)])
    assert not set(group.targets[0][:-1]) & set(tokeniser.specials[:3])


def test_overlap_marks_follow_words(family, scorer):
    targets = ["turbines", "pump", "blade turbine"]
    [group] = scorer(family)[0].tokeniser([Group("turbine blade", "", targets, 0)])
    assert [marks[-2:] for marks in group.marks] == [
        [SHARED_WORD, COVERAGE + 2],
        [NEW_WORD, COVERAGE],
        [SHARED_WORD, COVERAGE + 3],
    ]


def test_text_is_cut_to_the_true_limit_with_a_warning(family, scorer, caplog):
    model, _ = scorer(family)
    assert model.layout.max_length == (128 if family in ("roberta", "mpnet") else 130)
    groups = model.tokeniser([Group("fuel " * 500, "pump " * 500, ["tap " * 500, "tap"], 0)])
    assert max(s.length for s in model.layout.for_scoring(groups, 1)) == model.layout.max_length
    assert len(model.score(groups, CPU, orders=1)) == 2
    assert "3 text(s) were cut" in caplog.text


def test_padding_changes_no_score(family, scorer, grouping):
    model, _ = scorer(family)
    sequences = model.layout.for_scoring(model.tokeniser(grouping.groups[:6]), orders=1)
    assert len({sequence.length for sequence in sequences}) > 1

    def logits(chosen):
        return model.network.eval()(collate(chosen, model.tokeniser.specials.padding, CPU.device))

    alone = torch.cat([logits([sequence]) for sequence in sequences], dim=1)
    torch.testing.assert_close(logits(sequences), alone)


def test_every_parameter_has_exactly_its_rate(family, scorer):
    model, config = scorer(family, learning_rate=1.0, layer_decay=0.5, head_learning_rate=7.0)
    groups = parameter_groups(model.network, config)
    found = [(id(p), (g["lr"], g["weight_decay"])) for g in groups for p in g["params"]]
    expected = {}
    for name, parameter in model.network.named_parameters():
        assert parameter.dtype == torch.float32
        rate = 0.25 if name.startswith("backbone.") else 7.0
        rate = 0.5 if ".layer.0." in name or ".conv." in name else rate
        rate = 1.0 if ".layer.1." in name else rate
        expected[id(parameter)] = (rate, 0.01 if parameter.ndim > 1 else 0)
    assert len(found) == len(expected) and dict(found) == expected


def gradients(family, scorer, grouping, hardware=CPU, **settings):
    model, config = scorer(family, **settings)
    sequences = model.layout.for_scoring(model.tokeniser(grouping.groups[:3]), orders=1)
    batch = collate(sequences, model.tokeniser.specials.padding, CPU.device)
    learner, calls = Learner(model.network, config, hardware), []
    model.network.layers[0].intermediate.register_forward_pre_hook(lambda *_: calls.append(1))
    learner.scaler = torch.GradScaler("cpu", enabled=False)
    loss = learner.gather_gradients([(batch, torch.linspace(0, 1, len(batch.pairs)))], 0)
    return loss, {name: weight.grad for name, weight in learner.weights.items()}, len(calls)


def test_checkpointing_above_frozen_embeddings_gives_the_same_gradients(family, scorer, grouping):
    _, plain, passes = gradients(family, scorer, grouping, overlap_marks=False)
    _, checkpointed, recomputed = gradients(
        family, scorer, grouping, overlap_marks=False, gradient_checkpointing=True
    )
    assert (passes, recomputed) == (1, 2)
    assert not any("word_embeddings" in name for name in plain)
    assert checkpointed["backbone.encoder.layer.0.output.dense.weight"].abs().sum() > 0
    torch.testing.assert_close(checkpointed, plain)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_autocast_stays_finite_and_close(family, precision, scorer, grouping):
    exact, _, _ = gradients(family, scorer, grouping, dropout=0)
    loss, found, _ = gradients(family, scorer, grouping, Hardware(CPU.device, precision), dropout=0)
    assert loss != exact and loss == pytest.approx(exact, rel=0.05)
    assert all(gradient.isfinite().all() for gradient in found.values())
