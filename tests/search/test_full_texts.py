"""Made-up patents as PDF, Word, XML and text files."""

from pathlib import Path

import docx
import pytest
from docx.oxml import OxmlElement

from phrasematch import PhraseMatchError
from phrasematch.search.reading.sources import read_documents, read_text

LEFT, GUTTER, RIGHT = 70, 295, 320
FRONT = [
    (LEFT, 740, "(12) United States Patent"),
    (RIGHT, 740, "(10) Patent No.: US 9,000,001 B2"),
    (RIGHT, 728, "(45) Date of Patent: Jun. 2, 2015"),
    (LEFT, 690, "(54) FLAP VALVE WITH"),
    (LEFT + 20, 678, "A DAMPER"),
    (LEFT, 650, "(73) Assignee: Example Works, Leeds (GB)"),
    (LEFT, 620, "(22) Filed: Apr. 5, 2013"),
    (RIGHT, 500, "(57) ABSTRACT"),
    (LEFT, 488, "(51) Int. Cl."),
    (RIGHT, 488, "A valve has a flap, and a dam-"),
    (RIGHT, 476, "per slows it."),
    (RIGHT, 450, "3 Claims, 1 Drawing Sheet"),
]
DRAWING = [(LEFT, 750, "U.S. Patent Jun. 2, 2015 Sheet 1 of 1"), (200, 400, "FIG. 1")]
CLAIMS = [
    "What is claimed is:",
    "1. A valve that has a flap and a",
    "seat on which the flap rests.",
    "2-3. (canceled)",
    "4. The valve of claim 1, made of brass.",
    "S. The valve of claim 4, made by casting.",
]
XML = """<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE us-patent-application SYSTEM "us-patent-application-v44.dtd" [ ]>
<us-patent-application><us-bibliographic-data-application>
<publication-reference><document-id><country>US</country><doc-number>2015000000{0}</doc-number>
<kind>A1</kind><date>20150423</date></document-id></publication-reference>
<application-reference><document-id><date>20140106</date></document-id></application-reference>
<priority-claims><priority-claim><date>20130107</date></priority-claim></priority-claims>
<classifications-cpc><main-cpc><classification-cpc><section>F</section><class>16</class>
<subclass>K</subclass><main-group>15</main-group><subgroup>03</subgroup></classification-cpc>
</main-cpc></classifications-cpc><invention-title>Valve for CO<sub>2</sub></invention-title>
<assignees><assignee><addressbook><orgname>Works &amp; Co</orgname></addressbook></assignee>
</assignees></us-bibliographic-data-application><abstract><p num="0000">It shuts.</p></abstract>
<description><heading>FIELD</heading><p num="0007">A flap <b>14</b> turns.</p></description>
<claims><claim num="00001"><claim-text>1. A valve with:<claim-text>a flap.</claim-text>
</claim-text></claim></claims></us-patent-application>
"""


def write_pdf(name, *pages):
    """Each page lists its lines as (x, y, text)."""
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Times-Roman>>>>>>"
    kids = " ".join(f"{3 + 2 * page} 0 R" for page in range(len(pages)))
    parts = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for lines in pages:
        stream = "\n".join(
            f"BT /F 10 Tf {x} {y} Td <{text.encode().hex()}> Tj ET" for x, y, text in lines
        )
        page = f"/Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources{font}"
        parts.append(f"<<{page}/Contents {len(parts) + 2} 0 R>>")
        parts.append(f"<</Length {len(stream)}>>stream\n{stream}\nendstream")
    objects = "".join(f"{number} 0 obj{part}\nendobj\n" for number, part in enumerate(parts, 1))
    Path(name).write_text(f"%PDF-1.4\n{objects}trailer<</Root 1 0 R>>\n%%EOF")
    return Path(name)


def column(x, lines, top=680):
    return [(x, top - 12 * row, text) for row, text in enumerate(lines)]


def write_patent(name, description):
    head = [(250, 750, "US 9,000,001 B2")]
    # As in real files, the text layer has the blocks out of order.
    page = [*head, *column(RIGHT, CLAIMS), *column(LEFT, description), (GUTTER, 500, "15")]
    return write_pdf(name, FRONT, DRAWING, page)


def cited(document, section):
    return [(paragraph.citation, paragraph.text) for paragraph in document.section(section)]


def test_a_patent_s_pdf_is_read_as_a_person_reads_it():
    description = ["The flap of this valve is made from a mem-", "brane, and is 15 mm wide."]
    description += ["A spring holds the flap on the seat of it, so", "that it shuts."]
    [document] = read_documents([write_patent("download.pdf", description)])
    assert (document.id, document.title) == ("US9000001B2", "FLAP VALVE WITH A DAMPER")
    assert (document.date(), document.date("filing")) == ("2015-06-02", "2013-04-05")
    assert document.applicant == "Example Works"
    assert document.abstract == "A valve has a flap, and a damper slows it."
    assert cited(document, "description") == [
        ("page 3", "The flap of this valve is made from a membrane, and is 15 mm wide."),
        ("page 3", "A spring holds the flap on the seat of it, so that it shuts."),
    ]
    assert cited(document, "claims") == [
        ("claim 1", "1. A valve that has a flap and a seat on which the flap rests."),
        ("claim 4", CLAIMS[4]),
        ("claim 5", "5. The valve of claim 4, made by casting."),
    ]


def test_a_paragraph_whose_number_is_misread_is_cited_by_its_page():
    marks = ["[0001]", "[0002]", "[UU03]", "[0004]", "[0085]", "[0006]", "[0007]"]
    lines = [f"{mark} It has a flap on the seat." for mark in marks]
    path = write_patent("US9000001.pdf", lines)
    [document] = read_documents([path])
    expected = ["[0001]", "[0002]", "page 3", "[0004]", "page 3", "[0006]", "[0007]"]
    assert cited(document, "description") == [(it, "It has a flap on the seat.") for it in expected]
    assert read_text(path) == document.text("claims")


def test_a_pdf_adds_its_text_to_an_export_s_row_and_a_scan_is_named(caplog):
    Path("case").mkdir()
    scan = write_pdf("case/scan.pdf", [])
    with pytest.raises(PhraseMatchError, match=r"scan\.pdf has no text.*OCRmyPDF"):
        read_documents([Path("case")])
    write_patent("case/US9000001.pdf", ["It has a flap that rests on the seat."])
    Path("case/list.csv").write_text("id,title,abstract\nUS-9000001-B2,Flap valve,It shuts.\n")
    Path("case/notes.csv").write_text("day,hours\nMonday,3\n")
    Path("case/photo.png").write_text("")
    [document] = read_documents([Path("case")])
    assert (document.id, document.abstract) == ("US-9000001-B2", "It shuts.")
    assert len(document.section("claims")) == 3 and document.date() == "2015-06-02"
    assert all(name in caplog.text for name in (scan.name, "notes.csv", "photo.png"))


def test_a_word_file_has_its_automatic_numbers_and_nothing_that_is_deleted():
    file = docx.Document()
    for text in ("Flap valve", "[0001] It has a flap.", "[0002] It has a seat.", "CLAIMS"):
        file.add_paragraph(text)
    claim = file.add_paragraph("A valve with a ", style="List Number")
    claim.add_run("rubber ").font.strike = True
    for change, text in (("w:del", "steel "), ("w:ins", "brass ")):
        tracked = OxmlElement(change)
        tracked.append(claim.add_run(text)._r)
        claim._p.append(tracked)
    claim.add_run("flap.")
    file.add_paragraph("The valve of claim 1.", style="List Number")
    file.add_paragraph("Abstract")
    file.add_paragraph("It shuts.")
    file.save("draft.docx")
    [document] = read_documents([Path("draft.docx")])
    assert [(part.citation, part.text) for part in document.paragraphs] == [
        ("Title", "Flap valve"),
        ("Abstract", "It shuts."),
        ("claim 1", "1. A valve with a brass flap."),
        ("claim 2", "2. The valve of claim 1."),
        ("[0001]", "It has a flap."),
        ("[0002]", "It has a seat."),
    ]
    assert read_text(Path("draft.docx")) == document.text("claims")


def test_a_weekly_xml_file_has_many_patents():
    Path("ipa.xml").write_text(XML.format(1) + XML.format(2))
    first, second = read_documents([Path("ipa.xml")])
    assert (first.id, second.id) == ("US20150000001A1", "US20150000002A1")
    dates = [first.date(kind) for kind in ("publication", "filing", "priority")]
    assert dates == ["2015-04-23", "2014-01-06", "2013-01-07"]
    assert (first.classes, first.applicant) == (("F16K15/03",), "Works & Co")
    assert (first.title, first.first_claim) == ("Valve for CO2", "1. A valve with:\na flap.")
    assert cited(first, "description") == [("[0007]", "A flap 14 turns.")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pdf", "<html>", "not a readable PDF"),
        ("a.docx", "text", "not a readable Word file|cannot be unpacked"),
        ("a.doc", "text", "Save it as .docx"),
        ("a.xml", "<other/>", "not the USPTO's XML"),
        ("a.xml", XML[:400], "line 3: the patent that starts here is damaged"),
        ("a.jsonl", "{}\n[1]", "line 2"),
        ("a.png", "", "has no documents"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_remedy(name, content, message):
    Path(name).write_text(content)
    with pytest.raises(PhraseMatchError, match=message):
        read_documents([Path(name)])


def test_a_folder_has_a_document_for_each_text_file():
    Path("texts/old").mkdir(parents=True)
    files = {"US1.txt": "Tap\n\nIt drips.", "old/US1.TXT": "A pump\nhums.", ".a.txt": "a"}
    for name, text in files.items():
        Path("texts", name).write_text(text)
    documents = read_documents([Path("texts")])
    assert [(row.id, row.title) for row in documents] == [("US1", "Tap"), ("old/US1", "")]
