import csv
import io
import re
import unicodedata
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from phrasematch import PhraseMatchError, read_pairs
from phrasematch.data.pairs import read_training_pairs
from phrasematch.data.submissions import write_submission
from phrasematch.data.text import tidy
from phrasematch.runtime import atomic

HEADER = ["id", "anchor", "target", "context", "score"]
ROWS = [
    ["1957604978889672", "café filter", "null", "A47", 0.25],
    ["0841466023e67463", "nan", "NA", "B01", 1.0],
    ["007", "pipe, bent", 'a 5" pipe; none', "F16", 0.0],
]


def text(rows=(HEADER, *ROWS), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return buffer.getvalue()


def read(content, reader=read_training_pairs):
    Path("pairs.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return reader(Path("pairs.csv"))


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(f"{name}.csv", content)
    return buffer.getvalue()


def workbook(*sheets):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="openpyxl") as writer:
        for number, rows in enumerate(sheets):
            sheet = writer.book.create_sheet(f"s{number}")
            for row in rows:
                sheet.append(row)
    return buffer.getvalue()


SAME = {
    "clean": text(),
    **{code: text().encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    "utf-16-be": text().encode("utf-16-be"),
    "tabs": text(delimiter="\t"),
    "unquoted tabs": "".join("\t".join(map(str, row)) + "\n" for row in (HEADER, *ROWS)),
    "decimal comma": text(delimiter=";").replace("0.25", "0,25"),
    "sep line": "sep=;\n" + text(delimiter=";"),
    "crlf": text(lineterminator="\r\n"),
    "cr": text(lineterminator="\r"),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "spaced": text(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "title": "Anchor and target pairs\nExported: today, by hand\n\n" + text(),
    "quoted title": '"3 results for ""valve"", by date";;;;\n' + text(delimiter=";"),
    "title that begins with a quote": '"Smart" valves\n' + text(),
    "title with an open quote": '"Valves\n' + text(quoting=csv.QUOTE_ALL),
    "header case": text([[f"{name.upper()} " for name in HEADER], *ROWS]),
    "empty rows": text().replace("\n", "\n\n ,,,,\n"),
    "fenced": f"```csv\n{text()}```\n",
    "reversed and extra": text([[*row[::-1], "x", ""] for row in (HEADER, *ROWS)]),
    "joined": text([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "decomposed": unicodedata.normalize("NFD", text()),
    "spacing": text().replace("café filter", " café \u00a0 filter\u200b"),
    "zip": zipped(train=text(), test="id,anchor,target\n1,a,b", sample_submission="id,score"),
    "zip of one": zipped(**{"data/mine": text(), "__MACOSX/._mine": "junk"}),
    "xlsx": workbook([["notes"]], [["A title"], [], HEADER, *ROWS]),
    "parquet": pd.DataFrame(ROWS, columns=HEADER).to_parquet(),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_pairs(form):
    assert read(SAME[form]).to_numpy().tolist() == ROWS


BAD = {
    "": "is empty",
    "anchor,target,score\n": "no rows",
    "anchor,phrase,score\na,b,1\n": "line 1: no column is named target",
    "anchor,target,score,Score\na,b,1,0\n": "two columns are named score",
    "anchor,target,score\na,b,1\n\na,,1\n": "line 4: the target is empty",
    'anchor,target,score\na,"b\nc",1\na,b,4\n': "line 4: the score '4' is not a number from 0 to 1",
    "anchor,target,score\na,b,nan\n": "line 2: the score 'nan'",
    "anchor,target,score\na,b,1\na,c,hihg\na,d,0\n": "line 3: the score 'hihg' .* or remove the",
    "anchor,target,score\na,b,neutral\na,c,entailment\n": "line 2: the labels are class names "
    ".'entailment', 'neutral'., and phrasematch predicts one number for a pair",
    "anchor,target,score\na,b,0,5\n": "line 2: 4 cells",
    "anchor,target,score\na,b\n": "line 2: 2 cells",
    '"Found ""tap""";;\nNo;Title;CPC\n1;tap;"F16\nF04\nA61"\n': "line 2: no column is named",
    "valve\npump\n": "has only 1 column",
    'anchor,target,score\na,"b,1\na,c,1\n': "line 2: a quote is left open",
    "id,anchor,target,score\n1,a,b,1\n1,a,c,0\n": "line 3: the id '1' is also on line 2",
    zipped(one=text(), two=text()): "not one train.csv",
    zipped(train=text())[:-30]: "cannot be unpacked",
    workbook([HEADER, *ROWS], [HEADER, *ROWS]): "2 sheets",
    b"PAR1 cut short": "not readable Parquet",
}


@pytest.mark.parametrize(("content", "message"), BAD.items(), ids=BAD.values())
def test_bad_files_name_the_file_the_place_and_the_cause(content, message):
    with pytest.raises(PhraseMatchError, match=rf"pairs\.csv.*{message}"):
        read(content)


def test_a_stray_sign_in_utf_8_is_read_and_the_rest_is_kept():
    content = "anchor,target,score\narms \u2013 two,b,1\ntilt of 15°,c,0\n".encode()
    damaged = content.replace(b"\xc2\xb0", b"\xb0")
    with pytest.raises(PhraseMatchError, match=r"line 3: .*mixed"):
        read(damaged, partial(read_pairs, encoding="utf-8"))
    for reading in ({}, {"encoding": "mixed"}):
        anchors = read(damaged, partial(read_pairs, **reading)).anchor
        assert anchors.tolist() == ["arms \u2013 two", "tilt of 15°"]


@pytest.mark.parametrize("labels", [("True", "false "), (True, False), ("TRUE", "0")])
def test_true_and_false_are_1_and_0(labels):
    frame = pd.DataFrame({"anchor": "a", "target": ["b", "c"], "score": labels})
    rows = [list(frame), *frame.to_numpy().tolist()]
    assert read_training_pairs(frame).score.tolist() == [1, 0]
    for content in (text(rows), workbook(rows), frame.to_parquet()):
        assert read(content).score.tolist() == [1, 0]


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("loaded"),)


@pytest.mark.parametrize(
    ("name", "save", "kind"),
    [
        ("oof.pkl", pd.DataFrame.to_pickle, "a Python pickle"),
        ("oof.pkl.gz", pd.DataFrame.to_pickle, "a Python pickle"),
        ("oof.zip", lambda frame, path: frame.to_pickle(path, compression=None), "a Python pickle"),
        ("oof.csv", lambda frame, path: frame.to_pickle(path, protocol=0), "a Python pickle"),
        ("oof.pt", torch.save, "a zip that holds a Python pickle"),
        ("oof.npy", lambda frame, path: np.save(path, frame), "a NumPy array"),
        ("oof.npz", lambda frame, path: np.savez(path, frame), "a zip that holds a NumPy array"),
    ],
)
def test_a_pickle_or_an_array_is_told_what_it_is_and_never_loaded(name, save, kind):
    save(pd.DataFrame({"anchor": [Trap()], "target": "b"}), name)
    with pytest.raises(PhraseMatchError, match=f"{name} is {kind}, .*to_csv"):
        read_pairs(name)
    assert not Path("loaded").exists()


def test_a_formula_is_read_by_its_stored_value_and_refused_without_one():
    content = workbook([["anchor", "target", "notes"], ["tap", "=A2", "=A2"], [None, None, "=A3"]])
    with pytest.raises(PhraseMatchError, match="row 2: the target is a formula with no stored"):
        read(content, read_pairs)
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile("saved.xlsx", "w") as new:
        for name in old.namelist():
            stored = rb'<c r="B2" t="str"><f>A2</f><v>tap</v></c>'
            new.writestr(name, re.sub(rb'<c r="B2".*?</c>', stored, old.read(name)))
    assert read_pairs("saved.xlsx").target.tolist() == ["tap"]


def test_id_and_context_are_optional():
    pairs = read("anchor,target,rating,score\na,b,2b,0.37\na,b,0,1e-1\n")
    assert pairs.to_numpy().tolist() == [["0", "a", "b", "", 0.37], ["1", "a", "b", "", 0.1]]


def test_scores_are_ignored_where_they_are_not_needed():
    assert list(read("anchor,target,score\na,b,\n", read_pairs)) == HEADER[:4]


def test_a_tsv_without_quoting_may_begin_a_cell_with_a_quote():
    assert read('anchor\ttarget\n"smart" card\tchip\n', read_pairs).anchor[0] == '"smart" card'


CELLS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12).filter(tidy)


@given(st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=5))
def test_what_the_project_writes_it_reads_back(rows):
    atomic.write_csv(Path("own.csv"), HEADER[:3], rows)
    found = read_pairs("own.csv")[HEADER[:3]].to_numpy().tolist()
    assert found == [[name, tidy(anchor), tidy(target)] for name, anchor, target in rows]


@given(st.lists(CELLS, min_size=1, max_size=5), st.sampled_from(["=1+1", "007", " 1e5 ", "NA"]))
def test_ids_reach_the_submission_as_they_came(ids, awkward):
    atomic.write_csv(Path("own.csv"), HEADER[:3], [(name, "a", "b") for name in [*ids, awkward]])
    write_submission(Path("out.csv"), read_pairs("own.csv").id, [0.5] * (len(ids) + 1))
    with Path("out.csv").open(encoding="utf-8", newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["id", *ids, awkward]


@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([[], [["Pairs of May"], []]]),
)
def test_any_phrases_read_alike_however_they_were_saved(rows, separator, encoding, title):
    content = text(
        [*title, ["Anchor", "TARGET"], *rows], delimiter=separator, lineterminator="\r\n"
    )
    found = read(content.encode(encoding), read_pairs)[["anchor", "target"]].to_numpy().tolist()
    assert found == [list(map(tidy, row)) for row in rows]


@given(st.sampled_from(sorted(SAME)), st.integers(0, 10_000), st.binary(max_size=4), st.booleans())
def test_a_damaged_file_is_read_or_refused_and_never_crashes(form, place, noise, cut):
    content = SAME[form] if isinstance(SAME[form], bytes) else SAME[form].encode()
    start = place % len(content)
    rest = b"" if cut else content[start + len(noise) :]
    try:
        assert len(read(content[:start] + noise + rest))
    except PhraseMatchError as error:
        assert "pairs.csv" in str(error)
