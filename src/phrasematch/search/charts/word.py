"""A chart as a Word file, in the form that attorneys file: for each document, two columns."""

import io
from datetime import UTC, datetime
from typing import Any

import docx
import pandas as pd
from docx.enum.section import WD_ORIENT
from docx.enum.text import WD_ALIGN_PARAGRAPH, WD_UNDERLINE
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt, RGBColor

from phrasematch.search.charts.layout import NOTHING, NOTICE, Cell, Chart, Quotation, Reference

FONT = "Times New Roman"
# They fit A4 as well as Letter, lying.
CHART_WIDTHS = (3.2, 6.0)
LIST_WIDTHS = (1.7, 5.3, 1.1, 1.1)
KEY = (
    "Emphasis is added in every quotation. Bold are the element's own words. Underlined italics "
    "are other words, which a model guesses to mean the same."
)


def chart_document(cells: pd.DataFrame) -> bytes:
    chart = Chart.of(cells)
    document = _blank(chart.title)
    _cover(document, chart)
    for reference in chart.references:
        _reference(document, reference)
    content = io.BytesIO()
    document.save(content)
    return content.getvalue()


def _blank(title: str) -> Any:
    document: Any = docx.Document()
    properties = document.core_properties
    properties.title, properties.comments = title, ""
    properties.author = properties.last_modified_by = "phrasematch chart"
    properties.created = properties.modified = datetime.now(UTC)
    for name, points in (("Normal", 11), ("Heading 1", 16), ("Heading 2", 13)):
        style = document.styles[name]
        style.element.get_or_add_rPr()._remove_rFonts()  # the theme's font would win
        style.font.name, style.font.size = FONT, Pt(points)
        style.font.color.rgb = RGBColor(0, 0, 0)
        style.paragraph_format.space_after = Pt(5)
        style.paragraph_format.line_spacing = 1
    section = document.sections[0]
    section.orientation = WD_ORIENT.LANDSCAPE
    section.page_width, section.page_height = Inches(11), Inches(8.5)
    section.left_margin = section.right_margin = Inches(0.9)
    section.top_margin = section.bottom_margin = Inches(0.8)
    [footer] = section.footer.paragraphs
    footer.alignment = WD_ALIGN_PARAGRAPH.CENTER
    footer.add_run(f"{title}, page ")
    footer._p.append(_element("w:fldSimple", instr="PAGE"))
    return document


def _cover(document: Any, chart: Chart) -> None:
    document.add_heading(chart.title, 1).paragraph_format.space_before = Pt(0)
    document.add_paragraph(" ".join(f"{heading}: {fact}." for heading, fact in chart.facts.items()))
    for sentence in chart.unread:
        document.add_paragraph().add_run(sentence).bold = True
    table = _table(document, ["Document", "Title", "Date", "Answered"], LIST_WIDTHS)
    for reference in chart.references:
        texts = [reference.id, reference.title, reference.date, reference.tally]
        for target, text in zip(table.add_row().cells, texts, strict=True):
            target.text = text
    legend = "; ".join(f"{verdict.name}: {verdict.meaning}" for verdict in chart.legend)
    for text in (NOTICE, KEY, f"Each element has a status \u2013 {legend}."):
        paragraph = document.add_paragraph()
        paragraph.paragraph_format.space_before = Pt(6)
        _aside(paragraph, text)


def _reference(document: Any, reference: Reference) -> None:
    heading = document.add_heading(": ".join(filter(None, [reference.id, reference.title])), 2)
    heading.paragraph_format.page_break_before = True
    heading.paragraph_format.space_before = Pt(0)
    about = [reference.date, f"Answers {reference.tally} elements", reference.link]
    _aside(document.add_paragraph(), " · ".join(filter(None, about)))
    table = _table(document, ["Claim element", f"Disclosure in {reference.id}"], CHART_WIDTHS)
    for cell in reference.cells:
        element, disclosure = table.add_row().cells
        element.paragraphs[0].add_run(f"{cell.label} ").bold = True
        element.paragraphs[0].add_run(cell.element)
        _disclosure(disclosure, cell, reference.id)


def _disclosure(target: Any, cell: Cell, number: str) -> None:
    status = cell.verdict.name.capitalize() if cell.passages else NOTHING
    _aside(target.paragraphs[0], ". ".join([status, *cell.findings]) + ".")
    for passage in cell.passages:
        if not passage.is_rejected:
            _quotation(target.add_paragraph(), passage, number)
    # A filed chart does not quote what its author turned down.
    if rejected := [passage.citation for passage in cell.passages if passage.is_rejected]:
        _aside(target.add_paragraph(), f"Rejected: {'; '.join(rejected)}.")
    if cell.comment:
        comment = target.add_paragraph()
        comment.add_run("Comment: ").bold = True
        comment.add_run(cell.comment)


def _quotation(paragraph: Any, passage: Quotation, number: str) -> None:
    paragraph.add_run("“")
    for text, kind in passage.runs:
        run = paragraph.add_run(text)
        if kind == "same":
            run.bold = True
        elif kind == "guess":
            run.italic, run.underline = True, WD_UNDERLINE.DOTTED
    paragraph.add_run(f"” ({number}, {passage.source})")


def _table(document: Any, headings: list[str], widths: tuple[float, ...]) -> Any:
    """Its heading is repeated on every page."""
    table = document.add_table(1, len(headings), "Table Grid")
    table.autofit = False
    [header] = table.rows
    header._tr.get_or_add_trPr().append(_element("w:tblHeader"))
    for column, target, heading, width in zip(
        table.columns, header.cells, headings, widths, strict=True
    ):
        column.width = target.width = Inches(width)
        target.paragraphs[0].add_run(heading).bold = True
        target._tc.get_or_add_tcPr().append(_element("w:shd", val="clear", fill="E4E4E4"))
    return table


def _aside(paragraph: Any, text: str) -> None:
    font = paragraph.add_run(text).font
    font.size, font.color.rgb = Pt(9.5), RGBColor(0x44, 0x44, 0x44)


def _element(tag: str, **attributes: str) -> Any:
    """For what python-docx has no method."""
    return OxmlElement(tag, {qn(f"w:{name}"): value for name, value in attributes.items()})
