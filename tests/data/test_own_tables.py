"""A user's own table, as it is: other columns, scales, encodings, and DataFrames."""

import json
from pathlib import Path

import pandas as pd
import pytest
import tiny

import phrasematch
from phrasematch import PhraseMatchError, read_oof, read_pairs

ROWS = [["0", "fuel valve", "tap", "", 0.8], ["1", "pump", 'a 2" pipe', "", 0.2]]
NAMED = "anchor=Sentence1,target=sentence2,score=label"


def read(content, encoding_used="utf-8", **reading):
    Path("own.csv").write_text(content, encoding_used)
    return read_pairs("own.csv", **reading)


@pytest.mark.parametrize(
    ("content", "reading"),
    [
        ('sentence1,sentence2,label\nfuel valve,tap,4\npump,"a 2"" pipe",1', {"columns": NAMED}),
        ('4\ttap\tfuel valve\n1\ta 2" pipe\tpump\n', {"columns": "anchor=3,target=2,score=1"}),
        ('anchor:target:score\nfuel valve:tap:4\npump:a 2" pipe:1', {"separator": ":"}),
        # Its own `target` is the label, as in many data sets.
        (
            'anchor;b, c;target\nfuel valve;tap;4\npump;a 2" pipe;1',
            {"columns": {"target": "b, c", "score": "target"}},
        ),
    ],
)
def test_columns_scale_and_separator(content, reading):
    assert read(content, labelled=True, scale=5, **reading).to_numpy().tolist() == ROWS


def test_a_dataframe_reads_as_its_file():
    frame = pd.DataFrame([[*row[1:3], 5 * row[4]] for row in ROWS], index=[7, 9])
    named = frame.set_axis(["sentence1", "sentence2", "label"], axis=1)
    for table, columns in ((named, NAMED), (frame, "anchor=1,target=2,score=3")):
        assert (
            read_pairs(table, labelled=True, columns=columns, scale=5).to_numpy().tolist() == ROWS
        )


@pytest.mark.parametrize(
    ("reading", "message"),
    [
        ({}, "no column is named anchor or target.*--columns"),
        ({"columns": "anchor=a,target=b,context=cpc"}, "no column is named cpc"),
        ({"columns": "anchor=1,target=9"}, "no column is named 9"),
        ({"columns": "anchr=a"}, "ROLE=NAME"),
        ({"columns": "anchor=a,target=A"}, "a column of its own"),
        ({"encoding": "klingon"}, "Name an encoding"),
        ({"separator": "::"}, "one character"),
        ({"seperator": ";"}, "Did you mean separator"),
    ],
)
def test_what_cannot_be_read_is_explained(reading, message):
    with pytest.raises(PhraseMatchError, match=message):
        read('"smart valve\tcheck valve\t0.5\na\tb\t1\n', **reading)


@pytest.mark.parametrize(
    ("encoding", "phrases"),
    [
        ("cp1251", ["обратный клапан", "невозвратный клапан"]),
        ("cp932", ["逆止弁", "一方向に流す弁"]),
        ("cp1252", ["café filter", "90° elbow"]),
        ("cp1250", ["zawór zwrotny", "łożysko ślizgowe"]),
        ("cp1254", ["çek valf", "bağlant\u0131 parças\u0131"]),
        ("cp949", ["체크 밸브", "역류 방지 밸브"]),
    ],
)
def test_a_code_page_is_detected_and_named(encoding, phrases, caplog):
    pairs = read(f"anchor,target\n{','.join(phrases)}\n", encoding)
    assert [pairs.anchor[0], pairs.target[0]] == phrases
    assert f"read as {encoding}" in caplog.text and "--encoding" in caplog.text


def test_western_signs_among_english_words_are_read_rightly(caplog):
    rows = ["check valve;5 \u00b5m filter", "check valve;café filter", "pipe joint;90° elbow"]
    targets = read("\r\n".join(["anchor;target", *rows]), "cp1252").target
    assert targets.tolist() == ["5 \u03bcm filter", "café filter", "90° elbow"]
    assert "which gives '\u00b5m'" in caplog.text


MIXED = "anchor,target\nMÖLLER ÅSA,valve\n".encode() + "Gehäuse für,15° tilt\n".encode("cp1252") * 9


@pytest.mark.parametrize(
    "rest", ["", "réacteur nucléaire,débit\n" * 200, "обратный,клапан\n" * 200]
)
def test_mixed_encodings_are_refused_whatever_the_guess(rest):
    Path("own.csv").write_bytes(MIXED + rest.encode("cp1251" if "клапан" in rest else "cp1252"))
    message = "line 3: 'Gehäuse' is not UTF-8, while 'MÖLLER' on line 2 is.*--encoding mixed"
    with pytest.raises(PhraseMatchError, match=message):
        read_pairs("own.csv")


def test_mixed_encodings_are_read_on_request():
    Path("own.csv").write_bytes(MIXED)
    pairs = read_pairs("own.csv", encoding="Mixed")
    assert [*pairs.anchor[:2], pairs.target[1]] == ["MÖLLER ÅSA", "Gehäuse für", "15° tilt"]


def test_a_given_encoding_is_taken_without_a_word(caplog):
    pairs = read("anchor,target\nłożysko,łożysko ślizgowe\n", "cp1250", encoding="cp1250")
    assert pairs.target[0] == "łożysko ślizgowe" and not caplog.text
    with pytest.raises(PhraseMatchError, match="line 2: this is not valid utf-8"):
        read_pairs("own.csv", encoding="utf-8")


@pytest.mark.parametrize(
    "rows",
    [
        [["a", '"half inch pipe'], ["b", "tube"], ["c", 'pipe of 2"'], ["d", "bore"]],
        [['"smart valve', "ball valve"], ["check valve", 'flap of 2"']],
        [['"smart valve', 'flap of 2"']],
    ],
)
def test_quote_marks_in_a_tsv_without_quoting_merge_nothing(rows):
    content = "".join("\t".join(row) + "\n" for row in [["anchor", "target"], *rows])
    assert read(content)[["anchor", "target"]].to_numpy().tolist() == rows


def test_the_limit_holds_for_the_text_as_it_is_stored():
    with pytest.raises(PhraseMatchError, match="line 2: the target has 144,000 characters"):
        read("anchor,target\na," + "\ufdfa" * 8000)


def test_a_workbook_s_escaped_line_break_is_a_space():
    pd.DataFrame({"anchor": ["fuel_x000D_\nvalve"], "target": "tap"}).to_excel("own.xlsx")
    assert read_pairs("own.xlsx").anchor[0] == "fuel valve"


@pytest.mark.slow
def test_the_commands_and_python_train_alike_on_a_table_of_one_s_own(cli, training, backbone):
    pairs = tiny.pairs().assign(weight=lambda rows: 1 + rows.score)
    renamed = pairs.rename(columns={"anchor": "a", "weight": "w"}).assign(score=4 * pairs.score)
    renamed.to_csv("own.csv", sep=":", index=False)
    flags = ["--input", "own.csv", "--separator", ":", "--columns", "anchor=a,weight=w"]
    assert ", weighted." in cli(*training, *flags, "--scale", 4).out
    settings = json.loads(Path("models/run/run.json").read_text())["settings"]
    folds = pd.concat([read_oof("run"), pairs.assign(fold=1)]).drop_duplicates("anchor")
    options = {"config": settings, "input": pairs, "device": "cpu", "precision": "fp32"}
    phrasematch.train(0, name="frame", columns={"weight": "weight"}, **options)
    assert read_oof("frame").equals(read_oof("run"))
    with pytest.raises(PhraseMatchError, match="other weights"):
        phrasematch.train(0, name="frame", **options)
    phrasematch.train(
        0, name="plain", **options | {"config": settings | {"folds": 2}}, folds_file=folds
    )
    assert read_oof("plain").id.equals(read_oof("run").id)
    assert not read_oof("plain").prediction.equals(read_oof("run").prediction)

    cli("predict", "run", *flags)
    assert "Pearson" in cli("evaluate", "run", *flags, "--scale", 4).out
    ranked = cli("rank", "run", "--anchor", "tap", *flags[:4], "--columns", "target=a", "--top", 1)
    assert ranked.out.split("  ")[1] in set(pairs.anchor)


@pytest.mark.parametrize("wrong", [{"input": 3}, {"config": 3}, {"folds_file": [0, 1]}])
def test_a_wrong_type_is_explained(wrong):
    with pytest.raises(PhraseMatchError, match="expected a"):
        phrasematch.train(0, **{"config": "lexical", **wrong})
