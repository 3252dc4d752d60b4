"""Rows that several groups share, and order-free positions."""

import random
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import tiny
import torch
from batching import CPU, PACKED, batch_of, logits_of, sequence_of, trainer_of

from phrasematch import PhraseMatchError
from phrasematch.data.groups import Group
from phrasematch.features.batches import Shape

GROUP = Group("fuel valve", "heat", ["fuel pad", "a fuel blade", "valves"], 0)
WITHOUT_CONVOLUTION = [family for family in tiny.OWN_ENCODER if family != "deberta-v2"]
ORDER_FREE = tiny.sweep(WITHOUT_CONVOLUTION, "bert", "deberta-v3")


@pytest.fixture
def shaken(scorer):
    """A model in which every part has an effect: some are zero at first."""

    def make(family="bert", **settings):
        model, _ = scorer(family, **settings)
        for weight in model.network.parameters():
            weight.data += 0.05 * torch.randn_like(weight)
        return model

    return make


@pytest.mark.parametrize(
    "settings",
    [{}, PACKED, {**PACKED, "order_free": False, "pooling": "joined", "layout": "neighbours"}],
    ids=["plain", "order-free", "neighbours"],
)
@pytest.mark.parametrize("family", tiny.sweep(tiny.OWN_ENCODER, "bert", "deberta-v3"))
def test_a_group_scores_the_same_wherever_it_lands(family, settings, shaken, grouping):
    model = shaken(family, **settings)
    sequences = model.layout.for_scoring(model.tokenizer(grouping.groups[:4]), orders=1)[::3]
    sequences += model.layout.for_scoring(model.tokenizer(grouping.groups[4:5]), 1, True)[:3]
    for order in (sequences[:2] + sequences[-3:], sequences[::-1][:5]):
        alone = torch.cat([logits_of(model, [sequence]) for sequence in order], dim=1)
        roomy = Shape(rows=2, length=400, slots=40, reach=120)
        assert batch_of(model, order, 400).inputs.mask.max() == 5
        torch.testing.assert_close(logits_of(model, order, row_length=400), alone)
        torch.testing.assert_close(logits_of(model, order, row_length=400, shape=roomy), alone)


def test_every_target_starts_where_the_prefix_ends(scorer):
    model, _ = scorer(**PACKED)
    batch = batch_of(model, [sequence_of(model, GROUP, order) for order in ((0, 1, 2), (2,))], 64)
    prefix = [0, 1, 2, 3, 4, 5]
    last = list(range(6, 6 + len(model.tokenizer([GROUP])[0].targets[2])))
    assert batch.inputs.positions.tolist() == [[*prefix, 6, 7, 6, 7, 8, *last, *prefix, *last]]


@pytest.mark.parametrize("order_free", [True, False])
@pytest.mark.parametrize("family", ORDER_FREE)
def test_only_order_free_positions_make_the_order_irrelevant(family, order_free, shaken):
    model = shaken(family, **{**PACKED, "order_free": order_free})
    found = [
        logits_of(model, [sequence_of(model, GROUP, order)])[-1, np.argsort(order)]
        for order in permutations(range(3))
    ]
    assert (torch.stack(found).std(dim=0).max() < 2e-6) == order_free
    sequences = model.layout.for_scoring(model.tokenizer([GROUP]), orders=2)
    assert len(sequences) == (1 if order_free else 2)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bert", {"bilstm": True}),
        ("bert", {"attention_links": False}),
        ("deberta-v2", {}),
        ("gpt2", {}),
    ],
)
def test_a_model_that_reads_in_order_keeps_running_positions(family, settings, scorer):
    model, _ = scorer(family, **{**PACKED, **settings})
    [group] = model.tokenizer([GROUP])
    assert len(model.layout.for_scoring([group], orders=2)) == 2
    assert group.targets[0][-1] == model.tokenizer.specials.separator


@pytest.mark.parametrize("layout", tiny.LAYOUTS)
def test_all_batches_of_a_run_have_one_shape_and_every_pair_once(layout, scorer):
    model, config = scorer(**PACKED, layout=layout, batch_tokens=192, epochs=3)
    objective = trainer_of(model, config, anchors=20).objective
    shapes = set()
    for epoch in objective.epochs:
        batches = [objective.collate(rows).batch for rows in epoch]
        shapes |= {tuple(array.shape for array in batch.inputs) for batch in batches}
        pairs = np.concatenate([batch.pairs.ravel() for batch in batches])
        assert sorted(pairs[pairs >= 0]) == list(range(len(objective.labels)))
    [shape] = shapes
    assert shape[0] == (3, 64)


def test_a_long_phrase_lengthens_the_rows_and_is_not_cut(scorer, caplog):
    model, _ = scorer(**{**PACKED, "row_length": 16})
    groups = model.tokenizer([Group("fuel " * 30, "", ["valve " * 20, "pad", "tap"], 0)])
    assert [len(s.targets) for s in model.layout.for_scoring(groups, 1)] == [3]
    assert len(model.score(groups, CPU, 1)) == 3 and not caplog.text


@pytest.mark.parametrize(("family", "second"), [("bert", True), ("roberta", False)])
def test_targets_are_the_second_segment_where_there_is_one(family, second, shaken):
    model = shaken(family)
    batch = batch_of(model, [sequence := sequence_of(model, GROUP, (0, 1))])
    prefix, before = len(sequence.group.prefix), model.network(batch).logits
    assert batch.inputs.segments.tolist() == [[0] * prefix + [1] * (sequence.length - prefix)]
    batch.inputs.segments.zero_()
    assert model.network(batch).logits.equal(before) != second


@pytest.mark.parametrize("family", ORDER_FREE)
def test_an_isolated_target_scores_the_same_in_any_company(family, shaken):
    model = shaken(family, **PACKED, isolated=1)
    together = logits_of(model, [sequence_of(model, GROUP, (0, 1, 2))])
    alone = [logits_of(model, [sequence_of(model, GROUP, (target,))]) for target in range(3)]
    torch.testing.assert_close(together, torch.cat(alone, dim=1))
    assert len(model.layout.for_scoring(model.tokenizer([GROUP]), 2, independent=True)) == 1


@pytest.mark.parametrize("family", ORDER_FREE)
def test_a_partly_isolated_model_scores_pairs_alone_in_one_pass(family, shaken):
    model = shaken(family, **PACKED, isolated=0.5)

    def scores(targets, independent):
        groups = model.tokenizer([replace(GROUP, targets=targets)])
        assert len(model.layout.for_scoring(groups, 1, independent)) == 1
        return model.score(groups, model.hardware, 1, independent).tolist()

    alone = [score for target in GROUP.targets for score in scores([target], True)]
    assert scores(GROUP.targets, True) == pytest.approx(alone, abs=1e-5)
    assert scores(GROUP.targets, False) != pytest.approx(alone, abs=1e-4)


def test_training_isolates_that_share_of_the_groups(shaken):
    model = shaken("bert", **PACKED, isolated=0.3)
    sequences = model.layout.for_training(model.tokenizer([GROUP]) * 1000, 0, random.Random(0))
    assert sum(sequence.group.isolated for sequence in sequences) == pytest.approx(300, abs=40)


@pytest.mark.parametrize(("family", "settings"), [("distilbert", {}), ("bert", {"bilstm": True})])
def test_a_model_that_cannot_isolate_says_so(family, settings, scorer):
    with pytest.raises(PhraseMatchError, match="Leave out --isolated"):
        scorer(family, **PACKED, **settings, isolated=1)
