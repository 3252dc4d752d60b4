from pathlib import Path

import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from phrasematch import PhraseMatchError
from phrasematch.data.folds import make_folds, read_folds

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
