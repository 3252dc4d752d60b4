"""Writes a claim chart as a page or a workbook, from the cells that `Index.chart` returns."""

import math
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from phrasematch import __version__
from phrasematch.data.outputs import Output
from phrasematch.data.workbooks import Runs, write_workbook
from phrasematch.errors import PhraseMatchError
from phrasematch.search.charts.layout import Chart
from phrasematch.search.language.matches import runs

TEMPLATE = Path(__file__).with_name("chart.html")
ENDINGS = (".htm", ".html", ".xlsx", ".docx")
NOTICE = (
    "This chart shows like wording, which a program found in the indexed text. It does not judge "
    "novelty, and a document may disclose an element for which nothing was found."
)
NOTHING = "Nothing found"
# As many as can be read side by side on a printed page.
DOCUMENTS_ACROSS = 4


def chart_output(path: str | Path, overwrite: bool, claim: str | Path) -> Output:
    """Call it before the work."""
    inputs = [claim] if isinstance(claim, Path) else []
    output = Output.checked(path, "chart", overwrite, endings=ENDINGS, inputs=inputs)
    if not output.ending:
        raise PhraseMatchError(
            f"`chart` cannot write {path}.", "End --output in .html, .xlsx or .docx."
        )
    return output


def write_chart(output: Output, cells: pd.DataFrame) -> None:
    if output.ending not in (".xlsx", ".docx"):
        output.write_text(chart_page(cells))
        return
    if "passages" in cells:
        with output.writing() as draft:
            draft.write_bytes(chart_file(cells, output.ending))
        return
    documents = _documents(cells)
    elements = [f"{cell['number']}. {cell['element']}" for cell in documents[0]]
    columns: list[list[object]] = [["Element", "", *elements, NOTICE]]
    for document_cells in documents:
        document = document_cells[0]
        about = "\n".join(filter(None, [document["title"], document["date"], document["link"]]))
        texts = [Runs(cell["runs"]) if cell["sentence"] else NOTHING for cell in document_cells]
        columns.append([document["id"], about, *texts, ""])
    header, *rows = zip(*columns, strict=True)
    sheets = {"Chart": pd.DataFrame(rows, columns=header), "Cells": cells.drop(columns="marks")}
    with output.writing() as draft:
        write_workbook(draft, "chart", sheets, wrapped=["Chart"])


def chart_file(cells: pd.DataFrame, ending: str) -> bytes:
    """In the format that the ending names. Each library is imported only for its own."""
    if ending == ".xlsx":
        from phrasematch.search.charts.workbook import chart_workbook

        return chart_workbook(cells)
    if ending == ".docx":
        from phrasematch.search.charts.word import chart_document

        return chart_document(cells)
    return chart_page(cells).encode("utf-8")


def _page(cells: pd.DataFrame) -> str:
    template: jinja2.Template = jinja2.Template(
        TEMPLATE.with_name("page.html").read_text("utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    chart = Chart.of(cells)
    tables = math.ceil(len(chart.references) / 10)
    across = math.ceil(len(chart.references) / tables)  # eleven become six and five
    return template.render(
        version=__version__, chart=chart, across=across, notice=NOTICE, nothing=NOTHING
    )


def chart_page(cells: pd.DataFrame) -> str:
    if "passages" in cells:
        return _page(cells)
    template: jinja2.Template = jinja2.Template(
        TEMPLATE.read_text("utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    documents = _documents(cells)
    tables = math.ceil(len(documents) / DOCUMENTS_ACROSS)
    across = math.ceil(len(documents) / tables)  # five become three and two
    return template.render(
        version=__version__, documents=documents, across=across, notice=NOTICE, nothing=NOTHING
    )


def _documents(cells: pd.DataFrame) -> list[list[dict[Any, Any]]]:
    """Each document's cells, in the order of the elements."""
    marked = map(runs, cells["sentence"].tolist(), cells["marks"].tolist())
    cells = cells.assign(runs=pd.Series(list(marked), cells.index, dtype=object))
    return [rows.to_dict("records") for _, rows in cells.groupby("id", sort=False)]
