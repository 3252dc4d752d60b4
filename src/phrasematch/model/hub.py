"""Brings a backbone's files to a local folder, and reads its architecture."""

import json
import logging
from functools import cache
from pathlib import Path
from typing import Any

from phrasematch.config import preset_names
from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.model.families import WORD_VECTORS
from phrasematch.store.runs import FOLD_RECORD

log = logging.getLogger(__name__)

HUB_SECONDS = 10
_OWN_FOLDER = "download the model elsewhere and pass its folder to --backbone"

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
    "spiece.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
]
# Whole, or in shards. A looser pattern would also fetch DeBERTa's pytorch_model.generator.bin.
_WEIGHTS = (
    ("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json"),
    ("pytorch_model.bin", "pytorch_model-*-of-*.bin", "pytorch_model.bin.index.json"),
)
# Where older sentence-transformers models keep their backbone.
_INNER = "0_Transformer"
_OTHER_NAMES = {
    "hidden_size": ("d_model", "n_embd", "dim"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers", "encoder_layers"),
}


def backbone_folder(backbone: str) -> Path:
    """Or the file, if the backbone is one of word vectors."""
    path = Path(backbone).expanduser()
    if path.is_file() and path.with_name("config.json").exists() and _is_models_file(path):
        raise PhraseMatchError(f"{backbone} is a file. Give the folder that holds config.json.")
    if path.exists():
        return _inner(path)
    is_path = (
        backbone.startswith((".", "~", "/"))
        or bool({"\\", ":"} & set(backbone))
        or backbone.count("/") > 1
    )
    if is_path or backbone.endswith("/"):
        raise PhraseMatchError(f"the folder {backbone} does not exist. Check --backbone.")
    try:
        return _download(backbone)
    except PhraseMatchError as error:
        if backbone in preset_names():
            raise PhraseMatchError(f"{backbone} is a preset. Use --config {backbone}.") from None
        if backbone.startswith("microsoft/deberta-v3"):
            preset, size = ("best", "large") if "large" in backbone else ("cpu-best", "base")
            other = f"`--config {preset}` has DeBERTa-v3-{size} from another repository."
            raise PhraseMatchError(f"{error}\n  {other}") from None
        raise


def pinned_folder(name: str, revision: str) -> Path:
    """A commit never changes, so a copy in the cache is used without asking the hub."""
    from huggingface_hub import try_to_load_from_cache

    needed = ("config.json", "model.safetensors", "tokenizer_config.json", "tokenizer.json")
    found = [try_to_load_from_cache(name, file, revision=revision) for file in needed]
    if all(isinstance(file, str) for file in found):
        return Path(str(found[0])).parent
    log.warning("downloading %s from the Hugging Face hub. Later calls need no network.", name)
    return _download(name, revision, "copy the cache ~/.cache/huggingface from another machine")


def untrained_backbone(backbone: str) -> Path:
    folder = backbone_folder(backbone)
    if (folder / FOLD_RECORD).exists():
        raise PhraseMatchError(
            f"{folder} is a trained fold, which may have seen the rows that a run holds out. "
            "Name its run with `train --start-from`, which checks that."
        )
    return folder


def read_architecture(folder: Path) -> dict[str, Any]:
    """The folder's config.json, with its sizes under BERT's names too."""
    if folder.is_file():
        return {"model_type": WORD_VECTORS, "hidden_size": 300, "num_hidden_layers": 0}
    file = folder / "config.json"
    try:
        architecture = dict(json.loads(file.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise PhraseMatchError(
            f"{file} cannot be read ({first_line(error)}). A backbone's folder holds config.json, "
            "the weights and the tokenizer, as `save_pretrained` writes them."
        ) from None
    kind = architecture.get("model_type")
    # Early checkpoints name no type. UniLM 2 has relative positions, which BERT would drop.
    as_bert = kind in (None, "unilm") and "type_vocab_size" in architecture
    architecture["model_type"] = (
        "bert" if as_bert and not architecture.get("rel_pos_bins") else str(kind)
    )
    for name, others in _OTHER_NAMES.items():
        for other in others:
            if other in architecture:
                architecture.setdefault(name, architecture[other])
    if "quantization_config" in architecture:  # some quantisers fetch and run kernels of their own
        raise PhraseMatchError(f"{folder} is quantised. Use the model's float weights.")
    return architecture


def _is_models_file(path: Path) -> bool:
    return any(map(path.match, [*_SMALL_FILES, *_WEIGHTS[0], *_WEIGHTS[1]]))


@cache
def _download(name: str, revision: str | None = None, remedy: str = _OWN_FOLDER) -> Path:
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
            patterns += [f"{_INNER}/{pattern}" for pattern in patterns]
            folder = Path(
                snapshot_download(
                    name, revision=revision, allow_patterns=patterns, local_files_only=offline
                )
            )
            if any(any(_inner(folder).glob(pattern)) for pattern in weights):
                break
    except Exception as error:  # the client passes on the errors of whichever HTTP library it has
        raise PhraseMatchError(
            f"the folder {name} does not exist, and the Hugging Face hub did not give a model of "
            f"that name ({first_line(unreachable or error)}).\n"
            f"  Check the name and the connection, or {remedy}."
        ) from None
    return _inner(folder)


def _inner(folder: Path) -> Path:
    return folder / _INNER if (folder / _INNER / "config.json").exists() else folder
