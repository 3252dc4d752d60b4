import shutil
from pathlib import Path

import pandas as pd
import pytest

from phrasematch import PhraseMatchError
from phrasematch.data.contexts import describe, read_titles, section_of
from phrasematch.data.sources import SAMPLE

TITLES = {"A": "living", "A61": "health", "A61B": "surgery"}
OFFICIAL = (
    "A\t\tLIVING\r\nA61\t\tHEALTH (soap (hard) C11)\r\nA61B\t\t{SURGERY}\r\nA61B5/00\t0\tProbes\r\n"
)


def test_the_package_describes_every_section_and_the_sample_s_classes():
    titles = read_titles()
    assert set("ABCDEFGHY") | set(pd.read_csv(SAMPLE).context) <= set(titles)
    assert len(set(titles.values())) == len(titles), "two classes would share their groups"


@pytest.mark.parametrize("context", ["A61", "a61", " A61 ", "A61B 5/00", "a61b5/00", "A61K"])
def test_a_finer_code_falls_back_to_its_class(context, caplog):
    assert describe([context], TITLES) == {context: "health"}
    assert not caplog.records


@pytest.mark.parametrize(
    "cell",
    [
        "A61K15/04;;F16K47/023",
        "A61K15/04 (EP,US)",
        "A61K15/03 (EP,US) \r\nF16K47/023 (EP,US)",
        "A61K15/03 \nF16K47/023",
        "A61K 15/04 20130101",
        "A61K-015/04 | F16K-047/02",
        "['A61K15/04', 'F16K47/023']",
        "a61k, f16k",
        "A61 F16",
    ],
)
def test_an_exported_cell_is_read_as_its_first_code(cell, caplog):
    assert describe([cell], TITLES) == {cell: "health"} and section_of(cell) == "A"
    assert not caplog.records


@pytest.mark.parametrize("context", ["B12 vitamins", "Toys", "Which of these sums is larger?"])
def test_free_text_is_read_as_it_stands_without_a_warning(context, caplog):
    assert describe([context], TITLES) == {context: context.lower()}
    assert not caplog.text


@pytest.mark.parametrize(("context", "words"), [("A98", "living"), ("Z99", "")])
def test_an_unknown_code_warns_and_is_still_described(context, words, caplog):
    assert describe([context], TITLES) == {context: words}
    assert context in caplog.text


def test_titles_come_from_every_common_form():
    Path("list").mkdir()
    Path("list/cpc-section-A_20210501.txt").write_bytes(OFFICIAL.encode())
    shutil.make_archive("list", "zip", "list")
    Path("plain.csv").write_text("code,title\nA,LIVING\nA61,HEALTH\nA61B,SURGERY\n")
    Path("titles.csv").write_text(
        "code,title,section,class,subclass,group,main_group\n"
        "A,LIVING,A,,,,\nA61,HEALTH,A,61.0,,,\nA61B,SURGERY,A,61.0,B,,\nA61B5/00,,A,61.0,B,5.0,0\n"
    )
    for source in (
        "list",
        "list.zip",
        "list/cpc-section-A_20210501.txt",
        "plain.csv",
        "titles.csv",
    ):
        assert read_titles(Path(source)) == TITLES, source


def test_two_titles_for_a_code_are_refused():
    Path("titles.csv").write_text("code,title\nA61,health\na61,toys\n")
    with pytest.raises(PhraseMatchError, match="line 3: 'A61' has another title"):
        read_titles(Path("titles.csv"))
