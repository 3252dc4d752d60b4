"""Exports in the layouts of the databases, with made-up patents."""

import csv
import io
import json
import logging
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import xlwt

from phrasematch import PhraseMatchError
from phrasematch.data.reading import Reading
from phrasematch.search.reading.cpc import checked_code, codes_in, is_under
from phrasematch.search.reading.dates import bound, is_after, is_before
from phrasematch.search.reading.documents import Document
from phrasematch.search.reading.joining import join
from phrasematch.search.reading.numbers import Finder, looks_like_number
from phrasematch.search.reading.paragraphs import paragraphs_of
from phrasematch.search.reading.sources import read_content, read_documents

LINK = "https://patents.example/1"
GOOGLE = f"""search URL:,https://patents.example/?q=valve
id,title,assignee,priority date,filing/creation date,publication date,grant date,result link
XX-9000001-A1,Flap valve ,"Works, Ltd.",2013-01-07,2014-01-06,2015-04-23,,{LINK}
"""
LENS = f"""\ufeff"#",Display Key,Lens ID,Publication Date,Title,Abstract,URL,CPC Classifications
1,XX 9000001 A1,000-001,2015-04-23,Flap valve,A flap shuts.,{LINK},F16K15/03;;F16K47/02
"""
ESPACENET = """Espacenet;;;;;;;
"1 result found for (ctxt any ""valve"")";;;;;;;
;;;;;;;
No;Title;Abstract;Publication number;IPC;CPC;Publication date;Family number
1;Flap valve;A flap shuts.;"XX9000001A1 \nXX9000001B1";F16K1/00;"F16K15/03 (EP,US)
F16K47/02 (EP)";"2017-02-08
23.04.2015";501
"""
ESPACENET_CLASSIC = """"Title","Publication number","Publication date",\
"International classification","Cooperative Patent Classification"
"Flap valve","XX9000001 (A1)","2015-04-23","F16K15/03; F16K47/02",""
"""
PATENTSVIEW = """"patent_id"\t"patent_date"\t"patent_title"\t"patent_abstract"
"9000001"\t"2015-04-23"\t"Flap valve"\t"A flap shuts."
"""
DERWENT_INDEX = """PN,TI,AB,IP,PD
XX9000001-A; XX9000001-B,Flap valve,A flap shuts.,F16K-015/03; F16K-047/02,\
XX9000001-A 23 Apr 2015 F16K-015/03 201513 English
"""
DERWENT_INNOVATION = """"Publication Number";"Title";"Publication Date";"CPC - Current - DWPI"
"XX9000001B2";"Flap valve";"2015-04-23";"F16K001503 | F16K004702"
"""
PATSNAP = """公开(公告)号,公开(公告)日,标题(译)(English),摘要(译)(English),IPC分类号,CPC分类号
XX9000001T3,2015-04-23,Flap valve,A flap shuts.,F16K15/03 | F16K47/02,-
"""
LENS_SHORT_YEARS = "#,Publication Number,Publication Date,Title\r1,XX 1 A1,23/04/15,Flap valve"
LENS_CHOSEN = "#,Lens ID,Publication Date,Title\n1,000-000-000-000-001,2015-04-23,Flap valve\n"
CLASSES = ("F16K15/03", "F16K47/02")


def read(content, name="export.csv", **reading):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_content(name, Reading(**reading))[0]


def workbook(rows):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(content)
    return content.getvalue()


def by_id(documents):
    return {document.id: document for document in documents}


@pytest.mark.parametrize("as_workbook", [False, True])
@pytest.mark.parametrize(
    ("content", "separator", "expected"),
    [
        (GOOGLE, ",", ["XX-9000001-A1", "", (), LINK]),
        (LENS, ",", ["XX 9000001 A1", "A flap shuts.", CLASSES, LINK]),
        (LENS_SHORT_YEARS, ",", ["XX 1 A1"]),
        (LENS_CHOSEN, ",", ["000-000-000-000-001"]),
        (ESPACENET, ";", ["XX9000001A1", "A flap shuts.", CLASSES]),
        (ESPACENET_CLASSIC, ",", ["XX9000001 (A1)", "", CLASSES]),
        (DERWENT_INDEX, ",", ["XX9000001-A", "A flap shuts.", CLASSES]),
        (DERWENT_INNOVATION, ";", ["XX9000001B2", "", CLASSES]),
        (PATSNAP, ",", ["XX9000001T3", "A flap shuts.", CLASSES]),
        (
            PATENTSVIEW,
            "\t",
            ["9000001", "A flap shuts.", (), "https://patents.google.com/patent/US9000001/en"],
        ),
        (PATENTSVIEW.replace("patent_abstract", "text"), "\t", ["9000001", ""]),
    ],
)
def test_each_database_s_export_is_read_as_saved(content, separator, expected, as_workbook):
    if as_workbook:
        rows = csv.reader(io.StringIO(content, newline=""), delimiter=separator)
        [document] = read(workbook(rows), "export.xlsx")
    else:
        [document] = read(content)
    assert (document.title, document.publication_date) == ("Flap valve", "2015-04-23")
    cells = [document.id, document.abstract, document.classes, document.link]
    assert cells[: len(expected)] == expected
    assert Document.from_json(document.to_json()) == document


def test_every_column_is_kept_and_applicant_family_and_dates_are_known():
    [google], [espacenet] = read(GOOGLE), read(ESPACENET)
    assert (google.date("priority"), google.date("filing")) == ("2013-01-07", "2014-01-06")
    assert google.applicant == google.columns["assignee"] == "Works, Ltd."
    assert list(google.columns) == GOOGLE.splitlines()[1].split(",")
    assert espacenet.family == "501"
    assert espacenet.link == "https://patents.google.com/patent/XX9000001A1/en"
    keys = [Document(name).family_key for name in ("EP1234567A1", "EP 1234567 B1", "US1234567B2")]
    assert keys[0] == keys[1] != keys[2]


def test_an_old_workbook_and_one_with_a_bad_style_are_read():
    header = ["Application Id", "Application Date", "Title", "I P C"]
    rows = [["Query:", "FP:(valve)"], [], header, ["XX900001", "27.03.2013", "Tap", "F16K 15/03"]]
    book = xlwt.Workbook()
    sheet = book.add_sheet("ResultSet")
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell)
    book.save("old.xls")
    with zipfile.ZipFile(io.BytesIO(workbook(rows))) as good, zipfile.ZipFile("a.xlsx", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, good.read(name).replace(b'theme="1"', b'rgb="black"'))
    with pytest.raises(ValueError, match="stylesheet"):
        openpyxl.load_workbook("a.xlsx")
    for name in ("old.xls", "a.xlsx"):
        [document] = read_documents([Path(name)])
        assert (document.filing_date, document.classes) == ("2013-03-27", ("F16K15/03",))
    with pytest.raises(PhraseMatchError, match="not a readable workbook"):
        read(Path("old.xls").read_bytes()[:600], "cut.xls")


def test_a_stray_sign_is_read_and_mixed_letters_have_a_remedy_that_works():
    start = "id,title\n1,MÖLLER\n".encode()
    assert read(start + b"2,tilt of 15\xb0\n")[1].title == "tilt of 15°"
    mixed = start + "2,Gehäuse für\n".encode("cp1252")
    with pytest.raises(PhraseMatchError, match=r"line 3.*--encoding mixed"):
        read(mixed)
    assert [row.title for row in read(mixed, encoding="mixed")] == ["MÖLLER", "Gehäuse für"]


def test_columns_name_any_other_export_and_a_text_column_still_means_phrases():
    content = "Nr,Summary,Title\n7,A flap shuts.,Valve\n"
    with pytest.raises(PhraseMatchError, match=r"^export\.csv: no column is known as a document"):
        read(content)
    with pytest.raises(PhraseMatchError, match="must name the id and a text"):
        read(content, columns="abstract=Summary")
    [named] = read(content, columns="id=Nr,abstract=Summary")
    assert (named.id, named.title, named.abstract) == ("7", "Valve", "A flap shuts.")
    assert read("7,A flap.\n", columns="id=1,claims=2")[0].first_claim == "A flap."
    assert read("Patent Id,Title\n7,Tap\n")[0].title == "Tap"
    assert read(LENS, columns="id=Display Key,text=Abstract").target.tolist() == ["A flap shuts."]
    assert read("id,title,text\n1,Valve,flap\n").target.tolist() == ["flap"]
    assert read("flap valve\ntitle\n", "list.txt").target.tolist() == ["flap valve", "title"]
    with pytest.raises(PhraseMatchError, match="lists publication numbers"):
        read("US9000001B2\nEP 1234567 A1\n", "list.txt")


def test_a_frame_and_json_lines_may_list_their_claims_and_paragraphs():
    record = {"id": "a", "claims": ["1. A tap.", "2. A cap."], "description": ["One.", "Two."]}
    frame, _ = read_content(pd.DataFrame([record]), Reading())
    for [document] in (frame, read(json.dumps(record), "texts.jsonl")):
        citations = [paragraph.citation for paragraph in document.paragraphs]
        assert citations == ["claim 1", "claim 2", "paragraph 1", "paragraph 2"]


def test_a_description_of_any_length_fits_a_cell():
    [document] = read(f"id,description\n1,{'A flap shuts. ' * 12_000}\n")
    assert document.text("description").count("flap") == 12_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,title\n1,Flap valve\n2,Lamp\n1,Drone\n", "line 2 and line 4.*different titles"),
        ("발명의명칭(영문),출원번호\ntap,1.02012E+12\nlamp,1.02012E+12\n", "2 and line 3.*rounded"),
        ("id,title\n,Tap\n", "line 2: the id is empty"),
    ],
)
def test_different_documents_with_one_id_are_refused(content, message):
    with pytest.raises(PhraseMatchError, match=message):
        read(content)


def test_rows_of_one_publication_are_one_document_and_one_without_text_is_left_out():
    rows = ["US 1234567 B2,2. A cap.,E03C1/10", "x,,", "US-1234567-B2,1. A tap.,F16K 15/06"]
    joined = join({}, read("\n".join(["patent_id,claim_text,ipc", *rows])))
    [document] = joined.added
    assert document.text("claims") == "1. A tap.\n\n2. A cap."
    assert document.classes == ("E03C1/10", "F16K15/06")
    assert joined.changes == ["Left out, for want of any text: 'x'."]


def test_a_later_file_corrects_and_fills_in_and_says_so():
    header = "Publication Number,Title,Publication Date,CPC\n"
    stored = by_id(read(f"{header}US1000001A1,Tap,2021-05-01,\nUS1000002A1,Cap,2011-05-01,\n"))
    later = read(f"{header}US 1000001 A1,TAP,2012-05-01,F16K15/03\nUS1000002A1,Cap,2011,\n")
    joined = join(stored, later)
    tap, cap = joined.updated
    assert (tap.id, tap.title, tap.date(), tap.classes) == (
        "US1000001A1",
        "Tap",
        "2012-05-01",
        ("F16K15/03",),
    )
    assert cap.date() == "2011-05-01"
    assert joined.changes == [
        "Added the classes of 1 document(s).",
        "US1000001A1: publication date 2021-05-01 is now 2012-05-01.",
    ]
    assert join(by_id(joined.updated), later).unchanged == 2


def test_another_database_adds_its_abstracts_but_a_row_number_joins_nothing():
    [document] = join(by_id(read(GOOGLE)), read(LENS)).updated
    assert (document.id, document.abstract) == ("XX-9000001-A1", "A flap shuts.")
    assert {"assignee", "Lens ID"} <= document.columns.keys()
    with pytest.raises(PhraseMatchError, match="'1' is taken by a document with another title"):
        join(by_id(read("id,title\n1,Tap\n")), read("id,title\n1,Drone\n"))


def test_the_tables_of_patentsview_join(caplog):
    caplog.set_level(logging.INFO)
    Path("tables").mkdir()
    Path("tables/g_patent.tsv").write_text(PATENTSVIEW)
    Path("tables/g_claims.tsv").write_text("patent_id\tclaim_text\n9000001\t1. A tap.\n")
    Path("tables/g_cpc.tsv").write_text("patent_id\tcpc_group\n9000001\tF16K15/03\n5\tA01B1/00\n")
    [document] = join({}, read_documents([Path("tables")])).added
    assert [part.citation for part in document.paragraphs] == ["Title", "Abstract", "claim 1"]
    assert document.classes == ("F16K15/03",) and "Added the abstract of 1" in caplog.text


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["4/23/2015", "1/2/2016", ""], ["2015-04-23", "2016-01-02", ""]),
        (["23/04/2015", "1/2/2016"], ["2015-04-23", "2016-02-01"]),
        (["20150423", "2016-02-01 00:00:00", "-"], ["2015-04-23", "2016-02-01", ""]),
        (["2015-12", "2015-11", "2015", "Dec 2015"], ["2015-12", "2015-11", "2015", "2015-12"]),
        (["2015.04.23", "23.04.98", "20151200"], ["2015-04-23", "1998-04-23", "2015-12"]),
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
        assert [document.date() for document in read(content)] == expected


def test_a_partial_date_passes_only_if_all_of_it_does():
    limits = ["2015-06-01", "2015-12-31", "2016"]
    assert [is_before("2015-12", limit) for limit in limits] == [False, False, True]
    assert [is_after("2015-12", limit) for limit in ("2015-11", "2015-12-01")] == [True, False]
    assert not is_before("", "2016") and not is_after("", "2016")
    with pytest.raises(PhraseMatchError, match="--before is '1/2/2016'"):
        bound("1/2/2016", "--before")


@pytest.mark.parametrize(
    ("member", "code", "expected"),
    [
        ("G06N3/08", "G06N3/02", True),
        ("G06N3/084", "g06n 3/02", True),
        ("G06N3/12", "G06N3/02", False),
        ("G06N3/02", "G06N3/08", False),
        ("G06N3/092", "G06N3/02", True),  # of a later edition
        ("F16K15/033", "F16K15/00", True),
        ("F16K15/03", "F16K15", True),
        ("F16K15/03", "F16K1", False),
        ("H01L21/0201", "H01L21", True),
        ("F16K15/03", "F", True),
    ],
)
def test_a_class_includes_what_the_tree_puts_under_it(member, code, expected):
    assert is_under(codes_in(member), checked_code(code)) == expected


def test_a_number_is_found_in_any_spelling_but_no_other_publication():
    finder = Finder(["US-9046536-B2", "US2011268745A1", "EP0251134A2", "XX9000001 (A1)", "7"])
    for typed in ("US 9,046,536", "9046536", "us09046536b2"):
        assert finder.find(typed) == "US-9046536-B2"
    assert finder.same("US 2011/0268745 A1") == "US2011268745A1"
    assert finder.same("XX9000001A1") == "XX9000001 (A1)"
    assert finder.same("EP251134") == "EP0251134A2"
    assert [finder.same(text) for text in ("EP0251134B1", "EP9046536", "9000001")] == [None] * 3
    assert looks_like_number("US 9,046,536 B2") and not looks_like_number("SB203580")


@pytest.mark.parametrize(
    ("section", "text", "citations"),
    [
        ("claims", "We claim: \n1. A tap (FIG. 2). 2. The tap of claim 1. 3) A cap.", "1 2 3"),
        ("claims", "1.-4. (canceled)\n5. A tap, as in FIG. 6. It shuts.\n6. A cap.", "5 6"),
        ("claims", "1. A tap.\n\n8. A cap.", "1 8"),
        ("description", "[0001] A tap. [0002] See paragraph [0003].\n[0003] A cap.", "1 2 3"),
        ("description", "A tap.\nIt grows along [0001].\nA cap that\nis wrapped.", "1 2 3"),
    ],
)
def test_a_text_is_split_at_its_numbers_and_not_at_references(section, text, citations):
    numbers = [part.citation.split()[-1].strip("[]") for part in paragraphs_of(section, text)]
    assert list(map(int, numbers)) == list(map(int, citations.split()))


def test_documents_in_other_languages_are_named(caplog):
    titles = ["Ein Gehäuse für ein Ventil mit einer Klappe", "止回阀", "La doped DES die", "Tap"]
    rows = "".join(f"{row},{title}\n" for row, title in enumerate(titles))
    assert [row.is_english for row in read(f"id,title\n{rows}")] == [False, False, True, True]
    assert "not in English" in caplog.text and "'0', '1'." in caplog.text
