"""Brings a backbone's files to a local folder, and reads its architecture."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from phrasematch.config import preset_names
from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.model.families import family_of

HUB_SECONDS = 10

# Exact names: repositories also hold ONNX, TensorFlow and other copies of the weights.
_SMALL_FILES = [
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "spm.model",
]
_WEIGHTS = (("model*.safetensors", "model.safetensors.index.json"), ("pytorch_model*.bin*",))


def backbone_folder(backbone: str) -> Path:
    path = Path(backbone).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise PhraseMatchError(f"{backbone} is a file. Give the folder that holds config.json.")
    is_path = backbone.startswith((".", "~", "/")) or "\\" in backbone or backbone.count("/") > 1
    if is_path or backbone.endswith("/"):
        raise PhraseMatchError(f"the folder {backbone} does not exist. Check --backbone.")
    try:
        return _download(backbone)
    except PhraseMatchError:
        if backbone in preset_names():
            raise PhraseMatchError(f"{backbone} is a preset. Use --config {backbone}.") from None
        raise


def read_architecture(folder: Path) -> dict[str, Any]:
    """The folder's config.json, if it describes a model that can be used."""
    file = folder / "config.json"
    try:
        architecture = dict(json.loads(file.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise PhraseMatchError(
            f"{file} cannot be read ({first_line(error)}). A backbone's folder holds config.json, "
            "the weights and the tokenizer, as `save_pretrained` writes them."
        ) from None
    family_of(str(architecture.get("model_type")), folder)
    if architecture.get("architectures") == ["ElectraForMaskedLM"]:
        raise PhraseMatchError(
            f"{folder} is ELECTRA's generator. Use the discriminator, such as "
            "google/electra-base-discriminator."
        )
    if "quantization_config" in architecture:  # some quantisers fetch and run kernels of their own
        raise PhraseMatchError(f"{folder} is quantised. Use the model's float weights.")
    return architecture


@cache
def _download(name: str) -> Path:
    from huggingface_hub import model_info, snapshot_download

    unreachable = None
    try:
        # Asked first because the download has no time limit, and would hang on a silent network.
        model_info(name, timeout=HUB_SECONDS)
    except Exception as error:
        unreachable = error  # a copy in the cache will still do
    try:
        for weights in _WEIGHTS:
            patterns, offline = [*_SMALL_FILES, *weights], unreachable is not None
            folder = Path(
                snapshot_download(name, allow_patterns=patterns, local_files_only=offline)
            )
            if any(folder.glob(weights[0])):
                break
    except Exception as error:  # the client passes on the errors of whichever HTTP library it has
        raise PhraseMatchError(
            f"the folder {name} does not exist, and the Hugging Face hub did not give a model of "
            f"that name ({first_line(unreachable or error)}).\n"
            "  Check the name and the connection, or download the model elsewhere and pass its "
            "folder to --backbone."
        ) from None
    return folder
