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
FOLD_HELP = "The fold to hold out, all of them, or one more model on all the rows."
INDEPENDENT_HELP = "Score each pair as if it came alone."
OVERWRITE_HELP = "Replace the --output even if this command did not write it."
RELATIONS_HELP = "Add how the two relate, such as synonym or narrower, with its probability."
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

    def option(self, flag: str, metavar: Any, help: str, **options: Any) -> None:
        """A flag that takes a value, or a positional argument."""
        self.add_argument(flag, metavar=metavar, help=help, **options)

    def switch(self, flag: str, help: str) -> None:
        self.add_argument(flag, action="store_true", help=help)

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
    for name, add_flags, summary in (
        ("train", _train, "Fine-tune a backbone on one fold, or on all."),
        ("tune", _tune, "Search for better settings with Optuna."),
        ("distill", _distill, "Train a small student on a run's or a stack's scores."),
        ("pretrain", _pretrain, "Go on pretraining a backbone on your text."),
        ("export", _export, "Write a run or a stack as ONNX, which scores without torch."),
        ("predict", _predict, "Score a table of pairs, and write id,score."),
        ("evaluate", _evaluate, "Pearson and Spearman on a table of labelled pairs."),
        ("rank", _rank, "The candidates that best match one anchor."),
        ("index", _index, "Store phrases for `search`, or add more to an index."),
        ("search", _search, "The phrases of an index that best match an anchor."),
        ("serve", _serve, "Answer requests to score, search and rerank over HTTP."),
        ("explain", _explain, "Which words of a pair moved its score."),
        ("stack", _stack, "Blend several runs by their out-of-fold predictions."),
        ("kernel", _kernel, "Pack and rehearse an offline Kaggle kernel."),
        ("download", _download, "Bring the training and test files from Kaggle."),
        ("report", _report, "Write one HTML page about the runs, stacks and studies."),
        ("compare", _compare, "Whether one run or stack is better, on the rows that both have."),
        ("runs", _json, "List the runs and stacks in this folder."),
    ):
        add_flags(commands.add_parser(name, help=summary, description=summary))
    return parser


def _train(parser: Parser) -> None:
    parser.usage = "%(prog)s --fold K|all|full [options]"
    parser.option("--fold", "K|all|full", FOLD_HELP, required=True)
    parser.option("--name", "RUN", "Default: the preset's or the backbone's.")
    about = "Folds to train side by side. Default: one for each GPU or share of the cores."
    parser.option("--workers", "N", about, type=int)
    _training(parser, "settings (a preset may have other defaults)")


def _tune(parser: Parser) -> None:
    parser.usage = "%(prog)s --trials TOTAL [options]"
    add = parser.option
    about = "The study's total, with those of earlier commands and of other workers."
    add("--trials", "TOTAL", about, type=int, required=True)
    add("--name", "STUDY", "Default: the preset's or the backbone's.")
    add("--fold", "K[,K...]|all", "The folds that score a trial. Default: the first.")
    add("--space", "FILE", "A TOML file of the settings to search, and their ranges.")
    add("--timeout", "SECONDS", "Stop the search after this long.", type=float)
    about = "Run every trial to its end."
    parser.add_argument("--no-pruning", dest="pruning", action="store_false", help=about)
    about = "Then train the winner and the first trial on unscored folds. Default: on the first."
    add("--confirm", "K[,K...]", about, nargs="?", const=True, default=False)
    add("--seeds", "N", "Confirm with this many seeds, to show the noise.", type=int)
    add("--workers", "N", "Trials at once. Default: one for each GPU, or 1.", type=int)
    add("--storage", "URL", "postgresql://USER@HOST/DATABASE, to share the study between machines.")
    _training(parser, "settings (one that is given is held fixed)")


def _distill(parser: Parser) -> None:
    parser.usage = "%(prog)s TEACHER --fold K|all|full [options]"
    parser.option("teacher", "TEACHER", NAME_HELP)
    parser.option("--fold", "K|all|full", FOLD_HELP, required=True)
    parser.option("--name", "RUN", "Default: TEACHER-student.")
    about = "The student's settings. Default: minilm-l6, or for the teacher's layers its own."
    parser.option("--config", "PRESET|FILE", about)
    parser.option("--input", "DIR|FILE", "The teacher's training data. Default: input/.")
    parser.option("--unlabelled", "FILE", "Further pairs, for the teacher to score.")
    parser.switch("--overwrite", "Replace finished work under this name.")
    _add_settings(parser.add_argument_group("teaching"), Teaching.model_fields, Teaching)
    settings = [name for name in Config.model_fields if name != "folds"]
    _add_settings(parser.add_argument_group("the student's settings, as in train"), settings)
    _reading(parser, labelled=True)


def _pretrain(parser: Parser) -> None:
    parser.usage = "%(prog)s --input FILE --output DIR [options]"
    about = "A .txt file with a passage on each line, a table with a column `text`, or pairs."
    parser.option("--input", "FILE", about, required=True)
    parser.option("--output", "DIR", "The folder to give to train's --backbone.", required=True)
    parser.switch("--overwrite", "Replace an earlier result in that folder.")
    _add_settings(parser, Pretraining.model_fields, Pretraining)
    _add_settings(parser, Pretraining.OF_MACHINE)
    _reading(parser)


def _export(parser: Parser) -> None:
    parser.option("source", "NAME", NAME_HELP)
    parser.option("--name", "EXPORT", "Default: NAME-onnx, or NAME-int8.")
    parser.option("--fold", "K|full", "Only this fold's model. Default: all that predict.")
    parser.switch("--int8", "Round the backbone to 8 bits: smaller and faster.")
    parser.option("--input", "FILE", "Pairs to check it on. Default: held-out rows.")
    parser.switch("--overwrite", "Replace another export of this name.")
    _reading(parser)


def _predict(parser: Parser) -> None:
    _scoring(parser)
    parser.option("--input", "FILE", "Default: input/test.csv.")
    parser.option("--output", "FILE", "Default: submissions/NAME.csv.")
    parser.switch("--overwrite", OVERWRITE_HELP)
    parser.switch("--relations", RELATIONS_HELP)
    _reading(parser)


def _evaluate(parser: Parser) -> None:
    _scoring(parser)
    parser.option("--input", "FILE", "The labelled pairs.", required=True)
    _json(parser)
    _reading(parser, labelled=True)


def _rank(parser: Parser) -> None:
    _scoring(parser)
    parser.option("--anchor", "PHRASE", "The phrase to match.", type=_phrase, required=True)
    parser.option("--context", "CODE", "Its CPC class, such as F16.")
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--candidates", metavar="PHRASE", type=_phrase, nargs="+", help="The candidates.")
    add("--input", metavar="FILE", help="A file of candidates: one a line, or a column `target`.")
    _results(parser)


def _index(parser: Parser) -> None:
    about = "A .txt file with one on each line, or a table of target (or phrase, or text) and id."
    parser.option("phrases", "PHRASES", about)
    parser.option("--name", "INDEX", "Its folder in indexes/.", required=True)
    parser.option("--retriever", "HUB_NAME|DIR", "What embeds them. Default: all-MiniLM-L6-v2.")
    parser.switch("--overwrite", "Discard what the index holds.")
    _add_settings(parser, ["device", "precision", "threads"])
    _reading(parser)


def _search(parser: Parser) -> None:
    parser.option("name", "INDEX", "The name of an index, or the path of its folder.")
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--anchor", metavar="PHRASE", type=_phrase, help="The phrase to match.")
    about = "A file of anchors: one a line, or a table with id and context."
    add("--input", metavar="FILE", help=about)
    parser.option("--context", "CODE", "The CPC class, such as F16, of every anchor.")
    parser.option("--candidates", "N", "Phrases that the model reranks. Default: 30.", type=int)
    parser.option("--model", "NAME", "Default: pretrained.", default="pretrained")
    parser.switch("--independent", INDEPENDENT_HELP)
    _machine(parser)
    _results(parser)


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
    _machine(parser)


def _explain(parser: Parser) -> None:
    parser.option("name", "NAME", SCORER_HELP)
    parser.option("--anchor", "PHRASE", "The anchor.", type=_phrase, required=True)
    parser.option("--target", "PHRASE", "The target.", type=_phrase, required=True)
    parser.option("--context", "CODE", "Their CPC class, such as F16.")
    _add_settings(parser, ["device", "threads"])
    _json(parser)


def _stack(parser: Parser) -> None:
    add = parser.option
    add("runs", "RUN", "Default: every complete run in this folder.", nargs="*")
    add("--name", "STACK", "Default: stack.", default="stack")
    about = "A teammate's out-of-fold and test predictions, as id,prediction. May be repeated."
    add("--external", ("OOF", "TEST"), about, nargs=2, action="append", default=[])
    about = "Keep this one of the printed table. Default: the simplest as good as the best."
    add("--blender", "NAME", about, type=str.lower)
    add("--features", "A,B", "Your own columns of numbers, for the trees.", default=())
    add("--input", "DIR|FILE", "The training data that has them. Default: input/.")
    parser.switch("--overwrite", "Replace another stack of this name.")
    _reading(parser, labelled=True)


def _kernel(parser: Parser) -> None:
    parser.option("name", "NAME", NAME_HELP)
    parser.option("--owner", "KAGGLE_USER", "Your user name on Kaggle.", required=True)
    parser.option("--output", "DIR", "Where to write dataset/ and kernel/.", required=True)
    parser.option("--input", "FILE", "Pairs to rehearse on. Default: 250 of the package's.")
    about = "Ship no spare libraries, and so download nothing."
    parser.add_argument("--no-wheels", dest="wheels", action="store_false", help=about)
    parser.switch("--push", "Upload both folders after the rehearsal.")
    _reading(parser)


def _download(parser: Parser) -> None:
    about = "Default: the competition if you have Kaggle credentials, or else Google's release."
    parser.option("--source", None, about, choices=("competition", "google"), type=str.lower)
    parser.option("--output", "DIR", "Default: input.", default="input")
    parser.switch("--overwrite", "Replace files there that differ.")


def _report(parser: Parser) -> None:
    parser.option("names", "NAME", "Default: all in this folder.", nargs="*")
    about = "A page, or an .xlsx workbook of the held-out rows. Default: report.html."
    parser.option("--output", "FILE", about, default="report.html")
    parser.switch("--overwrite", OVERWRITE_HELP)


def _compare(parser: Parser) -> None:
    about = "A run, a stack, or runs that differ only by their seed: RUN,RUN."
    parser.option("a", "A", about)
    parser.option("b", "B", about)
    _json(parser)


def _training(parser: Parser, heading: str) -> None:
    about = f"A TOML file or one of: {', '.join(preset_names())}. Default: chosen by hardware."
    parser.option("--config", "PRESET|FILE", about)
    parser.option("--input", "DIR|FILE", "Default: input/, or else the bundled sample.")
    parser.option("--folds-file", "FILE", "Your own folds: anchor,fold or id,fold.")
    parser.option("--cpc-titles", "FILE|DIR", "Your own CPC titles, in place of the package's.")
    parser.switch("--overwrite", "Replace finished work under this name.")
    _add_settings(parser.add_argument_group(heading), Config.model_fields)
    _reading(parser, labelled=True)


def _scoring(parser: Parser) -> None:
    parser.option("name", "NAME", SCORER_HELP)
    parser.switch("--independent", INDEPENDENT_HELP)
    parser.option("--orders", "N", "Target orders to average. Default: the run's.", type=int)
    _machine(parser)


def _results(parser: Parser) -> None:
    parser.option("--top", "N", "Default: 10.", type=int, default=10)
    parser.option("--output", "FILE", "Write the results to a .csv, .xlsx or .parquet file.")
    parser.switch("--overwrite", OVERWRITE_HELP)
    parser.switch("--relations", RELATIONS_HELP)
    _json(parser)
    _reading(parser)


def _json(parser: Parser) -> None:
    parser.switch("--json", "Print JSON.")


def _machine(parser: Parser) -> None:
    _add_settings(parser, ["device", "threads"])
    choices = get_args(Config.model_fields["precision"].annotation)
    about = "Default: fp32, whose scores are the same on every machine. `auto` is the fastest."
    parser.option("--precision", None, about, choices=choices, default=argparse.SUPPRESS)


def _reading(parser: Parser, labelled: bool = False) -> None:
    names = [name for name in Reading.model_fields if labelled or name != "scale"]
    _add_settings(parser.add_argument_group("reading your own table"), names, Reading)


def _phrase(given: str) -> str:
    if not tidy(given):
        raise argparse.ArgumentTypeError("the phrase is empty. Give a word or more.")
    return given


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
        flag = f"--{name.replace('_', '-')}"
        about = f"{field.description} Default: {str(field.default) or 'none'}."
        parser.add_argument(flag, default=argparse.SUPPRESS, help=about, **options)
