"""The commands that print. Their flags are the arguments. Input is checked before torch loads."""

from collections.abc import Hashable
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Any

import pandas as pd

import phrasematch
from phrasematch.data.candidates import read_candidates, read_queries
from phrasematch.data.outputs import output_path, write_results
from phrasematch.data.pairs import pairs_of, read_numbers
from phrasematch.data.reading import Reading
from phrasematch.data.sources import locate
from phrasematch.data.submissions import write_submission
from phrasematch.data.tables import Source
from phrasematch.data.text import tidy
from phrasematch.errors import taken_from
from phrasematch.metrics import shown
from phrasematch.report.listing import list_runs
from phrasematch.runtime import atomic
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
    overwrite: bool,
    independent: bool,
    orders: int | None,
    relations: bool,
    **machine: Any,
) -> None:
    run, source = catalogue.find_any(name), locate(input, "test", taken_from(Reading, machine))
    pairs = _pairs_for(run, source, independent)
    given = output or Path("submissions", f"{run.name}.csv")
    path = output_path(given, "predict", source.path, overwrite)
    matcher = phrasematch.Matcher.load(run.folder, keep_loaded=False, **machine)
    related = (
        matcher.relations(pairs, independent=independent, orders=orders) if relations else None
    )
    scores = matcher.predict(pairs, independent=independent, orders=orders)
    if related is None:
        write_submission(path, pairs["id"], scores)
    else:
        table = pd.concat([pairs["id"], scores, related], axis=1).round(7)
        atomic.write_csv(path, list(table.columns), table.itertuples(index=False))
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
    output: str | None,
    overwrite: bool,
    top: int,
    json: bool,
    independent: bool,
    orders: int | None,
    relations: bool,
    **machine: Any,
) -> None:
    run, reading = catalogue.find_any(name), taken_from(Reading, machine)
    source = None if input is None else Source.of(input, reading)
    rows = read_candidates(source) if source else candidates or []
    path = (
        output_path(output, "rank", source.path if source else None, overwrite) if output else None
    )
    matcher = phrasematch.Matcher.load(run.folder, keep_loaded=False, **machine)
    best = matcher.rank(
        anchor,
        rows,
        context,
        top=top,
        keep_rows=source is not None,
        independent=independent,
        orders=orders,
        relations=relations,
    )
    if "id" in best:
        best.insert(0, "id", best.pop("id"))
    if path:
        best.insert(0, "rank", range(1, len(best) + 1))
    _deliver(best, "rank", path, json)


def index(phrases: str, name: str, **options: Any) -> None:
    phrasematch.Index.build(phrases, name, **options)


def search(
    name: str,
    anchor: str | None,
    input: str | None,
    output: str | None,
    overwrite: bool,
    model: str,
    json: bool,
    **options: Any,
) -> None:
    reading, stored = taken_from(Reading, options), IndexFolder.find(name)
    source = Source(pd.DataFrame({"anchor": [anchor]})) if anchor else Source.of(input, reading)
    queries = read_queries(source)
    path = output_path(output, "search", source.path, overwrite) if output else None
    machine = {
        key: options.pop(key) for key in ("device", "precision", "threads") if key in options
    }
    asked = {key: value for key, value in options.items() if value is not None}
    best = phrasematch.Index.load(stored.folder, model=model, **machine).search(queries, **asked)
    _deliver(best, "search", path, json, headings=not anchor)


def serve(**options: Any) -> None:
    from phrasematch.search import server

    server.serve(**options)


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


def _deliver(
    results: pd.DataFrame, command: str, path: Path | None, json: bool, headings: bool = False
) -> None:
    if path:
        write_results(path, command, results)
    if json:
        print(results.to_json(orient="records"))
    elif not path:
        for row in results.to_dict("records"):
            if headings and row["rank"] == 1:
                print(f"{row['anchor']} {row['context']}".rstrip() + f"{_id(row, 'query_id')}:")
            relation = (
                f"  ({row['relation']}, {row['probability']:.0%})" if "relation" in row else ""
            )
            print(f"{row['score']:.3f}  {tidy(row['target'])}{relation}{_id(row, 'id')}")
    elif path.is_file():
        print(f"Wrote {len(results):,} rows to {path}")


def _id(row: dict[Hashable, Any], name: str) -> str:
    return f"  [{tidy(row[name])}]" if name in row else ""
