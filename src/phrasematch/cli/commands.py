"""The commands that print. Their flags are the arguments. Input is checked before torch loads."""

from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Any

import pandas as pd

import phrasematch
from phrasematch.data.candidates import read_candidates
from phrasematch.data.pairs import pairs_of
from phrasematch.data.reading import Reading
from phrasematch.data.sources import locate
from phrasematch.data.submissions import write_submission
from phrasematch.data.tables import Source
from phrasematch.data.text import tidy
from phrasematch.errors import PhraseMatchError, taken_from
from phrasematch.metrics import shown
from phrasematch.report.listing import list_runs
from phrasematch.store import catalogue


def predict(
    name: str,
    input: str | None,
    output: str | None,
    independent: bool,
    orders: int | None,
    **machine: Any,
) -> None:
    run, source = catalogue.find_any(name), locate(input, "test", taken_from(Reading, machine))
    pairs = pairs_of(source)
    path = Path(output).expanduser() if output else Path("submissions", f"{run.name}.csv")
    if path.is_dir() or path.suffix.lower() in (".tsv", ".xlsx", ".parquet", ".zip"):
        raise PhraseMatchError(f"predictions are written as CSV, and {path} is not a .csv file.")
    if path.exists() and source.path and path.samefile(source.path):
        raise PhraseMatchError(f"{path} is the input, which would be lost. Change --output.")
    matcher = phrasematch.Matcher.load(run.folder, keep_loaded=False, **machine)
    scores = matcher.predict(pairs, independent=independent, orders=orders)
    write_submission(path, pairs["id"], scores)
    if path.is_file():  # not into a pipe that carries the table itself
        print(f"Wrote {len(pairs):,} scores to {path}")


def evaluate(
    name: str, input: str, json: bool, independent: bool, orders: int | None, **machine: Any
) -> None:
    run, source = catalogue.find_any(name), Source.of(input, taken_from(Reading, machine))
    pairs = pairs_of(source, labelled=True)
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
    **machine: Any,
) -> None:
    run, reading = catalogue.find_any(name), taken_from(Reading, machine)
    candidates = candidates or read_candidates(Source.of(input, reading))
    matcher = phrasematch.Matcher.load(run.folder, keep_loaded=False, **machine)
    best = matcher.rank(
        anchor, candidates, context, top=top, independent=independent, orders=orders
    )
    if json:
        print(best.to_json(orient="records"))
        return
    for target, score in best.itertuples(index=False):
        print(f"{score:.3f}  {tidy(target)}")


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
