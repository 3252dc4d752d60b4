"""Other competitions, the user's own files, and models with the user's own parts."""

import json
import shutil
import time
from pathlib import Path

import pandas as pd
import pytest
import tiny

from phrasematch import Matcher, PhraseMatchError, stack, train
from phrasematch.data.reading import Reading
from phrasematch.kaggle import script, submit
from phrasematch.kaggle.bundle import Address
from phrasematch.kaggle.competition import RowsToScore

NAMES = {"anchor": "question1", "target": "question2", "score": "stars"}
COLUMNS = ",".join(f"{role}={name}" for role, name in NAMES.items())
PAIRS = tiny.pairs(10).drop(columns="context")
TEST = PAIRS[:12].drop(columns="score").rename(columns={**NAMES, "id": "test_id"})
LATER = time.time() + 86_400


@pytest.fixture
def competition():
    """Its labels go up to 4, and its test file has another name for the ids."""
    Path("input").mkdir()
    PAIRS.assign(score=4 * PAIRS.score).rename(columns=NAMES).to_csv("input/train.csv", index=False)
    TEST.to_csv("input/test.csv", index=False)
    TEST[["test_id"]].assign(similarity=0).to_csv("input/sample_submission.csv", index=False)
    train(0, config="lexical", columns=COLUMNS, scale=4, folds=2)
    return ["kernel", "lexical", "--owner=ada", "--output=out", "--no-wheels", "--competition=quiz"]


@pytest.mark.slow
@pytest.mark.sweep
def test_a_stack_with_own_parts_is_rehearsed_on_the_very_file(
    competition, backbone, forget_parts, cli
):
    Path("my_width.py").write_text("HIDDEN = 8\n")
    Path("my_head.py").write_text(
        "import my_width, phrasematch, torch\n"
        "class Wide(phrasematch.Head):\n"
        "    def __init__(self, width):\n"
        "        super().__init__()\n"
        "        self.layer = torch.nn.Linear(3 * width, my_width.HIDDEN)\n"
        "    def forward(self, pairs):\n"
        "        return self.layer(pairs.features).sum(-1)\n"
    )
    settings = {"epochs": 3, "batch_tokens": 96, "learning_rate": 3e-3, "head": "my_head.Wide"}
    train(0, name="wide", backbone=backbone(), columns=COLUMNS, scale=4, folds=2, **settings)
    forget_parts()
    stack(["lexical", "wide"], blender="mean")
    command = ["kernel", "stack", *competition[2:]]
    assert "--import FILE" in cli(*command, ok=False).err

    TEST.rename(columns={"question2": "other"}).to_csv("input/pairs.tsv", index=False, sep="\t")
    flags = ["--input", "input/pairs.tsv", "--columns", "target=other", "--import", "my_head.py"]
    out = cli(*command, *flags).out
    assert "Rehearsed offline" in out and "test_id,similarity" in out
    assert "as code: my_head.py, my_width.py" in out
    metadata = json.loads(Path("out/kernel/kernel-metadata.json").read_text())
    assert metadata["competition_sources"] == ["quiz"]
    assert metadata["id"] != Address.of("ada", "stack").kernel
    code = Path("out/kernel/kernel.py").read_text()
    assert "target=other" in code and script.COMPETITION not in code


def test_the_submission_has_the_sample_s_columns_and_the_run_s_scale(competition, forked_workers):
    submit.submit(Path("models/lexical"), Path("input/test.csv"), LATER)
    submitted = pd.read_csv("submission.csv", dtype={"test_id": str})
    assert list(submitted) == ["test_id", "similarity"]
    assert submitted.test_id.tolist() == TEST.test_id.tolist()
    expected = Matcher.load("lexical").predict(TEST)
    assert submitted.similarity.tolist() == pytest.approx(expected, abs=1e-6) and expected.max() > 1


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (TEST[["test_id"]].assign(low=0, high=0), "predicts one number"),
        (TEST[["test_id"]][1:].assign(similarity=0), "has other ids"),
        (TEST[["test_id"]].set_axis(["key"], axis=1).assign(similarity=0), "--columns id=NAME"),
    ],
)
def test_a_sample_that_the_kernel_could_not_match_is_refused(sample, message, competition, cli):
    sample.to_csv("input/sample_submission.csv", index=False)
    assert message in cli(*competition, ok=False).err
    assert not Path("out").exists()


def test_a_competition_is_named_by_its_slug():
    with pytest.raises(PhraseMatchError, match="competitions/SLUG"):
        Address.of("ada", "run", "https://www.kaggle.com/c/quiz")


@pytest.mark.parametrize(
    ("flags", "writing"),
    [
        ({"columns": "anchor=a,target=b"}, {"header": ["id", "a", "b"]}),
        ({"columns": "id=1,anchor=2,target=3"}, {"header": False}),
        ({"separator": ";", "encoding": "utf-16"}, {"sep": ";", "encoding": "utf-16"}),
        ({}, {"encoding": "utf-16"}),
    ],
)
def test_the_kernel_reads_both_the_rehearsal_s_file_and_the_competition_s(flags, writing):
    pairs = PAIRS.drop(columns="score")
    pairs.to_csv("mine.csv", index=False, **writing)
    pairs.to_csv("test.csv", index=False)
    for file in ("mine.csv", "test.csv"):
        rows = RowsToScore.read_on_kaggle(Path(file), Reading(**flags), Reading()).rows
        assert rows[list(pairs)].to_numpy().tolist() == pairs.to_numpy().tolist()


def test_the_competition_s_test_file_wins_over_one_named_as_the_rehearsal_s(monkeypatch):
    folder = Path("mounts", script.COMPETITION)
    folder.mkdir(parents=True)
    monkeypatch.setattr(script, "REHEARSED_FILE", "train.csv")
    (folder / "train.csv").touch()
    assert script.find_test(Path("mounts")).name == "train.csv"
    shutil.copy(folder / "train.csv", folder / "test.csv.zip")
    assert script.find_test(Path("mounts")).name == "test.csv.zip"
