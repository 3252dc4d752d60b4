"""The commands that print. Input is checked before torch loads.

Each takes out the flags that it needs, and passes the rest on to the method of the same name.
"""

import sys
from collections.abc import Hashable
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Any

import pandas as pd

import phrasematch
from phrasematch.cli import tables
from phrasematch.data.candidates import read_candidates
from phrasematch.data.outputs import CSV_ENDINGS, Output
from phrasematch.data.reading import Reading
from phrasematch.data.sources import locate
from phrasematch.data.tables import Source
from phrasematch.data.text import tidy
from phrasematch.errors import PhraseMatchError, taken_from
from phrasematch.metrics import shown
from phrasematch.report.listing import list_runs
from phrasematch.runtime import atomic
from phrasematch.runtime.console import size
from phrasematch.store import catalogue
from phrasematch.store.removal import Removal
from phrasematch.store.runs import Stored


def predict(name: str, input: str | None, output: str | None, **flags: Any) -> None:
    run, source = catalogue.find_any(name), locate(input, "test")
    path = output or Path("submissions", f"{run.name}.csv")
    overwrite, scale = flags.pop("overwrite"), flags.pop("scale", None)
    target = Output.checked(path, "predict", overwrite, endings=CSV_ENDINGS, inputs=[source.path])
    machine = machine_flags(flags)
    matcher = phrasematch.Matcher.load(run.folder, keep_loaded=False, scale=scale, **machine)
    predictions = matcher.predict_table(source.place, **flags)
    cells = predictions.map(lambda cell: f"{cell:.7f}" if isinstance(cell, float) else cell)
    with target.writing() as draft:
        atomic.write_csv(draft, list(cells.columns), cells.itertuples(index=False))
    if target.path.is_file():  # not into a pipe that carries the table itself
        scaled = "" if matcher.scale == 1 else f" from 0 to {matcher.scale:g}"
        print(f"Wrote {len(predictions):,} scores{scaled} to {target.path}")


def evaluate(name: str, input: str, json: bool, **flags: Any) -> None:
    run = catalogue.find_any(name)
    matcher = _load(run, flags)
    result = matcher.evaluate(input, **flags)
    if json:
        print(dumps(asdict(result)))
        return
    print(f"{run.name} on {result.rows:,} rows of {result.anchors:,} anchors")
    print(f"Pearson  {shown(result.pearson, result.pearson_interval)}")
    print(f"Spearman {shown(result.spearman, result.spearman_interval)}")


def rank(name: str, input: str | None, output: str | None, json: bool, **flags: Any) -> None:
    run, reading, input_path = catalogue.find_any(name), taken_from(Reading, flags), None
    if input is not None:
        source = Source.of(input, reading)
        flags["candidates"], input_path = read_candidates(source), source.path
    overwrite = flags.pop("overwrite")
    target = Output.checked(output, "rank", overwrite, inputs=[input_path]) if output else None
    matcher = _load(run, flags)
    best = matcher.rank(keep_rows=input is not None, **flags)
    if "id" in best:
        best.insert(0, "id", best.pop("id"))
    if target:
        best.insert(0, "rank", range(1, len(best) + 1))
    show_results(best, target, json)


def explain(name: str, json: bool, **flags: Any) -> None:
    matcher = _load(catalogue.find_any(name), flags)
    words = matcher.explain(**flags)
    score = float(words["without"][0] + words["effect"][0])
    if json:
        print(dumps({"score": score, "words": words.to_dict("records")}))
        return
    print(f"Score {score:.3f}, for the pair alone. What each word adds to it:")
    width = max(map(len, words["word"]))
    for part, word, _, effect in words.itertuples(index=False):
        bar = ("-" if effect < 0 else "+") * round(40 * abs(effect) / matcher.scale)
        print(f"{part:8} {word:{width}}  {effect:+.3f}  {bar}".rstrip())


def compare(a: str, b: str, json: bool) -> None:
    comparison = phrasematch.compare(a, b)
    print(dumps(asdict(comparison)) if json else comparison)


def runs(json: bool) -> None:
    table = list_runs()
    if json:
        print(table.to_json(orient="records"))
    elif table.empty:
        print("No runs here yet. `phrasematch train --fold 0` makes one.")
    else:
        print(tables.runs(table))


def presets(json: bool) -> None:
    table = phrasematch.list_presets()
    print(table.to_json(orient="records") if json else tables.presets(table))


def note(name: str, text: str | None, leaderboard: float | None) -> None:
    phrasematch.note(name, text, leaderboard=leaderboard)
    print(f"Noted. `phrasematch runs` shows it beside {name}.")


def remove(name: str, kind: str | None, yes: bool) -> None:
    removal = Removal.of(name, kind)
    paths = ", ".join(map(str, removal.paths()))
    freed = size(removal.freed_bytes())
    print(f"This deletes the {removal.kind} {name} ({paths}), and frees {freed}.")
    for line in removal.consequences():
        print(line)
    if not yes:
        print("Delete it? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise PhraseMatchError("nothing was deleted. Answer y, or add --yes.")
    removal.apply()
    print(f"Deleted {name}.")


def machine_flags(flags: dict[str, Any]) -> dict[str, Any]:
    """Takes them out of `flags`."""
    return {name: flags.pop(name) for name in ("device", "precision", "threads") if name in flags}


def _load(run: Stored, flags: dict[str, Any]) -> "phrasematch.Matcher":
    return phrasematch.Matcher.load(run.folder, keep_loaded=False, **machine_flags(flags))


def show_results(
    results: pd.DataFrame, output: Output | None, json: bool, headings: bool = False
) -> None:
    """Write ranked phrases to the output if there is one, and else print them."""
    if output:
        output.write_table(results)
    if json:
        print(results.to_json(orient="records"))
    elif not output:
        for row in results.to_dict("records"):
            if headings and row["rank"] == 1:
                print(f"{row['anchor']} {row['context']}".rstrip() + f"{_id(row, 'query_id')}:")
            line = f"{row['score']:.3f}  {tidy(row['target'])}"
            if "relation" in row:
                line += f"  ({row['relation']}, {row['probability']:.0%})"
            print(line + _id(row, "id"))
    elif output.path.is_file():
        print(f"Wrote {len(results):,} rows to {output.path}")


def _id(row: dict[Hashable, Any], name: str) -> str:
    return f"  [{tidy(row[name])}]" if name in row else ""
