"""Families that no entry describes, with the faults that they are known for."""

import json
from pathlib import Path

import pytest
import tiny
import torch
import transformers as hf

from phrasematch import Matcher
from phrasematch.model import layers
from phrasematch.model.backbones import load_backbone

TARGETS = ["pad", "fuel valve", "a heat drill for the roof"]


def folder_of(name, **settings):
    Path(name).mkdir()
    size = tiny.word_pieces(Path(name), tiny.BERT_SPECIALS)
    hf.BertTokenizer.from_pretrained(name).save_pretrained(name)
    config = hf.AutoConfig.for_model(name, vocab_size=size, **tiny.SIZE, **settings)
    torch.manual_seed(0)
    hf.AutoModel.from_config(config).save_pretrained(name)
    return name


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("convbert", {"embedding_size": 32}),
        pytest.param("nystromformer", {}, marks=pytest.mark.sweep),
    ],
)
def test_a_backbone_whose_padding_leaks_is_scored_without_any(name, settings, cli, training):
    cli(*training, "--backbone", folder_of(name, **settings, initializer_range=0.2), "--epochs", 1)
    assert layers.family_of(load_backbone(Path(name))).leaks_padding
    matcher = Matcher.load("run")
    alone = [matcher.score("tap", target)[0] for target in TARGETS]
    assert matcher.score("tap", TARGETS, independent=True) == pytest.approx(alone, abs=1e-6)


def test_a_sound_backbone_is_not_taken_to_leak(backbone):
    assert not layers.family_of(load_backbone(Path(backbone("gpt_neox")))).leaks_padding


def test_a_config_with_an_entry_for_each_layer_is_cut_with_the_layers(cli, training):
    folder = folder_of("longformer", attention_window=[4, 8])
    cli(*training, "--backbone", folder, "--head-layer", 1, "--epochs", 1)
    assert json.loads(Path("models/run/fold0/config.json").read_text())["attention_window"] == [4]
    assert len(Matcher.load("run").score("tap", TARGETS)) == 3


def test_what_would_not_load_again_is_refused_before_its_first_step(cli, training, monkeypatch):
    def keep_the_windows(backbone, *rest, keep=layers.keep):
        keep(backbone, *rest)
        backbone.config.attention_window = [4, 8]

    monkeypatch.setattr(layers, "keep", keep_the_windows)
    flags = ["--backbone", folder_of("longformer", attention_window=[4, 8]), "--head-layer", 1]
    outcome = cli(*training, *flags, ok=False)
    assert "would not load again" in outcome.err and "epoch" not in outcome.out
    assert [path.name for path in Path("models/run").iterdir()] == ["run.json"]


def test_weights_that_were_stored_transposed_are_contiguous(backbone):
    model = hf.AutoModel.from_pretrained(backbone())
    for weight in model.parameters():
        weight.data = weight.data.t().contiguous().t()
    Path("converted").mkdir()
    tiny.save_legacy(model, Path("converted"))
    assert not all(w.is_contiguous() for w in torch.load("converted/pytorch_model.bin").values())
    assert all(w.is_contiguous() for w in load_backbone(Path("converted")).parameters())
