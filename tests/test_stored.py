"""What releases stored, made from the bundled sample. No file in stored/ is written again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from phrasematch import Matcher, PhraseMatchError, config, read_oof
from phrasematch.data.sources import SAMPLE
from phrasematch.kaggle.bundle import check_replaceable
from phrasematch.model import hub
from phrasematch.runtime import hardware
from phrasematch.store.studies import StudyFolder
from phrasematch.training.defaults import resolve

pytestmark = pytest.mark.slow

STORED = Path(__file__).parent / "stored"
ADDED_LATER = ("wording_clues", "attention_links", "order_free", "row_length")


def as_format_1(record):
    content = json.loads(record.read_text())
    for name in ADDED_LATER:
        assert not content["settings"].pop(name)
    assert content["settings"].pop("separators")
    del content["teaching"], content["checksum"]
    record.write_text(json.dumps({**content, "format": 1}))


@pytest.fixture
def earlier(cli, monkeypatch):
    """Run a command with the presets of an earlier format."""

    def run(*arguments, version=1):
        with monkeypatch.context() as patch:
            patch.setattr(config, "PRESET_FOLDER", config.FORMER_PRESETS[version])
            cli(*arguments)

    return run


@pytest.mark.parametrize(
    "name",
    [
        "model-1",
        "model-2",
        "model-3",
        "model-3-trees",
        "model-4",
        "stack-1",
        "stack-2",
        "export-1",
        "export-2",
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


def test_a_stored_checkpoint_resumes_to_the_model_that_it_would_have_become(cli, stored_settings):
    shutil.copytree(STORED / "checkpoint-1", "models/old")
    assert "resuming after" in cli("train", "--fold", 0, "--name", "old", *stored_settings).out
    rows = pd.read_csv(STORED / "export-1.csv")  # of the same run, unbroken
    np.testing.assert_allclose(Matcher.load("old").predict(rows), rows.prediction, atol=0.02)


def test_a_stored_checkpoint_of_shared_rows_resumes_in_the_same_batches(cli, stored_settings):
    shutil.copytree(STORED / "checkpoint-1-rows", "models/old")
    out = cli("train", "--fold", 0, "--name", "old", "--config", STORED / "config-3.toml").out
    rows = pd.read_csv(STORED / "model-4.csv")  # of the same run, unbroken
    assert "resuming after" in out
    np.testing.assert_allclose(Matcher.load("old").predict(rows), rows.prediction, atol=0.005)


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


def test_a_model_of_format_1_can_teach(cli):
    shutil.copytree(STORED / "model-1", "models/old")
    cli("distill", "old", "--fold", 0, "--student", "pruned", "--epochs", 1, "--made-pairs", 0)
    assert Path("oof/old-student/fold0.csv").exists()


def test_a_run_goes_on_with_the_preset_that_it_began_with(cli, earlier, training):
    record = Path("models/run/run.json")
    earlier(*training)
    as_format_1(record)
    before = record.read_text()
    assert "earlier preset" in cli(*training, "--fold", 1).out
    cli(*training, "--fold", 1, "--overwrite")
    assert record.read_text() == before and Path("models/run/fold0").exists()
    assert not json.loads(Path("models/run/fold1/fold.json").read_text())["wording_clues"]
    assert "other settings" in cli(*training, "--wording-clues", ok=False).err

    cli(*training, "--fold", "all", "--overwrite")  # nothing of the earlier run remains
    assert json.loads(record.read_text())["settings"]["wording_clues"]


@pytest.mark.parametrize(
    ("command", "folder"), [("train --fold", "models"), ("tune --trials", "studies")]
)
def test_work_that_a_gpu_began_by_default_goes_on_under_its_name(
    command, folder, cli, earlier, training, backbone, monkeypatch
):
    tiny = Path(backbone("deberta-v3"))
    monkeypatch.setattr(hub, "_download", lambda name: tiny)
    monkeypatch.setattr(hardware, "gpu_gigabytes", lambda device: 16)
    flags = ["--epochs", 1, "--device", "cpu", *command.split()[1:]]
    earlier(command.split()[0], "--config", "deberta-v3-large", *flags, 1, version=2)
    assert "earlier preset" in cli(command.split()[0], *flags, 2).out
    assert [path.name for path in Path(folder).glob("[!.]*")] == ["deberta-v3-large"]

    shutil.rmtree(folder)
    cli(command.split()[0], *flags, 1)
    assert [path.name for path in Path(folder).glob("[!.]*")] == ["best"]


def test_a_run_and_its_student_of_format_2_keep_their_separators(cli, earlier, training):
    student = [
        "distill",
        "run",
        *training[1:],
        "--name",
        "student",
        "--made-pairs",
        0,
        "--epochs",
        1,
    ]
    earlier(*training, "--fold", "all", "--folds", 2, "--epochs", 1, version=2)
    earlier(*student, version=2)
    assert "earlier preset" in cli(*student, "--fold", 1).out
    cli(*student, "--name", "new")
    cli(*student, "--name", "matched", "--hidden-weight", 0.1)
    records = {
        n: f"models/{n}/fold{k}/fold.json" for n, k in (("student", 1), ("new", 0), ("matched", 0))
    }
    found = {
        name: json.loads(Path(file).read_text())["separators"] for name, file in records.items()
    }
    assert found == {"student": True, "new": False, "matched": True}
    cli(
        "train",
        "--start-from",
        "run",
        *training[1:],
        "--config",
        "minilm-l6",
        "--folds",
        2,
        "--name",
        "on",
    )


def test_a_study_goes_on_with_the_preset_that_it_began_with(cli, earlier, training):
    tuning = ["tune", *training[1:], "--trials"]
    earlier(*tuning, 1)
    assert "earlier preset" in cli(*tuning, 2).out
    assert not resolve("studies/run/best.toml", {})[0].wording_clues


def test_a_config_file_of_format_1_keeps_its_meaning():
    Path("mine.toml").write_text("epochs = 2\n")
    old, new = (
        resolve(file, {"device": "cpu"})[0] for file in (STORED / "config-1.toml", "mine.toml")
    )
    assert (old.learning_rate, old.wording_clues) == (3e-4, False)
    assert (new.learning_rate, new.wording_clues) == (
        resolve("minilm-l6", {})[0].learning_rate,
        True,
    )
