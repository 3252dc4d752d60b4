"""What differs between backbone families. A new family is one entry in `FAMILIES`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

WORD_VECTORS = "word-vectors"


@dataclass(frozen=True)
class Family:
    layers: tuple[str, ...] = ("encoder.layer",)
    """The paths of its lists of layers: an encoder-decoder has two."""
    kind: Literal["encoder", "decoder", "encoder-decoder"] = "encoder"
    presets: tuple[str, str] = ("roberta-base", "roberta-large")
    """The presets whose settings suit a base-size and a large member."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What it needs otherwise than those presets have it."""
    own_encoder: bool = False
    """It runs on `Encoder`. Any other runs on transformers' model, through `Adapter`."""
    attention: str = "sdpa"
    """The fastest implementation that transformers has for it."""
    links: Literal["each layer", "shared", "none"] = "shared"
    """Shared links reach the layers as a ready attention mask."""
    has_pooler: bool = False
    reserved_positions: int = 0
    like_bert: bool = False
    """Its embeddings and states have BERT's sizes, which the marks and the head expect."""
    depths: tuple[str, ...] = ("num_hidden_layers",)
    """For each list of layers, the entry of its config that counts them."""
    shares_layers: bool = False
    time_first: bool = False
    """Its layers pass on (tokens, sequences, width)."""
    below_layers: tuple[str, ...] = ()
    """Prefixes of parameters that all layers share, and that so get the embeddings' rate."""
    beside_first_layer: tuple[str, ...] = ()
    leaks_padding: bool = False
    """Padding reaches its states, so it is scored without any."""


_BERT = Family(own_encoder=True, links="each layer", has_pooler=True, like_bert=True)
_ROBERTA = replace(_BERT, reserved_positions=2)
_DEBERTA = replace(
    _BERT, presets=("deberta-v3-base", "deberta-v3-large"), attention="eager", has_pooler=False
)
_BART = Family(
    ("encoder.layers", "decoder.layers"),
    "encoder-decoder",
    depths=("encoder_layers", "decoder_layers"),
)
_NO_LINKS = {"attention_links": False}

FAMILIES = {
    "bert": replace(_BERT, presets=("roberta-base", "bert-for-patents")),
    "ernie": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "mpnet": replace(
        _ROBERTA,
        own_encoder=False,
        attention="eager",
        below_layers=("encoder.relative_attention_bias.",),
    ),
    "electra": replace(_BERT, presets=("electra-base", "electra-large"), has_pooler=False),
    "deberta": replace(_DEBERTA, own_encoder=False),
    # Version 3 is stored as deberta-v2. Its encoder.LayerNorm normalises the relative embeddings.
    "deberta-v2": replace(
        _DEBERTA, below_layers=("encoder.LayerNorm.",), beside_first_layer=("encoder.conv.",)
    ),
    "distilbert": Family(("transformer.layer",), like_bert=True),
    "albert": Family(
        ("encoder.albert_layer_groups",),
        # Version 2 was pretrained without dropout, and its one layer is changed by every pass.
        settings={"dropout": 0.0, "learning_rate": 3e-5},
        has_pooler=True,
        like_bert=True,
        shares_layers=True,
    ),
    "modernbert": Family(("layers",)),
    "xlnet": Family(
        ("layer",), settings=_NO_LINKS, attention="eager", links="none", time_first=True
    ),
    "gpt2": Family(("h",), "decoder"),
    "llama": Family(("layers",), "decoder"),
    "bart": _BART,
    "pegasus": _BART,
    "t5": Family(
        ("encoder.block", "decoder.block"),
        "encoder-decoder",
        settings={"learning_rate": 4e-4},
        attention="eager",
        depths=("num_layers", "num_decoder_layers"),
    ),
    WORD_VECTORS: Family(
        (), settings={**_NO_LINKS, "head_learning_rate": 2e-3}, attention="eager", links="none"
    ),
}

# Its layers and its kind are found in the loaded model.
UNKNOWN = Family((), settings=_NO_LINKS, attention="eager", links="none", reserved_positions=2)


def family_named(model_type: str) -> Family:
    return FAMILIES.get(model_type, UNKNOWN)
