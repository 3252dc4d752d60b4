"""The parser's class, and the flags that several commands share."""

import argparse
import re
import sys
from collections.abc import Iterable
from typing import Any, NoReturn, get_args

from pydantic import BaseModel

from phrasematch import parts
from phrasematch.config import Config
from phrasematch.data.reading import Reading
from phrasematch.data.text import tidy
from phrasematch.errors import suggestion

NAME_HELP = "A run, a stack or `pretrained`, or the path of a folder."
SCORER_HELP = "A run, a stack, an export, `pretrained`, a folder, or USER/MODEL on the hub."
FOLD_HELP = "The fold to hold out, all of them, or one more model on all the rows."
INDEPENDENT_HELP = "Score each pair as if it came alone."
OVERWRITE_HELP = (
    "Replace the --output even if you have changed it, or this command did not write it."
)
RELATIONS_HELP = "Add how the two relate, such as synonym or narrower, with its probability."
MAIN_SETTINGS = (
    "backbone",
    "layout",
    "epochs",
    "batch_tokens",
    "learning_rate",
    "loss",
    "awp",
    "seed",
    "folds",
    "device",
)
METAVARS = {
    "backbone": "HUB_NAME|DIR",
    "generator": "HUB_NAME|DIR",
    "start_from": "RUN",
    "columns": "ROLE=NAME,...",
    **dict.fromkeys(parts.SETTINGS, "PART"),
    "group": "COLUMN",
    "encoding": "NAME",
    "separator": "CHARACTER",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a like-named flag is added.
        super().__init__(**{**options, "allow_abbrev": False})
        self.hidden_help: dict[argparse.Action, str | None] = {}

    def hide(self, action: argparse.Action) -> None:
        """Keep a flag out of --help, and show it in --help-all."""
        if not self.hidden_help:
            about = "Show every setting."
            self.add_argument(
                "--help-all", action=_HelpAll, nargs=0, default=argparse.SUPPRESS, help=about
            )
        self.hidden_help[action] = action.help
        action.help = argparse.SUPPRESS
        self.epilog = (
            f"There are {len(self.hidden_help)} more settings. --help-all and docs/settings.md "
            "list them, and `phrasematch presets` lists the presets."
        )

    def option(self, flag: str, metavar: Any, help: str, **options: Any) -> None:
        """A flag that takes a value, or a positional argument."""
        self.add_argument(flag, metavar=metavar, help=help, **options)

    def switch(self, flag: str, help: str) -> None:
        self.add_argument(flag, action="store_true", help=help)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Each command rejects its own unknown flags, so that it can suggest the right one."""
        for argument in sys.argv[1:] if args is None else args:
            self._check_text(argument)
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            flags = [flag for action in self._actions for flag in action.option_strings]
            typed = unknown[0].split("=")[0]
            self.error(f"unrecognized argument {typed}.{suggestion(typed, flags)}")
        return parsed, unknown

    def _check_text(self, argument: str) -> None:
        """Python keeps the bytes that it could not decode as characters that cannot be written."""
        try:
            argument.encode("utf-8")
        except UnicodeEncodeError:
            readable = re.sub("[\ud800-\udfff]", "?", argument)
            self.error(
                f"the argument {readable!r} is not UTF-8 text. Set the terminal or the script to "
                "UTF-8, or rename the file if it names one."
            )

    def error(self, message: str) -> NoReturn:
        # It may quote a misplaced --storage URL.
        message = re.sub(r"(://[^:/\s]*:).*@", r"\1***@", message)
        message = re.sub(r"(password=)[^&\s]*", r"\1***", message)
        self.exit(2, f"error: {message}\nSee `{self.prog} --help`.\n")


class _HelpAll(argparse.Action):
    def __call__(self, parser: Any, *_: Any, **__: Any) -> None:
        for action, about in parser.hidden_help.items():
            action.help = about
        parser.epilog = None
        parser.print_help()
        parser.exit()


def add_results(parser: Parser) -> None:
    parser.option("--top", "N", "Default: 10.", type=int, default=10)
    parser.option("--output", "FILE", "Write the results to a .csv, .json, .xlsx or .parquet file.")
    parser.switch("--overwrite", OVERWRITE_HELP)
    parser.switch("--relations", RELATIONS_HELP)
    add_json(parser)
    add_reading(parser)


def add_json(parser: Parser) -> None:
    parser.switch("--json", "Print JSON.")


def add_machine(parser: Parser) -> None:
    add_settings(parser, ["device", "threads"])
    choices = get_args(Config.model_fields["precision"].annotation)
    about = "Default: fp32, whose scores are the same on every machine. `auto` is the fastest."
    parser.option("--precision", None, about, choices=choices, default=argparse.SUPPRESS)


def add_reading(parser: Parser, labelled: bool = False) -> None:
    names = [name for name in Reading.model_fields if labelled or name != "scale"]
    add_settings(parser.add_argument_group("reading your own table"), names, Reading)


def phrase(text: str) -> str:
    if not tidy(text):
        raise argparse.ArgumentTypeError("the phrase is empty. Give a word or more.")
    return text


def add_training_settings(parser: Parser, heading: str, names: Iterable[str]) -> None:
    """--help shows only the main ones."""
    for action in add_settings(parser.add_argument_group(heading), names):
        if action.dest not in MAIN_SETTINGS:
            parser.hide(action)


def add_settings(
    parser: Any, names: Iterable[str], kind: type[BaseModel] = Config
) -> list[argparse.Action]:
    """A flag that is not given stays absent, so that it does not override a config file."""
    actions = []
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
        actions.append(parser.add_argument(flag, default=argparse.SUPPRESS, help=about, **options))
    return actions
