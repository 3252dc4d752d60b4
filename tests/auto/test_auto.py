"""`auto` with real workers, and a portfolio of tiny models."""

import json
import shutil
import time
from pathlib import Path

import pandas as pd
import pytest
import tiny
import torch
from editing import edit_oof
from safetensors.torch import load_file, save_file

from phrasematch import Matcher, PhraseMatchError, auto, list_runs, read_oof, remove, train
from phrasematch.auto import contest, planning, scheduler, timing
from phrasematch.auto.timing import Estimates
from phrasematch.stacking.fit import restack
from phrasematch.store.runs import Run
from phrasematch.store.stacks import Stack

PAIRS = tiny.pairs(20).drop(columns="context")


@pytest.fixture
def offer(backbone, monkeypatch):
    PAIRS.to_csv("train.csv", index=False)
    PAIRS[:9].drop(columns="score").to_csv("test.csv", index=False)
    network = {"config": "minilm-l6", "backbone": backbone(), "batch_tokens": 96, "epochs": 4}
    network |= {"learning_rate": 3e-3, "head_learning_rate": 3e-3, "awp": 0}
    settings = {
        "lexical": {"config": "lexical"},
        "tiny": network,
        "absent": {**network, "backbone": "./absent"},
        "diverging": {**network, "learning_rate": 1e9, "head_learning_rate": 1e9},
        "trial": {**network, "backbone": "./copy"},
        "long": {**network, "backbone": "./copy"},
        "slow": {**network, "epochs": 300},
    }
    sizes = {"width": 0, "probes": 0, "memory": 0, "disk": 0}
    members = {name: {"settings": settings[name], **sizes} for name in settings}
    members["tiny"]["pearson"] = members["long"]["pearson"] = 0.8
    monkeypatch.setattr(planning, "PORTFOLIO", Path("portfolio.json").absolute())

    def write(*steps):
        order = [(name, 0, place) for name, place in steps]
        planning.PORTFOLIO.write_text(json.dumps({"members": members, "order": order}))

    write(("lexical", 0), ("tiny", 0))
    return write


def test_a_plan_trains_nothing_and_a_short_limit_names_one_that_would_do(offer, cli):
    command = ["auto", "--input", "train.csv", "--plan", "--time-limit"]
    out = cli(*command, "1h").out
    assert "lexical, fold 0" in out and "tiny, fold 0" in out and "In all" in out
    shortest = cli(*command, "2s", ok=False).err.split("--time-limit ")[1].split()[0]
    assert "fold 0" in cli(*command, shortest).out
    assert not Path("models").exists()


@pytest.mark.parametrize(("limit", "workers"), [("50m", 1), ("70m", 2)])
def test_the_cores_join_where_only_that_fits_a_stronger_member(
    limit, workers, offer, cli, monkeypatch
):
    def seconds(estimates, step):
        return 3600 / estimates.machine.threads if step.member.name == "tiny" else 1

    monkeypatch.setattr(Estimates, "step", seconds)
    monkeypatch.setattr(timing, "free_memory", lambda: 2**34)
    out = cli("auto", "--input", "train.csv", "--plan", "--threads", 2, "--time-limit", limit).out
    assert f"{workers} worker(s)" in out and "tiny, fold 0" in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--on kaggle", "--owner"),
        ("--on kaggle --owner ada", "competition's own data"),
        ("--folds 11", "fold 0 holds out one anchor"),
        ("--config absent.toml", "neither a file nor a preset"),
        ("--name ../up", "cannot name"),
        ("--test train.csv --name mine", "submissions/mine.csv exists"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(flags, message, offer, cli):
    Path("submissions").mkdir()
    Path("submissions/mine.csv").write_text("my own notes")
    command = ["auto", "--input", "train.csv", "--time-limit", "1h", *flags.split()]
    assert message in cli(*command, ok=False).err
    assert not Path("models").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("forked_workers")
@pytest.mark.sweep
def test_it_passes_over_what_fails_and_a_longer_portfolio_adds_to_its_work(offer, capsys):
    offer(("absent", 0), ("tiny", 0), ("diverging", 0), ("diverging", 1))
    assert auto("1h", input="train.csv", precision="fp32") == "auto"
    out, err = capsys.readouterr()
    assert "absent, fold 0 failed" in err and "diverging, fold 0 failed" in err
    assert "on CPU" in out.split("Device:")[1]
    assert "Passed over: absent (no backbone); diverging (failed)." in out
    rows = read_oof("auto")
    score = f"{rows.score.corr(rows.prediction):.4f}"
    assert f"so far: {score}" in out and f"on the {len(rows)} held-out rows of fold 0" in out
    assert "Stack: auto" in Path("report.html").read_text("utf-8")

    first = Path("models/auto-tiny/fold0/fold.json").stat().st_mtime_ns
    offer(("tiny", 0), ("tiny", "full"))
    auto("2h", input="train.csv", precision="fp32")
    assert Path("models/auto-tiny/fold0/fold.json").stat().st_mtime_ns == first
    assert Stack.named("auto").member("auto-tiny").usable_folds() == [0, "full"]
    expected = Matcher.load("auto").predict(pd.read_csv("test.csv")).tolist()
    assert pd.read_csv("submissions/auto.csv").score.tolist() == pytest.approx(expected, abs=1e-6)
    with pytest.raises(PhraseMatchError, match="begun with other data"):
        auto("1h", input=PAIRS[1:])


@pytest.mark.slow
@pytest.mark.usefixtures("forked_workers")
def test_a_step_that_is_slower_than_expected_is_stopped_and_saved(offer, monkeypatch, capsys):
    """The clock jumps to just before the reserve once there is a stack, and training has begun."""
    offer(("lexical", 0), ("slow", 0))
    monkeypatch.setattr(Estimates, "step", lambda *_: 10.0)
    monkeypatch.setattr(Estimates, "stacking", lambda *_: 100.0)
    monkeypatch.setattr(scheduler, "LINE_SECONDS", 0.2)
    left, begun = scheduler.Scheduler.left, []

    def jumping(self):
        if self.score and Path("models/auto-slow/fold0.checkpoint").exists():
            begun.append(time.monotonic())
        return 200.0 if begun else left(self)

    monkeypatch.setattr(scheduler.Scheduler, "left", jumping)
    auto("1h", input="train.csv")
    assert "slow, fold 0 is stopped for lack of time" in capsys.readouterr().out
    assert list_runs().set_index("name").notes["auto-slow"] == "fold 0 unfinished: interrupted"
    assert len(pd.read_csv("submissions/auto.csv")) == 9


def test_a_worse_stack_does_not_replace_the_last_but_gives_it_its_further_models():
    options = {"config": "lexical", "input": PAIRS}
    train(0, name="a", **options)
    assert restack(["a"], "auto")
    before = read_oof("auto")
    train("full", name="a", **options)
    edit_oof(
        "a",
        lambda rows: rows.assign(
            prediction=rows.prediction.to_numpy()[::-1] / 2 + rows.prediction / 2
        ),
    )
    assert not restack(["a"], "auto")
    assert read_oof("auto").equals(before)
    assert Stack.named("auto").member("a").usable_folds() == [0, "full"]
    edit_oof("a", lambda rows: rows.assign(prediction=rows.score))
    assert restack(["a"], "auto") and not read_oof("auto").equals(before)


@pytest.mark.slow
@pytest.mark.sweep
def test_on_the_user_s_own_table_which_is_edited_while_it_runs(
    offer, backbone, monkeypatch, capsys, forget_parts
):
    """With their columns, scale, groups and settings, and a head of their own."""
    pairs = tiny.pairs(40).drop(columns="context")
    table = pairs.assign(score=4 * pairs.score, topic=pairs.anchor.rank(method="dense") % 20)
    table = table.rename(columns={"id": "key", "anchor": "left", "score": "stars"})
    table.to_csv("train.csv", index=False)
    table[:9].drop(columns=["stars", "topic"]).to_csv("test.csv", index=False)
    shutil.copy(Path(__file__).parents[2] / "examples/multi_sample_dropout.py", "auto_head.py")
    settings = f'backbone = "{backbone()}"\nhead = "auto_head.MultiSampleDropout"\n'
    settings += "batch_tokens = 96\nlearning_rate = 3e-3\nhead_learning_rate = 3e-3\nawp = 0\n"
    Path("best.toml").write_text(settings + "epochs = 3")
    offer(("lexical", 0))
    start, seen = scheduler.Scheduler._start, []

    def meddling(self, step, *rest):
        seen.append((str(step), Path("submissions/auto.csv").exists()))
        table.assign(stars=4 - table.stars).to_csv("train.csv", index=False)
        if len(seen) == 2:
            self.order = self.order[:2]  # the other folds would show no more
            with pytest.raises(PhraseMatchError, match="auto"):
                remove("auto-lexical")
        start(self, step, *rest)

    monkeypatch.setattr(scheduler.Scheduler, "_start", meddling)
    options = {"input": "train.csv", "config": "best.toml", "threads": 1, "precision": "fp32"}
    options |= {"columns": "id=key,anchor=left,score=stars", "scale": 4, "group": "topic"}
    auto("1h", **options)
    assert "Passed over: none" in capsys.readouterr().out
    assert seen == [("lexical, fold 0", False), ("config-best, fold 0", True)]
    for name in ("auto", "auto-lexical", "auto-config-best"):
        rows = read_oof(name).merge(pairs.assign(topic=table.topic), on="id")
        assert rows.score_x.equals(rows.score_y)
        assert len(rows) == table.topic.isin(rows.topic).sum()
    expected = Matcher.load("auto").predict_table("test.csv")
    assert list(expected) == ["key", "score"] and expected.score.max() > 2
    submitted = pd.read_csv("submissions/auto.csv", dtype={"key": str})
    pd.testing.assert_frame_equal(submitted, expected, atol=1e-5, check_dtype=False)

    table.to_csv("train.csv", index=False)
    Path("best.toml").write_text(settings + "epochs = 5")
    with pytest.raises(PhraseMatchError, match="other settings:\n  epochs: was 3, now 5"):
        auto("1h", **options)


@pytest.mark.slow
@pytest.mark.usefixtures("forked_workers")
@pytest.mark.sweep
def test_the_original_weights_get_the_time_if_they_win_a_short_fold(
    offer, backbone, monkeypatch, capsys
):
    """The copy's stand-in has lost its words, so it can learn only from their overlap."""
    shutil.copytree(backbone(), "copy")
    weights = load_file("copy/model.safetensors")
    weights["bert.embeddings.word_embeddings.weight"].zero_()
    save_file(weights, "copy/model.safetensors", {"format": "pt"})
    offer(("trial", 0), ("long", 0))
    monkeypatch.setattr(contest, "TRIAL_MEMBER", "trial")
    monkeypatch.setattr(contest, "ORIGINAL", backbone())
    monkeypatch.setattr(Estimates, "step", lambda _, step: 99 if "long" in str(step) else 9)
    auto("1h", input="train.csv", precision="fp32")
    assert f"{backbone()} gets the time" in capsys.readouterr().out
    runs = {run.name: run.manifest().config.backbone for run in Run.all()}
    assert runs == {
        "auto-trial": "./copy",
        "auto-trial-original": backbone(),
        "auto-long-original": backbone(),
    }


@pytest.mark.usefixtures("forked_workers")
def test_on_kaggle_a_network_takes_half_the_space_and_keeps_no_checkpoint(offer, monkeypatch):
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Batch")
    monkeypatch.setattr("phrasematch.training.trainer.save_checkpoint", None)
    offer(("tiny", 0))
    auto("1h", input="train.csv", precision="fp32")
    weights = load_file("models/auto-tiny/fold0/model.safetensors")
    assert {weight.dtype for weight in weights.values()} == {torch.float16}
    rows = read_oof("auto-tiny")
    predicted = Matcher.load("auto-tiny").predict(rows)
    assert predicted.tolist() == pytest.approx(rows.prediction, abs=1e-6)
    assert len(pd.read_csv("submission.csv")) == 9
