"""Loads a backbone and its tokenizer from a folder. No code in that folder is ever run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from transformers import AutoModel, AutoTokenizer, PreTrainedModel

from phrasematch.config import Config
from phrasematch.errors import PhraseMatchError, first_line, some
from phrasematch.model.families import FAMILIES
from phrasematch.model.hub import read_architecture
from phrasematch.model.tokens import Specials, Tokeniser


@contextmanager
def quietly() -> Iterator[None]:
    """transformers lists every unused pretraining head; what matters is checked here instead."""
    logs = transformers.utils.logging
    verbosity, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(verbosity)
        if bars:
            logs.enable_progress_bar()


def dropouts(config: Config) -> dict[str, float]:
    """As options of `load_backbone`."""
    return {
        "hidden_dropout_prob": config.dropout,
        "attention_probs_dropout_prob": config.attention_dropout,
    }


def load_backbone(folder: Path, **options: Any) -> PreTrainedModel:
    family = FAMILIES[read_architecture(folder)["model_type"]]
    if family.has_pooler:
        options["add_pooling_layer"] = False
    try:
        with quietly():
            loaded: tuple[PreTrainedModel, dict[str, Any]] = AutoModel.from_pretrained(
                folder,
                # Left to itself, transformers keeps a stored fp16, which does not train.
                dtype=torch.float32,
                attn_implementation=family.attention,
                trust_remote_code=False,
                local_files_only=True,
                output_loading_info=True,
                **options,
            )
    except Exception as error:  # each weight format fails with errors of its own
        raise PhraseMatchError(
            f"the weights in {folder} cannot be loaded ({first_line(error)}). "
            "Copy or download them again."
        ) from None
    backbone, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise PhraseMatchError(
            f"the weights in {folder} lack {some(missing, 2)}, so they do not match its "
            "config.json. Copy or download the folder again."
        )
    return backbone


def load_tokeniser(folder: Path, backbone: PreTrainedModel, max_length: int) -> Tokeniser:
    remedy = "The folder needs tokenizer.json, vocab.txt, vocab.json with merges.txt, or spm.model."
    try:
        with quietly():
            source: Any = AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False, local_files_only=True
            )
        # A copy: the original is set up for the template of transformers, which is not used.
        tokenizer = Tokenizer.from_str(source.backend_tokenizer.to_str())
    except Exception as error:
        raise PhraseMatchError(
            f"the tokenizer in {folder} cannot be loaded ({first_line(error)}). {remedy}"
        ) from None
    ids = [source.cls_token_id, source.sep_token_id, source.pad_token_id, source.unk_token_id]
    # With no vocabulary file, transformers builds a tokenizer of special tokens and says nothing.
    if None in ids or len(source) <= 2 * len(source.all_special_ids):
        raise PhraseMatchError(f"{folder} has no usable vocabulary. {remedy}")

    size = max(tokenizer.get_vocab().values()) + 1
    if size > backbone.config.vocab_size:  # only to grow: DeBERTa has spare rows
        with quietly():
            backbone.resize_token_embeddings(size, mean_resizing=False)
    reserved = FAMILIES[backbone.config.model_type].reserved_positions
    limit = backbone.config.max_position_embeddings - reserved
    return Tokeniser(tokenizer, Specials(*ids), min(max_length, limit))
