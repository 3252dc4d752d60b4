"""The commands that make, search and serve an index. Input is checked before torch loads."""

from typing import Any

import pandas as pd

import phrasematch
from phrasematch.cli.commands import deliver, machine_flags
from phrasematch.data.candidates import read_queries
from phrasematch.data.outputs import output_path
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source
from phrasematch.errors import taken_from
from phrasematch.store.indexes import IndexFolder


def index(phrases: str, name: str, **options: Any) -> None:
    phrasematch.Index.build(phrases, name, **options)


def search(name: str, input: str | None, output: str | None, json: bool, **flags: Any) -> None:
    reading, stored = taken_from(Reading, flags), IndexFolder.find(name)
    anchor, overwrite, model = flags.pop("anchor"), flags.pop("overwrite"), flags.pop("model")
    source = Source(pd.DataFrame({"anchor": [anchor]})) if anchor else Source.of(input, reading)
    queries = read_queries(source)
    path = output_path(output, "search", source.path, overwrite) if output else None
    loaded = phrasematch.Index.load(stored.folder, model=model, **machine_flags(flags))
    asked = {key: value for key, value in flags.items() if value is not None}
    deliver(loaded.search(queries, **asked), "search", path, json, headings=not anchor)


def serve(**options: Any) -> None:
    from phrasematch.search import server

    server.serve(**options)
