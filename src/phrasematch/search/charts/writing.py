"""Writes a claim chart as a page or a workbook, from the cells that `Index.chart` returns."""

from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from phrasematch import __version__
from phrasematch.data.outputs import check_replaceable
from phrasematch.data.workbooks import Runs, write_workbook
from phrasematch.errors import PhraseMatchError
from phrasematch.runtime import atomic
from phrasematch.search.language.matches import runs

TEMPLATE = Path(__file__).with_name("chart.html")
GENERATOR = b'<meta name="generator" content="phrasematch chart'
NOTICE = (
    "This chart shows like wording, which a program found in the indexed text. It does not judge "
    "novelty, and a document may disclose an element for which nothing was found."
)
NOTHING = "Nothing found"
# As many as can be read side by side on a printed page.
DOCUMENTS_ACROSS = 4


def chart_path(given: str | Path, overwrite: bool) -> Path:
    """Where the chart may be written. Call it before the work."""
    path = Path(given).expanduser()
    if path.suffix.lower() not in (".html", ".htm", ".xlsx"):
        raise PhraseMatchError(f"`chart` cannot write {path}. End --output in .html or .xlsx.")
    check_replaceable(path, "chart", lambda file: GENERATOR in file.read_bytes()[:500], overwrite)
    return path


def write_chart(path: Path, cells: pd.DataFrame) -> None:
    if path.suffix.lower() != ".xlsx":
        atomic.write_text(path, chart_page(cells))
        return
    documents = _documents(cells)
    columns: list[list[object]] = [
        ["Element", "", *(f"{cell['number']}. {cell['element']}" for cell in documents[0]), NOTICE]
    ]
    for own in documents:
        about = "\n".join(filter(None, [own[0]["title"], own[0]["date"], own[0]["link"]]))
        texts = [Runs(cell["runs"]) if cell["sentence"] else NOTHING for cell in own]
        columns.append([own[0]["id"], about, *texts, ""])
    header, *rows = zip(*columns, strict=True)
    sheets = {"Chart": pd.DataFrame(rows, columns=header), "Cells": cells.drop(columns="marks")}
    write_workbook(path, "chart", sheets, wrapped=["Chart"])


def chart_page(cells: pd.DataFrame) -> str:
    template: jinja2.Template = jinja2.Template(
        TEMPLATE.read_text("utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    documents = _documents(cells)
    tables = -(-len(documents) // DOCUMENTS_ACROSS)
    across = -(-len(documents) // tables)  # five become three and two
    return template.render(
        version=__version__, documents=documents, across=across, notice=NOTICE, nothing=NOTHING
    )


def _documents(cells: pd.DataFrame) -> list[list[dict[Any, Any]]]:
    """Each document's cells, in the order of the elements."""
    marked = map(runs, cells["sentence"].tolist(), cells["marks"].tolist())
    cells = cells.assign(runs=pd.Series(list(marked), cells.index, dtype=object))
    return [own.to_dict("records") for _, own in cells.groupby("id", sort=False)]
