import copy
import functools
import gc
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# Tiny models gain nothing from threads, and test processes share the cores.
os.environ["OMP_NUM_THREADS"] = "1"

import hypothesis
import pytest
import tiny
import torch

from phrasematch import parts
from phrasematch.cli.main import main
from phrasematch.config import Config
from phrasematch.data.contexts import read_titles
from phrasematch.data.groups import group_pairs
from phrasematch.model.scorer import Scorer
from phrasematch.runtime.hardware import Hardware
from phrasematch.training.fold import Split, fit
from phrasematch.training.trainer import Files

# A network with none of the options, which every family can take. Tests turn on what they test.
PLAIN = {"wording_clues": False, "attention_links": False, "separators": True, "row_length": 0}
STARTUP = Path(__file__).with_name("startup")
os.environ["PYTHONPATH"] = str(STARTUP)
runpy.run_path(STARTUP / "sitecustomize.py")

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each gc.collect, as after a trial, walks through all that is imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def forget_parts():
    """Makes this process one that has imported none of the test's parts, now and after the test."""
    classes, stated, modules = dict(parts._classes), dict(parts._stated), set(sys.modules)
    folders = (Path.cwd(), Path(__file__).parents[1] / "examples")

    def forget():
        for table, before in ((parts._classes, classes), (parts._stated, stated)):
            table.clear()
            table.update(before)
        for name in sys.modules.keys() - modules:
            if any(map((parts._file_of(name) or Path("/")).is_relative_to, folders)):
                del sys.modules[name]

    yield forget
    forget()


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """The folder of a family's tiny model, built on first use."""
    root = tmp_path_factory.mktemp("backbones")
    build = functools.cache(lambda family: str(tiny.build(family, root / family)))
    return lambda family="bert": build(family)


@pytest.fixture
def scorer(backbone):
    def make(family="bert", **settings):
        config = Config(backbone=backbone(family), **PLAIN | settings)
        torch.manual_seed(0)
        return Scorer.pretrained(config), config

    return make


@pytest.fixture
def interrupted():
    """Check that a few steps, stopped halfway and resumed, give the weights of unbroken ones."""
    pairs, cpu = tiny.pairs(4), Hardware(torch.device("cpu"))
    pairs = pairs.assign(fold=0, rating=pairs.score.astype(str))

    def stop(done, _):
        if done > 0.5:
            raise KeyboardInterrupt

    def check(scorer, config):
        config = config.model_copy(update={"epochs": 2})
        split = Split.of(pairs, {}, "full", scorer.tokenizer)
        files = Files(Path("checkpoint"), Path("metrics"))

        def trained(**options):
            model = copy.deepcopy(scorer)
            fit(model, split, config, cpu, "test", **options)
            return model

        with pytest.raises(KeyboardInterrupt):
            trained(files=files, watch=stop)
        shares = []
        resumed = trained(files=files, watch=lambda done, _: shares.append(done))
        assert shares[0] > 0.5
        weights = resumed.network.state_dict()
        torch.testing.assert_close(weights, trained().network.state_dict(), rtol=0, atol=0)
        return resumed

    return check


@pytest.fixture(scope="session")
def grouping():
    return group_pairs(tiny.pairs(), read_titles())


@pytest.fixture
def cli(capsys):
    """Run a command in this process, which spares each test the import of torch."""

    def run(*arguments, ok=True):
        capsys.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            code = exit.code
        outcome = Outcome(code, *capsys.readouterr())
        assert (code == 0) == ok, outcome
        return outcome

    return run


@pytest.fixture
def spawn():
    """Start a command in a process of its own."""
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "phrasematch", *map(str, arguments)]
        pipe = subprocess.PIPE
        started.append(subprocess.Popen(command, stdout=pipe, stderr=subprocess.STDOUT, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.fixture
def fork():
    """As `spawn`, without the seconds that importing torch takes."""
    if sys.platform == "win32":
        pytest.skip("Windows has no fork")
    from killing import Command

    started = []

    def start(*arguments):
        started.append(Command(arguments))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.fixture
def training(backbone):
    """A short training command, with its data in input/. Later flags override its own."""
    Path("input").mkdir()
    tiny.pairs().to_csv("input/train.csv", index=False)
    return _training(backbone())


@pytest.fixture(scope="session")
def trained_folder(backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    (folder / "input").mkdir()
    tiny.pairs().to_csv(folder / "input/train.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main([*_training(backbone()), "--epochs", "10"]) == 0
    return folder


@pytest.fixture
def trained(trained_folder):
    """A working folder in which fold 0 of the run `run` is finished."""
    shutil.copytree(trained_folder, ".", dirs_exist_ok=True)


@pytest.fixture(scope="session")
def stacked_folder(backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stacked")
    (folder / "input").mkdir()
    pairs = tiny.pairs(60)
    pairs.loc[7, ["target", "score"]] = [tiny.MARKUP, 1.0]
    pairs.loc[8, ["target", "score"]] = [tiny.MARKUP + " valve", 0.0]
    pairs.to_csv(folder / "input/train.csv", index=False)
    test = tiny.pairs(8).drop(columns="score")
    test.assign(anchor="new " + test.anchor).to_csv(folder / "input/test.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for family, epochs in (("bert", "4"), ("roberta", "5")):
            flags = ["--name", family, "--fold", "all", "--folds", "2", "--epochs", epochs]
            # The Pearson loss makes models this small too steep to be packed in half precision.
            assert main([*_training(backbone(family)), *flags, "--loss", "mse"]) == 0
        assert main(["stack", "--blender", "lightgbm"]) == 0
    assert len(list(folder.glob("models/stack/members/*"))) == 2
    return folder


@pytest.fixture
def stacked(stacked_folder):
    """A working folder with the two-fold runs `bert` and `roberta`, and `stack` with trees."""
    shutil.copytree(stacked_folder, ".", dirs_exist_ok=True)


@pytest.fixture(scope="session")
def needs():
    """Skip a test for want of a program, except in CI, which must run them all."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

    return check


@pytest.fixture(scope="session")
def namespace(needs):
    """What to put before a command so that it has no network, and mounts of its own."""
    needs(shutil.which("unshare"), "Linux's unshare")
    prefix = ["unshare", "--net", "--mount", *["--map-root-user"] * (os.geteuid() != 0)]
    needs(subprocess.run([*prefix, "true"]).returncode == 0, "the right to make namespaces")
    return prefix


def _training(backbone):
    flags = "--name run --fold 0 --epochs 2 --batch-tokens 96 --learning-rate 3e-3"
    machine = "--head-learning-rate 3e-3 --device cpu --precision fp32"
    return ["train", "--backbone", backbone, *flags.split(), *machine.split()]
