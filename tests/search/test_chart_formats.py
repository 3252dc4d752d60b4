"""A chart as a page, a workbook and a Word file, from a table of cells."""

import io
import shutil
import subprocess
from datetime import date
from pathlib import Path

import docx
import openpyxl
import pandas as pd
import pypdfium2
import pytest
from playwright.sync_api import sync_playwright

from phrasematch import PhraseMatchError
from phrasematch.search.charts.writing import chart_file, chart_output, write_chart

MARKUP = '=1+1 <img src="x"> _x0041_'
SENTENCE = "The pump has a one-way valve at its inlet."
QUOTE = {"text": SENTENCE, "citation": "[0012]", "marks": [[36, 41]], "guesses": [[15, 28]]}
STATUSES = ["same words", "other words", "partly", "conflict", "none"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def cell(document, number, status, **changes):
    return {
        "number": number,
        "label": f"1[{number}]",
        "element": "a check valve at the inlet of the chamber, which a spring holds shut;",
        "id": document,
        "title": "Apparatus and method for dosing a liquid with a self-monitoring diaphragm",
        "date": "2015-04-23",
        "link": "https://example.org/patent",
        "status": status,
        "score": 0.5,
        "matches": "check valve = one-way valve; inlet",
        "missing": "spring" if status == "partly" else "",
        "conflict": "open, not shut" if status == "conflict" else "",
        "marks": [],
        "passages": [] if status == "none" else [QUOTE],
    } | changes


def table(rows, pair=None):
    cells = pd.DataFrame(rows)
    cells.attrs = {"claim_number": 1, "index": "pumps", "filters": {"before": "2016"}, "pair": pair}
    cells.attrs["unread"] = ["Not read, after claim 1: 'A note'."]
    return cells


@pytest.fixture(scope="module")
def decided():
    rejected = QUOTE | {"text": "A turned-down text.", "citation": "claim 7", "marks": []}
    rejected |= {"guesses": [], "decision": "rejected"}
    chosen = {"text": f"{MARKUP}\x00", "citation": "page 3", "decision": "chosen"}
    rows = [cell("XX1", number, status) for number, status in enumerate(STATUSES, 1)]
    second = {"title": MARKUP, "link": "javascript:alert(1)"}
    rows += [
        cell(MARKUP, 1, "same words", passages=[rejected], **second),
        cell(MARKUP, 2, "none", comment="Ask the client", **second),
        cell(MARKUP, 3, "partly", passages=[QUOTE | {"decision": "accepted"}], **second),
        cell(MARKUP, 4, "none", passages=[chosen], **second),
        cell(MARKUP, 5, "none", **second),
    ]
    return table(rows, pair=("XX1", MARKUP))


def large(documents=10):
    numbers = [f"US2015012345{document}A1" for document in range(documents)]
    return table([cell(name, n, STATUSES[n % 5]) for name in numbers for n in range(1, 31)])


def pages_of(pdf):
    return [page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(pdf)]


def assert_complete(text):
    """What no format may lack."""
    text = " ".join(text.split())
    expected = ["Chart of claim 1", "pumps", "before 2016", date.today().isoformat(), "A note"]
    expected += [f"XX1 and {MARKUP} together answer 4 of 5 elements", "2 of 5", "1[3]", SENTENCE]
    expected += ["[0012]", "Lacking: spring", "Disagrees: open, not shut", "Nothing found"]
    expected += ["Guessed: check valve = one-way valve", "does not judge novelty"]
    expected += [
        "Accepted",
        "Rejected",
        "claim 7",
        "page 3 \u2013 Chosen by hand",
        "Ask the client",
    ]
    assert [part for part in expected if part not in text] == []
    assert "3 of 5" not in text  # the rejected cell does not count


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        yield None
        return
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser, needs):
    needs(browser, "Chromium")
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    yield page
    page.close()


def show(page, cells):
    write_chart(chart_output("chart.html", False, "a claim"), cells)
    page.goto(Path("chart.html").absolute().as_uri())


@pytest.mark.slow
def test_the_page_shows_everything_and_keeps_text_as_text(page, decided):
    fetched, problems = [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda message: problems.append(message.text))
    show(page, decided)
    assert fetched == [page.url] and not problems
    assert page.locator("script, img, a[href^=javascript]").count() == 0
    assert_complete(page.inner_text("body"))
    assert page.locator("#d1-e2 mark").all_inner_texts() == ["inlet"]
    assert page.locator("#d1-e2 .guess").all_inner_texts() == ["one-way valve"]
    assert page.locator("del").all_inner_texts() == ["A turned-down text."]


@pytest.mark.sweep
def test_thirty_elements_and_ten_documents_can_be_read_on_a_laptop_and_on_paper(page):
    show(page, large())
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    heading = page.locator(".overview thead th").last
    assert heading.bounding_box()["width"] > 80 and heading.bounding_box()["height"] < 140
    page.locator(".overview tbody tr").last.evaluate("row => row.scrollIntoView(false)")
    assert heading.bounding_box()["y"] >= 0

    page.locator(".overview tbody tr").nth(20).locator("a").nth(6).click()
    heading = page.locator("#d7 thead th").bounding_box()
    row = page.locator("#d7-e21").bounding_box()
    assert heading["y"] == 0 and heading["height"] <= row["y"] < 200

    for paper in ("A4", "Letter"):
        first, *_ = pages_of(page.pdf(format=paper, landscape=True, page_ranges="1"))
        assert "1[30]" in first and "US20150123459A1" in "".join(first.split())


def test_empty_cells_in_a_row_share_a_line_and_can_still_be_reached():
    text = chart_file(table([cell("XX1", n, "none") for n in (1, 2, 3)]), ".html").decode()
    assert text.count("Nothing found") == 1
    assert all(f'id="d1-e{number}"' in text for number in (1, 2, 3))


def test_what_is_lacking_is_said_of_the_best_of_several_passages():
    text = chart_file(table([cell("XX1", 1, "partly", passages=[QUOTE, QUOTE])]), ".html").decode()
    assert "Lacking in the best passage: spring" in text


def test_more_documents_get_a_second_overview():
    text = chart_file(large(11), ".html").decode()
    assert text.count('class="overview"') == 2
    assert 'href="#d11-e30"' in text and 'id="d11-e30"' in text


def test_the_workbook_shows_everything_and_tells_a_guess_from_a_quotation(decided):
    book = openpyxl.load_workbook(io.BytesIO(chart_file(decided, ".xlsx")), rich_text=True)
    assert book.sheetnames == ["Chart", "Overview", "Cells", "About"]
    filled = [cell for sheet in book for row in sheet for cell in row if cell.value is not None]
    assert_complete(" ".join(str(cell.value) for cell in filled).replace("_x005F_", "_"))
    assert not [cell for cell in filled if cell.data_type == "f"]
    sheet = book["Chart"]
    assert [piece.text for piece in sheet["B4"].value if piece.font.b] == ["inlet"]
    assert [piece.text for piece in sheet["B4"].value if piece.font.i] == ["one-way valve"]
    assert [piece.text for piece in sheet["C3"].value if piece.font.strike] == [
        "A turned-down text."
    ]
    assert len({sheet.cell(row, 2).fill.fgColor.rgb for row in range(3, 8)}) == 5
    assert sheet.freeze_panes == "B3" and sheet["C1"].hyperlink is None
    assert sheet.row_dimensions[4].height >= 45
    assert book["Overview"]["C5"].hyperlink.location == "Chart!C5"
    header, *rows = book["Cells"].values
    answered = [row[header.index("answered")] for row in rows]
    assert answered == [True, True, False, False, False, False, False, True, True, False]


def test_a_passage_that_outgrows_a_cell_is_cut_and_says_so():
    cells = table([cell("XX1", 1, "partly", passages=[QUOTE | {"text": "word " * 9000}])])
    text = openpyxl.load_workbook(io.BytesIO(chart_file(cells, ".xlsx")))["Chart"]["B3"].value
    assert len(text) <= 32_767 and text.endswith("a cell holds no more]")


def test_the_word_file_has_two_columns_for_each_document(decided):
    document = docx.Document(io.BytesIO(chart_file(decided, ".docx")))
    _, first, second = document.tables
    assert [cell.text for cell in first.rows[0].cells] == ["Claim element", "Disclosure in XX1"]
    assert len(first.rows) == len(second.rows) == 6
    quotation = first.cell(2, 1).paragraphs[1]
    assert quotation.text == f"“{SENTENCE}” (XX1, [0012])"
    assert [run.text for run in quotation.runs if run.bold] == ["inlet"]
    assert [run.text for run in quotation.runs if run.italic] == ["one-way valve"]
    cells = [cell for table in document.tables for row in table.rows for cell in row.cells]
    text = " ".join(part.text for part in [*document.paragraphs, *cells])
    assert_complete(text)
    assert "turned-down" not in text


@pytest.mark.sweep
@pytest.mark.parametrize("ending", [".docx", ".xlsx"])
def test_libreoffice_opens_it(decided, ending, tmp_path):
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not installed")
    write_chart(chart_output(f"chart{ending}", False, "a claim"), decided)
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "pdf", f"chart{ending}"]
    subprocess.run(command, check=True, capture_output=True)
    text = " ".join(pages_of("chart.pdf"))
    assert MARKUP in text and "Ask the client" in text


def test_another_format_is_refused_before_the_work():
    with pytest.raises(PhraseMatchError, match=r"\.docx"):
        chart_output("chart.pdf", False, "a claim")
