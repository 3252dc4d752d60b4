"""The command line of a benchmark that has several parts."""

import argparse
import os
from pathlib import Path


def absolute(text):
    return Path(text).resolve()


def parser_for(parts, description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="+", choices=[part.__name__ for part in parts])
    parser.add_argument("--data", type=absolute, required=True)
    parser.add_argument("--work", type=absolute, required=True)
    return parser


def run_parts(parts, arguments):
    """Those that are named, in the folder --work."""
    by_name = {part.__name__: part for part in parts}
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.work)
    for name in arguments.parts:
        by_name[name](arguments)
