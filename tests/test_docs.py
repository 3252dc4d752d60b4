"""The manual against the code. CI also runs the README's commands: see .ci/readme.py."""

import inspect
import re
import runpy
import shlex
from pathlib import Path

import pytest

import phrasematch
from phrasematch.cli.parser import build_parser
from phrasematch.config import CONFIG_FORMAT, Config
from phrasematch.kaggle.bundle import BUNDLE_FORMAT
from phrasematch.search.review.journal import REVIEW_FORMAT
from phrasematch.sharing.folder import SHARED_FORMAT
from phrasematch.store.exports import EXPORT_FORMAT
from phrasematch.store.indexes import INDEX_FORMAT
from phrasematch.store.runs import MODEL_FORMAT
from phrasematch.store.stacks import STACK_FORMAT
from phrasematch.store.studies import STUDY_FORMAT
from phrasematch.training.checkpoints import CHECKPOINT_FORMAT
from phrasematch.training.pretraining import PRETRAINING_FORMAT

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
PROMISES = PAGES[ROOT / "docs/promises.md"]
DESCRIBED_IN_WORDS = [
    "PhraseMatchError",
    "Head",
    "TwoPassHead",
    "Pooling",
    "Template",
    "PairStates",
    "TokenStates",
]
FORMATS = {
    "model": MODEL_FORMAT,
    "checkpoint": CHECKPOINT_FORMAT,
    "stack": STACK_FORMAT,
    "export": EXPORT_FORMAT,
    "index": INDEX_FORMAT,
    "study": STUDY_FORMAT,
    "config": CONFIG_FORMAT,
    "pretraining": PRETRAINING_FORMAT,
    "bundle": BUNDLE_FORMAT,
    "shared": SHARED_FORMAT,
    "review": REVIEW_FORMAT,
}


def test_the_settings_page_lists_every_setting_and_no_other():
    rows = re.findall(
        r"^\| `([a-z_]+)` \| (.*?) \| (.*) \|$", PAGES[ROOT / "docs/settings.md"], re.M
    )
    assert sorted(rows) == sorted(
        (name, "none" if field.default == "" else f"`{field.default}`", field.description)
        for name, field in Config.model_fields.items()
    )


def test_the_tables_of_results_are_those_of_the_data_files():
    page = PAGES[ROOT / "docs/results.md"]
    assert runpy.run_path(ROOT / "benchmarks/tables.py")["filled"](page) == page
    files = sorted(file.name for file in ROOT.glob("benchmarks/results/*.csv"))
    assert sorted(re.findall(r"([\w-]+\.csv) -->", page)) == files


def test_the_promised_functions_have_the_listed_arguments():
    listed = dict(re.findall(r"^\| `([\w.]+)\((.*?)\)`", PROMISES, re.M))
    public = {name: getattr(phrasematch, name) for name in phrasematch.__all__}
    for kind in (public.pop("Matcher"), public.pop("Index"), public["Reranker"]):
        methods = inspect.getmembers(kind, callable)
        public |= {f"{kind.__name__}.{name}": method for name, method in methods if name[0] != "_"}
    for name in DESCRIBED_IN_WORDS:
        assert f"`{public.pop(name).__name__}`" in PROMISES
    assert set(listed) == set(public)
    for name, function in public.items():
        arguments = [word for word in inspect.signature(function).parameters if word != "self"]
        assert re.findall(r"\w+", listed[name]) == arguments, name


@pytest.mark.parametrize(("kind", "newest"), FORMATS.items())
def test_each_format_is_listed_and_each_of_its_versions_has_a_stored_example(kind, newest):
    assert f"| {kind} | {newest} |" in PROMISES
    for version in range(1, newest + 1):
        assert list(ROOT.glob(f"tests/stored/**/{kind}-{version}*"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_s_links_lead_somewhere_and_its_commands_parse(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        file = (page.parent / target).resolve() if target else page
        assert file.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", PAGES[file], re.M)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
    for command in re.findall(r"^phrasematch ([a-z]+ [^&\n]*)", PAGES[page], re.M):
        build_parser().parse_args(shlex.split(command.rstrip("\\"), comments=True))
