"""The commands that print. Their flags are the arguments. Input is checked before torch loads."""

import os
from collections.abc import Hashable
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Any

import pandas as pd

import phrasematch
from phrasematch.data.candidates import read_candidates
from phrasematch.data.pairs import pairs_of, read_numbers, read_queries
from phrasematch.data.reading import Reading
from phrasematch.data.sources import locate
from phrasematch.data.submissions import write_submission
from phrasematch.data.tables import Source
from phrasematch.data.text import tidy
from phrasematch.errors import PhraseMatchError, taken_from
from phrasematch.metrics import shown
from phrasematch.report.listing import list_runs
from phrasematch.runtime import atomic
from phrasematch.runtime.extras import extra
from phrasematch.stacking.record import StackRecord
from phrasematch.store import catalogue
from phrasematch.store.exports import Export
from phrasematch.store.indexes import IndexFolder
from phrasematch.store.runs import Stored
from phrasematch.store.stacks import Stack


def predict(
    name: str,
    input: str | None,
    output: str | None,
    independent: bool,
    orders: int | None,
    relations: bool,
    **machine: Any,
) -> None:
    run, source = catalogue.find_any(name), locate(input, "test", taken_from(Reading, machine))
    pairs = _pairs_for(run, source, independent)
    path = _output(output or Path("submissions", f"{run.name}.csv"), source)
    matcher = phrasematch.Matcher.load(run.folder, keep_loaded=False, **machine)
    related = (
        matcher.relations(pairs, independent=independent, orders=orders) if relations else None
    )
    scores = matcher.predict(pairs, independent=independent, orders=orders)
    if related is None:
        write_submission(path, pairs["id"], scores)
    else:
        _write(path, pd.concat([pairs["id"], scores, related], axis=1))
    if path.is_file():  # not into a pipe that carries the table itself
        print(f"Wrote {len(pairs):,} scores to {path}")


def evaluate(
    name: str, input: str, json: bool, independent: bool, orders: int | None, **machine: Any
) -> None:
    run, source = catalogue.find_any(name), Source.of(input, taken_from(Reading, machine))
    pairs = _pairs_for(run, source, independent, labelled=True)
    matcher = phrasematch.Matcher.load(run.folder, keep_loaded=False, **machine)
    result = matcher.evaluate(pairs, independent=independent, orders=orders)
    if json:
        print(dumps(asdict(result)))
        return
    print(f"{run.name} on {result.rows:,} rows of {result.anchors:,} anchors")
    print(f"Pearson  {shown(result.pearson, result.pearson_interval)}")
    print(f"Spearman {shown(result.spearman, result.spearman_interval)}")


def rank(
    name: str,
    anchor: str,
    context: str | None,
    candidates: list[str] | None,
    input: str | None,
    top: int,
    json: bool,
    independent: bool,
    orders: int | None,
    relations: bool,
    **machine: Any,
) -> None:
    run, reading = catalogue.find_any(name), taken_from(Reading, machine)
    candidates = candidates or read_candidates(Source.of(input, reading))["target"].tolist()
    matcher = phrasematch.Matcher.load(run.folder, keep_loaded=False, **machine)
    best = matcher.rank(
        anchor,
        candidates,
        context,
        top=top,
        independent=independent,
        orders=orders,
        relations=relations,
    )
    if json:
        print(best.to_json(orient="records"))
        return
    for row in best.to_dict("records"):
        print(_line(row))


def index(phrases: str, name: str, **options: Any) -> None:
    phrasematch.Index.build(phrases, name, **options)


def search(
    name: str,
    anchor: str | None,
    input: str | None,
    output: str | None,
    model: str,
    json: bool,
    **options: Any,
) -> None:
    reading, stored = taken_from(Reading, options), IndexFolder.find(name)
    source = Source.of(input, reading) if input else Source(pd.DataFrame({"anchor": [anchor]}))
    queries, path = read_queries(source), output and _output(output, source)
    machine = {
        key: options.pop(key) for key in ("device", "precision", "threads") if key in options
    }
    asked = {key: value for key, value in options.items() if value is not None}
    found = phrasematch.Index.load(stored.folder, model=model, **machine).search(queries, **asked)
    if path:
        _write(path, found)
    if json:
        print(found.to_json(orient="records"))
    elif not path:
        for row in found.to_dict("records"):
            if input and row["rank"] == 1:
                print(f"{row['anchor']} {row['context']}".rstrip() + ":")
            print(f"{_line(row)}  [{tidy(row['id'])}]")
    elif path.is_file():
        print(f"Wrote {len(found):,} rows to {path}")


def serve(
    name: str, index: str | None, host: str, port: int, key: str | None, **machine: Any
) -> None:
    extra("fastapi")
    extra("uvicorn")
    run, stored = catalogue.find_any(name), index and IndexFolder.find(index)
    key = os.environ.get("PHRASEMATCH_KEY") if key is None else key
    if key == "":  # such as an unset variable in a script, which must not leave the server open
        raise PhraseMatchError("the key is empty. Give one, or unset it to serve without a key.")
    from phrasematch.search import server

    with server.listen(host, port) as listening:
        matcher = phrasematch.Matcher.load(run.folder, **machine)
        loaded = phrasematch.Index.load(stored.folder, model=matcher, **machine) if stored else None
        server.run(server.build_app(run.name, matcher, loaded, key), listening, bool(key))


def explain(
    name: str, anchor: str, target: str, context: str | None, json: bool, **machine: Any
) -> None:
    run = catalogue.find_any(name)
    matcher = phrasematch.Matcher.load(run.folder, keep_loaded=False, **machine)
    words = matcher.explain(anchor, target, context)
    score = float(words["without"][0] + words["effect"][0])
    if json:
        print(dumps({"score": score, "words": words.to_dict("records")}))
        return
    print(f"Score {score:.3f}, for the pair alone. What each word adds to it:")
    width = max(map(len, words["word"]))
    for part, word, _, effect in words.itertuples(index=False):
        bar = "+-"[effect < 0] * round(40 * abs(effect))
        print(f"{part:8} {word:{width}}  {effect:+.3f}  {bar}".rstrip())


def compare(a: str, b: str, json: bool) -> None:
    found = phrasematch.compare(a, b)
    print(dumps(asdict(found)) if json else found)


def runs(json: bool) -> None:
    table = list_runs()
    if json:
        print(table.to_json(orient="records"))
    elif table.empty:
        print("No runs here yet. `phrasematch train --fold 0` makes one.")
    else:
        table["folds"] = [",".join(map(str, folds)) or "none" for folds in table["folds"]]
        table["pearson"] = ["-" if pd.isna(value) else shown(value) for value in table["pearson"]]
        sets = table.groupby(["rows", "rows_digest"])
        for (rows, _), alike in list(sets)[::-1]:
            print(
                f"Scored on the same {rows:,} held-out rows:" if rows else "With no held-out score:"
            )
            hidden = ["complete", "sample", "rows", "rows_digest"]
            print(alike.drop(columns=hidden).to_string(index=False), end="\n\n")
        if table["rows_digest"][table["rows"] > 0].nunique() > 1:
            print("Figures from different rows cannot be ranked. `phrasematch compare A B` can.")


def _pairs_for(
    found: Stored, source: Source, independent: bool, labelled: bool = False
) -> pd.DataFrame:
    """With the further columns that a stack's trees read."""
    pairs, model = (
        pairs_of(source, labelled),
        found.content() if isinstance(found, Export) else found,
    )
    if independent or not isinstance(model, Stack):
        return pairs
    columns = StackRecord.read(model).columns
    return pairs.join(read_numbers(source, columns, "train" if labelled else "test"))


def _output(given: str | Path, source: Source) -> Path:
    path = Path(given).expanduser()
    if path.is_dir() or path.suffix.lower() in (".tsv", ".xlsx", ".parquet", ".zip"):
        raise PhraseMatchError(f"predictions are written as CSV, and {path} is not a .csv file.")
    if path.exists() and source.path and path.samefile(source.path):
        raise PhraseMatchError(f"{path} is the input, which would be lost. Change --output.")
    return path


def _write(path: Path, table: pd.DataFrame) -> None:
    atomic.write_csv(path, list(table.columns), table.round(7).itertuples(index=False))


def _line(row: dict[Hashable, Any]) -> str:
    relation = f"  ({row['relation']}, {row['probability']:.0%})" if "relation" in row else ""
    return f"{row['score']:.3f}  {tidy(row['target'])}{relation}"
