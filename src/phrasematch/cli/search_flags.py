"""The flags of the commands that make, search and serve an index."""

from phrasematch.cli.flags import (
    INDEPENDENT_HELP,
    SCORER_HELP,
    Parser,
    add_machine,
    add_reading,
    add_results,
    add_settings,
    phrase,
)


def _index(parser: Parser) -> None:
    about = "A .txt file with one on each line, or a table of target (or phrase, or text) and id."
    parser.option("phrases", "PHRASES", about)
    parser.option("--name", "INDEX", "Its folder in indexes/.", required=True)
    parser.option("--retriever", "HUB_NAME|DIR", "What embeds them. Default: all-MiniLM-L6-v2.")
    parser.switch("--overwrite", "Discard what the index holds.")
    add_settings(parser, ["device", "precision", "threads"])
    add_reading(parser)


def _search(parser: Parser) -> None:
    parser.option("name", "INDEX", "The name of an index, or the path of its folder.")
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--anchor", metavar="PHRASE", type=phrase, help="The phrase to match.")
    about = "A file of anchors: one a line, or a table with id and context."
    add("--input", metavar="FILE", help=about)
    parser.option("--context", "CODE", "The CPC class, such as F16, of every anchor.")
    parser.option("--candidates", "N", "Phrases that the model reranks. Default: 30.", type=int)
    parser.option("--model", "NAME", "Default: pretrained.", default="pretrained")
    parser.switch("--independent", INDEPENDENT_HELP)
    add_machine(parser)
    add_results(parser)


def _serve(parser: Parser) -> None:
    add = parser.option
    add("name", "NAME", SCORER_HELP)
    add("--index", "INDEX", "The index that /search looks in.")
    add("--host", None, "Default: 127.0.0.1, which only this machine reaches.", default="127.0.0.1")
    add("--port", "N", "Default: 8000. 0 takes a free one.", type=int, default=8000)
    add("--key", None, "What clients must send. Default: the variable PHRASEMATCH_KEY, or none.")
    parser.switch("--no-key", "Listen beyond this machine without a key.")
    about = "A further name by which clients reach this server. May be repeated."
    add("--allow-host", "NAME", about, dest="allow_hosts", action="append")
    add_machine(parser)


# Each is a function in search_commands.py.
COMMANDS = [
    ("index", _index, "Store phrases for `search`, or add more to an index."),
    ("search", _search, "The phrases of an index that best match an anchor."),
    ("serve", _serve, "Answer requests to score, search and rerank over HTTP."),
]
