"""The entry point: it runs a command, and turns what goes wrong into a short message."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from typing import Any

import phrasematch
from phrasematch import parts
from phrasematch.cli import search_flags
from phrasematch.cli.parser import build_parser
from phrasematch.config import Config, validated
from phrasematch.errors import PhraseMatchError
from phrasematch.runtime.console import console
from phrasematch.runtime.faults import explained, memory_advice

# These commands are public functions, whose arguments are the flags. `train` is training/run.py.
FUNCTIONS = {
    "auto": "auto",
    "train": "train",
    "tune": "tune",
    "stack": "stack",
    "distill": "distill",
    "pretrain": "pretrain",
    "export": "export",
    "kernel": "build_kernel",
    "download": "download",
    "report": "write_report",
    "share": "share",
}
RESUMABLE = ("auto", "train", "tune", "distill", "pretrain", "index")
REINSTALL = "Install phrasematch with its dependencies: in a clone, `pip install .`"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(build_parser().parse_args(argv))
    command = arguments.pop("command")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack a phrase's letters
    atexit.register(gc.freeze)  # or leaving spends a tenth of a second on garbage
    try:
        # Before the slow imports, so that a bad value is answered at once.
        settings = [name for name in Config.model_fields if arguments.get(name) is not None]
        validated({name: arguments[name] for name in settings}, "flags")
        with console(), memory_advice():
            for source in arguments.pop("imports", None) or []:
                parts.import_code(source)
            _function_of(command)(**arguments)
    except PhraseMatchError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        print(f"error: {error}. {REINSTALL}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        return 1  # the reader, such as `head`, has had enough
    except OSError as error:
        print(f"error: {explained(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        advice = " The same command resumes." if command in RESUMABLE else ""
        print(f"\nInterrupted.{advice}", file=sys.stderr)
        return 130
    return 0


def _function_of(command: str) -> Any:
    """Only the command's own module is imported, since some take seconds."""
    if command in FUNCTIONS:
        return getattr(phrasematch, FUNCTIONS[command])
    if command == "app":
        from phrasematch.search.web.server import open_workbench

        return open_workbench
    if command in [name for name, _, _ in search_flags.COMMANDS]:
        from phrasematch.cli import search_commands

        return getattr(search_commands, command)
    from phrasematch.cli import commands

    return getattr(commands, command)
