"""No label reaches its own score through another spelling, a mirror or a group."""

from pathlib import Path

import pandas as pd
import pytest
import tiny
from editing import edit_json

from phrasematch import Matcher, PhraseMatchError, read_oof, train, tune
from phrasematch.data.folds import make_folds, split_anchors
from phrasematch.store import migrations
from phrasematch.store.runs import Run
from phrasematch.store.studies import StudyFolder
from phrasematch.training import job as jobs
from phrasematch.training.job import Job
from phrasematch.training.transfer import clean_start

PAIRS = tiny.pairs()
RESPELT = PAIRS.assign(
    id="r" + PAIRS.id, anchor=PAIRS.anchor.str.replace(" ", "-").str.replace("e", "é") + "."
)
GROUPED = PAIRS.assign(Prompt=pd.factorize(PAIRS.anchor)[0] // 4)


def job_of(pairs, config="lexical", **settings):
    return Job.read(config, pairs, None, None, settings)


@pytest.fixture(params=["today", "without aliases, as in format 5"])
def earlier(request, trained):
    if request.param != "today":
        edit_json("models/run/run.json", lambda record: record.pop("aliases"))
    return "run"


def test_extra_rows_of_a_held_out_anchor_are_left_out_in_any_spelling():
    rows = job_of(PAIRS).with_extra(RESPELT, None).rows(0, None)
    assert (rows.fold == -1).sum() == (rows.fold > 0).sum() > 0


def test_extra_rows_that_were_left_out_do_not_count_as_seen():
    train(0, config="lexical", input=PAIRS, extra=RESPELT)
    assert Matcher.load("lexical").evaluate(read_oof("lexical")).rows_with_trained_anchor == 0


def test_evaluate_knows_a_trained_anchor_in_another_spelling(earlier):
    seen = Matcher.load(earlier).evaluate(RESPELT).rows_with_trained_anchor
    assert seen == len(PAIRS) - len(read_oof(earlier))


def test_a_teacher_and_a_start_know_an_anchor_in_another_spelling(earlier):
    folds = RESPELT.assign(fold=job_of(PAIRS).pairs.fold)
    job = Job.read(None, RESPELT, folds, None, {"start_from": earlier})
    taught = job.with_extra(PAIRS.drop(columns="score"), earlier)
    taught.check_teacher([0])
    assert clean_start(job.config, job.manifest, 0).name == "fold0"
    with pytest.raises(PhraseMatchError, match="saw that fold's labels"):
        taught.check_teacher([1])
    with pytest.raises(PhraseMatchError, match="has seen labels of fold 1"):
        clean_start(job.config, job.manifest, 1)


def test_a_model_of_respelt_anchors_knows_the_plain_ones():
    train("full", config="lexical", input=RESPELT)
    assert Matcher.load("lexical").evaluate(PAIRS).rows_with_trained_anchor == len(PAIRS)


def test_the_label_of_a_mirror_does_not_reach_the_fold_that_holds_its_pair_out():
    main = job_of(PAIRS).pairs
    held_out = main[main.fold == 0]
    mirrors = held_out.assign(anchor=held_out.target, target=held_out.anchor, fold=1)
    mirrors["id"] = "m" + mirrors.id
    for name, scores in (("same", mirrors.score), ("flipped", 1 - mirrors.score)):
        pairs = pd.concat([main, mirrors.assign(score=scores)])
        train(0, config="lexical", name=name, input=pairs, folds_file=pairs)
    assert read_oof("same").equals(read_oof("flipped"))


@pytest.fixture
def first_rule(monkeypatch):
    """Within it, folds are made as before model format 6."""
    with monkeypatch.context() as patch:
        patch.setattr(jobs, "make_folds", migrations.first_folds)
        yield patch


def test_a_stored_run_keeps_its_folds_and_its_further_ones_do_not_leak(first_rule):
    both = pd.concat([PAIRS, RESPELT])
    train(0, config="lexical", input=both)
    first_rule.undo()
    stored = Path("models/lexical/run.json").read_text()
    train(1, config="lexical", input=both)
    assert Path("models/lexical/run.json").read_text() == stored

    job = job_of(both).continuing(Run.named("lexical").manifest())
    assert split_anchors(job.pairs.anchor, job.pairs.fold)
    assert set(read_oof("lexical").id) == set(job.pairs.id[job.pairs.fold < 2])
    rows = job.rows(1, None)
    assert not split_anchors(rows.anchor, rows.fold == 1)


@pytest.mark.slow
def test_a_stored_study_keeps_its_folds_and_a_new_one_may_have_a_group(first_rule, backbone):
    both = pd.concat([PAIRS, RESPELT]).assign(prompt=GROUPED.Prompt)
    study = {"backbone": backbone(), "input": both, "epochs": 1, "folds": 2, "name": "study"}
    tune(1, **study)
    first_rule.undo()
    tune(1, **study)
    assert StudyFolder.named("study").record().finished == 1
    with pytest.raises(PhraseMatchError, match="folds or CPC titles differ"):
        tune(1, group="prompt", **study)


def test_a_group_stays_on_one_side_in_the_folds_the_extra_rows_and_a_stack_s_parts():
    extra = GROUPED.assign(anchor="new " + GROUPED.anchor)
    job = job_of(GROUPED, group="prompt", folds=2).with_extra(extra, None)
    assert job.pairs.groupby(GROUPED.Prompt).fold.nunique().max() == 1
    rows = job.rows(0, None)
    assert set(rows.anchor[rows.fold == -1]) == set("new " + rows.anchor[rows.fold == 1])

    parts = pd.Series(make_folds(job.manifest.with_groups(PAIRS), 4))
    assert parts.groupby(GROUPED.Prompt).nunique().max() == 1
    assert job_of(GROUPED, folds=2).pairs.groupby(GROUPED.Prompt).fold.nunique().max() == 2


@pytest.mark.parametrize(
    ("pairs", "group", "message"),
    [
        (GROUPED, "promt", "column named promt"),
        (GROUPED.assign(Prompt=""), "prompt", "row 0: the prompt is empty"),
        (PAIRS, "context", "5 folds need 5 sets of rows .* the data has 3"),
    ],
)
def test_a_group_that_cannot_work_is_refused(pairs, group, message):
    with pytest.raises(PhraseMatchError, match=message):
        job_of(pairs, group=group)
