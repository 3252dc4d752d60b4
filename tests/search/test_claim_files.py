"""`chart --claim` takes a Word file, a PDF, a publication number, or a split of one's own."""

import ctypes
from pathlib import Path

import docx
import openpyxl
import pandas as pd
import pypdfium2
import pypdfium2.raw as pdfium
import pytest

from phrasematch import Index
from phrasematch.search.language.claims import read_claim
from phrasematch.search.reading.sources import read_text

CLAIMS = [
    "A pump comprising: a flexible membrane; and a check valve.",
    "The pump of claim 1, further comprising a lamp.",
]
ELEMENTS = [
    "1[pre] A pump comprising:",
    "1[a] a flexible membrane; and",
    "1[b] a check valve.",
    f"2[a] {CLAIMS[1]}",
]


def elements_in(file):
    claim = read_claim(read_text(Path(file)), 2)
    return [f"{element.label} {element.text}" for element in claim.elements]


def write_pdf(path, lines):
    document = pypdfium2.PdfDocument.new()
    page = document.new_page(612, 792)
    for row, line in enumerate(lines):
        text = pdfium.FPDFPageObj_NewTextObj(document, b"Helvetica", 11)
        letters = ctypes.create_string_buffer(f"{line}\0".encode("utf-16-le"))
        pdfium.FPDFText_SetText(text, ctypes.cast(letters, pdfium.FPDF_WIDESTRING))
        pdfium.FPDFPageObj_Transform(text, 1, 0, 0, 1, 72, 700 - 16 * row)
        pdfium.FPDFPage_InsertObject(page, text)
    page.gen_content()
    document.save(path)


def test_a_word_file_that_numbers_its_claims_itself():
    document = docx.Document()
    document.add_paragraph("What is claimed is:")
    for claim in CLAIMS:
        document.add_paragraph(claim, "List Number")
    document.save("claims.docx")
    assert elements_in("claims.docx") == ELEMENTS


def test_a_pdf_with_a_broken_word():
    first = ["1. A pump comprising: a flexible mem-", "brane; and a check valve."]
    write_pdf("claims.pdf", ["What is claimed is:", *first, f"2. {CLAIMS[1]}"])
    assert elements_in("claims.pdf") == ELEMENTS


@pytest.mark.sweep
def test_a_publication_number_and_a_split_of_ones_own(downloads, cli):
    documents = {
        "id": ["US9000001B2", "US9000002B2"],
        "abstract": ["A pump.", "A pump has a check valve."],
        "claims": [f"1. {CLAIMS[0]}\n2. {CLAIMS[1]}", ""],
    }
    Index.build(pd.DataFrame(documents), "pumps")

    def charted(*flags):
        cli("chart", "pumps", "--model", "pretrained-fast", "--output", "chart.xlsx", *flags)
        [_, *numbers], _, *rows, _ = openpyxl.load_workbook("chart.xlsx")["Chart"].values
        return numbers, [row[0] for row in rows]

    assert charted("--claim", "US 9,000,001", "--number", 2) == (["US9000002B2"], ELEMENTS)
    Path("split.txt").write_text("A pump with\n\na check valve; and a lid\n")
    _, elements = charted("--claim", "split.txt", "--split", "--documents", "US9000002B2")
    assert elements == ["1[pre] A pump with", "1[a] a check valve; and a lid"]
