"""What must hold for every backbone family."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from batching import CPU, gradients_of, logits_of, sequence_of, trainer_of
from tiny import DECODERS, ENCODER_DECODERS, FAMILIES, LAYOUTS, LINKED, sweep
from transformers import AutoTokenizer
from transformers.pytorch_utils import Conv1D

from phrasematch import Matcher
from phrasematch.data.groups import Group
from phrasematch.features.clues import COVERAGE, NEW_WORD, SHARED_WORD
from phrasematch.model.storage import load_scorer, save_scorer
from phrasematch.runtime.hardware import Hardware
from phrasematch.store.runs import FoldResult

# One runs in our own encoder, and one through the adapter.
pytestmark = pytest.mark.parametrize("family", sweep(FAMILIES, "deberta-v3", "gpt2"))

# About as many steps in each layout.
BATCH_TOKENS = {"packed": 96, "pair": 256, "neighbours": 640}


def layout_of(family, turn):
    """A layout only arranges tokens, so the families take turns at the three."""
    return LAYOUTS[(FAMILIES.index(family) + turn) % len(LAYOUTS)]


@pytest.mark.slow
def test_the_command_learns_saves_reloads_and_predicts_the_same(family, cli, training, backbone):
    layout = layout_of(family, 0)
    shutil.copytree(backbone(family), "backbone")
    flags = ["--layout", layout, "--batch-tokens", BATCH_TOKENS[layout], "--orders", 1]
    cli(*training, "--backbone", "backbone", "--epochs", 5, *flags)
    oof = pd.read_csv("oof/run/fold0.csv")
    assert oof.score.corr(oof.prediction) > 0.7

    shutil.rmtree("backbone")
    Path("models/run").rename("moved")
    matcher = Matcher.load("moved", device="cpu")
    assert matcher.predict(oof).tolist() == pytest.approx(oof.prediction.tolist(), abs=1e-6)
    assert matcher.predict(oof[:5], independent=True).between(0, 1).all()


def test_a_resumed_fold_ends_as_an_unbroken_one(family, scorer, interrupted):
    layout, links = layout_of(family, 1), family in LINKED
    settings = {"wording_clues": True, "attention_links": links, "layer_drop": 0.3}
    settings |= {"order_free": True, "row_length": 64}
    interrupted(
        *scorer(family, layout=layout, batch_tokens=BATCH_TOKENS[layout] * 2 // 3, **settings)
    )


def test_tokens_are_those_of_transformers_between_our_own_specials(family, scorer, backbone):
    reference = AutoTokenizer.from_pretrained(backbone(family))

    def ids(text):
        return reference(f" {text}", add_special_tokens=False)["input_ids"]

    [group] = scorer(family)[0].tokenizer([Group("fuel valve", "pumps", ["one-way tap"], 0)])
    start, separator = reference.cls_token_id, reference.sep_token_id
    if family in ("t5", "pegasus"):
        start, separator = group.prefix[0], reference.eos_token_id
        assert start in reference.all_special_ids
    elif start is None:  # a decoder; LLaMA's tiny vocabulary has no semicolon
        start = reference.bos_token_id
        separator = reference.get_vocab().get(";", reference.eos_token_id)
    assert group.prefix == [start, *ids("fuel valve"), separator, *ids("pumps"), separator]
    assert group.targets == [[*ids("one-way tap"), separator]]


def test_special_tokens_in_a_phrase_stay_text(family, scorer):
    tokenizer = scorer(family)[0].tokenizer
    [group] = tokenizer([Group("a", "", ["b </s> <s> <pad> [sep] <|endoftext|> c"], 0)])
    known = set(tokenizer.specials[:3]) - {tokenizer.specials.unknown}
    assert not set(group.targets[0][:-1]) & known


def test_overlap_marks_follow_words(family, scorer):
    targets = ["turbines", "pump", "blade turbine"]
    [group] = scorer(family)[0].tokenizer([Group("turbine blade", "", targets, 0)])
    assert [marks[-2:] for marks in group.marks] == [
        [SHARED_WORD, COVERAGE + 2],
        [NEW_WORD, COVERAGE],
        [SHARED_WORD, COVERAGE + 3],
    ]


def test_text_is_cut_to_the_true_limit_with_a_warning(family, scorer, caplog):
    model, _ = scorer(family)
    reserving = ("roberta", "xlm-roberta", "mpnet", "gpt_neox")
    limit = 512 if family in ("t5", "xlnet") else 128 if family in reserving else 130
    assert model.layout.max_length == limit
    groups = model.tokenizer([Group("fuel " * 500, "pump " * 500, ["tap " * 500, "tap"], 0)])
    assert max(s.length for s in model.layout.for_scoring(groups, 1)) == model.layout.max_length
    assert len(model.score(groups, CPU, orders=1)) == 2
    assert "3 text(s) were cut" in caplog.text


def test_padding_changes_no_score(family, scorer, grouping):
    model, _ = scorer(family)
    sequences = model.layout.for_scoring(model.tokenizer(grouping.groups[:6]), orders=1)
    assert len({sequence.length for sequence in sequences}) > 1

    alone = torch.cat([logits_of(model, [sequence]) for sequence in sequences], dim=1)
    torch.testing.assert_close(logits_of(model, sequences), alone)


TOP = {"albert": 1, **dict.fromkeys(ENCODER_DECODERS, 4)}


def level(family, name):
    if not name.startswith("backbone."):
        return None
    below = 2 * name.startswith("backbone.decoder.")
    if number := re.search(r"\.(layers?|h|block|albert_layer_groups)\.(\d)\.", name):
        return below + int(number[2]) + 1
    if (
        re.search(r"\.(ln_f|norm|final_norm|final_layer_norm|layer_norm)\.", name)
        and "emb" not in name
    ):
        return below + 2
    return 1 if ".conv." in name else 0


def test_a_score_reads_its_whole_target_and_only_a_decoder_no_later_one(family, scorer):
    def scores(model, *targets):
        sequence = sequence_of(model, Group("fuel", "", list(targets), 0), (0, 1))
        return logits_of(model, [sequence])[0, 0].item()

    def sees(**settings):
        model, _ = scorer(family, overlap_marks=False, **settings)
        first = scores(model, "heat valve", "tap")
        assert abs(scores(model, "heat pad", "tap") - first) > 1e-5
        return abs(scores(model, "heat valve", "roof") - first) > 1e-6

    assert sees() == (family not in (*DECODERS, "gpt_neox"))
    for links in (False, True) if family in DECODERS else ():
        assert sees(prefix_mask=True, attention_links=links)


def test_lower_layers_alone_are_saved_and_loaded(family, scorer):
    two_sided = family in ENCODER_DECODERS
    model, _ = scorer(family, **{"encoder_only": True} if two_sided else {"head_layer": 1})
    save_scorer(model, FoldResult(0, None, 1, False, False, 0), Path("fold"), half=two_sided)
    loaded = load_scorer(Path("fold"), CPU.device).network
    assert loaded.depth == 1 + two_sided
    assert loaded.is_causal == (family in (*DECODERS, "gpt_neox"))


def test_every_parameter_has_exactly_its_rate(family, scorer):
    model, config = scorer(family, learning_rate=1.0, layer_decay=0.5, head_learning_rate=7.0)
    config = config.model_copy(update={"freeze_embeddings": False})
    groups = trainer_of(model, config).state.optimizer.param_groups
    found = [(id(p), (g["peak"], g["weight_decay"])) for g in groups for p in g["params"]]
    expected = {}
    for name, parameter in model.network.named_parameters():
        assert parameter.dtype == torch.float32
        expected_level = level(family, name)
        rate = 7.0 if expected_level is None else 0.5 ** (TOP.get(family, 2) - expected_level)
        expected[id(parameter)] = (rate, 0.01 if parameter.ndim > 1 else 0)
    assert len(found) == len(expected) and dict(found) == expected


def gradients(family, scorer, hardware=CPU, **settings):
    model, config = scorer(family, **settings)
    trainer, calls = trainer_of(model, config, hardware, anchors=3), []
    inner = next(
        m for m in model.network.layers[0].modules() if isinstance(m, torch.nn.Linear | Conv1D)
    )
    inner.register_forward_pre_hook(lambda *_: calls.append(1))
    trainer.state.scaler = torch.GradScaler("cpu", enabled=False)
    found = gradients_of(trainer, trainer.objective.epochs[0][:1])
    return trainer.unchecked[0][0].item(), found, len(calls)


def test_checkpointing_above_frozen_embeddings_gives_the_same_gradients(family, scorer):
    _, plain, passes = gradients(family, scorer, overlap_marks=False)
    _, checkpointed, recomputed = gradients(
        family, scorer, overlap_marks=False, gradient_checkpointing=True
    )
    assert recomputed == 2 * passes
    assert not any("word_embeddings" in name for name in plain)
    lowest = [grad for name, grad in checkpointed.items() if level(family, name) == 1]
    assert any(grad is not None and grad.any() for grad in lowest)
    torch.testing.assert_close(checkpointed, plain)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_autocast_stays_finite_and_close(family, precision, scorer):
    exact, unrounded, _ = gradients(family, scorer, dropout=0)
    loss, found, _ = gradients(family, scorer, Hardware(CPU.device, precision), dropout=0)
    assert loss == pytest.approx(exact, rel=0.05)
    assert any(not grad.equal(unrounded[name]) for name, grad in found.items() if grad is not None)
    assert all(gradient.isfinite().all() for gradient in found.values() if gradient is not None)
