import json
import shutil
from pathlib import Path

import pytest

from phrasematch import PhraseMatchError, config, list_presets
from phrasematch.config import Config, preset_names, read_settings
from phrasematch.model import hub
from phrasematch.training.defaults import preset_for_backbone, preset_for_memory, resolve


@pytest.mark.parametrize(
    "preset", sorted(set(preset_names()) - {"best", "cpu-best", "lexical", "frozen"})
)
def test_a_preset_names_its_run_and_is_found_by_its_backbone(preset):
    settings, name, _ = resolve(preset, {})
    assert name == preset
    assert resolve(None, {"backbone": settings.backbone})[:2] == (settings, name)


@pytest.mark.parametrize(
    ("size", "other"), [("small", "cpu-best"), ("large", "nli-deberta-v3-large")]
)
def test_a_deberta_that_does_not_download_names_a_preset_that_does(size, other, monkeypatch):
    def refuse(name):
        raise PhraseMatchError("the hub did not give it.")

    monkeypatch.setattr(hub, "_download", refuse)
    with pytest.raises(PhraseMatchError, match=f"`--config {other}`"):
        hub.backbone_folder(read_settings(f"deberta-v3-{size}")["backbone"])


def test_best_is_the_preset_with_the_highest_score():
    assert list_presets().set_index("name").pearson.idxmax() == "best"


def test_a_cpu_gets_minilm():
    assert resolve(None, {"device": "cpu"}) == resolve("minilm-l6", {"device": "cpu"})


def test_a_flag_beats_the_file_which_beats_the_default():
    text = 'backbone = "microsoft/deberta-v3-large"\r\nEpochs = 2\r\nhead-learning-rate = 0.5\r\n'
    Path("my try.toml").write_text(text, encoding="utf-16", newline="")
    config, name, _ = resolve("my try.toml", {"epochs": 3})
    assert (config.epochs, config.head_learning_rate, name) == (3, 0.5, "my-try")
    assert config.learning_rate == read_settings("deberta-v3-large")["learning_rate"]


def test_neighbours_accumulates_unless_the_batch_is_stated():
    assert resolve("minilm-l6", {"layout": "neighbours"})[0].accumulation == 8
    assert resolve("minilm-l6", {"layout": "neighbours", "batch_tokens": 9000})[0].accumulation == 1


def test_a_gpu_gets_the_deberta_that_fits():
    sizes = [preset_for_memory(gigabytes) for gigabytes in (4, 6, 8, 14.6, 80)]
    assert sizes == ["minilm-l6", *["deberta-v3-base"] * 2, *["deberta-v3-large"] * 2]


@pytest.mark.parametrize(
    ("family", "width", "preset"),
    [
        ("deberta-v2", 1536, "deberta-v3-large"),
        ("electra", 768, "electra-base"),
        ("never-heard-of", 1024, "roberta-large"),
        ("bert", 384, "minilm-l12"),
    ],
)
def test_a_backbone_gets_the_settings_of_its_family_and_size(family, width, preset):
    Path("config.json").write_text(json.dumps({"model_type": family, "hidden_size": width}))
    assert preset_for_backbone(".") == preset


def test_a_backbone_that_borrows_a_preset_does_not_get_its_awp():
    shape = {"model_type": "bert", "hidden_size": 384, "num_hidden_layers": 6}
    Path("config.json").write_text(json.dumps(shape))
    own = resolve(None, {"backbone": read_settings("minilm-l6")["backbone"]})[0]
    borrowed = resolve(None, {"backbone": "."})[0]
    assert own.awp > 0
    assert (borrowed.awp, borrowed.learning_rate) == (0, own.learning_rate)
    assert resolve(None, {"backbone": ".", "awp": 0.01})[0].awp == 0.01


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('epoch = 3\nloss = "l1"', r"(?s)loss is 'l1'.*Did you mean epochs"),
        ("epochs = 2\nloss: bce", "line 2"),
        ("learning_rate = nan", "learning_rate"),
        ("format = 99", "Upgrade"),
    ],
)
def test_a_bad_file_reports_every_problem(content, message):
    Path("bad.toml").write_text(content)
    with pytest.raises(PhraseMatchError, match=message):
        read_settings("bad.toml")


def test_a_pasted_file_with_capitals_reads_as_the_clean_one():
    Path("mine.toml").write_text('```toml\nloss = "BCE"\nbackbone = "My/Model"\n```\n')
    assert read_settings("mine.toml") == {"loss": "bce", "backbone": "My/Model"}


@pytest.mark.parametrize("preset", preset_names())
def test_a_preset_states_only_how_it_differs(preset):
    stated = read_settings(preset)
    stated.pop("backbone", None)
    assert all(value != getattr(Config(), name) for name, value in stated.items())


@pytest.mark.slow
@pytest.mark.parametrize("command", [["train", "--fold"], ["tune", "--trials"]])
def test_work_goes_on_when_its_preset_changes_but_not_when_its_flags_do(
    command, cli, backbone, monkeypatch
):
    monkeypatch.setattr(config, "PRESET_FOLDER", shutil.copytree(config.PRESET_FOLDER, Path("p")))
    flags = ["--backbone", backbone(), "--name", "mine", "--epochs", 1]
    cli(*command, 1, *flags, "--warmup", 0.2)
    Path("p/minilm-l6.toml").write_text(Path("p/minilm-l6.toml").read_text() + "clip = 2.0\n")
    assert "began with: clip = 1.0." in cli(*command, 2, *flags, "--warmup", 0.2).out
    assert "warmup: was 0.2" in cli(*command, 2, *flags, ok=False).err
