from pathlib import Path

import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from phrasematch import PhraseMatchError
from phrasematch.data.folds import make_folds, read_folds, split_anchors, without_leaks
from phrasematch.data.text import phrase_key

PAIRS = pd.DataFrame({"id": list("wxyz"), "anchor": ["a", "A", "b", "c"]})


@given(
    st.lists(st.tuples(st.text("aAbc", min_size=1, max_size=3), st.floats(0, 1)), min_size=5),
    st.integers(2, 4),
)
def test_folds_keep_anchors_whole_whatever_the_row_order(rows, count):
    pairs = pd.DataFrame(rows, columns=["anchor", "score"])
    assume(pairs.anchor.str.lower().nunique() >= count)
    pairs["fold"] = make_folds(pairs, count)
    assert pairs.groupby(pairs.anchor.str.lower()).fold.nunique().max() == 1
    assert set(pairs.fold) == set(range(count))
    shuffled = pairs.sample(frac=1, random_state=0)
    assert make_folds(shuffled, count) == shuffled.fold.tolist()


def test_a_rare_score_is_spread_over_the_folds():
    rows = [(f"a{n}", 1.0 if n % 10 == 0 else n % 2 / 2) for n in range(100) for _ in range(4)]
    pairs = pd.DataFrame(rows, columns=["anchor", "score"])
    counts = pd.crosstab(pd.Series(make_folds(pairs, 5)), pairs.score)
    assert counts.to_numpy().tolist() == [[32, 40, 8]] * 5


def test_too_few_anchors_are_refused():
    with pytest.raises(PhraseMatchError, match="5 folds need 5 different anchors"):
        make_folds(PAIRS.assign(score=0.5), 5)


@pytest.mark.parametrize(
    "content", ["Anchor;Fold\nA;1\nb;2.0\nc;1\nunused;3", "id,fold\nw,1\nx,1\ny,2\nz,1"]
)
def test_a_user_s_folds_go_by_anchor_or_by_id(content):
    Path("folds.csv").write_text(content)
    assert read_folds(Path("folds.csv"), PAIRS) == [1, 1, 2, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,fold\nw,0\nx,1\ny,0\nz,1", "anchor 'a' is in folds 0 and 1"),
        ("anchor,fold\na,0\nb,1\nc,1\nA,1", "line 5: the anchor 'A' is in folds 0 and 1"),
        ("anchor,fold\na,0\nb,1\nc,1\ná.,1", "line 5: the anchor 'á.' is in folds 0 and 1"),
        ("anchor,fold\na,0\nb,1", "no fold for the anchor 'c'"),
        ("anchor,fold\na,0\nb,-1\nc,1", "line 3: the fold '-1'"),
        ("anchor,fold\na,0\nb,0\nc,0", "every row in fold 0"),
        ("row,fold\n1,0", "anchor or id"),
    ],
)
def test_bad_folds_are_refused(content, message):
    Path("folds.csv").write_text(content)
    with pytest.raises(PhraseMatchError, match=message):
        read_folds(Path("folds.csv"), PAIRS)


@pytest.mark.parametrize(
    "spelling",
    [
        "Check-valve",
        "checkvalve",
        "check \u2013 valve.",
        "chéck va\u0301lve",
        "che\u00adck val\u200dve",
        "\u202acheck\u2011valve\ufe0f",
        "check\u3164valve\u2063",
    ],
)
def test_spellings_of_an_anchor_are_one_anchor(spelling):
    assert phrase_key(spelling) == phrase_key("check valve")
    assert split_anchors(["check valve", "tap", spelling], [0, 1, 1]) == ["check valve"]


@pytest.mark.parametrize("phrases", [("c++", "c#"), ("か", "が"), ("कल", "काल"), ("-", ".")])
def test_other_signs_and_the_marks_of_other_scripts_make_another_anchor(phrases):
    assert not split_anchors(phrases, [0, 1])


def test_new_folds_keep_all_spellings_together():
    anchors = [f"valve{mark}{number}" for number in range(20) for mark in (" ", "-", ". ")]
    folds = make_folds(pd.DataFrame({"anchor": anchors, "score": 0.5}), 5)
    assert folds[::3] == folds[1::3] == folds[2::3] and len(set(folds)) == 5


@given(st.lists(st.tuples(st.sampled_from("abcdefghijklmn"), st.integers(0, 12)), min_size=2))
def test_folds_keep_groups_and_anchors_whole(rows):
    pairs = pd.DataFrame([*rows, ("z", 99)], columns=["anchor", "group"]).assign(score=0.5)
    pairs["fold"] = make_folds(pairs, 2)
    assert set(pairs.fold) == {0, 1}
    for column in ("anchor", "group"):
        assert pairs.groupby(column).fold.nunique().max() == 1
    assert make_folds(pairs[::-1], 2) == pairs.fold[::-1].tolist()
    with pytest.raises(PhraseMatchError, match="neither a group nor an anchor, and the data has 1"):
        make_folds(pairs.assign(group=0), 2)


def test_a_user_s_folds_may_not_split_a_group():
    Path("folds.csv").write_text("anchor,fold\na,0\nb,1\nc,1")
    with pytest.raises(PhraseMatchError, match="the group 'x' is in folds 0 and 1"):
        read_folds(Path("folds.csv"), PAIRS.assign(group=list("xxxy")))


def test_a_fold_learns_from_no_mirror_of_a_row_that_it_holds_out():
    rows = [("tap", "check valve", 0), ("check-valve", "Tap", 1), ("check-valve", "pump", 1)]
    pairs = pd.DataFrame(rows, columns=["anchor", "target", "fold"])
    assert without_leaks(pairs, 0).index.tolist() == [0, 2]
    assert without_leaks(pairs, "full").equals(pairs)
    with pytest.raises(PhraseMatchError, match="fold 1 has nothing to train on"):
        without_leaks(pairs, 1)
