import itertools
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import tiny
import torch
from editing import edit_json
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import phrasematch
from phrasematch import Matcher, PhraseMatchError, train
from phrasematch.config import Config
from phrasematch.training.probes import part_probes


def oof(run="run", fold=0):
    return pd.read_csv(f"oof/{run}/fold{fold}.csv", dtype={"id": str})


def metrics(kind):
    entries = map(json.loads, Path("models/run/fold0.metrics.jsonl").read_text().splitlines())
    return pd.DataFrame([entry for entry in entries if entry["kind"] == kind])


@pytest.mark.slow
def test_all_folds_predict_each_row_once_and_the_full_model_joins_them(cli, training):
    training += ["--epochs", 1]
    out = cli(*training, "--fold", "all", "--folds", 3).out
    rows = pd.concat([oof(fold=fold) for fold in range(3)])
    assert list(rows) == ["id", "anchor", "target", "context", "score", "fold", "prediction"]
    assert sorted(rows.id) == sorted(tiny.pairs().id)
    assert rows.groupby("anchor").fold.nunique().max() == 1
    assert f"all folds: Pearson {rows.score.corr(rows.prediction):.4f}" in out

    folds = Matcher.load("run").predict(rows)
    assert "no held-out score" in cli(*training, "--fold", "full", "--folds", 3).out
    assert len(list(Path("oof/run").iterdir())) == 3
    joined = Matcher.load("run").predict(rows)
    [listed] = phrasematch.list_runs().to_dict("records")
    assert listed["folds"] == [0, 1, 2, "full"] and listed["complete"]
    for fold in range(3):
        shutil.rmtree(f"models/run/fold{fold}")
    full = Matcher.load("run").predict(rows)
    assert joined.tolist() == pytest.approx(((3 * folds + full) / 4).tolist())


@pytest.mark.slow
def test_held_out_labels_and_row_order_do_not_reach_the_model(cli, training):
    pairs = tiny.pairs()
    pairs["fold"] = pd.factorize(pairs.anchor)[0] % 2
    pairs.to_csv("folds.csv")
    cli(*training, "--folds-file", "folds.csv")
    assert set(oof().anchor) == set(pairs.anchor[pairs.fold == 0])

    pairs.loc[pairs.fold == 0, "score"] = 1 - pairs.score
    pairs.sample(frac=1, random_state=0).to_csv("flipped.csv")
    cli(*training, "--folds-file", "folds.csv", "--input", "flipped.csv", "--name", "flipped")
    assert oof("flipped").sort_values("id").prediction.tolist() == oof().prediction.tolist()


OTHER_SETTINGS = (
    "--max-length=24 --max-targets=3 --no-overlap-marks --small-groups=0.5 "
    "--orders=2 --batch-tokens=200 --accumulation=2 --learning-rate=1e-3 --layer-decay=0.5 "
    "--head-learning-rate=1e-3 --weight-decay=0.5 --warmup=0.5 --schedule=cosine --loss=bce "
    "--loss=mse --clip=0.001 --dropout=0 --attention-dropout=0.2 --no-freeze-embeddings "
    "--awp=0.01 --fgm=0.1 --ema=0.9 --order-free --separators --row-length=24"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes", ["--seed=1", pytest.param(OTHER_SETTINGS, marks=pytest.mark.sweep, id="the rest")]
)
def test_each_setting_changes_the_model_and_none_the_folds(changes, cli, training):
    base = [*training, "--epochs", 1]
    cli(*base)
    for change in changes.split():
        cli(*base, change, "--name", "changed", "--overwrite")
        assert oof("changed").id.equals(oof().id), change
        assert not oof("changed").prediction.equals(oof().prediction), change


def test_the_schedule_spans_the_optimizer_steps_under_accumulation(cli, training):
    cli(*training, "--accumulation", 3, "--warmup", 0)
    rates = metrics("step").learning_rate.tolist()
    assert rates == pytest.approx([3e-3 * (1 - step / len(rates)) for step in range(len(rates))])
    assert metrics("epoch").step.tolist()[-1] == len(rates)


@pytest.mark.slow
def test_the_last_epoch_is_reported_unless_the_best_is_asked_for_and_labelled(cli, training):
    pairs = tiny.pairs()
    pairs["fold"] = pd.factorize(pairs.anchor)[0] % 2
    pairs.loc[pairs.fold == 0, "score"] = 1 - pairs.score  # so that learning hurts
    pairs.to_csv("input/train.csv")
    command = [*training, "--folds-file", "input/train.csv", "--epochs", 6, "--orders", 1]

    assert "optimistic" not in cli(*command).out
    curve = metrics("epoch").pearson.tolist()
    assert oof().score.corr(oof().prediction) == pytest.approx(curve[-1], abs=1e-4)
    assert "optimistic" in cli(*command, "--keep", "best", "--overwrite").out
    assert oof().score.corr(oof().prediction) == pytest.approx(max(curve), abs=1e-4)
    assert max(curve) > curve[-1] + 0.01
    assert "epoch picked" in cli("runs").out


def test_a_finished_fold_is_skipped_and_its_lost_predictions_come_back(cli, training):
    cli(*training)
    weights, before = Path("models/run/fold0/model.safetensors"), oof()
    written = weights.stat().st_mtime_ns
    shutil.rmtree("oof")
    tiny.pairs().to_csv("input/train.csv", sep=";", encoding="utf-16", index=False)
    assert "skipped" in cli(*training, "--gradient-checkpointing").out
    assert weights.stat().st_mtime_ns == written
    pd.testing.assert_frame_equal(oof(), before)


@pytest.mark.slow
def test_other_settings_or_data_are_refused_until_overwritten(cli, training):
    cli(*training)
    cli(*training, "--fold", 1)
    assert "epochs: was 2, now 1" in cli(*training, "--fold", 2, "--epochs", 1, ok=False).err
    tiny.pairs()[1:].to_csv("other.csv")
    assert "data: was train.csv" in cli(*training, "--input", "other.csv", ok=False).err
    Path("titles.csv").write_text("code,title\nF16,pipes\n")
    assert "CPC titles" in cli(*training, "--cpc-titles", "titles.csv", ok=False).err

    cli(*training, "--config", "minilm-l6", "--backbone", "./typo", "--overwrite", ok=False)
    assert "skipped" not in cli(*training, "--overwrite").out
    assert Path("models/run/fold1").exists(), "the same recipe keeps the other folds"
    cli(*training, "--epochs", 1, "--overwrite")
    assert not Path("models/run/fold1").exists() and not Path("oof/run/fold1.csv").exists()

    shutil.rmtree("models")
    assert "earlier run" in cli(*training, ok=False).err


def test_a_folder_that_is_not_a_run_is_never_touched(cli, training, backbone):
    shutil.copytree(backbone(), "models/run")
    assert "is not a run" in cli(*training, "--overwrite", ok=False).err
    assert Path("models/run/vocab.txt").exists()


def test_divergence_stops_and_leaves_the_name_free(cli, training):
    assert "not finite" in cli(*training, "--learning-rate", 1e30, ok=False).err
    assert not Path("models/run/fold0").exists()
    cli(*training)


def test_a_collapsed_fold_is_named_wherever_it_is_used(cli, training):
    ruinous = ["--learning-rate", 1, "--head-learning-rate", 100, "--warmup", 0]
    assert "collapsed" in cli(*training, *ruinous).err
    assert "fold 0 collapsed" in cli("runs").out
    assert "collapsed" in cli("predict", "run", "--input", "input/train.csv").err


def test_other_people_s_pairs_train_from_python(backbone, capsys):
    rows = [(f"The {n} pumps leak.", f"Fuel, {n} litres of it, drains.", n / 19) for n in range(20)]
    pairs = pd.DataFrame([*rows, (*rows[0][:2], 0.5)], columns=["Anchor", "Target", "Score"])
    pairs.to_excel("mine.xlsx", index=False)
    name = phrasematch.train("all", input="mine.xlsx", backbone=backbone(), epochs=1, folds=2)
    found = pd.concat([oof(name, fold) for fold in range(2)]).set_index("id")
    assert "all folds: Pearson" in capsys.readouterr().out
    assert name == "bert" and len(found) == 21
    assert found.prediction["0"] == found.prediction["20"]


def test_a_user_s_titles_travel_with_the_model(cli, training):
    Path("titles.csv").write_text("code,title\nF16,fuel\nA61,fuel\nH04,roof\n")
    cli(*training, "--cpc-titles", "titles.csv")
    Path("titles.csv").unlink()
    matcher = Matcher.load("run")
    first, same, other = (
        matcher.score("tap", ["valve"], code)[0] for code in ("F16", "A61", "H04")
    )
    assert first == same != other


@pytest.mark.slow
def test_one_s_own_loss_trains_and_callbacks_get_the_metrics(cli, training):
    cli(*training, "--epochs", 1, "--loss", "mse")
    settings, seen = json.loads(Path("models/run/run.json").read_text())["settings"], []
    options = {"config": settings, "device": "cpu", "precision": "fp32"}

    def squared(scores, labels):
        return (scores - labels) ** 2

    train(0, name="own", loss=squared, callbacks=[seen.append], **options)
    train(0, name="other", loss=torch.nn.L1Loss(reduction="none"), **options)
    assert oof("own").prediction.equals(oof().prediction)
    assert not oof("other").prediction.equals(oof().prediction)
    lines = Path("models/own/fold0.metrics.jsonl").read_text().splitlines()
    assert seen == [{**json.loads(line), "fold": 0} for line in lines]
    for wrong, message in [
        ({"name": "own"}, "loss: was .*squared, now mse"),
        ({"callbacks": [3]}, "a list of functions"),
        ({"callbacks": [print], "workers": 2}, "in one process"),
    ]:
        with pytest.raises(PhraseMatchError, match=message):
            train(0, **options, **wrong)


def test_a_loss_is_known_by_what_it_computes(backbone, capsys):
    def power(exponent):
        return lambda scores, labels: (scores - labels).abs() ** exponent

    def again(loss, **more):
        options = {"backbone": backbone(), "epochs": 1, "device": "cpu", "input": tiny.pairs(8)}
        train(0, name="own", loss=loss, **options, **more)
        return capsys.readouterr().out

    again(power(2))
    assert "skipped" in again(power(2.0))
    with pytest.raises(PhraseMatchError, match="computes other values"):
        again(power(1.9))

    def as_format_5(record):
        name = record["settings"]["loss"].partition("test_run.")[2]
        record.update(format=5, own_loss=name, own_loss_probe=record.pop("part_probes")["loss"])
        record["settings"]["loss"] = "mse"

    edit_json("models/own/run.json", as_format_5)
    assert "skipped" in again(power(2))
    with pytest.raises(PhraseMatchError, match="loss"):
        again(power(1.9))

    edit_json("models/own/run.json", lambda record: record.pop("own_loss_probe"))
    assert "skipped" in again(power(1.9)), "without a probe, only its name counts"
    again(power(1.9), overwrite=True)
    with pytest.raises(PhraseMatchError, match="computes other values"):
        again(power(2))


def test_a_loss_s_settings_count_and_its_randomness_and_state_do_not():
    def probe(loss):
        return part_probes(Config(loss=loss, device="cpu"))["loss"]

    def noisy(scores, labels):
        return (scores - labels - torch.rand_like(labels)) ** 2

    calls = itertools.count()
    wide, narrow = (torch.nn.HuberLoss(reduction="none", delta=delta) for delta in (0.3, 0.29))
    assert probe(wide) != pytest.approx(probe(narrow), rel=1e-4, abs=1e-6)
    state = torch.get_rng_state()
    assert probe(noisy) == probe(noisy) != [] and torch.get_rng_state().equal(state)
    assert probe(lambda scores, labels: next(calls) * (scores - labels) ** 2) == []


def test_tensorboard_gets_the_metrics(cli, training):
    cli(*training, "--report-to", "tensorboard")
    events = EventAccumulator("logs/run-fold0").Reload()
    lines = pd.read_json("models/run/fold0.metrics.jsonl", lines=True)
    for kind, name in (("step", "loss"), ("epoch", "pearson")):
        found = [event.value for event in events.Scalars(f"{kind}/{name}")]
        assert found == pytest.approx(lines[lines.kind == kind][name].tolist(), rel=1e-5)
