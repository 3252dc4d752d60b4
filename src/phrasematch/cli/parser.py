"""The commands and their flags. The flags of settings derive from `Config`."""

import argparse
import re
from collections.abc import Iterable
from typing import Any, NoReturn, get_args

from pydantic import BaseModel

from phrasematch import __version__
from phrasematch.config import Config, Pretraining, Teaching, preset_names
from phrasematch.data.reading import Reading
from phrasematch.data.text import tidy
from phrasematch.errors import suggestion

NAME_HELP = "A run, a stack or `pretrained`, or the path of a folder."
SCORER_HELP = "A run, a stack, an export or `pretrained`, or the path of a folder."
RESULTS_HELP = "Write the results to a .csv, .xlsx or .parquet file."
METAVARS = {
    "backbone": "HUB_NAME|DIR",
    "generator": "HUB_NAME|DIR",
    "start_from": "RUN",
    "columns": "ROLE=NAME,...",
    "encoding": "NAME",
    "separator": "CHARACTER",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a like-named flag is added.
        super().__init__(**{**options, "allow_abbrev": False})

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Each command rejects its own unknown flags, so that it can suggest the right one."""
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            flags = [flag for action in self._actions for flag in action.option_strings]
            typed = unknown[0].split("=")[0]
            self.error(f"unrecognized argument {typed}.{suggestion(typed, flags)}")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        # It may quote a misplaced --storage URL.
        message = re.sub(r"(://[^:/\s]*:).*@", r"\1***@", message)
        message = re.sub(r"(password=)[^&\s]*", r"\1***", message)
        self.exit(2, f"error: {message}\nSee `{self.prog} --help`.\n")


def build_parser() -> Parser:
    parser = Parser(prog="phrasematch", description="Score the similarity of patent phrases.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, **options: Any) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, **options)

    usage = "%(prog)s --fold K|all|full [options]"
    _train(command("train", "Fine-tune a backbone on one fold, or on all.", usage=usage))
    usage = "%(prog)s --trials TOTAL [options]"
    _tune(command("tune", "Search for better settings with Optuna.", usage=usage))
    usage = "%(prog)s TEACHER --fold K|all|full [options]"
    _distill(
        command("distill", "Train a small student on a run's or a stack's scores.", usage=usage)
    )
    usage = "%(prog)s --input FILE --output DIR [options]"
    _pretrain(command("pretrain", "Go on pretraining a backbone on your text.", usage=usage))
    _export(command("export", "Write a run or a stack as ONNX, which scores without torch."))

    predict = _scoring(command("predict", "Score a table of pairs, and write id,score."))
    predict.add_argument("--input", metavar="FILE", help="Default: input/test.csv.")
    predict.add_argument("--output", metavar="FILE", help="Default: submissions/NAME.csv.")

    evaluate = _scoring(command("evaluate", "Pearson and Spearman on a table of labelled pairs."))
    evaluate.add_argument("--input", metavar="FILE", required=True, help="The labelled pairs.")

    rank = _scoring(command("rank", "The candidates that best match one anchor."))
    rank.add_argument(
        "--anchor", metavar="PHRASE", type=_phrase, required=True, help="The phrase to match."
    )
    rank.add_argument("--context", metavar="CODE", help="Its CPC class, such as F16.")
    given = rank.add_mutually_exclusive_group(required=True)
    given.add_argument(
        "--candidates", metavar="PHRASE", type=_phrase, nargs="+", help="The candidates."
    )
    given.add_argument(
        "--input", metavar="FILE", help="A file of candidates: one a line, or a column `target`."
    )
    rank.add_argument("--top", metavar="N", type=int, default=10, help="Default: 10.")
    rank.add_argument("--output", metavar="FILE", help=RESULTS_HELP)

    _index(command("index", "Store phrases for `search`, or add more to an index."))
    search = _search(command("search", "The phrases of an index that best match an anchor."))
    _serve(command("serve", "Answer requests to score, search and rerank over HTTP."))
    for relating in (predict, rank, search):
        about = "Add how the two relate, such as synonym or narrower, with its probability."
        relating.add_argument("--relations", action="store_true", help=about)

    explain = command("explain", "Which words of a pair moved its score.")
    explain.add_argument("name", metavar="NAME", help=SCORER_HELP)
    for phrase in ("anchor", "target"):
        explain.add_argument(
            f"--{phrase}", metavar="PHRASE", type=_phrase, required=True, help=f"The {phrase}."
        )
    explain.add_argument("--context", metavar="CODE", help="Their CPC class, such as F16.")
    _add_settings(explain, ["device", "threads"])

    _stack(command("stack", "Blend several runs by their out-of-fold predictions."))
    _kernel(command("kernel", "Pack and rehearse an offline Kaggle kernel."))
    _download(command("download", "Bring the training and test files from Kaggle."))

    report = command("report", "Write one HTML page about the runs, stacks and studies.")
    report.add_argument("names", metavar="NAME", nargs="*", help="Default: all in this folder.")
    report.add_argument(
        "--output",
        metavar="FILE",
        default="report.html",
        help="A page, or an .xlsx workbook of the held-out rows. Default: report.html.",
    )

    for writing in (predict, rank, search, report):
        about = "Replace the --output even if this command did not write it."
        writing.add_argument("--overwrite", action="store_true", help=about)

    compare = command("compare", "Whether one run or stack is better, on the rows that both have.")
    for side in "ab":
        about = "A run, a stack, or runs that differ only by their seed: RUN,RUN."
        compare.add_argument(side, metavar=side.upper(), help=about)

    runs = command("runs", "List the runs and stacks in this folder.")
    for reporting in (evaluate, rank, search, explain, compare, runs):
        reporting.add_argument("--json", action="store_true", help="Print JSON.")
    unlabelled = [name for name in Reading.model_fields if name != "scale"]
    for names, readers in (
        (Reading.model_fields, ("train", "tune", "distill", "stack", "evaluate")),
        (unlabelled, ("predict", "rank", "index", "search", "pretrain", "export", "kernel")),
    ):
        for name in readers:
            group = commands.choices[name].add_argument_group("reading your own table")
            _add_settings(group, names, Reading)
    return parser


def _phrase(given: str) -> str:
    if not tidy(given):
        raise argparse.ArgumentTypeError("the phrase is empty. Give a word or more.")
    return given


def _train(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _add_fold(parser)
    add("--name", metavar="RUN", help="Default: the preset's or the backbone's.")
    add(
        "--workers",
        metavar="N",
        type=int,
        help="Folds to train side by side. Default: one for each GPU or share of the cores.",
    )
    _training(parser, "settings (a preset may have other defaults)")


def _distill(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("teacher", metavar="TEACHER", help=NAME_HELP)
    _add_fold(parser)
    add("--name", metavar="RUN", help="Default: TEACHER-student.")
    add(
        "--config",
        metavar="PRESET|FILE",
        help="The student's settings. Default: minilm-l6, or for the teacher's layers its own.",
    )
    add("--input", metavar="DIR|FILE", help="The teacher's training data. Default: input/.")
    add("--unlabelled", metavar="FILE", help="Further pairs, for the teacher to score.")
    add("--overwrite", action="store_true", help="Replace finished work under this name.")
    _add_settings(parser.add_argument_group("teaching"), Teaching.model_fields, Teaching)
    settings = [name for name in Config.model_fields if name != "folds"]
    _add_settings(parser.add_argument_group("the student's settings, as in train"), settings)


def _pretrain(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--input",
        metavar="FILE",
        required=True,
        help="A .txt file with a passage on each line, a table with a column `text`, or pairs.",
    )
    add("--output", metavar="DIR", required=True, help="The folder to give to train's --backbone.")
    add("--overwrite", action="store_true", help="Replace an earlier result in that folder.")
    _add_settings(parser, Pretraining.model_fields, Pretraining)
    _add_settings(parser, Pretraining.OF_MACHINE)


def _export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="NAME", help=NAME_HELP)
    add("--name", metavar="EXPORT", help="Default: NAME-onnx, or NAME-int8.")
    add("--fold", metavar="K|full", help="Only this fold's model. Default: all that predict.")
    add("--int8", action="store_true", help="Round the backbone to 8 bits: smaller and faster.")
    add("--input", metavar="FILE", help="Pairs to check it on. Default: held-out rows.")
    add("--overwrite", action="store_true", help="Replace another export of this name.")


def _add_fold(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fold",
        metavar="K|all|full",
        required=True,
        help="The fold to hold out, all of them, or one more model on all the rows.",
    )


def _tune(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--trials",
        metavar="TOTAL",
        type=int,
        required=True,
        help="The study's total, with those of earlier commands and of other workers.",
    )
    add("--name", metavar="STUDY", help="Default: the preset's or the backbone's.")
    add("--fold", metavar="K[,K...]|all", help="The folds that score a trial. Default: the first.")
    add("--space", metavar="FILE", help="A TOML file of the settings to search, and their ranges.")
    add("--timeout", metavar="SECONDS", type=float, help="Stop the search after this long.")
    add("--no-pruning", dest="pruning", action="store_false", help="Run every trial to its end.")
    add(
        "--confirm",
        metavar="K[,K...]",
        nargs="?",
        const=True,
        default=False,
        help="Then train the winner and the first trial on unscored folds. Default: on the first.",
    )
    add("--seeds", metavar="N", type=int, help="Confirm with this many seeds, to show the noise.")
    add("--workers", metavar="N", type=int, help="Trials at once. Default: one for each GPU, or 1.")
    add(
        "--storage",
        metavar="URL",
        help="postgresql://USER@HOST/DATABASE, to share the study between machines.",
    )
    _training(parser, "settings (one that is given is held fixed)")


def _training(parser: argparse.ArgumentParser, heading: str) -> None:
    add = parser.add_argument
    add(
        "--config",
        metavar="PRESET|FILE",
        help=f"A TOML file or one of: {', '.join(preset_names())}. Default: chosen by hardware.",
    )
    add("--input", metavar="DIR|FILE", help="Default: input/, or else the bundled sample.")
    add("--folds-file", metavar="FILE", help="Your own folds: anchor,fold or id,fold.")
    add("--cpc-titles", metavar="FILE|DIR", help="Your own CPC titles, in place of the package's.")
    add("--overwrite", action="store_true", help="Replace finished work under this name.")
    _add_settings(parser.add_argument_group(heading), Config.model_fields)


def _stack(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", metavar="RUN", nargs="*", help="Default: every complete run in this folder.")
    add("--name", metavar="STACK", default="stack", help="Default: stack.")
    add(
        "--external",
        metavar=("OOF", "TEST"),
        nargs=2,
        action="append",
        default=[],
        help="A teammate's out-of-fold and test predictions, as id,prediction. May be repeated.",
    )
    add(
        "--blender",
        metavar="NAME",
        type=str.lower,
        help="Keep this one of the printed table. Default: the simplest as good as the best.",
    )
    add("--features", metavar="A,B", default=(), help="Your own columns of numbers, for the trees.")
    add("--input", metavar="DIR|FILE", help="The training data that has them. Default: input/.")
    add("--overwrite", action="store_true", help="Replace another stack of this name.")


def _kernel(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help=NAME_HELP)
    add("--owner", metavar="KAGGLE_USER", required=True, help="Your user name on Kaggle.")
    add("--output", metavar="DIR", required=True, help="Where to write dataset/ and kernel/.")
    add("--input", metavar="FILE", help="Pairs to rehearse on. Default: 250 of the package's.")
    add(
        "--no-wheels",
        dest="wheels",
        action="store_false",
        help="Ship no spare libraries, and so download nothing.",
    )
    add("--push", action="store_true", help="Upload both folders after the rehearsal.")


def _download(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--source",
        choices=("competition", "google"),
        type=str.lower,
        help="Default: the competition if you have Kaggle credentials, or else Google's release.",
    )
    add("--output", metavar="DIR", default="input", help="Default: input.")
    add("--overwrite", action="store_true", help="Replace files there that differ.")


def _index(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "phrases",
        metavar="PHRASES",
        help="A .txt file with one on each line, or a table of target (or phrase, or text) and id.",
    )
    add("--name", metavar="INDEX", required=True, help="Its folder in indexes/.")
    add("--retriever", metavar="HUB_NAME|DIR", help="What embeds them. Default: all-MiniLM-L6-v2.")
    add("--overwrite", action="store_true", help="Discard what the index holds.")
    _add_settings(parser, ["device", "precision", "threads"])


def _search(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    add = parser.add_argument
    add("name", metavar="INDEX", help="The name of an index, or the path of its folder.")
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument("--anchor", metavar="PHRASE", type=_phrase, help="The phrase to match.")
    given.add_argument(
        "--input",
        metavar="FILE",
        help="A file of anchors: one a line, or a table with id and context.",
    )
    add("--context", metavar="CODE", help="The CPC class, such as F16, of every anchor.")
    add("--output", metavar="FILE", help=RESULTS_HELP)
    add("--top", metavar="N", type=int, default=10, help="Default: 10.")
    add("--candidates", metavar="N", type=int, help="Phrases that the model reranks. Default: 30.")
    add("--model", metavar="NAME", default="pretrained", help="Default: pretrained.")
    add("--independent", action="store_true", help="Score each pair as if it came alone.")
    return _machine(parser)


def _serve(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help=SCORER_HELP)
    add("--index", metavar="INDEX", help="The index that /search looks in.")
    add("--host", default="127.0.0.1", help="Default: 127.0.0.1, which only this machine reaches.")
    add("--port", metavar="N", type=int, default=8000, help="Default: 8000. 0 takes a free one.")
    add("--key", help="What clients must send. Default: the variable PHRASEMATCH_KEY, or none.")
    add("--no-key", action="store_true", help="Listen beyond this machine without a key.")
    add(
        "--allow-host",
        dest="allow_hosts",
        metavar="NAME",
        action="append",
        help="A further name by which clients reach this server. May be repeated.",
    )
    _machine(parser)


def _scoring(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    add = parser.add_argument
    add("name", metavar="NAME", help=SCORER_HELP)
    add("--independent", action="store_true", help="Score each pair as if it came alone.")
    add("--orders", metavar="N", type=int, help="Target orders to average. Default: the run's.")
    return _machine(parser)


def _machine(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    _add_settings(parser, ["device", "threads"])
    parser.add_argument(
        "--precision",
        choices=get_args(Config.model_fields["precision"].annotation),
        default=argparse.SUPPRESS,
        help="Default: fp32, whose scores are the same on every machine. `auto` is the fastest.",
    )
    return parser


def _add_settings(parser: Any, names: Iterable[str], kind: type[BaseModel] = Config) -> None:
    """A flag that is not given stays absent, so that it does not override a config file."""
    for name in names:
        field = kind.model_fields[name]
        options: dict[str, Any]
        if field.annotation is bool:
            options = {"action": argparse.BooleanOptionalAction}
        elif choices := get_args(field.annotation):
            options = {"choices": choices, "type": str.lower}
        else:
            options = {"type": field.annotation, "metavar": METAVARS.get(name, "N")}
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            default=argparse.SUPPRESS,
            help=f"{field.description} Default: {str(field.default) or 'none'}.",
            **options,
        )
