"""The flags of the commands that make, search and serve an index."""

import argparse

from phrasematch.cli.flags import (
    INDEPENDENT_HELP,
    OVERWRITE_HELP,
    SCORER_HELP,
    Parser,
    add_json,
    add_machine,
    add_reading,
    add_results,
    add_settings,
    phrase,
)

MODEL_HELP = "Default: pretrained, which runs in int8 for documents on a CPU."
INDEX_HELP = "The name of an index, or the path of its folder."


def _index(parser: Parser) -> None:
    about = (
        "Exports of a patent database, patents as PDF, Word, XML or text files, or folders. "
        "Or phrases: a .txt file with one on each line, or a table of target and id. `sample` is "
        "a small made-up export."
    )
    parser.option("phrases", "EXPORT|FOLDER|PHRASES", about, nargs="+")
    parser.option("--name", "INDEX", "Its folder in indexes/.", required=True)
    parser.option(
        "--retriever",
        "HUB_NAME|DIR",
        "What embeds them. Default: `pretrained` for phrases, and else all-MiniLM-L6-v2. Another "
        "needs the extra `retrievers`.",
    )
    parser.switch("--overwrite", "Discard what the index holds.")
    add_settings(parser, ["device", "precision", "threads"])
    add_reading(parser)


def _search(parser: Parser) -> None:
    parser.option("name", "INDEX", INDEX_HELP)
    add = parser.add_mutually_exclusive_group().add_argument
    about = "A phrase, a claim or an abstract. Repeat it for documents that answer all."
    add("--anchor", metavar="TEXT", type=phrase, action="append", help=about)
    about = "A file of anchors: one a line, or a table with id and context."
    add("--input", metavar="FILE", help=about)
    about = "Find documents like this one of the index. Repeat it for those like several."
    parser.option("--like", "NUMBER", about, action="append")
    about = "List every member of a patent family, and not only its best."
    parser.add_argument("--no-families", dest="families", action="store_false", help=about)
    about = "Phrases or documents that the model judges. Default: 30."
    parser.option("--candidates", "N", about, type=int)
    about = f"{INDEPENDENT_HELP} Default: on. Among documents it always is."
    parser.add_argument("--independent", action=argparse.BooleanOptionalAction, help=about)
    _asking(parser)
    add_results(parser)
    parser.set_defaults(top=None)  # --where alone lists every match


def _synonyms(parser: Parser) -> None:
    parser.option("name", "INDEX", INDEX_HELP)
    parser.option("--anchor", "TEXT", "The term to find wordings for.", type=phrase, required=True)
    parser.option("--top", "N", "Default: 10.", type=int, default=10)
    parser.option("--output", "FILE", "Write the wordings to a .csv, .xlsx or .parquet file.")
    parser.switch("--overwrite", OVERWRITE_HELP)
    add_json(parser)
    _asking(parser)


def _chart(parser: Parser) -> None:
    add = parser.option
    add("name", "INDEX", INDEX_HELP)
    about = "A text, PDF or Word file with claims, or the number of a document in the index."
    add("--claim", "FILE", about, required=True)
    parser.switch("--split", "Take each line of the file as one element.")
    add("--number", "N", "Which of the file's claims. Default: the first.", type=int)
    add(
        "--output",
        "FILE",
        "A page, an .xlsx workbook or a .docx file. Default: chart.html.",
        default="chart.html",
    )
    parser.switch("--overwrite", OVERWRITE_HELP)
    either = parser.add_mutually_exclusive_group().add_argument
    either(
        "--top", metavar="N", type=int, default=5, help="The best documents to chart. Default: 5."
    )
    either("--documents", metavar="ID", nargs="+", help="The publication numbers to chart.")
    _asking(parser)


def _asking(parser: Parser) -> None:
    add = parser.option
    add(
        "--context", "CODE", "The CPC class, such as F16, to judge in. Default: the documents' own."
    )
    about = """Only documents that match a Boolean query, such as 'valve* NEAR/5 "leaf spring"'."""
    add("--where", "BOOLEAN", about)
    add("--before", "DATE", "Only documents dated before this day, such as 2015-04-23.")
    add("--after", "DATE", "Only documents dated after this day, month or year.")
    about = "The date that --before and --after compare. Default: publication."
    add("--date", None, about, choices=["publication", "filing", "priority"], default="publication")
    about = (
        "Only documents in or under this class, such as F16K15/03. Repeat it for any of several."
    )
    add("--cpc", "CODE", about, action="append")
    add("--model", "NAME", MODEL_HELP)
    add_machine(parser)


def _serve(parser: Parser) -> None:
    add = parser.option
    add("name", "NAME", f"{SCORER_HELP} Default: pretrained.", nargs="?")
    add("--index", "INDEX", "The index that /search, /synonyms and /chart look in.")
    add("--host", None, "Default: 127.0.0.1, which only this machine reaches.", default="127.0.0.1")
    add("--port", "N", "Default: 8000. 0 takes a free one.", type=int, default=8000)
    add("--key", None, "What clients must send. Default: the variable PHRASEMATCH_KEY, or none.")
    parser.switch("--no-key", "Listen beyond this machine without a key.")
    about = "A further name by which clients reach this server. May be repeated."
    add("--allow-host", "NAME", about, dest="allow_hosts", action="append")
    add_machine(parser)


# Each is a function in search_commands.py.
COMMANDS = [
    ("index", _index, "Store patents or phrases for `search`, or add more to an index."),
    ("search", _search, "The documents or phrases of an index that best match an anchor."),
    ("synonyms", _synonyms, "The documents' wordings for a term, and a Boolean query."),
    ("chart", _chart, "Set a claim's elements against documents, as a page or a workbook."),
    ("serve", _serve, "Answer requests to score, search and rerank over HTTP."),
]
