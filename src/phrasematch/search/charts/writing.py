"""Writes a claim chart as a page, a workbook or a Word file, from the cells of `Index.chart`."""

import math
from pathlib import Path

import jinja2
import pandas as pd

from phrasematch import __version__
from phrasematch.data.outputs import Output
from phrasematch.errors import PhraseMatchError
from phrasematch.search.charts.layout import NOTHING, NOTICE, Chart

TEMPLATE = Path(__file__).with_name("chart.html")
ENDINGS = (".htm", ".html", ".xlsx", ".docx")
# As many as an overview can show side by side on a printed page.
DOCUMENTS_ACROSS = 10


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
    with output.writing() as draft:
        draft.write_bytes(chart_file(cells, output.ending))


def chart_file(cells: pd.DataFrame, ending: str) -> bytes:
    """In the format that the ending names. Each library is imported only for its own."""
    if ending == ".xlsx":
        from phrasematch.search.charts.workbook import chart_workbook

        return chart_workbook(cells)
    if ending == ".docx":
        from phrasematch.search.charts.word import chart_document

        return chart_document(cells)
    return chart_page(cells).encode("utf-8")


def chart_page(cells: pd.DataFrame) -> str:
    template: jinja2.Template = jinja2.Template(
        TEMPLATE.read_text("utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    chart = Chart.of(cells)
    tables = math.ceil(len(chart.references) / DOCUMENTS_ACROSS)
    across = math.ceil(len(chart.references) / tables)  # eleven become six and five
    return template.render(
        version=__version__, chart=chart, across=across, notice=NOTICE, nothing=NOTHING
    )
