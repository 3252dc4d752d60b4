"""The cells of claim charts, beside BM25 joined with all-MiniLM-L6-v2's cosine.

labels/chart_cells.tsv names the cells: an element, as a stretch of a claim of fulltext.jsonl, and
a document. labels/chart_passages.tsv has model-written labels of their passages, by digest:
2 discloses the element, 1 discloses its main feature and would be cited, and 0 does neither.
`pool` prints the passages that have no label yet, without saying which system found them.
"""

import argparse
import json
import lzma
import pickle
import tempfile
import time
from contextlib import chdir, contextmanager
from functools import cache
from pathlib import Path

import bm25s
import numpy as np
import pandas as pd
from nltk.stem import SnowballStemmer
from tables import record

from phrasematch import Index
from phrasematch.config import validated
from phrasematch.data.text import digest, tidy
from phrasematch.exporting.inference import InferenceModel
from phrasematch.search.charts.cells import ANSWERED, ChartedDocument, Judges, chart_cells
from phrasematch.search.index.retriever import STOCK, Retriever
from phrasematch.search.language.claims import Element, read_claim
from phrasematch.search.language.sentences import split_sentences
from phrasematch.search.reading.documents import Paragraph
from phrasematch.search.scoring import lazy_scorer
from phrasematch.store.catalogue import PRETRAINED
from phrasematch.store.records import file_checksum

LABELS = Path(__file__).resolve().with_name("labels")
OURS, PEER = "phrasematch", "BM25 joined with MiniLM"
# A sentence that shares so many words in a row with a claim only repeats it.
COPIED_WORDS = 8


@cache
def applications(data):
    with lzma.open(data / "fulltext.jsonl.xz") as lines:
        return {entry["id"]: entry for entry in map(json.loads, lines)}


def paragraphs(application):
    texts = {name: application[name] for name in ("claims", "description")}
    texts = {"title": [application["title"]], "abstract": [application["abstract"]]} | texts
    return [Paragraph(name, text, name) for name in texts for text in texts[name]]


def word_runs(text):
    words = text.lower().replace(",", "").replace(";", "").split()
    return set(zip(*(words[start:] for start in range(COPIED_WORDS)), strict=False))


def reworded(application):
    """The description without the sentences that repeat a claim, which any system would find."""
    claimed = set().union(*map(word_runs, application["claims"]))
    kept = []
    for text in application["description"]:
        sentences = [part for part in split_sentences(text) if not word_runs(part) & claimed]
        kept.append(Paragraph("description", "\n\n".join(sentences), "description"))
    return kept


@contextmanager
def kept(args, name):
    """A dictionary that --cache keeps between runs."""
    file = args.cache and args.cache / f"{name}.pickle"
    answers = pickle.loads(file.read_bytes()) if file and file.exists() else {}
    size = len(answers)
    yield answers
    if file and len(answers) > size:
        file.write_bytes(pickle.dumps(answers))


def remembering(embed, vectors):
    def embed_once(texts):
        if new := [text for text in dict.fromkeys(texts) if text not in vectors]:
            vectors.update(zip(new, embed(new), strict=True))
        return np.array([vectors[text] for text in texts])

    return embed_once


@contextmanager
def kept_judges(args):
    version = file_checksum(PRETRAINED.model("full") / "fold.json")[:8]
    with (
        kept(args, "vectors-stock") as vectors,
        kept(args, "relevances") as relevances,
        kept(args, "inferences") as inferences,
        kept(args, f"matches-{version}") as matches,
    ):
        scorer = lazy_scorer(None, True, validated({"threads": args.threads}))
        judges = Judges(remembering(Retriever.stock().whole, vectors), scorer, args.threads)
        judges.relevances, judges.inferences, judges.matches = relevances, inferences, matches
        yield judges


def standard(scores):
    return (scores - scores.mean()) / (scores.std() or 1)


def peer_passages(elements, document, embed):
    """The best three sentences by standard scores, with BM25 at half weight."""
    sentences = [text for paragraph in document for text in split_sentences(paragraph.text)]
    stemmer = SnowballStemmer("english")
    options = {"stemmer": lambda words: list(map(stemmer.stem, words)), "show_progress": False}
    engine = bm25s.BM25()
    engine.index(bm25s.tokenize(sentences, **options), show_progress=False)
    for element in elements:
        [words] = bm25s.tokenize(element.text, return_ids=False, **options)
        cosines = embed(sentences) @ embed([element.text])[0]
        scores = standard(cosines) + standard(engine.get_scores(words)) / 2
        yield list(dict.fromkeys(sentences[row] for row in np.argsort(-scores, kind="stable")))[:3]


def charts(args):
    """For each chart: its cells, its elements, and the document's paragraphs."""
    cells = pd.read_csv(LABELS / "chart_cells.tsv", sep="\t")
    if args.half != "both":
        cells = cells[cells.half == args.half]
    for (source, target), rows in cells.groupby(["source", "document"], sort=False):
        claims, document = (
            applications(args.data)[source]["claims"],
            applications(args.data)[target],
        )
        elements = [
            Element("", tidy(claims[row.claim])[row.start : row.end], 1, bool(row.preamble))
            for row in rows.itertuples()
        ]
        yield rows, elements, reworded(document) if source == target else paragraphs(document)


def answers(args):
    """A row for each cell and system, with its passages."""
    tables, peer_tables = [], []
    with kept_judges(args) as judges:
        for rows, elements, document in charts(args):
            cells = chart_cells(elements, [ChartedDocument({}, document)], judges)
            texts = [[passage["text"] for passage in passages] for passages in cells.passages]
            ours = {"element": cells.element.array, "status": cells.status.array}
            tables.append(rows.assign(system=OURS, passages=texts, **ours))
    with kept(args, "vectors-stock") as vectors:
        embed = remembering(lambda texts: peer().encode(texts), vectors)
        for rows, elements, document in charts(args):
            texts = list(peer_passages(elements, document, embed))
            element = [element.text for element in elements]
            peer_tables.append(rows.assign(system=PEER, passages=texts, element=element))
    return pd.concat(tables + peer_tables, ignore_index=True)


@cache
def peer():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(STOCK, device="cpu")


def labels():
    table = pd.read_csv(LABELS / "chart_passages.tsv", sep="\t", dtype={"passage": str})
    return table.set_index(["cell", "passage"]).label.to_dict()


def key(passage):
    return digest(passage)[:8]


def pool(args):
    known = labels()
    for (cell, element), rows in answers(args).groupby(["cell", "element"]):
        found = {key(text): text for passages in rows.passages for text in passages}
        if new := sorted(name for name in found if (cell, name) not in known):
            print(f"# {cell} {element}", *(f"{name} {found[name]}" for name in new), sep="\n")


def percent(values):
    return f"{np.mean(values):.0%}"


def cells(args):
    """The rules were chosen on the tuning half."""
    known, table = labels(), answers(args)
    pairs = zip(table.cell, table.passages, strict=True)
    found = [[known.get((cell, key(text))) for text in passages] for cell, passages in pairs]
    if unlabelled := sum(cell_labels.count(None) for cell_labels in found):
        print(f"{unlabelled} passages have no label, and count as unusable. `pool` prints them.")
    found = [[label or 0 for label in cell_labels] or [0] for cell_labels in found]
    table = table.assign(first=[row[0] for row in found], best=list(map(max, found)))
    rows = []
    for system, rated in table.groupby("system", sort=False):
        answered = rated[rated.status.isin(ANSWERED)]
        right = f"{percent(answered['first'] == 2)} of {len(answered)}" if len(answered) else ""
        rows.append(
            {
                "System": system,
                "Cells": len(rated),
                "First passage usable": percent(rated["first"] > 0),
                "One of three usable": percent(rated.best > 0),
                "First passage discloses it all": percent(rated["first"] == 2),
                "Answered cells that are right": right,
            }
        )
    report(args, "chart_cells", rows)
    citable = {cell for (cell, _), label in known.items() if label}
    print(f"Some labelled passage is usable in {percent(table.cell.isin(citable))} of the cells.")


def neighbours(args):
    """The odd rows of the triples are the test half. The neighbour's sentence comes first."""
    triples = pd.read_csv(LABELS / "triples.tsv", sep="\t")
    triples = {"tuning": triples[::2], "test": triples[1::2], "both": triples}[args.half]
    mistaken, quoted, answered = [], [], []
    with kept_judges(args) as judges:
        for triple in triples.itertuples():
            element = Element("", f"a {triple.term}", 1)
            neighbour, synonym = (
                Paragraph("description", f"The embodiment uses a {wording}.", wording)
                for wording in (triple.neighbour, triple.synonym)
            )
            texts = ([neighbour], [neighbour, synonym])
            documents = [ChartedDocument({}, text, triple.context) for text in texts]
            alone, both = chart_cells([element], documents, judges).itertuples()
            mistaken.append(alone.status in ANSWERED)
            quoted.append(both.citation == triple.synonym)
            answered.append(quoted[-1] and both.status in ANSWERED)
    row = {
        "Triples": len(triples),
        "A neighbour alone counts as answering": percent(mistaken),
        "Of both, the synonym is quoted": percent(quoted),
        "And counts as answering": percent(answered),
    }
    report(args, "chart_neighbours", [row])


def timing(args):
    """The first claim 1 of seven elements against five full texts in a new index, on idle cores."""
    entries = list(applications(args.data).values())
    charted = entries[1:6]
    claims = (entry["claims"][0] for entry in entries[6:])
    numbered = (text for text in claims if text.startswith("1. A"))
    claim = next(text for text in numbered if len(read_claim(text).elements) == 7)
    texts = {entry["id"]: [part.text for part in paragraphs(entry)] for entry in charted}
    every_text = [text for document in texts.values() for text in document]
    clock = time.process_time if args.cpu_seconds else time.perf_counter
    InferenceModel.load(1)  # the int8 copies are made once on a machine
    lazy_scorer(None, True, validated({}))()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        export = pd.DataFrame(charted)[["id", "title", "abstract", "claims", "description"]]
        for column in ("claims", "description"):
            export[column] = export[column].str.join("\n\n")
        Index.build(export, "five", threads=args.threads)
        start = clock()
        index = Index.load("five", threads=args.threads)
        cell_count = len(index.chart(claim, documents=list(texts)))
        ours = clock() - start
    encoder = peer()
    start = clock()
    encoder.encode(every_text)
    theirs = clock() - start
    rows = [
        (f"A chart of {cell_count} cells, with the loading of its models", f"{ours:.1f}"),
        (f"sentence-transformers embeds the {len(every_text)} paragraphs", f"{theirs:.1f}"),
    ]
    table = pd.DataFrame(rows, columns=["Work", "Seconds"])
    if args.cpu_seconds:
        print(table.to_string(index=False))
    else:
        record("chart_timing", table)


def report(args, name, rows):
    if args.half == "test":
        record(name, rows)
    else:
        print(pd.DataFrame(rows).to_string(index=False))


def main():
    commands = {command.__name__: command for command in (pool, cells, neighbours, timing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("--data", type=Path, required=True, help="the folder of fulltext.jsonl.xz")
    parser.add_argument("--half", choices=["tuning", "test", "both"], default="test")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the models' answers")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--cpu-seconds", action="store_true", help="for a machine that is busy")
    args = parser.parse_args()
    commands[args.command](args)


if __name__ == "__main__":
    main()
