"""Loads a backbone and its tokenizer from a folder. No code in that folder is ever run."""

import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from transformers import CONFIG_MAPPING, MODEL_MAPPING, AutoModel, AutoTokenizer, PreTrainedModel

from phrasematch.config import Config
from phrasematch.errors import PhraseMatchError, first_line, quoted_list
from phrasematch.features.tokens import Specials
from phrasematch.model import vectors
from phrasematch.model.families import FAMILIES, family_named
from phrasematch.model.hub import read_architecture
from phrasematch.model.layers import unusable
from phrasematch.runtime.faults import is_out_of_memory

# The families' names for the two settings of dropout.
HIDDEN_DROPOUTS = ("hidden_dropout_prob", "dropout", "dropout_rate", "resid_pdrop", "mlp_dropout")
EMBEDDING_DROPOUTS = ("embd_pdrop", "embedding_dropout")
ATTENTION_DROPOUTS = ("attention_probs_dropout_prob", "attn_pdrop", "attention_dropout")
# Nothing is generated, and dropping layers is a setting of ours.
UNWANTED = {
    **dict.fromkeys(("use_cache", "use_mems_eval", "use_mems_train"), False),
    **dict.fromkeys(("encoder_layerdrop", "decoder_layerdrop"), 0.0),
}
# Windows can neither delete nor replace a file while a tensor is mapped from it.
COPIES_WEIGHTS = os.name == "nt"

vectors.register()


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
    """As changes for `load_backbone`."""
    hidden = dict.fromkeys(HIDDEN_DROPOUTS + EMBEDDING_DROPOUTS, config.dropout)
    return hidden | dict.fromkeys(ATTENTION_DROPOUTS, config.attention_dropout)


def load_backbone(folder: Path, stored: bool = False, **changes: Any) -> PreTrainedModel:
    """`changes` go into its config, as far as that has them. A `stored` fold is never a pickle."""
    config = read_config(folder, **changes)
    if config.architectures == ["ElectraForMaskedLM"]:
        raise PhraseMatchError(
            f"{folder} is ELECTRA's generator. Use the discriminator, such as "
            "google/electra-base-discriminator."
        )
    options = {"use_safetensors": True} if stored else {}
    if family_named(config.model_type).has_pooler:
        options["add_pooling_layer"] = False
    backbone, missing = load_weights(AutoModel, folder, config, **options)
    refuse_missing(folder, missing)
    return backbone


def read_config(folder: Path, **changes: Any) -> Any:
    kind = read_architecture(folder)["model_type"]
    if kind not in CONFIG_MAPPING:
        raise unusable(kind, folder, "transformers does not have it")
    try:
        with quietly():
            config: Any = CONFIG_MAPPING[kind].from_pretrained(folder, local_files_only=True)
            model: Any = None if kind in FAMILIES else MODEL_MAPPING[type(config)]
    except Exception as error:  # each family checks its entries in its own way
        raise unusable(kind, folder, f"its config.json is refused ({first_line(error)})") from None
    model = model[0] if isinstance(model, tuple) else model  # a family may have several
    if model and "inputs_embeds" not in inspect.signature(model.forward).parameters:
        raise unusable(kind, folder, "it does not read text")
    config.model_type = kind
    config.update({name: v for name, v in (UNWANTED | changes).items() if hasattr(config, name)})
    return config


def load_weights(
    auto: Any, folder: Path, config: Any, **options: Any
) -> tuple[PreTrainedModel, list[str]]:
    """Also returns the names of the weights that the folder lacks."""
    try:
        with quietly():
            model, report = auto.from_pretrained(
                folder,
                config=config,
                # Left to itself, transformers keeps a stored fp16, which does not train.
                dtype=torch.float32,
                attn_implementation=family_named(config.model_type).attention,
                trust_remote_code=False,
                use_kernels=False,  # on CUDA it would fetch code from the hub, and run it
                local_files_only=True,
                output_loading_info=True,
                **options,
            )
    except Exception as error:  # each weight format fails with errors of its own
        if is_out_of_memory(error):
            raise
        raise PhraseMatchError(
            f"the weights in {folder} cannot be loaded ({first_line(error)}). "
            "Copy or download them again."
        ) from None
    for weight in model.parameters():  # or a resumed run would add in another order
        weight.data = weight.data.contiguous()
    if COPIES_WEIGHTS:
        for tensor in (*model.parameters(), *model.buffers()):
            tensor.data = tensor.data.clone()
    return model, sorted(report["missing_keys"])


def refuse_missing(folder: Path, missing: list[str]) -> None:
    if needed := [name for name in missing if "pooler." not in name]:
        raise PhraseMatchError(
            f"the weights in {folder} lack {quoted_list(needed, 2)}, so they do not match its "
            "config.json. Copy or download the folder again."
        )


def load_source_tokenizer(folder: Path, model: PreTrainedModel) -> Any:
    """That of transformers. The model's embeddings grow if it has more tokens."""
    remedy = "The folder needs tokenizer.json, or the vocabulary files of its family."
    try:
        with quietly():
            source: Any = AutoTokenizer.from_pretrained(
                folder, config=model.config, trust_remote_code=False, local_files_only=True
            )
        size = max(source.backend_tokenizer.get_vocab().values()) + 1
    except Exception as error:
        raise PhraseMatchError(
            f"the tokenizer in {folder} cannot be loaded ({first_line(error)}). {remedy}"
        ) from None
    # With no vocabulary file, transformers builds a tokenizer of special tokens and says nothing.
    if len(source) <= 2 * len(source.all_special_ids):
        raise PhraseMatchError(
            f"{folder} has no usable vocabulary, such as vocab.txt or spm.model. {remedy}"
        )
    if size > model.config.vocab_size:  # only to grow: DeBERTa has spare rows
        with quietly():
            model.resize_token_embeddings(size, mean_resizing=False)
    return source


def own_tokenizer(source: Any, model: PreTrainedModel) -> tuple[Tokenizer, Specials]:
    # A copy: the original is set up for the template of transformers, which is not used.
    tokenizer = Tokenizer.from_str(source.backend_tokenizer.to_str())

    names = ("cls", "sep", "bos", "eos", "pad", "unk")
    ids = {name: getattr(source, f"{name}_token_id") for name in names}
    # A decoder has learnt to forget all before an end of text, so its phrases form a list.
    if family_named(model.config.model_type).kind != "encoder-decoder":
        ids[";"] = tokenizer.token_to_id(";")

    def first(*names: str) -> int:
        for name in names:
            if ids.get(name) is not None:
                return int(ids[name])
        raise PhraseMatchError(f"{source.name_or_path} has no {names[0]} token. Add one.")

    return tokenizer, Specials(
        start=first("cls", "bos", "pad", "eos"),
        separator=first("sep", ";", "eos"),
        padding=first("pad", "eos"),
        unknown=first("unk", "eos"),
    )


def longest_sequence(model: PreTrainedModel, wanted: int) -> int:
    """T5 and XLNet have no limit of their own."""
    positions = getattr(model.config, "max_position_embeddings", -1)
    reserved = family_named(model.config.model_type).reserved_positions
    return min(wanted, positions - reserved) if positions > 0 else wanted


def load_pretrained(place: Path, **changes: Any) -> tuple[PreTrainedModel, Tokenizer, Specials]:
    if place.is_file():
        return vectors.load(place, changes.get("dropout", 0.0))
    backbone = load_backbone(place, **changes)
    return backbone, *own_tokenizer(load_source_tokenizer(place, backbone), backbone)
