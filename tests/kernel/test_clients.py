"""Kaggle's real clients against tests/fake_kaggle.py, where no other host can be reached."""

import hashlib
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import fake_kaggle
import pandas as pd
import pytest
import tiny

from phrasematch.kaggle import script
from phrasematch.kaggle.bundle import Address, write_bundle
from phrasematch.runtime import atomic

pytestmark = pytest.mark.slow

SECRET = "made-up-secret-0123456789"
KEY = {"KAGGLE_USERNAME": "ada", "KAGGLE_KEY": SECRET}
TOKEN = {"KAGGLE_API_TOKEN": SECRET}
CLI = [sys.executable, "-m", "phrasematch"]
# The upload alone, which spares each case a rehearsal.
PUSH = [
    sys.executable,
    "-c",
    """
import pathlib, sys
from phrasematch import PhraseMatchError
from phrasematch.runtime.console import console
from phrasematch.kaggle import bundle, client
try:
    with console():
        client.push(client.sign_in(), pathlib.Path("out"), bundle.Address.of("ada", "bert"))
except PhraseMatchError as error:
    sys.exit(f"error: {error}")
""",
]


def step(command, credentials=KEY, **faults):
    home = str(Path.cwd())
    # VERBOSE would have the client print its credential.
    variables = {
        "HOME": home,
        "TMPDIR": home,
        "KAGGLE_API_ENVIRONMENT": "LOCALHOST",
        "VERBOSE": "1",
    }
    env = {"PATH": os.environ["PATH"], "OMP_NUM_THREADS": "1", **variables, **credentials}
    return {"command": command, "env": env, "faults": faults}


@pytest.fixture
def kaggle(namespace):
    def play(*steps, **files):
        command = [*namespace, sys.executable, fake_kaggle.__file__]
        scenario = json.dumps({"steps": steps, **files})
        done = subprocess.run(command, input=scenario, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stderr
        played = json.loads(done.stdout)
        for outcome in played["outcomes"]:
            assert SECRET not in outcome["log"] and "Traceback" not in outcome["log"], outcome
            assert "Authorization" not in outcome["log"]
        return played["outcomes"], played["blobs"]

    return play


def requests(outcome):
    return {call["method"]: call["request"] for call in outcome["calls"]}


@pytest.mark.sweep
def test_a_first_push_creates_the_dataset_and_a_later_one_adds_a_version(stacked, kaggle):
    Path("models/bert/fold0/kaggle.json").write_text(json.dumps({"key": SECRET}))
    command = [*CLI, "kernel", "bert", "--owner", "ada", "--output", "out", "--no-wheels", "--push"]
    (first, later), blobs = kaggle(step(command), step(PUSH, TOKEN))
    assert (first["code"], later["code"]) == (0, 0), (first["log"], later["log"])

    files = [file for file in Path("out/dataset").iterdir() if file.name != "dataset-metadata.json"]
    assert blobs == {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
    created, kernel = requests(first)["CreateDataset"], requests(first)["SaveKernel"]
    assert created["isPrivate"] and {file["token"] for file in created["files"]} == set(blobs)
    assert kernel["isPrivate"] and kernel["enableInternet"] is False
    assert kernel["machineShape"] == "NvidiaTeslaT4" and kernel["kernelType"] == "script"
    assert kernel["datasetDataSources"] == [f"ada/{created['slug']}"]
    assert kernel["competitionDataSources"] == ["us-patent-phrase-to-phrase-matching"]
    assert kernel["text"] == Path("out/kernel/kernel.py").read_text()
    assert "does not resolve" not in first["log"]
    assert "CreateDatasetVersion" in requests(later) and "CreateDataset" not in requests(later)
    assert "-k ada/phrasematch-bert -v 2 -f submission.csv" in later["log"]

    assert all(SECRET in outcome["calls"][-1]["credential"] for outcome in (first, later))
    with zipfile.ZipFile("out/dataset/small-files.zip") as archive:
        packed = list(map(archive.read, archive.namelist()))
    loose = [file.read_bytes() for file in Path("out").rglob("*") if file.is_file()]
    assert not any(SECRET.encode() in content for content in packed + loose)


@pytest.fixture
def training_command():
    Path("data").mkdir()
    tiny.pairs().to_csv("data/train.csv", index=False)
    tiny.pairs(2).drop(columns="score").to_csv("data/test.csv", index=False)
    return [*CLI, "auto", "--on", "kaggle", "--owner", "ada", "--time-limit", "2h"]


@pytest.mark.sweep
def test_without_phone_verification_the_training_fails_at_once(training_command, kaggle):
    usual, longer = step(training_command), step([*training_command[:-1], "3h"])
    steps = [usual, usual, longer, step(training_command, unverified=True), usual]
    outcomes, _ = kaggle(*steps, competition="data")
    pushed, running, other, failure, again = outcomes
    assert [outcome["code"] for outcome in outcomes] == [0, 0, 1, 1, 0], outcomes
    trainer = requests(pushed)["SaveKernel"]
    assert trainer["isPrivate"] and trainer["enableInternet"] and trainer["enableGpu"]
    assert 7200 < int(trainer["sessionTimeoutSeconds"]) <= 9 * 3600
    assert "is running" in running["log"] and "Starting lexical" in running["log"]
    assert "Repeat those" in other["log"]
    assert "no GPU and no internet" in failure["log"] and "phone verification" in failure["log"]
    assert "Starting" not in failure["log"] and "SaveKernel" not in requests(failure)
    assert requests(again)["SaveKernel"]["slug"] == trainer["slug"]


@pytest.mark.sweep
def test_one_kernel_trains_and_another_submits_from_its_output(training_command, kaggle):
    """The stand-in's hub has no models, so every member that needs one is passed over."""
    steps = step(training_command), step(training_command, prompt=True)
    (pushed, ended), _ = kaggle(*steps, competition="data")
    assert ended["code"] == 0, ended["log"]
    trainer = requests(pushed)["SaveKernel"]
    rows = pd.read_csv("kaggle/auto/results/auto.csv")
    assert f"Pearson {rows.score.corr(rows.prediction):.4f}" in ended["log"]
    assert "Device: 1 worker(s) on CPU" in ended["log"] and "(no backbone)" in ended["log"]
    assert "warning: frozen, fold 0 failed" in ended["log"]
    assert not list(Path("kaggle").rglob("forest.json")), "no model comes to the user's machine"
    submitter = requests(ended)["SaveKernel"]
    assert submitter["kernelDataSources"] == [trainer["slug"]] and not submitter["enableInternet"]
    assert f"-k {submitter['slug']} " in ended["log"]
    first, second = (
        pd.read_csv(Path("kaggle-machine", kernel["slug"], "working/submission.csv"))
        for kernel in (trainer, submitter)
    )
    pd.testing.assert_frame_equal(first, second, atol=1e-6)


def test_a_large_stack_is_pushed_through_a_busy_service(kaggle):
    for number in range(55):
        atomic.write_text(Path(f"big/fold{number}/model.safetensors"), str(number))
        atomic.write_text(Path(f"wheels/w{number}-1-py3-none-any.whl"), "")
    write_bundle(
        Path("big"), list(Path("wheels").iterdir()), Address.of("ada", "bert"), Path("out")
    )
    [outcome], _ = kaggle(step(PUSH, busy=["GetDatasetStatus", "GetDataset", "SaveKernel"]))
    assert outcome["code"] == 0 and "Pushed version 1" in outcome["log"], outcome["log"]
    files = json.loads(Path("out/dataset", script.MARKER).read_text())["files"]
    script.unpack(Path("out/dataset").absolute(), files, Path("root").absolute())
    assert len({file.read_text() for file in Path("root/models/big").glob("*/*")}) == 55


@pytest.mark.sweep
def test_an_error_in_a_reply_fails_the_push(stacked, kaggle):
    write_bundle(Path("models/bert"), [], Address.of("ada", "bert"), Path("out"))
    cases = {
        "could not sign in": step(
            [*CLI, "kernel", "bert", "--owner=a", "--output=o", "--push"], {}
        ),
        "bad key [hidden]": step(
            PUSH, GetDatasetStatus={"code": 401, "message": f"bad key {SECRET}"}
        ),
        "over quota": step(PUSH, CreateDataset={"status": "Error", "error": "over quota"}),
        "too many sessions": step(PUSH, SaveKernel={"error": "too many sessions"}),
        "Accept the rules": step(PUSH, SaveKernel={"invalidCompetitionSources": ["us-patent"]}),
        "status failed": step(PUSH, GetDatasetStatus={"status": "FAILED"}),
    }
    outcomes, _ = kaggle(*cases.values())
    for message, outcome in zip(cases, outcomes, strict=True):
        assert outcome["code"] == 1 and message in outcome["log"], outcome["log"]
        assert "Pushed" not in outcome["log"]
    assert "SaveKernel" not in requests(outcomes[2]) and not Path("o").exists()


def test_download(kaggle):
    pairs = tiny.pairs(9)
    anchors = pairs.anchor.unique()
    splits = {
        name: pairs[pairs.anchor.isin(anchors[start::3])].drop(columns="id").assign(rating="2a")
        for start, name in enumerate(["train.csv", "validation.csv", "test.csv"])
    }
    competition = {
        "train.csv": pairs.to_csv(index=False),
        "test.csv": pairs.drop(columns="score")[:3].to_csv(index=False),
        "sample_submission.csv": "id,score\n0000,0\n",
    }
    download = [*CLI, "download"]
    steps = {
        "Google's public release": step([*download, "--output", "public"], {}),
        "need an account": step([*download, "--source", "competition"], {}),
        "Accept the rules": step(download, DownloadDataFiles={"code": 403, "message": SECRET}),
        "CC BY 4.0": step(download, TOKEN),
        "other data is there": step([*download, "--source", "google"]),
        "Wrote train.csv, test.csv": step(download),
        "Wrote train.csv, validation.csv": step(
            [*download, "--source=google", "--output=old", "--overwrite"]
        ),
    }
    Path("old").mkdir()
    Path("old/train.csv").write_text("earlier")
    google = {name: rows.to_csv(index=False) for name, rows in splits.items()}
    outcomes, _ = kaggle(*steps.values(), DownloadDataFiles=competition, DownloadDataset=google)
    for message, outcome in zip(steps, outcomes, strict=True):
        assert message in outcome["log"], outcome["log"]
    assert [outcome["code"] for outcome in outcomes] == [0, 1, 1, 0, 1, 0, 0]

    assert {file.name: file.read_text() for file in Path("input").iterdir()} == competition
    assert (
        Path("public/train.csv").read_text()
        == Path("old/train.csv").read_text()
        == google["train.csv"]
    )
    test = pd.read_csv("public/test.csv")
    assert list(test) == ["id", "anchor", "target", "context"]
    assert test.target.tolist() == splits["test.csv"].target.tolist()
