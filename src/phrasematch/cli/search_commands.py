"""The commands that make, search and serve an index. Input is checked before torch loads."""

from json import dumps
from pathlib import Path
from typing import Any

import pandas as pd

import phrasematch
from phrasematch.cli.commands import deliver, machine_flags
from phrasematch.data.candidates import read_queries
from phrasematch.data.formats import read_lines
from phrasematch.data.outputs import output_path, write_results
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source
from phrasematch.errors import PhraseMatchError, quoted, taken_from
from phrasematch.search.charts.writing import chart_path
from phrasematch.search.index.files import StoredIndex
from phrasematch.store import catalogue


def index(phrases: str, name: str, **options: Any) -> None:
    phrasematch.Index.build(phrases, name, **options)


def search(name: str, input: str | None, output: str | None, json: bool, **flags: Any) -> None:
    reading, stored = taken_from(Reading, flags), StoredIndex.find(name)
    anchors, overwrite, input_path = flags.pop("anchor"), flags.pop("overwrite"), None
    if input is not None:
        source = Source.of(input, reading)
        anchors, input_path = read_queries(source), source.path
    path = output_path(output, "search", input_path, overwrite) if output else None
    loaded = _load(stored, flags)
    results = loaded.search(anchors, **{key: v for key, v in flags.items() if v is not None})
    if path or json or "sentence" not in results:
        deliver(results, "search", path, json, headings=input is not None)
    else:
        _print_documents(results, headings=input is not None)


def synonyms(name: str, output: str | None, overwrite: bool, json: bool, **flags: Any) -> None:
    stored = StoredIndex.find(name)
    path = output_path(output, "synonyms", None, overwrite) if output else None
    loaded = _load(stored, flags)
    table = loaded.synonyms(**flags)
    if path:
        write_results(path, "synonyms", table)
    if json:
        print(dumps({"results": table.to_dict("records"), "queries": table.attrs["queries"]}))
        return
    if path and not path.is_file():  # a pipe, which carries the table itself
        return
    if path:
        print(f"Wrote {len(table):,} rows to {path}")
    elif table.empty:
        print(f"These documents have no wording like {quoted(flags['anchor'])}.")
    else:
        for row in table.to_dict("records"):
            count = "1 document" if row["documents"] == 1 else f"{row['documents']:,} documents"
            print(f"{row['score']:.3f}  {_wording(row)}  in {count}")
            print(f"       {row['id']}: {row['sentence']}")
    print()
    for database, query in table.attrs["queries"].items():
        print(f"{database + ':':16}{query}")


def chart(name: str, claim: str, **flags: Any) -> None:
    stored, file = StoredIndex.find(name), Path(claim).expanduser()
    path = chart_path(flags["output"], flags["overwrite"])
    if len(claim) > 250 or not file.exists():
        raise PhraseMatchError(f"there is no file {quoted(claim)}. Save the claim as a text file.")
    if path.exists() and path.samefile(file):
        raise PhraseMatchError(f"{path} is the claim, which would be lost. Change --output.")
    text = "\n".join(read_lines(file))
    loaded = _load(stored, flags)
    cells = loaded.chart(text, **flags)
    for number, own in cells.groupby("id", sort=False):
        answered = (own["sentence"] != "").sum()
        print(f"{answered} of {len(own)} elements  {number}  {own['title'].iloc[0]}".rstrip())
    print(f"Wrote {path}")


def serve(name: str | None, **options: Any) -> None:
    from phrasematch.search.web import server

    server.serve(name or catalogue.PRETRAINED.name, **options)


def _load(stored: StoredIndex, flags: dict[str, Any]) -> "phrasematch.Index":
    return phrasematch.Index.load(stored.folder, model=flags.pop("model"), **machine_flags(flags))


def _print_documents(results: pd.DataFrame, headings: bool) -> None:
    if results.empty:
        print("No document answers. Try other words, fewer anchors or wider filters.")
    previous = None
    for row in results.to_dict("records"):
        if headings and row["rank"] == 1:
            print(f"{row['anchor']}:")
        if headings or row["id"] != previous:  # it has a row for each anchor
            about = "  ".join(filter(None, [row["id"], row["date"], row["title"]]))
            print(f"{row['score']:.3f}  {about}")
        print(f"       {_wording(row)}: {row['sentence']}")
        previous = row["id"]


def _wording(row: dict[Any, Any]) -> str:
    if not row.get("relation"):
        return str(row["target"] or "(no like term)")
    return f"{row['target']} ({row['relation']}, {row['probability']:.0%})"
