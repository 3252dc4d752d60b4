"""What releases stored, made from the bundled sample. No file in stored/ is written again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from phrasematch import Matcher, PhraseMatchError, read_oof
from phrasematch.config import read_settings
from phrasematch.data.sources import SAMPLE
from phrasematch.kaggle.bundle import check_replaceable
from phrasematch.store import catalogue
from phrasematch.store.studies import StudyFolder
from phrasematch.training.defaults import resolve
from phrasematch.training.teacher import Teacher

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    "name",
    [
        "model-1",
        "model-2",
        "model-3",
        "model-3-trees",
        "model-4",
        "model-5",
        "model-6",
        "stack-1",
        "stack-2",
        "export-1",
        "export-2",
        "export-3",
    ],
)
def test_a_stored_model_gives_the_scores_that_it_gave(name):
    rows = pd.read_csv(STORED / f"{name}.csv")
    found = Matcher.load(STORED / name).predict(rows)
    np.testing.assert_allclose(found, rows.prediction, atol=1e-5)


def test_a_stored_stack_keeps_its_out_of_fold_file(cli):
    shutil.copytree(STORED / "stack-1", "models/old")
    shutil.copytree(STORED / "stack-1-oof", "oof/old")
    expected = pd.read_csv("oof/old/fold0.csv")
    pd.testing.assert_frame_equal(read_oof("old"), expected)


@pytest.fixture
def stored_settings():
    """A stored config, which names a stored result of `pretrain` as its backbone."""
    shutil.copytree(STORED / "pretraining-1", "pretraining-1")
    return ["--config", STORED / "config-2.toml"]


@pytest.mark.slow
def test_a_stored_checkpoint_resumes_to_the_model_that_it_would_have_become(cli, stored_settings):
    shutil.copytree(STORED / "checkpoint-1", "models/old")
    assert "resuming after" in cli("train", "--fold", 0, "--name", "old", *stored_settings).out
    rows = pd.read_csv(STORED / "export-1.csv")  # of the same run, unbroken
    np.testing.assert_allclose(Matcher.load("old").predict(rows), rows.prediction, atol=0.02)


@pytest.mark.slow
def test_a_stored_checkpoint_of_shared_rows_resumes_in_the_same_batches(cli, stored_settings):
    shutil.copytree(STORED / "checkpoint-1-rows", "models/old")
    out = cli("train", "--fold", 0, "--name", "old", "--config", STORED / "config-3.toml").out
    rows = pd.read_csv(STORED / "model-4.csv")  # of the same run, unbroken
    assert "resuming after" in out
    np.testing.assert_allclose(Matcher.load("old").predict(rows), rows.prediction, atol=0.005)


@pytest.mark.slow
def test_a_stored_study_is_reported_and_goes_on(cli, stored_settings):
    shutil.copytree(STORED / "study-1", "studies/study-1")
    assert StudyFolder.named("study-1").confirmation().folds == [1]
    cli("report")
    cli("tune", "--trials", 3, "--name", "study-1", "--no-pruning", *stored_settings)
    before, after = (pd.read_csv(at / "study-1/trials.csv") for at in (STORED, Path("studies")))
    assert len(after) == 3 and after.value[:2].tolist() == before.value.tolist()
    for folder in (STORED, Path("studies")):
        best = resolve(folder / "study-1/best.toml", {})[0]
        assert best.backbone == "pretraining-1" and best.separators
    flags = ["--name", "study-1", "--no-pruning", "--seeds", 2, *stored_settings]
    assert "Confirming: trial 0" not in cli("tune", "--trials", 3, *flags).out  # it is stored


def test_a_stored_pretraining_is_known_as_finished(cli, stored_settings):
    flags = ["--output", "pretraining-1", "--backbone", "tiny", "--epochs", 1]
    assert "is kept" in cli("pretrain", "--input", SAMPLE, *flags).out


def test_a_stored_bundle_is_told_from_a_user_s_files():
    """A bundle carries the code that reads it, so a later release reads only its list of files."""
    shutil.copytree(STORED / "bundle-1", "bundle")
    files = json.loads(Path("bundle/dataset/phrasematch-bundle.json").read_text())["files"]
    Path("bundle/dataset", files["models/one/fold0/model.safetensors"][0]).touch()
    check_replaceable(Path("bundle"))
    Path("bundle/dataset/mine.safetensors").touch()
    with pytest.raises(PhraseMatchError, match="mine"):
        check_replaceable(Path("bundle"))


@pytest.mark.slow
def test_a_model_of_format_1_can_teach(cli):
    shutil.copytree(STORED / "model-1", "models/old")
    cli("distill", "old", "--fold", 0, "--student", "pruned", "--epochs", 1, "--made-pairs", 0)
    assert Path("oof/old-student/fold0.csv").exists()


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        ("model-1", "a13f56721e021fa6"),
        ("model-3-trees", "6e999664016cc85d"),
        ("model-4", "711de09b3208c646"),
        ("stack-2", "e670346bc3fdbbd0"),
    ],
)
def test_a_stored_teacher_has_the_hash_that_its_students_recorded(name, recipe):
    """The hashes are those that 0ccf0c8 gives."""
    assert Teacher(catalogue.find(STORED / name)).recipe() == recipe


@pytest.mark.slow
def test_a_stored_run_gets_a_further_fold_with_its_own_settings(cli, stored_settings):
    shutil.copytree(STORED / "checkpoint-1", "models/old")
    before = Path("models/old/run.json").read_text()
    command = ["train", "--fold", 1, "--name", "old", "--backbone", "pretraining-1", "--folds", 2]
    assert "other settings" in cli(*command, "--wording-clues", ok=False).err
    assert "keeps the settings" in cli(*command).out
    record = json.loads(Path("models/old/fold1/fold.json").read_text())
    assert record["separators"] and not record["wording_clues"]
    assert Path("models/old/run.json").read_text() == before


@pytest.mark.slow
def test_a_run_can_start_from_a_stored_one_that_has_separators(cli):
    shutil.copytree(STORED / "model-3", "models/old")
    cli("train", "--fold", 0, "--start-from", "old", "--name", "new", "--epochs", 1)
    assert json.loads(Path("models/new/fold0/fold.json").read_text())["separators"]


def test_a_config_file_keeps_the_meaning_of_its_format(stored_settings):
    Path("mine.toml").write_text("epochs = 2\n")
    first, second, today = (
        resolve(file, {"device": "cpu"})[0]
        for file in (STORED / "config-1.toml", STORED / "config-2.toml", "mine.toml")
    )
    assert (first.learning_rate, first.wording_clues, first.orders) == (3e-4, False, 4)
    assert (second.layer_decay, second.separators, second.row_length) == (0.85, True, 0)
    assert today == resolve("minilm-l6", {"device": "cpu", "epochs": 2})[0]


def test_deberta_gets_awp_and_the_loss_on_each_token_from_format_4_on():
    fourth = resolve(STORED / "config-4.toml", {})[0]
    assert (fourth.token_weight, fourth.awp, fourth.orders) == (1, 5e-4, 2)
    Path("old.toml").write_text('format = 3\nbackbone = "microsoft/deberta-v3-large"\n')
    third = resolve("old.toml", {})[0]
    assert (third.token_weight, third.awp, third.loss, third.epochs) == (0, 0, "pearson", 6)


def test_a_preset_s_backbone_brings_its_settings_from_format_5_on():
    best = read_settings("cpu-best")
    config, name, preset = resolve(None, {"backbone": best["backbone"]})
    assert (config, name, preset) == (resolve("cpu-best", {})[0], "nli-deberta-v3-base", "cpu-best")
    assert resolve(STORED / "config-5.toml", {})[0].learning_rate == best["learning_rate"]

    # A local folder of that name stands in for the hub.
    Path(best["backbone"]).mkdir(parents=True)
    shape = {"model_type": "deberta-v2", "hidden_size": 768}
    Path(best["backbone"], "config.json").write_text(json.dumps(shape))
    Path("old.toml").write_text(f'format = 4\nbackbone = "{best["backbone"]}"\n')
    fourth = resolve("old.toml", {})[0]
    assert (fourth.learning_rate, fourth.awp) == (5e-5, 0)
