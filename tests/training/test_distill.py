import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from batching import batch_of
from safetensors.torch import load_file

from phrasematch import Matcher, list_runs, read_oof
from phrasematch.data.text import phrase_key
from phrasematch.model.encoder import Route
from phrasematch.store.runs import Run
from phrasematch.training.distillation import made_pairs
from phrasematch.training.fold import Split
from phrasematch.training.teacher import HiddenStates, Teacher, Theseus
from phrasematch.training.trainer import Trainer


@pytest.fixture
def distill(cli, backbone):
    def run(*flags, teacher="run", family="bert", ok=True):
        quick = "--fold 0 --name student --epochs 1 --batch-tokens 192 --made-pairs 0.5"
        rates = "--learning-rate 3e-3 --head-learning-rate 3e-3 --device cpu --precision fp32"
        start = ["--backbone", backbone(family)] if family else []
        return cli("distill", teacher, *start, *quick.split(), *rates.split(), *flags, ok=ok)

    return run


@pytest.fixture
def taught_rows(monkeypatch):
    """What each student was given, held-out rows included."""
    seen, split = [], Split.of
    monkeypatch.setattr(Split, "of", lambda rows, *rest: seen.append(rows) or split(rows, *rest))
    return seen


def predictions(name="student"):
    return read_oof(name).prediction.tolist()


@pytest.mark.slow
def test_a_student_learns_from_the_teacher_alone_and_is_an_ordinary_run(trained, distill):
    distill("--teacher-weight", 1, "--epochs", 10, family="roberta")
    oof = read_oof("student")
    assert oof.drop(columns="prediction").equals(read_oof("run").drop(columns="prediction"))
    assert oof.score.corr(oof.prediction) > 0.8
    np.testing.assert_allclose(Matcher.load("student").predict(oof), oof.prediction, atol=1e-5)
    assert list_runs().set_index("name").notes["student"] == "student of run"
    assert not Path("models/student/fold0.lesson").exists()


@pytest.mark.slow
def test_the_held_out_labels_change_nothing_in_the_student(cli, training, distill):
    found = []
    pairs = pd.read_csv("input/train.csv", dtype={"id": str})
    folds = {anchor: number % 2 for number, anchor in enumerate(sorted(set(pairs.anchor)))}
    pd.Series(folds, name="fold").rename_axis("anchor").to_csv("folds.csv")
    for _ in range(2):
        cli(*training, "--fold", "all", "--folds-file", "folds.csv", "--overwrite")
        cli(*training, "--fold", "full", "--folds-file", "folds.csv")
        distill("--hidden-weight", 0.1, "--overwrite")
        found.append(predictions())
        pairs.loc[pairs.anchor.map(folds) == 0, "score"] = 1 - pairs.score
        pairs.to_csv("input/train.csv", index=False)
    assert found[0] == found[1]


@pytest.mark.slow
def test_a_stack_teaches_a_fold_by_that_folds_models_alone(
    stacked, distill, taught_rows, monkeypatch
):
    monkeypatch.setattr("phrasematch.training.teacher.REPORTED_PAIRS", 100)
    distill("--teacher-weight", 0.25, teacher="stack")
    distill("--fold", "full", "--teacher-weight", 0.25, teacher="stack")
    in_fold, in_full = (rows[rows.fold == -1] for rows in taught_rows)
    whole = Matcher.load("stack").predict(in_full, orders=1)
    np.testing.assert_allclose(in_full.score, whole, atol=1e-4)

    for member in ("bert", "roberta"):
        shutil.rmtree(f"models/{member}/fold1")
    members = [Matcher.load(member) for member in ("bert", "roberta")]
    labelled = read_oof("stack").query("fold == 1").set_index("id")
    taught = taught_rows[0].query("fold == 1").set_index("id").score[labelled.index]
    for rows, scores, share in ((in_fold, in_fold.score, 1), (labelled, taught, 0.25)):
        mean = np.mean([member.predict(rows, orders=1) for member in members], axis=0)
        np.testing.assert_allclose(scores, share * mean + (1 - share) * rows.score, atol=1e-5)


@pytest.mark.slow
def test_no_held_out_anchor_or_mirror_comes_in_as_unlabelled(trained, distill, taught_rows):
    anchor, target = read_oof("run").loc[0, ["anchor", "target"]]
    pairs = [(f"{anchor.upper()}.", "pad"), ("new", "pad"), (target, anchor)]
    pd.DataFrame(pairs, columns=["anchor", "target"]).to_csv("extra.csv", index=False)
    assert "1 unlabelled pairs are left out" in distill("--unlabelled", "extra.csv").err
    [rows] = taught_rows
    assert "new" in set(rows.anchor)
    assert set(rows[rows.anchor.map(phrase_key) == phrase_key(anchor)].fold) == {0}
    assert not ((rows.anchor == target) & (rows.target == anchor)).any()


def test_a_student_keeps_its_teacher_s_columns_and_scale(cli, training, distill):
    pairs = tiny.pairs(6).assign(score=lambda rows: 4 * rows.score)
    pairs.rename(columns={"anchor": "query"}).to_csv("input/train.csv", index=False)
    cli(*training, "--epochs", 1, "--columns", "anchor=query", "--scale", 4)
    distill()
    manifest = Run.named("student").manifest()
    assert (manifest.columns, manifest.scale) == ({"anchor": "query"}, 4)


def test_made_pairs_turn_targets_into_anchors():
    rows = tiny.pairs()
    made = made_pairs(rows, 100, {phrase_key("fuel-valve")}, seed=0)
    assert 100 <= len(made) < 111 and not made.duplicated().any()
    assert set(made.anchor) <= set(rows.target) - {"fuel valve"}
    assert (made.anchor != made.target).all() and set(made.target) & set(rows.anchor)
    assert made.equals(made_pairs(rows[::-1], 100, {phrase_key("fuel-valve")}, seed=0))
    assert made_pairs(rows, 0, set(), seed=0).empty


@pytest.mark.slow
@pytest.mark.parametrize("student", ["pruned", "theseus"])
def test_a_student_is_cut_from_its_teacher(student, trained, distill):
    distill("--student", student, "--epochs", 3, "--hidden-weight", 0.1, family=None)
    assert (
        json.loads(Path("models/student/fold0/config.json").read_text())["num_hidden_layers"] == 1
    )
    students, teachers = (
        load_file(f"models/{n}/fold0/model.safetensors") for n in ("student", "run")
    )
    assert set(students) < set(teachers)
    oof = read_oof("student")
    assert oof.score.corr(oof.prediction) > 0.9
    np.testing.assert_allclose(Matcher.load("student").predict(oof), oof.prediction, atol=1e-5)


@pytest.mark.parametrize("family", tiny.sweep([*tiny.BERT_LIKE, "llama"], "bert", "mpnet"))
def test_theseus_runs_the_teachers_blocks_at_first_and_never_at_the_end(family, scorer, grouping):
    (teacher, _), (student, _) = (scorer(family, attention_links=True, dropout=0) for _ in "ab")
    student.network.keep_layers([0])
    sequences = teacher.layout.for_scoring(teacher.tokenizer(grouping.groups[:2]), 1)
    batch, theseus = batch_of(teacher, sequences), Theseus(student.network, teacher.network)
    of_student = student.network(batch).logits
    # DeBERTa v2's convolution follows the student's first layer, and so both of the teacher's.
    route = Route([teacher.network.blocks, []]) if family == "deberta-v2" else None
    of_teacher = teacher.network(batch, route).logits

    def outputs(progress):
        found = set()
        for _ in range(20):
            route = Route([theseus(progress).get(0, student.network.blocks)])
            logits = student.network(batch, route).logits
            found.add(is_student_s := torch.allclose(logits, of_student))
            assert is_student_s or torch.allclose(logits, of_teacher)
        return found

    assert outputs(0.5) == {True} and outputs(0) == {True, False}


def test_hidden_states_are_compared_block_by_block(scorer, grouping):
    (teacher, _), (same, _), (cut, _) = (scorer(dropout=0) for _ in range(3))
    cut.network.keep_layers([0])
    batch = batch_of(teacher, teacher.layout.for_scoring(teacher.tokenizer(grouping.groups[:2]), 1))
    losses = []
    for student in (same.network, cut.network):
        task = HiddenStates(student, teacher, 1.0)
        losses.append(task.loss(batch, torch.tensor(batch.pairs), student(batch), None).item())
    assert losses[0] == 0 and losses[1] > 1e-4


@pytest.mark.slow
def test_a_narrower_student_resumes_with_its_projections(trained, distill, monkeypatch):
    monkeypatch.setitem(tiny.SIZE, "hidden_size", 16)
    flags = ["--backbone", tiny.build("bert", Path("narrow")), "--checkpoint-seconds", 0]
    distill(*flags, "--name", "plain")
    flags += ["--hidden-weight", 1]
    distill(*flags, "--name", "unbroken")
    assert predictions("unbroken") != predictions("plain")

    step = Trainer.step

    def interrupted(trainer, *args):
        if trainer.state.step == 3:
            raise KeyboardInterrupt
        return step(trainer, *args)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", interrupted)
        assert "resumes" in distill(*flags, ok=False).err
    monkeypatch.setattr(Teacher, "scores", None)  # it is not asked again
    assert "resuming after step 3" in distill(*flags).out
    assert predictions() == predictions("unbroken")
    assert "made_pairs: was 0.5, now 1.0" in distill(*flags, "--made-pairs", 1, ok=False).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--fold 1", "its other models saw that fold's labels"),
        ("--fold all", "no usable fold 1"),
        ("--name run --overwrite", "is the teacher"),
        ("--layers 3", "only 2 layers"),
        ("--student pruned", "Leave out '--backbone'"),
        ("--teacher-weight 0 --made-pairs 0", "teaches nothing"),
        ("--teacher-weight 2", "teacher_weight is 2"),
        ("--input other.csv", "trained on other rows"),
    ],
)
def test_refusals(flags, message, trained, distill):
    tiny.pairs(9).to_csv("other.csv", index=False)
    assert message in distill(*flags.split(), ok=False).err
    assert not Path("oof/student").exists() and Path("oof/run/fold0.csv").exists()


@pytest.mark.slow
def test_hidden_states_need_the_same_tokens(trained, distill):
    assert "another vocabulary" in distill("--hidden-weight", 1, family="roberta", ok=False).err


def test_a_teacher_picked_on_the_fold_is_refused(cli, training, distill):
    cli(*training, "--keep", "best")
    assert "--keep last" in distill(ok=False).err


def test_theseus_refuses_layers_of_two_kinds(cli, training, backbone):
    cli(*training, "--backbone", backbone("modernbert"), "--epochs", 1)
    assert "local and" in cli("distill", "run", "--fold", 0, "--student", "theseus", ok=False).err
