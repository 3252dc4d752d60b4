import random
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import LAYOUTS

from phrasematch.data.groups import Group
from phrasematch.features.batches import by_token_budget, pack
from phrasematch.features.clues import group_clues
from phrasematch.features.layouts import Layout, Sequence
from phrasematch.features.tokens import TokenizedGroup
from phrasematch.model.network import collate


def group(lengths):
    text = Group("anchor", "", [f"t{n}" for n in range(len(lengths))], 0)
    targets = [[10 + n] * length + [2] for n, length in enumerate(lengths)]
    words = [["word"] * len(ids) for ids in targets]
    clues = group_clues(text.anchor, text.targets, ["", text.anchor, ""], 1, words)
    return TokenizedGroup(text, [1, 5, 2], 1, targets, [[1] * len(ids) for ids in targets], clues)


@given(
    st.sampled_from(LAYOUTS),
    st.lists(st.integers(1, 28), min_size=1, max_size=60),
    st.integers(1, 9),
    st.floats(0, 1),
)
def test_each_target_is_scored_once_within_the_limits(name, lengths, max_targets, small_groups):
    layout, groups = Layout(name, 32, max_targets), [group(lengths)]
    training = layout.for_training(groups, small_groups, random.Random(0))
    for sequences in (training, layout.for_scoring(groups, orders=1)):
        assert all(s.length <= 32 and len(s.targets) <= max_targets for s in sequences)
        rows = pack(sequences, 32)
        assert all(row.length == sum(s.length for s in row.sequences) <= 32 for row in rows)
        batches = [collate(b, 0, torch.device("cpu")) for b in by_token_budget(rows, 64)]
        assert all(batch.inputs.ids.numel() <= 64 for batch in batches)
        assert sorted(pair for b in batches for pair in b.pairs[b.pairs >= 0]) == list(
            range(len(lengths))
        )


def test_a_sequence_goes_into_the_fullest_row_that_has_room():
    sequences = [Sequence(group([1]), (0,), 1, length) for length in (5, 7, 3, 12, 4, 2)]
    rows = [[sequence.length for sequence in row.sequences] for row in pack(sequences, 10)]
    assert rows == [[5, 4], [7, 3], [12], [2]]


def test_a_group_is_split_to_fit_a_row():
    sequences = Layout("packed", 512, 48, 64).for_scoring([group([2] * 40)], orders=1)
    assert [sequence.length for sequence in sequences] == [63, 63]


def test_a_large_group_is_split_evenly():
    sequences = Layout("packed", 512, 48).for_scoring([group([2] * 50)], orders=1)
    assert [sequence.scored for sequence in sequences] == [25, 25]


@pytest.mark.parametrize(
    ("name", "shown", "scored"), [("pair", 1, 1), ("neighbours", 3, 1), ("packed", 3, 3)]
)
def test_what_each_layout_shows_and_scores(name, shown, scored):
    sequences = Layout(name, 512, 48).for_scoring([group([2] * 3)], orders=1)
    assert {(len(s.targets), s.scored) for s in sequences} == {(shown, scored)}


def test_training_sets_a_share_of_the_targets_apart():
    groups = [group([2] * 40) for _ in range(100)]
    sequences = Layout("packed", 512, 48).for_training(groups, 0.1, random.Random(0))
    sizes = Counter(sequence.scored for sequence in sequences)
    assert sum(size * n for size, n in sizes.items() if size <= 8) == pytest.approx(400, rel=0.15)
    assert sizes[1] > 50


def test_scoring_orders_differ():
    sequences = Layout("packed", 512, 48).for_scoring([group([2] * 9)], orders=4)
    assert len({sequence.targets for sequence in sequences}) == 4
