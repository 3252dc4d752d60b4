"""Imports a library that is installed only on request, or says how to install it."""

from functools import cache
from importlib import import_module
from typing import Any

from phrasematch.errors import PhraseMatchError

# As in pyproject.toml. The advice names the libraries, which works however we were installed.
# For a library that several extras need, it names the first of them.
EXTRAS = {
    "tensorboard": ["accelerate>=1.8", "tensorboard>=2.19"],
    "kaggle": ["kaggle>=2.2.5,<3", "kagglehub>=1.0.3,<2", "six>=1.16"],
    "lora": ["peft>=0.18"],
    "mlflow": ["accelerate>=1.8", "mlflow>=3"],
    "onnx": ["onnxscript>=0.7"],
    "postgres": ["psycopg[binary]>=3.2.1"],
    "retrievers": ["sentence-transformers>=6.3,<7"],
    "serve": ["fastapi>=0.115", "uvicorn>=0.30"],
    "vectors": ["gensim>=4.4"],
    "wandb": ["accelerate>=1.8", "wandb>=0.19"],
}


@cache
def extra(module: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise missing(module.partition(".")[0]) from None


def missing(library: str) -> PhraseMatchError:
    package = library.replace("_", "-")
    name = next(name for name, needs in EXTRAS.items() if _includes(needs, package))
    needed = " ".join(f'"{requirement}"' for requirement in EXTRAS[name])
    return PhraseMatchError(f"this needs the extra `{name}`.", f"Run: pip install {needed}")


def _includes(requirements: list[str], package: str) -> bool:
    return any(requirement.startswith(package) for requirement in requirements)
