"""Exports in the layouts of the databases, with made-up patents."""

import csv
import io
from pathlib import Path

import openpyxl
import pytest

from phrasematch import PhraseMatchError
from phrasematch.data.reading import Reading
from phrasematch.search.reading.sources import read_rows

LINK = "https://patents.example/1"
GOOGLE = f"""search URL:,https://patents.example/?q=valve
id,title,assignee,priority date,publication date,grant date,result link
XX-1-A1,Flap valve ,"Works, Ltd.",2013-01-07,2015-04-23,,{LINK}
"""
LENS = f"""\ufeff"#",Display Key,Lens ID,Publication Date,Title,Abstract,URL,CPC Classifications
1,XX 1 A1,000-001,2015-04-23,Flap valve,A flap shuts.,{LINK},F16K15/03;;F16K47/02
"""
ESPACENET = """Espacenet;;;;;;
"1 result found for (ctxt any ""valve"")";;;;;;
;;;;;;
No;Title;Abstract;Publication number;IPC;CPC;Publication date
1;Flap valve;A flap shuts.;"XX1A1 \nXX1B1";F16K1/00;"F16K15/03 (EP,US) \nF16K47/02 (EP)";"2017-02-08
23.04.2015"
"""
PATENTSVIEW = """"patent_id"\t"patent_date"\t"patent_title"\t"patent_abstract"
"01"\t"2015-04-23"\t"Flap valve"\t"A flap shuts."
"""
CLASSES = "F16K15/03 F16K47/02"


def read(content, name="export.csv", **reading):
    Path(name).write_bytes(content.encode())
    return read_rows(name, Reading(**reading))[0]


@pytest.mark.parametrize("as_workbook", [False, True])
@pytest.mark.parametrize(
    ("content", "separator", "expected"),
    [
        (GOOGLE, ",", ["XX-1-A1", "", "", LINK]),
        (LENS, ",", ["XX 1 A1", "A flap shuts.", CLASSES, LINK]),
        (LENS.replace("Display Key", "Publication Number"), ",", ["XX 1 A1"]),
        (ESPACENET, ";", ["XX1A1", "A flap shuts.", CLASSES, ""]),
        (PATENTSVIEW, "\t", ["01", "A flap shuts.", "", ""]),
        (PATENTSVIEW.replace("patent_id", "patent_number"), "\t", ["01"]),
    ],
)
def test_each_database_s_export_is_read_as_saved(content, separator, expected, as_workbook):
    documents = read(content)
    if as_workbook:
        rows = csv.reader(io.StringIO(content), delimiter=separator)
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save("export.xlsx")
        documents, _ = read_rows("export.xlsx", Reading())
    [document] = documents.itertuples()
    assert (document.title.strip(), document.date) == ("Flap valve", "2015-04-23")
    cells = [document.id, document.abstract, document.classes, document.link]
    assert cells[: len(expected)] == expected


def test_columns_name_any_other_export_and_a_text_column_still_means_phrases():
    content = "Nr,Summary,Title\n7,A flap shuts.,Valve\n"
    with pytest.raises(PhraseMatchError, match="For documents, give --columns id=A"):
        read(content)
    with pytest.raises(PhraseMatchError, match="must name the id and a text"):
        read(content, columns="abstract=Summary")
    named = read(content, columns="id=Nr,abstract=Summary")
    assert named[["id", "title", "abstract"]].iloc[0].tolist() == ["7", "Valve", "A flap shuts."]
    assert read("7,A flap.\n", columns="id=1,claims=2").claims.tolist() == ["A flap."]
    assert read(LENS, columns="id=Display Key,text=Abstract").target.tolist() == ["A flap shuts."]
    assert read("id,title,text\n1,Valve,flap\n").target.tolist() == ["flap"]


def test_rows_of_one_publication_are_one_document_and_one_without_text_is_left_out():
    rows = ["US 1234567 B2,1. A tap.,E03C1/10", "x,,", "US-1234567-B2,2. A tap.,F16K 15/06"]
    [document] = read("\n".join(["patent_id,claim_text,ipc", *rows])).itertuples()
    assert document.claims == "1. A tap.\n\n2. A tap." and document.classes == "E03C1/10 F16K15/06"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["4/23/2015", "1/2/2016", ""], ["2015-04-23", "2016-01-02", ""]),
        (["23/04/2015", "1/2/2016"], ["2015-04-23", "2016-02-01"]),
        (["20150423", "2016-02-01 00:00:00"], ["2015-04-23", "2016-02-01"]),
        (["3/3/2015", "1/2/2016"], "line 3.*the day or the month may be first"),
        (["2015-13-01"], "line 2: cannot read the date"),
        (["spring"], "line 2: cannot read the date"),
    ],
)
def test_dates_as_a_spreadsheet_saves_them_are_right_or_refused(cells, expected):
    content = "id,title,date\n" + "".join(f"{row},Tap,{cell}\n" for row, cell in enumerate(cells))
    if isinstance(expected, str):
        with pytest.raises(PhraseMatchError, match=expected):
            read(content)
    else:
        assert read(content).date.tolist() == expected


def test_a_folder_has_a_document_for_each_text_file(caplog):
    Path("texts/old").mkdir(parents=True)
    with pytest.raises(PhraseMatchError, match="has no documents"):
        read_rows("texts", Reading())
    files = {
        "US1.txt": "Tap\n\nIt drips.",
        "old/US1.TXT": "A pump\nhums.",
        "a.pdf": "",
        ".a.txt": "a",
    }
    for name, text in files.items():
        Path("texts", name).write_text(text)
    documents, _ = read_rows("texts", Reading())
    assert documents.id.tolist() == ["US1", "old/US1"] and documents.title.tolist() == ["Tap", ""]
    assert "a.pdf is not a readable PDF" in caplog.text
