import json
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from batching import CPU, logits_of, sequence_of

from phrasematch.data.groups import Group
from phrasematch.features import clues
from phrasematch.features.batches import arrays, pack

BOTH = {"wording_clues": True, "attention_links": True}
GROUP = Group("fuel valve", "heat", ["fuel pad", "fuel blade", "heat pad", "valves"], 0)


def inputs_of(model, targets=(0, 1, 2, 3)):
    return arrays(pack([sequence_of(model, GROUP, targets)], 0), 0).inputs


def test_links_say_what_one_token_is_to_another(scorer):
    links = inputs_of(scorer()[0]).links[0]
    # [CLS] fuel valve [SEP] heat [SEP] fuel pad [SEP] fuel blade [SEP] heat pad [SEP] ...
    fuel, valve, heat, fuel_0, pad_0, fuel_1, blade_1, heat_2, pad_2 = 1, 2, 4, 6, 7, 9, 10, 12, 13
    assert links[fuel_0, pad_0] == links[fuel, valve] == clues.OWN_PHRASE
    assert links[pad_0, valve] == clues.IN_ANCHOR
    assert links[pad_0, heat] == clues.IN_CONTEXT
    assert links[valve, pad_0] == clues.FROM_PREFIX
    assert links[fuel_0, fuel] == links[heat_2, heat] == clues.AS_IN_PREFIX
    assert links[fuel_0, fuel_1] == links[pad_0, pad_2] == clues.SAME_WORD
    assert links[pad_0, blade_1] == clues.KIN + 1
    assert links[fuel_0, heat_2] == clues.KIN + 2
    assert links[blade_1, heat_2] == clues.KIN


def test_neighbourhoods_join_targets_of_like_wording(scorer):
    everyone, same_overlap, _, same_last, new_word = inputs_of(scorer()[0]).neighbourhoods[0]
    assert everyone.sum() == 12 and everyone.trace() == 0
    assert np.argwhere(same_overlap).tolist() == [[0, 1], [1, 0]]
    assert np.argwhere(same_last).tolist() == np.argwhere(new_word).tolist() == [[0, 2], [2, 0]]


def test_no_clue_reads_a_target_outside_its_sequence(scorer):
    model, _ = scorer()
    alone = Group(GROUP.anchor, GROUP.context, GROUP.targets[:1], 0)
    expected = arrays(pack([sequence_of(model, alone, (0,))], 0), 0).inputs
    assert all(map(np.array_equal, inputs_of(model, (0,)), expected))


def test_the_clues_are_those_that_stored_models_were_trained_on(scorer):
    """A change needs a new setting. The file is never written again."""
    stored = json.loads((Path(__file__).parents[1] / "stored/clues-2.json").read_text())
    inputs = inputs_of(scorer()[0], (2, 0, 3, 1))
    stored["neighbourhoods"] = stored.pop("circles")
    for name, expected in stored.items():
        np.testing.assert_allclose(getattr(inputs, name)[0], expected, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("family", tiny.LINKED)
def test_links_without_a_bias_leave_the_backbone_as_it_was(family, scorer, grouping):
    (plain, _), (linked, _) = scorer(family), scorer(family, attention_links=True)
    groups = plain.tokenizer(grouping.groups)
    expected = plain.score(groups, CPU, orders=1)
    assert abs(linked.score(groups, CPU, orders=1) - expected).max() > 3e-6
    for bias in linked.network.links:
        bias.weight.data.zero_()
    np.testing.assert_allclose(linked.score(groups, CPU, orders=1), expected, atol=1e-6)


@pytest.mark.parametrize("family", tiny.LINKED)
def test_with_clues_padding_changes_nothing_and_every_part_learns(family, scorer):
    model, _ = scorer(family, **BOTH)
    network = model.network
    for weight in network.parameters():
        weight.data += 0.02 * torch.randn_like(weight)  # some are zero at first
    short, long = (sequence_of(model, GROUP, targets) for targets in ((0, 1), (3, 2, 1, 0)))
    together = logits_of(model, [short, long])
    torch.testing.assert_close(together[:, :2], logits_of(model, [short]))
    together.sum().backward()
    own = {n: w for n, w in network.named_parameters() if not n.startswith("backbone.")}
    assert [name for name, weight in own.items() if not weight.grad.any()] == []
