"""The hub's own client, against a stand-in on the loopback."""

import json
import shutil
import socket
from pathlib import Path
from types import SimpleNamespace

import fake_hub
import pytest
from limiting import file_size_limit

from phrasematch import PhraseMatchError
from phrasematch.config import read_settings
from phrasematch.model import hub as client
from phrasematch.store import hub as downloads
from phrasematch.training import trainer

NAME = "ann/model"
FIRST, SECOND = "0" * 40, "1" * 40


@pytest.fixture
def hub(backbone, monkeypatch):
    with fake_hub.serving(monkeypatch) as server:
        server.publish(backbone())
        yield server


@pytest.fixture
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr(downloads, "time", SimpleNamespace(sleep=waited.append))
    return waited


@pytest.fixture
def interrupt(cli, monkeypatch):
    def save_and_stop(*arguments, save=trainer.save_checkpoint):
        save(*arguments)
        raise KeyboardInterrupt

    def run(*command):
        with monkeypatch.context() as patch:
            patch.setattr(trainer, "save_checkpoint", save_and_stop)
            assert "resumes" in cli(*command, "--checkpoint-seconds", 0, ok=False).err

    return run


def read(file):
    return json.loads(Path(file).read_text())


def test_a_429_is_retried_after_the_wait_that_it_asks_for(hub, waits):
    limit = {"RateLimit": '"api";r=0;t=55'}
    hub.refusals = [(429, {"Retry-After": "7"}), (429, limit), (429, {})]
    assert (client.backbone_folder(NAME) / "config.json").exists()
    assert waits == [7, 55, 4]


def test_a_lasting_429_gets_its_remedy_unless_the_cache_has_the_model(hub, waits):
    folder = client.backbone_folder(NAME)
    client._download.cache_clear()
    hub.refusals = [(429, {})] * 20
    assert client.backbone_folder(NAME) == folder and not waits
    with pytest.raises(PhraseMatchError, match=r"too many requests.*hf auth login"):
        client.backbone_folder("other/model")
    assert len(waits) == downloads.RETRIES


def test_a_gated_model_gets_its_remedy(hub, waits):
    hub.gated = True
    with pytest.raises(PhraseMatchError, match=r"is a gated model\. Ask for access.*hf auth login"):
        client.backbone_folder(NAME)
    assert not waits


def test_a_hub_that_never_answers_gets_a_remedy(hub, cli, monkeypatch):
    monkeypatch.setattr(downloads, "HUB_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
        outcome = cli("train", "--fold", 0, "--backbone", NAME, ok=False)
    assert "timed out" in outcome.err and "pass its folder to --backbone" in outcome.err


def test_a_download_that_cannot_be_written_is_not_blamed_on_the_hub(hub):
    with pytest.raises(OSError, match="too large"), file_size_limit(20_000):
        client.backbone_folder(NAME)


@pytest.mark.parametrize(
    ("presets", "other"),
    [
        ("deberta-v3-large electra-large bert-for-patents roberta-large", "nli-deberta-v3-large"),
        ("deberta-v3-base deberta-v3-small electra-base roberta-base minilm-l6", "cpu-best"),
        ("nli-deberta-v3-large", "deberta-v3-large"),
        ("cpu-best", "deberta-v3-base"),
    ],
)
def test_a_refused_preset_names_one_that_can_stand_in(presets, other, hub):
    hub.refusals = [(403, {})] * 20
    for preset in presets.split():
        with pytest.raises(PhraseMatchError, match=f"`--config {other}` can stand in"):
            client.backbone_folder(read_settings(preset)["backbone"])


@pytest.mark.slow
def test_a_run_keeps_to_the_revision_that_it_began_with(hub, backbone, training, cli, interrupt):
    def families():
        return {read(file)["model_type"] for file in Path().glob("models/run/*/config.json")}

    command = [*training, "--backbone", NAME, "--config", "minilm-l6", "--folds", 2, "--epochs", 1]
    interrupt(*command)
    hub.publish(backbone("roberta"))
    shutil.rmtree(".hub")  # as on another machine
    assert "resuming after" in cli(*command).out
    cli(*command, "--fold", 1)
    cli(*command, "--overwrite")
    assert families() == {"bert"} and read("models/run/run.json")["revisions"] == {NAME: FIRST}

    everything = [*command, "--fold", "all", "--overwrite"]
    interrupt(*everything)
    hub.publish(backbone())
    assert "resuming after" in cli(*everything).out
    assert families() == {"roberta"} and read("models/run/run.json")["revisions"] == {NAME: SECOND}

    del hub.commits[SECOND]
    shutil.rmtree(".hub")
    client._download.cache_clear()
    assert "skipped" in cli(*command).out
    assert f"keeps to revision {SECOND}" in cli(*command, "--fold", "full", ok=False).err


@pytest.mark.slow
@pytest.mark.sweep
def test_a_study_keeps_to_the_revision_that_it_began_with(hub, training, cli):
    command = ["tune", *training[1:], "--backbone", NAME, "--config", "minilm-l6", "--epochs", 1]
    cli(*command, "--trials", 1)
    Path("broken").mkdir()
    Path("broken/model.safetensors").touch()
    hub.publish("broken")
    assert "trial 1" in cli(*command, "--trials", 2).out
    assert read("studies/run/study.json")["definition"]["revisions"] == {NAME: FIRST}


@pytest.mark.slow
@pytest.mark.sweep
def test_pretraining_resumes_with_the_revision_that_it_began_with(
    hub, backbone, training, cli, interrupt
):
    command = ["pretrain", "--backbone", NAME, "--input", "input/train.csv", "--output", "out"]
    interrupt(*command)
    hub.publish(backbone("roberta"))
    assert "resuming after" in cli(*command).out
    assert read("out/pretraining.json")["revisions"] == {NAME: FIRST}
