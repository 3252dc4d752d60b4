"""Imports a library that is installed only on request, or says how to install it."""

from functools import cache
from importlib import import_module
from typing import Any

from phrasematch.errors import PhraseMatchError

EXTRA_OF = {
    **dict.fromkeys(("onnx", "onnxruntime", "onnxscript"), "onnx"),
    "gensim": "vectors",
    "peft": "lora",
}


@cache
def extra(module: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError:
        library = module.partition(".")[0]
        raise PhraseMatchError(
            f'this needs {library}. In the clone, run: pip install ".[{EXTRA_OF[library]}]"'
        ) from None
