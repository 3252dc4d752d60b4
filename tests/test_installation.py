import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from phrasematch.runtime import extras

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]
MAIN_JOB = """
import sys, phrasematch
from phrasematch.cli.main import main
from phrasematch.data.sources import SAMPLE
assert phrasematch.__file__.startswith(sys.argv[1])
for command in (
    ["train", "--fold", "0", "--backbone", sys.argv[2], "--epochs", "1", "--name", "run"],
    ["predict", "run", "--input", str(SAMPLE)],
    ["report"],
):
    assert main(command) == 0
"""


def files(folder):
    found = (file for file in Path(folder).rglob("*") if "__pycache__" not in file.parts)
    return {file.relative_to(folder): file.read_bytes() for file in found if file.is_file()}


@pytest.mark.slow
@pytest.mark.sweep
def test_a_wheel_and_a_git_url_install_all_that_the_main_job_needs(backbone, needs):
    needs(shutil.which("git"), "git")
    shutil.copytree(ROOT / "src/phrasematch", "clone/src/phrasematch")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, "clone")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "test"]):
        subprocess.run(["git", "-C", "clone", *step], check=True, capture_output=True)
    subprocess.run([*PIP, "wheel", *OFFLINE, "./clone"], check=True)
    sources = {
        "wheel": next(Path().glob("*.whl")),
        "git": f"git+{Path('clone').resolve().as_uri()}",
    }
    for name, source in sources.items():
        subprocess.run([*PIP, "install", *OFFLINE, "--target", name, source], check=True)
        assert files(f"{name}/phrasematch") == files(ROOT / "src/phrasematch")
        assert list(Path(name).glob("*/phrasematch*"))  # the command

    site = str(Path("wheel").resolve())
    command = [sys.executable, "-c", MAIN_JOB, site, backbone()]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": site}, check=True)
    assert len(Path("submissions/run.csv").read_text().split()) == 671


def test_the_advice_on_extras_is_what_pyproject_has():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert declared["optional-dependencies"].items() >= extras.EXTRAS.items()


@pytest.mark.parametrize(
    ("library", "command"),
    [
        ("onnxscript", "export run"),
        ("kagglehub", "download"),
        ("psycopg", "tune --trials 1 --storage postgresql://ada@localhost/none"),
    ],
)
def test_a_missing_extra_names_the_command_that_installs_it(
    library, command, trained, cli, monkeypatch
):
    extras.extra.cache_clear()
    monkeypatch.setitem(sys.modules, library, None)
    err = cli(*command.split(), ok=False).err
    assert "Run: pip install " in err and f'"{library}' in err
