"""The entry point: it runs a command, and turns what goes wrong into a short message."""

import io
import logging
import sys
from collections.abc import Sequence

from phrasematch.cli.parser import build_parser
from phrasematch.config import Config, validated
from phrasematch.errors import PhraseMatchError


class Console(logging.Handler):
    """News goes to stdout. A warning goes to stderr, once, however many folds raise it."""

    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            print(message, flush=True)
        elif message not in self.warned:
            self.warned.add(message)
            print(f"warning: {message}", file=sys.stderr, flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(build_parser().parse_args(argv))
    command = arguments.pop("command")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack a phrase's letters
    log, console = logging.getLogger("phrasematch"), Console()
    log.setLevel(logging.INFO)
    log.addHandler(console)
    try:
        # Before the slow imports, so that a bad value is answered at once.
        given = {name: value for name, value in arguments.items() if value is not None}
        validated({name: given[name] for name in Config.model_fields if name in given}, "flags")
        from phrasematch.cli import commands

        getattr(commands, command)(**arguments)
    except PhraseMatchError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        return 1  # the reader, such as `head`, has had enough
    except OSError as error:
        print(f"error: {error}. Check the path, its permissions and the disk.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        advice = " The same command resumes." if command == "train" else ""
        print(f"\nInterrupted.{advice}", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(console)
    return 0
