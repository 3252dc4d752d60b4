"""The commands that make, search and serve an index. Input is checked before torch loads."""

from json import dumps
from pathlib import Path
from typing import Any

import pandas as pd

import phrasematch
from phrasematch.cli.commands import machine_flags, show_results
from phrasematch.data.candidates import read_queries
from phrasematch.data.outputs import Output
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source
from phrasematch.errors import PhraseMatchError, quoted, taken_from
from phrasematch.search.charts.cells import ANSWERED
from phrasematch.search.charts.choosing import answered_count
from phrasematch.search.index.files import StoredIndex
from phrasematch.store import catalogue


def index(phrases: list[str], name: str, **options: Any) -> None:
    content = phrases[0] if len(phrases) == 1 else [Path(file).expanduser() for file in phrases]
    phrasematch.Index.build(content, name, **options)


def search(name: str, input: str | None, output: str | None, json: bool, **flags: Any) -> None:
    reading, stored = taken_from(Reading, flags), StoredIndex.find(name)
    anchors, overwrite, input_path = flags.pop("anchor"), flags.pop("overwrite"), None
    if input is not None:
        source = Source.of(input, reading)
        anchors, input_path = read_queries(source), source.path
    destination = (
        Output.checked(output, "search", overwrite, inputs=[input_path]) if output else None
    )
    loaded = _load(stored, flags)
    options = {flag: value for flag, value in flags.items() if value is not None}
    results = loaded.search(anchors, **options)
    if destination and "marks" in results and destination.ending not in (".json", ".parquet"):
        results = results.assign(marks=results["marks"].map(dumps))  # a cell holds no list
    if destination or json or "sentence" not in results:
        show_results(results, destination, json, headings=input is not None)
    else:
        _print_documents(results, headings=input is not None)
    is_piped = json or (destination and not destination.path.is_file())
    if "count" in results.attrs and not is_piped:
        _print_count(results.attrs["count"], len(results), flags["top"])


def synonyms(name: str, output: str | None, overwrite: bool, json: bool, **flags: Any) -> None:
    stored = StoredIndex.find(name)
    destination = Output.checked(output, "synonyms", overwrite) if output else None
    loaded = _load(stored, flags)
    table = loaded.synonyms(**flags)
    if destination:
        destination.write_table(table)
    if json:
        print(dumps({"results": table.to_dict("records"), "queries": table.attrs["queries"]}))
        return
    if destination and not destination.path.is_file():  # a pipe, which carries the table itself
        return
    if destination:
        print(f"Wrote {len(table):,} rows to {destination.path}")
    else:
        _print_synonyms(table, flags["anchor"])
    print()
    for database, query in table.attrs["queries"].items():
        print(f"{database + ':':16}{query}")


def chart(name: str, claim: str, **flags: Any) -> None:
    stored, file = StoredIndex.find(name), Path(claim).expanduser()
    loaded = _load(stored, flags)
    is_file = len(claim) <= 250 and file.exists()
    if not is_file and loaded.collection.find(claim) is None:
        raise PhraseMatchError(
            f"there is no file {quoted(claim)}, and the index has no such document.",
            "Save the claim as a text file.",
        )
    cells = loaded.chart(file if is_file else claim, **flags)
    for number, document_cells in cells.groupby("id", sort=False):
        answered = document_cells["status"].isin(ANSWERED).sum()
        title = document_cells["title"].iloc[0]
        print(f"{answered} of {len(document_cells)} elements  {number}  {title}".rstrip())
    if pair := cells.attrs["pair"]:
        count = f"{answered_count(cells, pair)} of {cells['number'].nunique()} elements"
        print(f"{count}  {' and '.join(pair)} together")
    print(f"Wrote {Path(flags['output']).expanduser()}")


def serve(name: str | None, **options: Any) -> None:
    from phrasematch.search.web import server

    server.serve(name or catalogue.PRETRAINED.name, **options)


def _load(stored: StoredIndex, flags: dict[str, Any]) -> "phrasematch.Index":
    return phrasematch.Index.load(stored.folder, model=flags.pop("model"), **machine_flags(flags))


def _print_synonyms(table: pd.DataFrame, anchor: str) -> None:
    matches, related = table[table["is_match"]], table[~table["is_match"]]
    if matches.empty:
        print(f"These documents have no wording that matches {quoted(anchor)}.")
    for row in matches.to_dict("records"):
        print(_counted_wording(row))
        print(f"       {row['id']}: {row['sentence']}")
    if not related.empty:
        print("\nRelated, and left out of the queries:")
    for row in related.to_dict("records"):
        print(_counted_wording(row))


def _counted_wording(row: dict[Any, Any]) -> str:
    count = "1 document" if row["documents"] == 1 else f"{row['documents']:,} documents"
    return f"{row['score']:.3f}  {_wording(row)}  in {count}"


def _print_documents(results: pd.DataFrame, headings: bool) -> None:
    if results.empty and "count" not in results.attrs:
        print("No document answers. Try other words, fewer anchors or wider filters.")
    previous = None
    for row in results.to_dict("records"):
        if headings and row["rank"] == 1:
            print(f"{row['anchor']}:")
        if headings or row["id"] != previous:  # it has a row for each anchor
            about = "  ".join(filter(None, [row["id"], row["date"], row["title"]]))
            print(f"{row['score']:.3f}  {about}")
            if row["relatives"]:
                print(f"       Same family: {row['relatives']}")
        place = ", ".join(filter(None, [_wording(row), row["citation"]]))
        print(f"       {place}: {row['sentence']}")
        previous = row["id"]


def _print_count(count: int, shown: int, top: int | None) -> None:
    matching = "1 document matches" if count == 1 else f"{count:,} documents match"
    if shown == count:
        print(f"{matching}.")
    elif shown == top:
        print(f"{matching}, and --top leaves {shown:,}.")
    else:
        print(f"{matching}, in {shown:,} {'family' if shown == 1 else 'families'}.")


def _wording(row: dict[Any, Any]) -> str:
    if not row.get("relation"):
        return str(row["target"])
    return f"{row['target']} ({row['relation']}, {row['probability']:.0%})"
