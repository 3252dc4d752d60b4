"""Our encoder against transformers' own models."""

import copy
from pathlib import Path

import pytest
import tiny
import torch
import transformers as hf
from batching import PACKED, trainer_of
from torch import nn
from transformers.models.deberta_v2.modeling_deberta_v2 import build_relative_position

from phrasematch.model.backbones import load_backbone
from phrasematch.model.dropout import Dropout
from phrasematch.model.encoder import Block, Encoder, Route
from phrasematch.model.links import plain_bias
from phrasematch.model.storage import save_scorer
from phrasematch.store.runs import FoldResult

FAMILIES = tiny.sweep(tiny.OWN_ENCODER, "bert", "deberta-v3")


def check(stock, length):
    """The states and every gradient, in a batch with padding and two segments."""
    torch.manual_seed(0)
    for weight in stock.eval().parameters():  # so that positions and biases matter
        weight.data += 0.1 * torch.randn_like(weight)
    own = Encoder.of(copy.deepcopy(stock))
    ids, places = torch.randint(5, 99, (3, length)), torch.arange(length).expand(3, -1)
    real = places < torch.tensor([[length], [length // 2 + 1], [2]])
    segments = (places > 2).long() * (stock.config.type_vocab_size > 1)
    expected = stock(ids, attention_mask=real.long(), token_type_ids=segments)[0][real]

    wanted = torch.randn_like(expected)
    (expected * wanted).sum().backward()
    route = Route([[Block(layer, nn.Identity())] for layer in own.encoder["layer"]])
    # Each has its own way through the attention.
    for learns_a_bias, running in [(False, False), (True, False), (True, True)]:
        own.zero_grad()
        bias = plain_bias(real[:, :, None] & real[:, None]).requires_grad_(learns_a_bias)
        words = own.get_input_embeddings()(ids)
        found = own(words, segments, places * real, bias, route, length, running)[-1][real]
        torch.testing.assert_close(found, expected, rtol=0, atol=2e-5)
        (found * wanted).sum().backward()
        gradients = [{n: w.grad for n, w in model.named_parameters()} for model in (own, stock)]
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=3e-4)


@pytest.mark.parametrize("length", [3, 8, 9, 100])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_transformers_states_and_gradients(family, length, backbone):
    check(load_backbone(Path(backbone(family))), length)


@pytest.mark.parametrize(
    "changes",
    [
        {"share_att_key": False},
        {"pos_att_type": ["c2p"], "share_att_key": False, "norm_rel_ebd": "none"},
        {"position_buckets": -1, "max_relative_positions": 6},
        {"position_biased_input": True, "type_vocab_size": 2, "embedding_size": 16},
        {"relative_attention": False, "norm_rel_ebd": "none"},
        {"conv_kernel_size": 5, "conv_groups": 2},
    ],
    ids=str,
)
def test_so_does_each_variant_of_deberta(changes):
    settings = {"vocab_size": 100, **tiny.SIZE, **tiny.DEBERTA_V2, **changes}
    check(hf.DebertaV2Model(hf.DebertaV2Config(**settings)), 40)


def test_every_distance_falls_into_the_bucket_that_deberta_v3_has_for_it():
    real = {"position_buckets": 256, "max_position_embeddings": 512}
    own = Encoder(hf.DebertaV2Config(vocab_size=9, **tiny.SIZE | tiny.DEBERTA_V2 | real))
    expected = build_relative_position(*[torch.empty(512, 1)] * 2, 256, 512)
    found = own.distances(torch.arange(512)[None], None).rows
    assert found[0].equal((expected + 256).clamp(0, 511))
    for reach in (128, 129, 130, 192, 256, 511, 512):
        whole, cut = (own.distances(torch.arange(reach)[None], limit) for limit in (None, reach))
        torch.testing.assert_close(cut.table[cut.rows[0, 0]], whole.table[whole.rows[0, 0]])
        assert len(cut.table) < 400 or reach > 256


@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_backbone_opens_with_automodel(family, scorer):
    model, _ = scorer(family, **PACKED, head_layer=1)
    save_scorer(model, FoldResult(0, None, 1, False, False, 0), Path("fold"))
    opened = hf.AutoModel.from_pretrained("fold").state_dict()
    weights = {name: value for name, value in opened.items() if "pooler" not in name}
    torch.testing.assert_close(weights, model.network.backbone.state_dict())


@pytest.mark.parametrize("family", FAMILIES)
def test_no_module_is_hooked_or_patched_during_a_step(family, scorer):
    methods = {"layer_mix": True, "layer_drop": 0.3, "fgm": 0.1, "gradient_checkpointing": True}
    model, config = scorer(family, **PACKED, **methods, rating_weight=0.1)
    trainer, changed, seen = trainer_of(model, config), set(), []

    def look(module, _):
        patched = [name for name in vars(module) if callable(getattr(type(module), name, None))]
        if patched or module._forward_hooks or module._forward_pre_hooks:
            changed.add(module)
        seen.append(module)

    with nn.modules.module.register_module_forward_pre_hook(look):
        trainer.step(trainer.objective.epochs[0][:1], 9)
    assert not changed and set(model.network.layers) & set(seen)


@pytest.mark.parametrize("chance", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_in_every_place_and_keeps_the_mean(chance):
    torch.manual_seed(0)
    dropout, ones = Dropout(chance), torch.ones(99_999, 4)
    found = dropout(ones)
    assert (found == 0).float().mean(dim=0).tolist() == pytest.approx([chance] * 4, abs=0.006)
    assert found.unique().tolist() == pytest.approx([0, 1 / (1 - chance)])
    assert dropout(ones[:1, :3]).shape == (1, 3) and dropout.eval()(ones).equal(ones)
