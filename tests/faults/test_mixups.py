"""Files that belong together are tied together, so no score is reported that no model earned."""

import builtins
import json
import shutil
import sys
import tracemalloc
from pathlib import Path

import huggingface_hub
import pytest
import torch
from batching import trainer_of
from editing import edit_json
from huggingface_hub.utils import filter_repo_objects

from phrasematch import PhraseMatchError, list_runs
from phrasematch.data.groups import Group
from phrasematch.errors import suggestion
from phrasematch.model import hub, trees
from phrasematch.stacking import fit
from phrasematch.training.fold import NetworkFold
from phrasematch.training.trainer import Files


def cut_short(file, size=None):
    content = Path(file).read_bytes()
    Path(file).write_bytes(content[: size or content.rindex(b"\n", 0, -1) + 1])


@pytest.fixture
def again(stacked, backbone):
    """The command that trained `bert`."""
    settings = json.loads(Path("models/bert/run.json").read_text())["settings"]
    Path("bert.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))
    return ["train", "--config", "bert.toml", "--fold", 0, "--device", "cpu", "--precision", "fp32"]


@pytest.mark.slow
@pytest.mark.parametrize("untied", [False, True])
@pytest.mark.parametrize(
    "damage",
    [
        lambda: shutil.copyfile("oof/roberta/fold0.csv", "oof/bert/fold0.csv"),
        lambda: shutil.copyfile("oof/bert/fold1.csv", "oof/bert/fold0.csv"),
    ],
)
def test_another_run_s_predictions_are_refused_by_every_reader(damage, untied, again, cli):
    if untied:
        edit_json(
            "models/bert/fold0/fold.json", lambda r: [r["result"].pop(k) for k in ("run", "rows")]
        )
    expected = Path("oof/bert/fold0.csv").read_text()
    damage()
    assert "not what the model predicted" in cli("runs").err
    for command in (again, ["report", "bert"], ["stack", "bert", "--name", "x"]):
        assert "not what the model predicted" in cli(*command, ok=False).err
    Path("oof/bert/fold0.csv").unlink()
    cli(*again)
    assert Path("oof/bert/fold0.csv").read_text() == expected


@pytest.mark.slow
def test_a_lost_row_and_a_stack_s_foreign_file_are_refused(stacked):
    shutil.copyfile("oof/bert/fold0.csv", "oof/stack/fold0.csv")
    cut_short("oof/bert/fold0.csv")
    assert list_runs().name.tolist() == ["roberta"]


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["roberta/fold0", "bert/fold1"])
def test_a_fold_from_elsewhere_is_refused(origin, again, cli):
    shutil.rmtree("models/bert/fold0")
    shutil.copytree(f"models/{origin}", "models/bert/fold0")
    for command in (again, ["predict", "bert"]):
        assert "copied from another run or fold" in cli(*command, ok=False).err


@pytest.mark.slow
def test_cut_weights_are_neither_finished_nor_stacked(again, cli):
    cut_short("models/bert/fold0/model.safetensors", 1000)
    for command in (again, ["stack", "bert", "--name", "x"]):
        assert "model.safetensors was cut short" in cli(*command, ok=False).err
    assert not Path("models/x").exists()


@pytest.mark.slow
def test_a_member_that_is_retrained_meanwhile_is_not_stacked(again, cli, monkeypatch):
    def retraining(*arguments, fit_stack=fit._fit):
        cli(*again, "--overwrite")
        return fit_stack(*arguments)

    monkeypatch.setattr(fit, "_fit", retraining)
    assert "while it was being stacked" in cli("stack", "bert", "--name", "x", ok=False).err


@pytest.mark.slow
def test_a_killed_overwrite_does_not_cancel_the_next(again, cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(NetworkFold, "train", interrupt)
        cli(*again, "--overwrite", ok=False)
    cli(*again)
    assert not list(Path("models/bert").glob(".over*"))
    assert "skipped" not in cli(*again, "--overwrite").out


def test_a_checkpoint_with_one_wrong_bit_is_refused(scorer):
    files = Files(Path("checkpoint"))
    trainer_of(*scorer(epochs=1)).fit("test", files)
    trainer_of(*scorer(epochs=1)).fit("test", files)
    content = bytearray(files.checkpoint.read_bytes())
    content[-100] ^= 1
    files.checkpoint.write_bytes(content)
    with pytest.raises(PhraseMatchError, match="bytes are damaged"):
        trainer_of(*scorer(epochs=1)).fit("test", files)


def test_a_full_model_alone_predicts_without_a_warning(cli, training):
    cli(*training, "--fold", "full", "--epochs", 1)
    assert "missing" not in cli("predict", "run", "--input", "input/train.csv").err


def test_a_very_long_word_is_held_once(scorer):
    tokenizer = scorer()[0].tokenizer
    tracemalloc.start()
    tokenizer([Group("a", "", ["x" * 20_000], 0)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000**2 / 10


def test_only_a_close_name_is_suggested():
    assert "--epochs" in suggestion("--epoch", ["--epochs", "--seed"])
    assert not suggestion("--speed-up", ["--seed", "--keep"]) + suggestion("--gpu", ["--fgm"])


def test_lightgbm_without_openmp_names_it(monkeypatch):
    def importing(name, *rest, real_import=builtins.__import__, **named):
        if name == "lightgbm":
            raise OSError("libgomp.so.1: cannot open shared object file")
        return real_import(name, *rest, **named)

    monkeypatch.setattr(builtins, "__import__", importing)
    for platform, library in (("linux", "libgomp1"), ("darwin", "libomp")):
        with (
            monkeypatch.context() as patch,
            pytest.raises(PhraseMatchError, match=f"install {library}"),
        ):
            patch.setattr(sys, "platform", platform)
            trees.grow({}, None)


def test_a_download_takes_only_the_weights_that_are_loaded(monkeypatch):
    files = ["config.json", "pytorch_model.bin", "pytorch_model.generator.bin", "tf_model.h5"]

    def download(_, allow_patterns, **__):
        for name in filter_repo_objects(files, allow_patterns=allow_patterns):
            Path(name).touch()
        return "."

    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert (
        sorted(path.name for path in hub.backbone_folder("some/generator").iterdir()) == files[:2]
    )


def test_an_older_sentence_transformers_folder_loads(backbone, scorer):
    shutil.copytree(backbone(), "old/0_Transformer")
    Path("old/config.json").write_text('{"__version__": "0.4.1"}')
    model, config = scorer()
    found = type(model).pretrained(config.model_copy(update={"backbone": "old"}))
    torch.testing.assert_close(
        found.network.backbone.state_dict(), model.network.backbone.state_dict()
    )
