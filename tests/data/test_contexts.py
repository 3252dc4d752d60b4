import shutil
from pathlib import Path

import pandas as pd
import pytest

from phrasematch import PhraseMatchError
from phrasematch.data.contexts import describe, read_titles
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


@pytest.mark.parametrize(("context", "words"), [("A98", "living"), ("Z99", ""), ("Toys", "toys")])
def test_an_unknown_context_warns_and_is_still_described(context, words, caplog):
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
