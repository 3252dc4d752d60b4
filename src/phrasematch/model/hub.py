"""Brings a backbone's files to a local folder, and reads its architecture."""

import json
import logging
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

from phrasematch.config import preset_names, read_settings
from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.model.families import WORD_VECTORS
from phrasematch.store.hub import NotOnHubError, download, without_bars
from phrasematch.store.runs import FOLD_RECORD

log = logging.getLogger(__name__)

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


def backbone_folder(backbone: str, revision: str | None = None) -> Path:
    """Or the file, if the backbone is one of word vectors. Only the hub's have a `revision`."""
    path = Path(backbone).expanduser()
    if path.is_file() and path.with_name("config.json").exists() and _is_models_file(path):
        raise PhraseMatchError(f"{backbone} is a file.", "Give the folder that holds config.json.")
    if path.exists():
        return _inner(path)
    is_path = (
        backbone.startswith((".", "~", "/"))
        or bool({"\\", ":"} & set(backbone))
        or backbone.count("/") > 1
    )
    if is_path or backbone.endswith("/"):
        raise PhraseMatchError(f"the folder {backbone} does not exist.", "Check --backbone.")
    if revision:
        return _download(backbone, revision)
    try:
        return _download(backbone)
    except PhraseMatchError as error:
        if backbone in preset_names():
            raise PhraseMatchError(f"{backbone} is a preset. Use --config {backbone}.") from None
        if preset := _stand_in(backbone):
            other = f"If only this model is refused, `--config {preset}` can stand in for it."
            raise error.with_remedy(f"{error.remedy}\n  {other}") from None
        raise


def newest_revisions(*backbones: str) -> dict[str, str]:
    """The commit of each backbone that comes from the hub."""
    revisions = {}
    for backbone in backbones:
        folder = backbone_folder(backbone)
        snapshot = folder.parent if folder.name == _INNER else folder
        if snapshot.parent.name == "snapshots" and not Path(backbone).expanduser().exists():
            revisions[backbone] = snapshot.name
    return revisions


def is_cached(backbone: str) -> bool:
    try:
        return Path(backbone).expanduser().exists() or bool(_snapshot(backbone, None, offline=True))
    except Exception:  # the client passes on those of whichever HTTP library it has
        return False


def pinned_folder(name: str, revision: str) -> Path:
    """A commit never changes, so a copy in the cache is used without asking the hub."""
    from huggingface_hub import try_to_load_from_cache

    needed = ("config.json", "model.safetensors", "tokenizer_config.json", "tokenizer.json")
    cached = [try_to_load_from_cache(name, file, revision=revision) for file in needed]
    if all(isinstance(file, str) for file in cached):
        return Path(str(cached[0])).parent
    log.warning("downloading %s from the Hugging Face hub. Later calls need no network.", name)
    return _download(name, revision)


def untrained_backbone(backbone: str, revision: str | None = None) -> Path:
    folder = backbone_folder(backbone, revision)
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
    has_relative_positions = architecture.get("rel_pos_bins")
    architecture["model_type"] = "bert" if as_bert and not has_relative_positions else str(kind)
    for name, others in _OTHER_NAMES.items():
        for other in others:
            if other in architecture:
                architecture.setdefault(name, architecture[other])
    if "quantization_config" in architecture:  # some quantisers fetch and run kernels of their own
        raise PhraseMatchError(f"{folder} is quantised. Use the model's float weights.")
    return architecture


def _is_models_file(path: Path) -> bool:
    return any(map(path.match, [*_SMALL_FILES, *_WEIGHTS[0], *_WEIGHTS[1]]))


def _stand_in(backbone: str) -> str | None:
    """For a preset's backbone, a preset of like size whose weights are in another repository."""
    backbones = {name: read_settings(name).get("backbone") for name in preset_names()}
    if backbone not in backbones.values():
        return None
    is_large = "large" in backbone or "bert-for-patents" in backbone
    large, base = ("nli-deberta-v3-large", "deberta-v3-large"), ("cpu-best", "deberta-v3-base")
    choices = large if is_large else base
    return next(name for name in choices if backbones[name] != backbone)


@cache
def _download(name: str, revision: str | None = None) -> Path:
    try:
        with without_bars() if is_cached(name) else nullcontext():
            return download(name, partial(_snapshot, name, revision))
    except NotOnHubError as error:
        if revision:
            raise PhraseMatchError(
                f"this work keeps to revision {revision} of {name}, which the Hugging Face hub "
                f"did not give ({error.reason}).",
                "Check the connection, or copy ~/.cache/huggingface from another machine.",
            ) from None
        raise error.with_remedy(
            "Check the name and the connection, or download the model elsewhere and pass its "
            "folder to --backbone."
        ) from None


def _snapshot(name: str, revision: str | None, offline: bool) -> Path:
    from huggingface_hub import snapshot_download

    for weights in _WEIGHTS:
        patterns = [*_SMALL_FILES, *weights]
        patterns += [f"{_INNER}/{pattern}" for pattern in patterns]
        snapshot = snapshot_download(
            name, revision=revision, allow_patterns=patterns, local_files_only=offline
        )
        folder = _inner(Path(snapshot))
        if any(any(folder.glob(pattern)) for pattern in weights):
            return folder
    raise PhraseMatchError(f"{name} has no weights for PyTorch on the hub. Choose another model.")


def _inner(folder: Path) -> Path:
    return folder / _INNER if (folder / _INNER / "config.json").exists() else folder
