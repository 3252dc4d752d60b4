"""Extra rows, and what a user's own loss and callbacks can see."""

import json
from pathlib import Path

import pandas as pd
import pytest
import tiny
import torch

from phrasematch import Matcher, PhraseMatchError, compare, list_runs, read_oof, stack, train, tune
from phrasematch.store.runs import Run, anchor_hash
from phrasematch.store.studies import StudyFolder
from phrasematch.training import fold as folds
from phrasematch.training.job import Job

PAIRS = tiny.pairs()
NEW = tiny.pairs(4).drop(columns="id").assign(anchor=lambda rows: "new " + rows.anchor)


def job_with(*extra, teacher=None, input=PAIRS, **settings):
    return Job.read("minilm-l6", input, None, None, settings).with_extra(extra, teacher)


@pytest.fixture
def splits(monkeypatch):
    """The rows that each fold was given."""
    seen, make = [], folds.Split.of
    monkeypatch.setattr(
        folds.Split, "of", lambda rows, *rest: seen.append(rows) or make(rows, *rest)
    )
    return seen


@pytest.fixture
def quick(backbone):
    return {"backbone": backbone(), "input": PAIRS, "epochs": 1, "batch_tokens": 256}


def test_extra_rows_are_weighted_and_leave_the_folds_as_they_are():
    plain, job = job_with(), job_with(NEW[:5], (NEW[5:], 0.25))
    assert job.manifest.anchor_folds == plain.manifest.anchor_folds
    assert job.manifest.data_digest == plain.manifest.data_digest
    assert job.manifest.prior_anchors == sorted(set(map(anchor_hash, NEW.anchor)))
    rows = job.rows(0, None)
    assert rows.weight.tolist() == [1] * (len(PAIRS) + 5) + [0.25] * (len(NEW) - 5)
    assert (rows.fold == -1).sum() == len(NEW)


def test_a_preset_s_loss_on_each_token_gives_way_to_one_s_own_loss():
    def token_weight(**settings):
        job = Job.read("cpu-best", PAIRS, None, None, settings)
        assert job.manifest.config.token_weight == job.config.token_weight
        return job.config.token_weight

    def absolute(scores, labels):
        return (scores - labels).abs()

    assert token_weight() == token_weight(loss="bce") == 1
    assert token_weight(loss=absolute) == 0
    assert token_weight(loss=absolute, token_weight=2) == 2


def test_no_extra_row_gives_away_a_held_out_label():
    main = job_with().pairs
    held_out, other = main[main.fold == 0].iloc[0], main[main.fold == 1].iloc[0]
    extra = pd.DataFrame(
        [(held_out.anchor.upper(), "x"), (held_out.target, held_out.anchor), (other.anchor, "x")],
        columns=["anchor", "target"],
    )
    job = job_with(extra.assign(score=1.0))
    assert job.rows(0, None).query("fold == -1").anchor.tolist() == [other.anchor]
    assert len(job.rows("full", None).query("fold == -1")) == 3


def test_the_main_table_s_column_names_apply_to_a_file_without_scores(trained):
    names = {"columns": "anchor=A,score=S", "scale": 4}
    main = PAIRS.assign(score=4 * PAIRS.score).rename(columns={"anchor": "A", "score": "S"})
    scored = main[:2].assign(A="new", S=2)
    job = job_with(scored, scored.drop(columns="S"), input=main, teacher="run", **names)
    assert job.extra.rows.score.fillna(-1).tolist() == [0.5, 0.5, -1, -1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--extra new.csv 0", "no weight above 0"),
        ("--extra new.csv bare.csv", "once for each file"),
        ("--extra bare.csv", "bare.csv has no column score"),
        ("--extra bad.csv", "bad.csv, line 2: the score '7'"),
        ("--extra new.csv --teacher run", "there is none"),
        ("--extra bare.csv --teacher run --fold 1", "saw that fold's labels"),
        ("--extra bare.csv --teacher run --folds 2", "saw that fold's labels"),
        ("--extra bare.csv --teacher run --name run --overwrite", "is the teacher"),
        ("--extra new.csv --name run --config minilm-l6", "extra data: was none, now new.csv"),
        ("--extra new.csv 2 --config lexical", "takes no weights"),
    ],
)
def test_what_cannot_be_used_is_refused(flags, message, trained, cli):
    NEW.to_csv("new.csv", index=False)
    NEW.drop(columns="score").to_csv("bare.csv", index=False)
    NEW.assign(score=7).to_csv("bad.csv", index=False)
    backbone = (
        [] if "lexical" in flags else ["--backbone", Run.named("run").manifest().config.backbone]
    )
    assert (
        message in cli("train", "--fold", 0, "--name", "b", *backbone, *flags.split(), ok=False).err
    )


def test_a_run_with_extra_rows_compares_and_stacks(trained, quick, splits):
    train(0, name="more", extra=[(NEW, 0.5)], **quick)
    assert len(splits[0]) == len(PAIRS) + len(NEW)
    assert read_oof("more").id.tolist() == read_oof("run").id.tolist()
    assert any("weight 0.5" in line for line in compare("run", "more").changes)
    assert "--extra a DataFrame" in list_runs().set_index("name").changes["more"]
    assert len(read_oof(stack(["run", "more"]))) == len(read_oof("run"))


def test_each_fold_is_labelled_by_the_teacher_s_model_that_did_not_see_it(stacked, quick, splits):
    quick |= {"input": "input", "folds": 2, "precision": "fp32"}
    train("all", name="student", extra=NEW.drop(columns="score"), teacher="bert", **quick)
    for fold, rows in enumerate(splits):
        hidden = Path(f"models/bert/fold{1 - fold}").rename("hidden")
        expected = Matcher.load("bert").predict(NEW)
        hidden.rename(f"models/bert/fold{1 - fold}")
        assert rows.query("fold == -1").score.tolist() == pytest.approx(expected.tolist(), abs=1e-5)
    assert len(splits) == 2


def ranking(scores, labels, groups, mask):
    """As in docs/ideas.md."""
    rivals = (groups[..., None] == groups[..., None, :]) & mask[..., None]
    above = rivals & (labels[..., None] > labels[..., None, :])
    gaps = scores[..., None] - scores[..., None, :]
    order = (torch.nn.functional.softplus(-8 * gaps) * above).sum() / above.sum().clamp(min=1)
    return (scores - labels)[mask].square().mean() + 0.05 * order


def test_a_loss_of_one_number_trains_as_the_same_loss_for_each_pair(quick):
    seen = []

    def whole(scores, labels, mask, groups):
        seen.append((groups, mask))
        return (scores - labels)[mask].square().mean()

    quick |= {"row_length": 0, "precision": "fp32"}
    train(0, name="whole", loss=whole, **quick)
    train(0, name="each", loss="mse", **quick)
    expected = read_oof("each").prediction.tolist()
    assert read_oof("whole").prediction.tolist() == pytest.approx(expected, abs=1e-4)
    assert any(not mask.all() for _, mask in seen)
    # Each row holds one group here.
    for groups, mask in seen:
        for row, is_real in zip(groups, mask, strict=True):
            assert len(set(row[is_real].tolist())) == 1


@pytest.mark.slow
def test_a_search_takes_a_ranking_loss_and_extra_rows(quick, splits):
    calls = []

    def counted(scores, labels, groups, mask):
        calls.append(scores.shape)
        return ranking(scores, labels, groups, mask)

    tune(2, name="study", loss=counted, extra=NEW, **quick)
    record = StudyFolder.named("study").record()
    assert record.finished == 2 and "loss" not in record.definition.space
    assert len(set(calls)) > 1 and len(splits[0]) == len(PAIRS) + len(NEW)
    with pytest.raises(PhraseMatchError, match=r"(?s)loss: was .*counted.*extra rows"):
        tune(3, name="study", **quick)


def test_a_callback_reaches_the_model_and_the_held_out_predictions(quick):
    seen = []

    def watch(metrics, state):
        if metrics["kind"] == "epoch":
            seen.append((state.model, state.held_out()))

    quick |= {"epochs": 2, "precision": "fp32"}
    train(0, name="watched", callbacks=[watch, json.dumps], **quick)
    train(0, name="plain", **quick)
    (model, first), (_, last) = seen
    assert isinstance(model, torch.nn.Module) and not first.prediction.equals(last.prediction)
    pd.testing.assert_frame_equal(last, read_oof("plain"), check_dtype=False)
