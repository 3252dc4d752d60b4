import json
import shutil

import numpy as np
import pytest
from editing import edit_json, edit_oof
from scipy import stats

from phrasematch import PhraseMatchError, compare, list_runs, read_oof
from phrasematch.report.comparison import ASSUMED_NOISE

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("stacked")]


def made(name, error, seed=0, folds=(0, 1), **settings):
    """A copy of `bert` whose predictions are the labels with that much noise."""
    for root in ("models", "oof"):
        shutil.copytree(f"{root}/bert", f"{root}/{name}")
    edit_json(f"models/{name}/run.json", lambda r: r["settings"].update(seed=seed, **settings))
    rows = read_oof(name)
    rows["prediction"] = rows.score + np.random.default_rng(seed).normal(0, error, len(rows))
    edit_oof(name, lambda _: rows)
    for fold in {0, 1} - set(folds):
        shutil.rmtree(f"models/{name}/fold{fold}")
    return rows


def pearson(rows):
    return stats.pearsonr(rows.score, rows.prediction)[0]


def test_it_compares_on_the_rows_that_both_have(cli):
    weak, strong = made("weak", 0.3), made("strong", 0.1, 1, folds=[1], ema=0.9)
    weak, strong = weak[weak.fold == 1], strong[strong.fold == 1]
    result = json.loads(cli("compare", "weak", "strong", "--json").out)
    assert (result["rows"], result["folds"], result["better"]) == (len(weak), [1], "b")
    assert result["difference"] == pytest.approx(pearson(strong) - pearson(weak))
    assert 0 < result["interval"][0] < result["difference"] < result["interval"][1]
    assert result["seed_noise"] is None and result["margin"] > 1.96 * 2**0.5 * ASSUMED_NOISE
    out = cli("compare", "strong", "weak").out
    assert out.splitlines()[-1].startswith("A is better") and "is assumed" in out


def test_it_shows_where_the_two_differ():
    rows = made("a", 0.1)
    made("b", 0.1, ema=0.9)
    spoilt = rows.assign(
        prediction=rows.prediction + 0.3 * (rows.context == "F16") * (rows.score == 0)
    )
    edit_oof("b", lambda _: spoilt)
    slices = compare("a", "b").slices
    worse = {(part.by, part.value) for part in slices if part.error_b > part.error_a + 1e-9}
    assert worse >= {("CPC section", "F"), ("label", "0.0"), ("anchor's words", "none")}
    assert not worse & {("CPC section", "A"), ("label", "1.0")}
    for by in {part.by for part in slices}:
        assert sum(part.rows for part in slices if part.by == by) == len(rows)


def test_groups_of_seeds_give_their_mean_and_their_noise(cli):
    a = [made(f"a{seed}", 0.2, seed) for seed in range(3)]
    b = [made(f"b{seed}", 0.1, seed, ema=0.9) for seed in (3, 4)]
    result = compare("a0,a1,a2", ["b3", "b4"])
    assert result.pearson_a == pytest.approx(np.mean(list(map(pearson, a))))
    assert result.pearson_b == pytest.approx(np.mean(list(map(pearson, b))))
    assert result.better == "b" and 0 < result.seed_noise < 0.02 and not result.notes


def test_another_seed_is_never_better():
    made("lucky", 0.05, 1), made("unlucky", 0.3, 2)
    result = compare("lucky", "unlucky")
    assert result.better is None and "same settings" in result.verdict


def test_stored_folds_that_part_two_spellings_of_an_anchor_are_named():
    rows = made("old", 0.1)
    spellings = rows.fold.map({0: "check valve", 1: "check-valve"})
    is_first = rows.anchor == rows.groupby("fold").anchor.transform("first")
    edit_oof("old", lambda _: rows.assign(anchor=rows.anchor.mask(is_first, spellings)))
    assert "old's score is optimistic: its folds part" in compare("bert", "old").notes[0]


def test_a_stack_is_compared_with_its_member():
    result = compare("bert", "stack")
    assert result.difference == pytest.approx(
        pearson(read_oof("stack")) - pearson(read_oof("bert"))
    )
    assert "with no seeds" in result.notes[0]


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ("zero", "one", "no held-out row in common"),
        ("bert,roberta", "one", "differ by more than their seed"),
        ("bert,bert", "one", "a seed twice"),
        ("bert,stack", "one", "only a run has a seed"),
        (3, "one", "each side is the name"),
        ([], "one", "each side is the name"),
        ("bret", "one", "Did you mean bert"),
    ],
)
def test_what_cannot_be_compared_is_refused(a, b, message):
    made("zero", 0.1, folds=[0]), made("one", 0.1, folds=[1])
    with pytest.raises(PhraseMatchError, match=message):
        compare(a, b)


def test_runs_ranks_one_fold_against_all_on_the_rows_that_they_share(cli):
    base, idea = made("base", 0.02), made("idea", 0.05, folds=[0])
    made("elsewhere", 0.001, folds=[1])
    listed = list_runs().set_index("name")
    digests = listed.rows_digest
    assert digests["bert"] == digests["stack"] != digests["idea"]
    base_on_fold, idea_on_fold = pearson(base[base.fold == 0]), pearson(idea[idea.fold == 0])
    assert listed.pearson_on["base"][digests["idea"]] == pytest.approx(base_on_fold)
    assert listed.pearson_on["idea"] == {digests["idea"]: pytest.approx(idea_on_fold)}

    whole, *parts, advice = cli("runs").out.split("\n\n")
    assert "roberta" in whole and "idea" not in whole and "compare" in advice
    [part] = [text for text in parts if "idea" in text]
    ranked = [line.split() for line in part.splitlines()[2:] if not line.startswith(" ")]
    assert [(cells[0], cells[2]) for cells in ranked[:2]] == [
        ("base", f"{base_on_fold:.4f}"),
        ("idea", f"{idea_on_fold:.4f}"),
    ]
    assert "elsewhere" not in part and f"on these rows alone, of its {len(base)}" in part
