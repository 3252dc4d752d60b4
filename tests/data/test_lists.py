"""Lists of candidates and of anchors."""

import re
from pathlib import Path

import pytest

from phrasematch import PhraseMatchError
from phrasematch.data.candidates import read_candidates, read_queries
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source


def saved(content, name="list.txt", **reading):
    Path(name).write_bytes(content.encode())
    return Source.of(name, Reading(**reading))


@pytest.mark.parametrize(
    "lines",
    [
        ["target, sputtering", "valve, ball"],
        ["target,sputtering", "valve, ball", "pump"],
        ["anchor; chemical", "valve, ball"],
        ["valve, ball", "target", "anchor", "text"],
        ['"smart" card', "pump"],
    ],
)
def test_each_line_of_a_plain_list_is_one_phrase(lines):
    source = saved("\r\n\r\n".join(lines))
    assert read_candidates(source).target.tolist() == lines
    assert read_queries(source).anchor.tolist() == lines


def test_only_line_ends_part_a_list():
    rows = read_candidates(saved("ball\u2028valve\ngear\fpump\rroof\x85pad\x1cclip\n"))
    assert rows.target.to_dict() == {1: "ball valve", 2: "gear pump", 3: "roof pad clip"}


@pytest.mark.parametrize(
    "content",
    [
        "target\ntap\nvalve, ball\n",
        'target,note\ntap,x\n"valve, ball",y\n',
        'id, target\n1, tap\n2, "valve, ball"\n',
        "Parts of May\nid;phrase\n1;tap\n2;valve, ball\n",
        "number\ttext\n1\ttap\n2\tvalve, ball\n",
    ],
)
def test_a_text_file_with_a_header_is_a_table(content):
    assert read_candidates(saved(content)).target.tolist() == ["tap", "valve, ball"]


@pytest.mark.parametrize(
    ("name", "content", "cause", "expected"),
    [
        (
            "list.txt",
            "X1\tvalve, ball, steel\nX2\tpump, gear, oil\n",
            "line 1: a tab",
            [["valve, ball, steel", "X1"], ["pump, gear, oil", "X2"]],
        ),
        ("list.csv", 'tap\n"valve, ball"\n1\n', "no column", [["tap"], ["valve, ball"], ["1"]]),
    ],
)
def test_the_columns_that_a_refusal_suggests_work(name, content, cause, expected):
    for read in (read_candidates, read_queries):
        with pytest.raises(PhraseMatchError, match=cause) as refusal:
            read(saved(content, name))
        columns = re.search(r"(\w+=\d,)*\w+=\d", str(refusal.value))[0]
        rows = read(saved(content, name, columns=columns)).drop(columns="context", errors="ignore")
        assert rows.to_numpy().tolist() == expected


def test_a_numbered_column_does_not_drop_what_follows_a_comma():
    with pytest.raises(PhraseMatchError, match=r"line 2: 1 cells, where line 1 has 2.*quotes"):
        read_candidates(saved("valve, ball\npump\n", "list.csv", columns="target=1"))


@pytest.mark.parametrize("role", ["target", "text"])
def test_a_named_column_counts_even_beside_one_called_target(role):
    source = saved("abstract,target,phrase\ntap,1,x\n", "list.csv", columns=f"{role}=abstract")
    assert read_candidates(source).target.tolist() == ["tap"]


def test_every_query_keeps_its_row_and_its_id():
    content = "ref,anchor\n007,tap\n,pump\nq3,tap\n"
    queries = read_queries(saved(content, "asked.csv", columns="id=ref"))
    assert queries.id.tolist() == ["007", "", "q3"]
    plain = read_queries(saved(content, "asked.csv"))
    assert plain.to_dict("list") == {"anchor": ["tap", "pump", "tap"], "context": [""] * 3}
