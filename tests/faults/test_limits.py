import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phrasematch import Matcher, PhraseMatchError, matcher, read_pairs
from phrasematch.data import limits
from phrasematch.store.names import check_name, is_one_folder
from phrasematch.store.runs import MODELS, Run

# The caps are a guard against reading it all, and far from any machine's speed.
CAPPED = """
import contextlib, io, json, resource, sys
import pandas, pyarrow.parquet, openpyxl
from phrasematch.cli.main import main
resource.setrlimit(resource.RLIMIT_DATA, (800_000_000, 800_000_000))
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
for command in json.loads(sys.argv[1]):
    with contextlib.redirect_stderr(io.StringIO()) as err:
        print(main(command.split()), repr(err.getvalue()))
"""


def inflating(path, name, *others, stated=None):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open(name, "w") as member:
            for _ in range(101):
                member.write(bytes(10_000_000))
        archive.getinfo(name).file_size = stated or archive.getinfo(name).file_size
        for other in others:
            archive.writestr(other, "")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_past_a_limit_the_refusal_fits_caps_on_memory_and_time(trained):
    for name in ("huge.csv", "huge.txt"):
        with Path(name).open("wb") as file:
            file.truncate(50 * limits.FILE_BYTES)
    inflating("bomb.zip", "test.csv")
    inflating("bomb.xlsx", "xl/sharedStrings.xml", "xl/workbook.xml")
    inflating("lying.zip", "test.csv", stated=100)
    Path("lines.csv").write_bytes(b"\n" * (limits.ROWS + 1))
    Path("long.csv").write_text("anchor,target\ntap," + "x" * 20_000_000)
    for name, text, count in (("rows", "a", limits.ROWS + 1), ("repeats", "x" * 90_000, 20_000)):
        column = pyarrow.DictionaryArray.from_arrays(np.zeros(count, np.int8), [text])
        table = pyarrow.table({"anchor": column})
        pyarrow.parquet.write_table(table, f"{name}.parquet", store_schema=False)
    refusals = {
        "predict run --input huge.csv": "larger than the limit of 1,000 MB",
        "rank run --anchor tap --input huge.txt": "larger than the limit of 1,000 MB",
        "predict run --input bomb.zip": "unpacks to 1,010 MB",
        "predict run --input bomb.xlsx": "unpacks to 1,010 MB",
        "predict run --input lying.zip": "cannot be unpacked",
        "predict run --input lines.csv": "limit of 20,000,000 rows",
        "predict run --input rows.parquet": "limit of 20,000,000 rows",
        "predict run --input repeats.parquet": "the limit is 1,000 MB",
        "predict run --input long.csv": "line 2: the target has 20,000,000 characters",
    }
    command = [sys.executable, "-c", CAPPED, json.dumps(list(refusals))]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    for line, message in zip(done.stdout.splitlines(), refusals.values(), strict=True):
        assert line.startswith("1 ") and message in line


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "message"),
    [("#" * (limits.CONFIG_BYTES + 1), "limit of 1 MB"), ("epochs = " + "[" * 5000, "Write TOML")],
    ids=["large", "deep"],
)
def test_an_outsized_config_is_refused(content, message, cli, training):
    Path("mine.toml").write_text(content)
    assert message in cli(*training, "--config", "mine.toml", ok=False).err


@pytest.mark.slow
def test_a_phrase_at_the_limit_is_scored_and_a_longer_one_refused(trained, caplog):
    longest, loaded = "tap " * (limits.PHRASE_LETTERS // 4), Matcher.load("run")
    assert len(loaded.score(longest, [longest[4:], "tap"], "F16")) == 2
    assert "were cut" not in caplog.text
    with pytest.raises(PhraseMatchError, match="row 1: the target has 100,001 characters"):
        loaded.score("tap", ["tap", longest + "s"])


def test_a_format_in_a_sheet_s_far_corner_costs_nothing():
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in (["anchor", "target"], ["tap", "valve"]):
        book.active.append(row)
    book.active["XFD200000"].number_format = "0.0"
    book.save(buffer)
    Path("far.xlsx").write_bytes(buffer.getvalue())
    assert read_pairs("far.xlsx").target.tolist() == ["valve"]


@pytest.mark.slow
def test_a_table_scores_in_parts_as_it_does_whole(stacked, monkeypatch):
    pairs, loaded = (
        pd.read_csv("input/test.csv").sample(frac=1, random_state=0),
        Matcher.load("stack"),
    )
    pairs.loc[pairs.index[::2], "anchor"] = pairs.anchor.str.upper()
    whole = loaded.predict(pairs)
    monkeypatch.setattr(matcher, "PART_ROWS", 5)
    pd.testing.assert_series_equal(loaded.predict(pairs), whole, atol=1e-5)


PIECES = ["a", "..", ".", "/", "\\", ":", "~", "\n", "\0", "é", "-", "*", " "]


@given(st.lists(st.sampled_from(PIECES), max_size=5).map("".join))
def test_a_name_is_refused_or_stays_in_its_folder(name):
    try:
        run = Run.named(name)
    except PhraseMatchError:
        return
    assert run.folder.resolve().parent == MODELS.resolve() and is_one_folder(name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["stack", "export bert", "distill bert --fold 0", "tune --trials 1"]
)
def test_no_command_takes_a_path_for_a_name(command, stacked, cli):
    assert "cannot name a" in cli(*command.split(), "--name", "../outside", ok=False).err


def test_only_windows_refuses_the_names_of_its_devices():
    assert check_name("aux", "run", "linux") == "aux" and check_name("auxin", "run", "win32")
    with pytest.raises(PhraseMatchError, match="device"):
        check_name("AUX.2", "run", "win32")
