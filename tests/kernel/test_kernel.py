import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
import venv
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from joblib.externals.loky.backend.process import LokyProcess
from safetensors.torch import load_file

from phrasematch import Matcher, PhraseMatchError, read_pairs
from phrasematch.data.reading import Reading
from phrasematch.data.submissions import read_submission
from phrasematch.kaggle import bundle, kernel, rehearsal, script, submit
from phrasematch.kaggle.competition import RowsToScore
from phrasematch.model.storage import load_model
from phrasematch.runtime import processes
from phrasematch.stacking.ensemble import Ensemble
from phrasematch.stacking.record import StackRecord
from phrasematch.store import catalogue

pytestmark = pytest.mark.usefixtures("stacked", "forked_workers")

ADDRESS = bundle.Address.of("ada", "stack")
LATER = time.time() + 86_400


def pack(name="stack"):
    """A bundle without its rehearsal, mounted in the oldest way."""
    bundle.write_bundle(Path("models", name), [], ADDRESS, Path("out"))
    return mount("data", script.COMPETITION)


def mount(dataset, competition):
    dataset, competition = Path("mounts", dataset), Path("mounts", competition)
    shutil.copytree("out/dataset", dataset)
    competition.mkdir(parents=True)
    shutil.copy("input/test.csv", competition)
    return dataset


def run_kernel(*prefix):
    env = {"PATH": os.environ["PATH"], "KAGGLE_INPUT_DIR": "mounts", "OMP_NUM_THREADS": "1"}
    command = [*(prefix or [sys.executable]), "out/kernel/kernel.py"]
    done = subprocess.run(command, env=env | {"HOME": "none"}, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def submitted(test="input/test.csv"):
    return np.array(read_submission(Path("submission.csv"), read_pairs(test).id.tolist()))


def predicted(name="stack"):
    return Matcher.load(name).predict(read_pairs("input/test.csv")).to_numpy()


def python_without(folder, *prefixes):
    """A new environment with this one's libraries, less the project and those named."""
    venv.create(folder, symlinks=True)
    [libraries] = Path(folder).glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("phrasematch", "__editable__", "lightgbm", *prefixes)):
            (libraries / entry.name).symlink_to(entry)
    python = str(Path(folder, "bin/python").absolute())
    assert subprocess.run(
        [python, "-I", "-c", "import phrasematch"], capture_output=True
    ).returncode
    return python, libraries


@pytest.mark.slow
@pytest.mark.sweep
def test_the_bundle_runs_without_network_project_or_a_working_transformers(cli, namespace, needs):
    done = cli("kernel", "stack", "--owner", "ada", "--output", "out")
    assert "every score is within" in done.out and "Expected time for 12,000 pairs" in done.out
    needs("could not download" not in done.err, "a package index")
    files = list(Path("out/dataset").iterdir())
    assert all(file.is_file() for file in files)
    assert f"Size: {sum(file.stat().st_size for file in files) / 1e6:.1f} MB" in done.out
    stored = [load_file(file) for file in files if file.suffix == ".safetensors"]
    assert {tensor.dtype for file in stored for tensor in file.values()} == {torch.float16}
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["dataset", "kernel"]

    wheels = json.loads(Path("out/dataset", script.MARKER).read_text())["wheels"]
    assert (
        sum("-cp313-cp313-" in w for w in wheels) == sum("-cp312-cp312-" in w for w in wheels) > 0
    )

    expected = predicted()
    shutil.rmtree("models")
    mount(f"datasets/{ADDRESS.dataset}", f"competitions/{script.COMPETITION}")
    read_only = 'mount --bind mounts mounts && mount -o remount,bind,ro mounts && exec "$@"'
    sealed = [*namespace, "sh", "-c", read_only, "sh"]
    assert subprocess.run([*sealed, "touch", "mounts/x"], capture_output=True).returncode

    python, libraries = python_without("image", "transformers", "tokenizers", "chardet", "openpyxl")
    [installed] = Path(sysconfig.get_path("purelib")).glob("transformers-*.dist-info")
    (libraries / installed.name).symlink_to(installed)
    (libraries / "transformers.py").write_text("raise ImportError('a faulty version')")
    code, log = run_kernel(*sealed, python)
    assert code == 0 and "PARTIAL" not in log, log
    [again] = (line for line in log.splitlines() if line.startswith("Trying again"))
    assert "tokenizers" in again and "transformers" in again
    assert submitted() == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("arrival", [None, "small-files", "."])
def test_the_archive_may_arrive_packed_unpacked_or_without_its_folder(arrival):
    dataset = pack()
    if arrival:
        with zipfile.ZipFile(dataset / script.ARCHIVE) as archive:
            archive.extractall(dataset / arrival)
        (dataset / script.ARCHIVE).unlink()
    files = json.loads((dataset / script.MARKER).read_text())["files"]
    script.unpack(dataset.absolute(), files, Path("root").absolute())
    assert predicted("root/models/stack").tolist() == predicted().tolist()


def test_the_competitions_test_file_is_preferred_to_any_other():
    pack()
    for folder in ("aaa", "zzz"):
        Path("mounts", folder).mkdir()
        Path("mounts", folder, "test.csv").touch()
    assert script.find_test(Path("mounts")).parent.name == script.COMPETITION
    Path("mounts", script.COMPETITION).rename("mounts/renamed")
    with pytest.raises(SystemExit, match="holds 3 test"):
        script.find_test(Path("mounts"))
    for folder in ("aaa", "zzz"):
        shutil.rmtree(Path("mounts", folder))
    assert script.find_test(Path("mounts")).parent.name == "renamed"


def test_an_incomplete_or_stale_dataset_stops_the_kernel_with_the_cause():
    dataset = pack()
    next(dataset.glob("*.safetensors")).write_bytes(b"cut")
    assert "cut short" in run_kernel()[1]
    bundle.write_bundle(Path("models/bert"), [], ADDRESS, Path("newer"))
    shutil.copy("newer/kernel/kernel.py", "out/kernel")
    code, log = run_kernel()
    assert code == 1 and "another version of the bundle" in log and "Traceback" not in log


def test_a_kernel_in_which_no_model_finishes_fails():
    with pytest.raises(PhraseMatchError, match="no model finished in time"):
        submit.submit(Path("models/stack"), Path("input/test.csv"), time.time())
    assert not Path("submission.csv").exists()


@pytest.mark.slow
def test_at_the_time_limit_a_hung_model_is_stopped_and_the_finished_ones_are_used(
    monkeypatch, caplog
):
    first, second, *later = Ensemble(catalogue.find("stack")).models
    (second.folder / "config.json").unlink()
    os.mkfifo(second.folder / "config.json")  # reading it never ends

    def clock():
        return LATER if f"{first}: scored" in caplog.text else LATER - 600

    caplog.set_level("INFO", "phrasematch")
    monkeypatch.setattr(submit, "time", SimpleNamespace(time=clock, monotonic=time.monotonic))
    monkeypatch.setattr(submit.hardware, "usable_gpus", list)  # so one worker
    submit.submit(Path("models/stack"), Path("input/test.csv"), LATER)
    assert "the time limit is near, so it comes from 1 of" in caplog.text
    assert json.loads(submit.STATUS.read_text())["missing"] == list(map(str, [second, *later]))
    shutil.rmtree(first.run.model(1))
    blend = StackRecord.read(catalogue.find("stack")).blend
    term = blend.terms[first.run.name]
    alone = blend.level + blend.gain * (predicted(first.run.folder) - term.centre) / term.spread
    assert submitted() == pytest.approx(alone.clip(0, 1), abs=1e-5)


def test_an_empty_phrase_scores_0_and_a_long_one_as_in_predict():
    with Path("input/test.csv").open("a") as test:
        test.write(f"006,pump,{'roof ' * 600}flow valve,F16\n")
    expected = read_pairs("input/test.csv")
    with Path("input/test.csv").open("a") as test:
        test.write("007,pump,,F16\n")
    submit.submit(Path("models/bert"), Path("input/test.csv"), LATER)
    scores = read_submission(Path("submission.csv"), [*expected.id, "007"])
    assert scores == pytest.approx([*Matcher.load("bert").predict(expected), 0], abs=1e-4)


def test_workers_share_the_models_and_score_each_once(monkeypatch, caplog):
    models, pairs = Ensemble(catalogue.find("stack")).models, read_pairs("input/test.csv")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    caplog.set_level("INFO", "phrasematch")
    alone, _ = submit.score_models(models, pairs, [], LATER)
    shared, _ = submit.score_models(models, pairs, [0, 1], LATER)
    assert list(shared) == models and caplog.text.count("scored in") == 2 * len(models)
    assert all(shared[model] == pytest.approx(alone[model], abs=1e-3) for model in models)


def test_a_model_that_fails_stops_the_kernel_with_its_name():
    Path("models/bert/fold1/model.safetensors").write_bytes(b"broken")
    with pytest.raises(PhraseMatchError, match=r"bert/fold1 failed.*model\.safetensors"):
        submit.submit(Path("models/bert"), Path("input/test.csv"), LATER)
    assert not Path("submission.csv").exists()


@pytest.mark.gpu
def test_each_gpu_scores_as_the_cpu_does(monkeypatch):
    monkeypatch.setattr(processes, "LokyProcess", LokyProcess)  # CUDA cannot be forked
    models, pairs = Ensemble(catalogue.find("bert")).models, read_pairs("input/test.csv")
    expected = Matcher.load("bert", device="cpu").predict(pairs).to_numpy()
    gpus = submit.hardware.usable_gpus()
    for chosen in {tuple(gpus), (gpus[-1],)}:
        scores, _ = submit.score_models(models, pairs, chosen, LATER)
        assert np.mean(list(scores.values()), axis=0) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("scoring", "minutes", "fits"), [(60, 49, True), (900, 721, False)])
def test_the_hidden_file_s_time_is_the_rehearsal_s_scaled_up(scoring, minutes, fits, caplog):
    """A minute of starting and loading, which does not grow, and 48 times the rows."""
    with caplog.at_level("INFO", "phrasematch"):
        kernel._report_time(rehearsal.Rehearsal(np.zeros(250), 60 + scoring, scoring, "CPU"))
    assert f"12,000 pairs: {minutes}.0 minutes on CPU" in caplog.text
    assert ("12.0 hours would not fit" not in caplog.text) == fits


@pytest.mark.slow
def test_a_model_that_overflows_in_half_precision_is_not_halved(monkeypatch):
    def overflowing(*arguments):
        scorer = load_model(*arguments)
        scorer.network.word_embeddings.weight.data *= 1e9
        return scorer

    ensemble, pairs = Ensemble(catalogue.find("bert")), rehearsal.default_pairs()
    checks = [kernel._Check.of(ensemble, {}, pairs)]
    assert kernel._copy_in_half_precision(ensemble, Path("half"), checks)
    monkeypatch.setattr(kernel, "load_model", overflowing)
    assert not kernel._copy_in_half_precision(ensemble, Path("large"), checks)


@pytest.mark.slow
def test_scores_that_move_are_packed_in_float32_and_a_bundle_that_differs_is_refused(
    cli, monkeypatch
):
    def rehearse_here(work, address, test, *_):
        scores = kernel._predict(work / "models/bert", test.pairs, {})
        return rehearsal.Rehearsal(scores, 1, 1, "CPU")

    shutil.rmtree("models/bert/fold1")
    monkeypatch.setattr(rehearsal, "rehearse", rehearse_here)
    monkeypatch.setattr(kernel, "HALF_TOLERANCE", 1e-9)
    monkeypatch.setattr(kernel, "TOLERANCE", -1)
    done = cli("kernel", "bert", "--owner", "ada", "--output", "out", "--no-wheels", ok=False)
    assert "so float32 is packed" in done.out and "differs from `predict` by 0.0000" in done.err
    assert [path.name for path in Path("out").iterdir() if path.is_dir()] == []


@pytest.fixture
def team(cli):
    """A stack with a teammate's member, whose script needs a module beside it."""
    Path("ann").mkdir()
    Path("ann/rule.py").write_text("def score(target):\n    return 0.3 + len(target) % 7 / 10\n")
    Path("ann/kaggle.json").write_text("{}")
    Path("ann/predict.py").write_text(
        "import csv, sys, rule\n"
        "rows = csv.DictReader(open(sys.argv[1], encoding='utf-8'))\n"
        "lines = [f\"{row['id']},{rule.score(row['target'])}\\n\" for row in rows]\n"
        "open(sys.argv[2], 'w').writelines(['id,prediction\\n', *lines])\n"
    )
    rows = pd.read_csv("input/train.csv", dtype=str)
    rows.assign(prediction=0.3 + rows.target.str.len() % 7 / 10).to_csv("ann.csv", index=False)
    cli("stack", "bert", "--external", "ann.csv", "--blender", "mean", "--name", "team")
    return ["kernel", "team", "--owner", "ada", "--output", "out", "--no-wheels"]


@pytest.mark.slow
@pytest.mark.sweep
def test_a_teammate_s_script_is_packed_and_rehearsed(team, cli):
    assert "Rehearsed offline" in cli(*team, "--script", "ann").out
    files = json.loads(Path("out/dataset", script.MARKER).read_text())["files"]
    assert {name for name in files if "scripts" in name} == {
        "scripts/ann/predict.py",
        "scripts/ann/rule.py",
    }


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("100 * len(target)", "another scale"),
        (None, "--script ann=PATH"),
    ],
)
def test_a_script_that_would_fail_on_kaggle_is_refused(rule, message, team, cli):
    Path("ann/rule.py").write_text(f"def score(target):\n    return {rule}\n")
    assert message in cli(*team, *(["--script", "ann=ann"] if rule else []), ok=False).err


def test_the_rehearsal_denies_what_kaggle_would():
    bundle.write_bundle(Path("models/bert"), [], ADDRESS, Path("out"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = [
            f"socket.socket().connect({server.getsockname()})",
            "open(os.environ['KAGGLE_INPUT_DIR'] + '/new', 'w')",
            "os.mkdir(os.environ['KAGGLE_INPUT_DIR'] + '/new')",
            f"open({str(Path('models/bert/run.json').absolute())!r})",
            f"open({bundle.__file__!r})",
        ]
        tries = "".join(f"try: {line}\nexcept OSError as e: print(e)\n" for line in attempts)
        Path("out/kernel/kernel.py").write_text(f"import os, socket\n{tries}exit(1)")
        test = RowsToScore.read(Path("input/test.csv"), Reading(), Reading())
        model = Path("models/bert")
        with pytest.raises(PhraseMatchError, match="failed its rehearsal") as failure:
            rehearsal.rehearse(Path("out"), ADDRESS, test, Path("stage").absolute(), [model])
    denials = ["no network", "read-only on Kaggle", "not exist on Kaggle"]
    assert [str(failure.value).count(denial) for denial in denials] == [1, 2, 2]


@pytest.mark.parametrize("name", ["a", "My_Run.v2", "模型", "x" * 100, "deberta-v3-large"])
def test_slugs_are_valid_and_distinct(name):
    address = bundle.Address.of("ada", name)
    slugs = pd.Series([address.kernel, address.dataset]).str.removeprefix("ada/")
    assert (
        slugs.str.fullmatch("[a-z0-9]+(-[a-z0-9]+)*").all() and slugs.str.len().between(6, 50).all()
    )
    assert address != bundle.Address.of("ada", name + "_")


def test_bad_requests_are_refused_before_any_work(cli):
    assert "no Kaggle user" in cli("kernel", "bert", "--owner=a/b", "--output=o", ok=False).err
    Path("mine/dataset").mkdir(parents=True)
    Path("mine/dataset/notes.txt").write_text("precious")
    assert (
        "not part of a bundle" in cli("kernel", "bert", "--owner=a", "--output=mine", ok=False).err
    )
    pack()
    bundle.check_replaceable(Path("out"))
    for file in (
        "kernel/kernel.py",
        "kernel/kernel-metadata.json",
        "dataset/dataset-metadata.json",
    ):
        written = Path("out", file).read_bytes()
        Path("out", file).write_bytes(written + b" ")
        assert "has been edited" in cli("kernel", "bert", "--owner=a", "--output=out", ok=False).err
        Path("out", file).write_bytes(written)
    shutil.move("mine/dataset/notes.txt", "out/kernel")
    assert "notes.txt is not" in cli("kernel", "bert", "--owner=a", "--output=out", ok=False).err


@pytest.mark.parametrize(
    "text",
    [
        "id,prediction\na,1\nb,0\n",
        "id,score\nb,1\na,0\n",
        "id,score\na,1\n",
        "id,score\na,\nb,0\n",
        "id,score\na,nan\nb,0\n",
    ],
)
def test_a_submission_that_kaggle_would_refuse_is_caught(text):
    Path("submission.csv").write_text(text)
    with pytest.raises(PhraseMatchError):
        read_submission(Path("submission.csv"), ["a", "b"])
