"""The user's files that define a model's own parts, which travel in the bundle as code."""

import ast
from pathlib import Path

from phrasematch import parts
from phrasematch.kaggle.script import PARTS
from phrasematch.stacking.ensemble import Ensemble


def part_files(ensemble: Ensemble) -> dict[str, Path]:
    """By their paths in a bundle, with the files beside them that they import."""
    waiting = [
        file for model in ensemble.models for file in parts.source_files(model.manifest.settings)
    ]
    files: dict[str, Path] = {}
    while waiting:
        file = waiting.pop()
        if file not in files.values():
            files[f"{PARTS}/{file.name}"] = file
            waiting += _imported_neighbours(file)
    return files


def import_packed(root: Path) -> None:
    """In the kernel. The user named this code by packing it."""
    for file in sorted((root / PARTS).glob("*.py")):
        parts.import_code(file)


def _imported_neighbours(file: Path) -> list[Path]:
    modules = []
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.append(node.module)
    neighbours = [file.with_name(f"{module}.py") for module in modules]
    return [neighbour for neighbour in neighbours if neighbour.is_file()]
