"""What both recipes do with their members: get the data, train, stack, and pack a kernel."""

import argparse
from pathlib import Path
from typing import Any

from phrasematch import PhraseMatchError, build_kernel, download, stack, train


def follow(name: str, members: dict[str, dict[str, Any]], folds: list[str]) -> None:
    parser = argparse.ArgumentParser(description=f"The {name} recipe. Run it again to resume.")
    add = parser.add_argument
    add("--owner", required=True, help="Your user name on Kaggle.")
    add("--input", help="The training data. Default: input/, which is downloaded if it is empty.")
    add("--folds-file", help="Your own folds.")
    add("--backbones", type=Path, help="A folder with a backbone under each member's name.")
    add("--epochs", type=int, help="For every network, to try the recipe quickly.")
    add("--no-wheels", action="store_true", help="As in `phrasematch kernel`.")
    given = parser.parse_args()
    try:
        if given.input is None and not any(Path("input").glob("[!.]*")):
            download()
        for member, settings in members.items():
            settings = {**settings, "input": given.input, "folds_file": given.folds_file}
            if given.backbones:
                settings["backbone"] = str(given.backbones / member)
            if given.epochs and settings["config"] != "frozen":
                settings["epochs"] = given.epochs
            for fold in folds:
                train(fold, name=member, **settings)
        stack(list(members), name=name)
        build_kernel(name, owner=given.owner, output=f"bundle/{name}", wheels=not given.no_wheels)
    except (PhraseMatchError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "\nInterrupted. The same command resumes.\n")
