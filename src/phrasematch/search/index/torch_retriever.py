"""A user's retriever, or ours on a GPU. sentence-transformers reads it, saves it and runs it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer

from phrasematch.errors import PhraseMatchError
from phrasematch.model.backbones import load_weights, quietly, refuse_missing
from phrasematch.model.folders import loading
from phrasematch.model.hub import backbone_folder
from phrasematch.runtime.extras import extra
from phrasematch.runtime.faults import memory_advice
from phrasematch.runtime.hardware import Hardware
from phrasematch.search.index.passages import TextEncoder, TextSettings, Vectors

# For a model that states no limit.
MOST_TOKENS = 8192
GPU_BATCH_TOKENS = 16_384
# What sentence-transformers reads besides the backbone.
MODULE_FILES = ["modules.json", "*sentence_*.json", "[1-9]_*/*"]


class TorchRetriever(TextEncoder):
    """`model` is a SentenceTransformer, or a sequence of its modules."""

    def __init__(
        self,
        model: Any,
        tokenizer: Tokenizer,
        settings: TextSettings,
        hardware: Hardware,
        width: int | None,
    ) -> None:
        super().__init__(tokenizer, settings)
        self._model, self._hardware, self._width = model.to(hardware.device).eval(), hardware, width
        if hardware.device.type != "cpu":
            self.batch_tokens = GPU_BATCH_TOKENS

    def _pooled(self, ids: NDArray[np.int64], prompt_length: int) -> Vectors:
        tokens = torch.from_numpy(ids).to(self._hardware.device)
        features: dict[str, Any] = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        if prompt_length:
            features["prompt_length"] = prompt_length
        with memory_advice(), torch.no_grad(), self._hardware.autocast():
            vectors = self._model(features)["sentence_embedding"]
        return np.asarray(vectors[:, : self._width].float().cpu())


def load_stored(
    folder: Path, tokenizer: Tokenizer, settings: TextSettings, hardware: Hardware
) -> TorchRetriever:
    with quietly():
        model = _sentence_transformer(folder, use_safetensors=True)
    return TorchRetriever(model, tokenizer, settings, hardware, model.truncate_dim)


def save_users(name: str, folder: Path) -> TextSettings:
    """Copy a folder or a hub model."""
    library, source = extra("sentence_transformers"), _source_folder(name)
    with loading(Path(name), "choose another --retriever"), quietly():
        model = _sentence_transformer(source)
    first_module = model[0]
    is_transformer = isinstance(first_module, library.sentence_transformer.modules.Transformer)
    if not is_transformer or "message" in first_module.modality_config:
        raise PhraseMatchError(
            f"{name} does not begin with a transformer that reads plain text, so an index cannot "
            "give it a long text in windows.",
            "Choose another --retriever.",
        )
    # transformers fills missing weights at random, and tells only whoever loads them itself.
    backbone, backbone_source = first_module.model, backbone_folder(name)
    _, missing = load_weights(type(backbone), backbone_source, backbone.config)
    refuse_missing(backbone_source, missing)
    with quietly():
        model.save(str(folder), create_model_card=False)
    usual = model.prompts.get(model.default_prompt_name) or ""
    return TextSettings(
        max_seq_length=min(model.max_seq_length or MOST_TOKENS, MOST_TOKENS),
        query_prompt=_prompt(model.prompts, ["query"]) or usual,
        document_prompt=_prompt(model.prompts, ["document", "passage", "corpus"]) or usual,
    )


def _prompt(prompts: Mapping[str, str], names: list[str]) -> str:
    return next((prompts[name] for name in names if prompts.get(name)), "")


def _source_folder(name: str) -> Path:
    try:
        backbone = backbone_folder(name)
    except PhraseMatchError as error:
        remedy = "Give --retriever a model's folder, or check its name and the connection."
        raise error.with_remedy(remedy) from None
    root = backbone.parent if backbone.name == "0_Transformer" else backbone
    if not Path(name).expanduser().exists():
        from huggingface_hub import snapshot_download

        # The hub's cache names a snapshot for its commit.
        snapshot_download(name, revision=root.name, allow_patterns=MODULE_FILES)
    return root


def _sentence_transformer(folder: Path, **options: bool) -> Any:
    return extra("sentence_transformers").SentenceTransformer(
        str(folder),
        device="cpu",
        local_files_only=True,
        trust_remote_code=False,
        model_kwargs={"dtype": torch.float32, **options},
    )
