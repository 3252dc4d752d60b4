"""What differs between backbone families. A new family is one entry in `FAMILIES`."""

from dataclasses import dataclass

from phrasematch.errors import PhraseMatchError


@dataclass(frozen=True)
class Family:
    presets: tuple[str, str]
    """The presets whose settings suit a base-size and a large member."""
    attention: str
    """The fastest implementation that transformers has for it."""
    has_pooler: bool = False
    reserved_positions: int = 0
    layers: str = "encoder.layer"
    below_layers: tuple[str, ...] = ("embeddings.",)
    """Prefixes of the parameters that get the lowest rate. Those that all layers share do too."""
    beside_first_layer: tuple[str, ...] = ()
    self_attention: str = "attention.self"
    """Its path within a layer."""
    float32_attention: bool = False
    position_scores: str | None = None
    """The method by which a DeBERTa's attention scores relative positions."""
    trims_distances: bool = False


_DEBERTA = ("deberta-v3-base", "deberta-v3-large")
_ROBERTA = ("roberta-base", "roberta-large")

FAMILIES = {
    "bert": Family(("roberta-base", "bert-for-patents"), "sdpa", has_pooler=True),
    "roberta": Family(_ROBERTA, "sdpa", has_pooler=True, reserved_positions=2),
    "mpnet": Family(
        _ROBERTA,
        "eager",
        has_pooler=True,
        reserved_positions=2,
        below_layers=("embeddings.", "encoder.relative_attention_bias."),
        self_attention="attention.attn",
    ),
    "electra": Family(
        ("electra-base", "electra-large"),
        "sdpa",
        below_layers=("embeddings.", "embeddings_project."),
    ),
    "deberta": Family(
        _DEBERTA,
        "eager",
        below_layers=("embeddings.", "encoder.rel_embeddings."),
        float32_attention=True,  # it fills its mask with a value that only float32 holds
        position_scores="disentangled_att_bias",
    ),
    # Version 3 is stored as deberta-v2. Its encoder.LayerNorm normalises the relative embeddings.
    "deberta-v2": Family(
        _DEBERTA,
        "eager",
        below_layers=("embeddings.", "encoder.rel_embeddings.", "encoder.LayerNorm."),
        beside_first_layer=("encoder.conv.",),
        position_scores="disentangled_attention_bias",
        trims_distances=True,
    ),
}


def family_of(model_type: str, origin: object) -> Family:
    if model_type not in FAMILIES:
        raise PhraseMatchError(
            f"{origin} is a {model_type!r} model. Choose one of these families: "
            f"{', '.join(FAMILIES)}."
        )
    return FAMILIES[model_type]
