"""Reading the claims of fulltext.jsonl whole, and finding the terms that people marked."""

import argparse
import json
import lzma
import re
import textwrap
from collections import Counter
from functools import cache
from pathlib import Path

from tables import record

from phrasematch.data.text import tidy
from phrasematch.search.language.claims import split_elements
from phrasematch.search.language.listings import read_listing
from phrasematch.search.language.sentences import split_sentences
from phrasematch.search.language.terms import document_terms

OUTCOMES = ["Whole", "Cancelled, and skipped", "Reported as unread", "Wrong with no sign"]
elements_of = cache(split_elements)


def records(file):
    with lzma.open(file, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def wrapped(text, width):
    return textwrap.wrap(tidy(text), width, break_long_words=False, break_on_hyphens=False)


def as_printed(claims):
    """Lines of 60 letters, where a long last word is broken and every fifth line is numbered."""
    lines = []
    for claim in claims:
        carried = ""
        *upper, last = wrapped(claim, 60)
        for line in upper:
            broken = re.fullmatch(r"(.* [a-z]{3,})([a-z]{4})", line)
            lines.append(carried + (f"{broken[1]}-" if broken else line))
            carried = f"{broken[2]} " if broken else ""
        lines.append(carried + last)
    margins = [f"{row % 30 + 1} " if row % 5 == 4 else "" for row in range(len(lines))]
    return "\n".join(margin + line for margin, line in zip(margins, lines, strict=True))


LAYOUTS = {
    "As published": "\n".join,
    "All on one line": lambda claims: tidy(" ".join(claims)),
    "Wrapped at 72 letters": lambda claims: "\n".join(wrapped(" ".join(claims), 72)),
    "Wrapped at 25 letters": lambda claims: "\n".join(wrapped(" ".join(claims), 25)),
    "With broken words and line numbers": as_printed,
}


def letters(text):
    """Spaces and hyphens are left out, as a line's end may hide either."""
    return re.sub(r"[\s-]", "", tidy(text))


def outcome(claim, listing):
    """The file's own list of claims is the truth."""
    number = int(re.match(r"\d+", claim)[0])
    if claim.lower().endswith("(canceled)"):
        return OUTCOMES[1] if number in listing.cancelled else OUTCOMES[3]
    elements = elements_of(listing.claims[number], number) if number in listing.claims else []
    text = re.sub(r"^\d+[.:)]", "", claim)
    if letters(" ".join(element.text for element in elements)) == letters(text):
        return OUTCOMES[0]
    is_reported = any(re.search(rf"claim {number}:", sentence) for sentence in listing.unread)
    return OUTCOMES[2] if is_reported else OUTCOMES[3]


def cuts(listing, number):
    return [letters(element.text) for element in elements_of(listing.claims[number], number)]


def whole(data):
    applications = [document["claims"] for document in records(data / "fulltext.jsonl.xz")]
    published = [read_listing("\n".join(claims)) for claims in applications]
    rows = []
    for name, layout in LAYOUTS.items():
        counts = Counter()
        for claims, reference in zip(applications, published, strict=True):
            listing = read_listing(layout(claims))
            counts.update(outcome(claim, listing) for claim in claims)
            shared = listing.claims.keys() & reference.claims.keys()
            counts["other"] += sum(cuts(listing, n) != cuts(reference, n) for n in shared)
        counted = {outcome: f"{counts[outcome]:,}" for outcome in OUTCOMES}
        rows.append(
            {"Layout": name, **counted, "Other elements than as published": counts["other"]}
        )
    record("claims-whole", rows)


def spans(text):
    """Of our terms, in the abstract."""
    sentences = split_sentences(text)
    found, offset = set(), 0
    for sentence, terms in zip(sentences, document_terms(sentences), strict=True):
        offset = text.index(sentence, offset)
        found.update((offset + term.start, offset + term.end) for term in terms)
    return found


def term_counts(abstracts):
    counts = Counter()
    for abstract in abstracts:
        text = tidy(abstract["text"])
        found = spans(text)
        marked = set()
        for entity in abstract["entities"]:
            # Terms leave out these on purpose, so that `first coil` finds `coil`.
            wording = re.sub(r"^(?:first|second|third|fourth) ", "", tidy(entity["text"]))
            end = len(tidy(abstract["text"][: entity["end"]]))
            marked.add((end - len(wording), end))
        phrases = {(start, end) for start, end in marked if " " in text[start:end]}
        ends = {end: start for start, end in found}
        counts.update(
            abstracts=1,
            found=len(found),
            marked=len(marked),
            right=len(found & marked),
            phrases=len(phrases),
            whole=len(found & phrases),
            beheaded=sum(ends.get(end, start) > start for start, end in phrases - found),
        )
    return counts


def terms(data, name):
    """The rules were written from the even abstracts, so the odd ones are measured."""
    counts = term_counts(records(data / "terms.jsonl.xz")[1::2])
    row = {
        "Rules": name,
        "Abstracts": counts["abstracts"],
        "Precision": f"{counts['right'] / counts['found']:.3f}",
        "Recall": f"{counts['right'] / counts['marked']:.3f}",
        "F1": f"{2 * counts['right'] / (counts['found'] + counts['marked']):.3f}",
        "Phrases found whole": f"{counts['whole'] / counts['phrases']:.1%}",
        "Phrases that lose their first word": f"{counts['beheaded'] / counts['phrases']:.1%}",
    }
    record("claims-terms", [row])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=["whole", "terms"])
    parser.add_argument("--data", type=Path, required=True, help="The folder of the data files.")
    parser.add_argument("--name", default="Now", help="The row of the table of terms.")
    arguments = parser.parse_args()
    if arguments.figure == "whole":
        whole(arguments.data)
    else:
        terms(arguments.data, arguments.name)
