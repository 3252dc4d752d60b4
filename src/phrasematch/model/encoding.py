"""Passes embedded tokens through a backbone, with the masks that its family takes."""

from typing import Any

import torch
from torch import nn

from phrasematch.model.batches import Inputs
from phrasematch.model.families import Family
from phrasematch.model.layers import lists_of
from phrasematch.model.links import HIDDEN


def decodes(backbone: nn.Module, family: Family) -> bool:
    """Whether its last states come from a decoder."""
    two = family.kind == "encoder-decoder"
    return bool(lists_of(backbone, family)[1]) if two else family.kind == "decoder"


def encode(
    backbone: Any,
    family: Family,
    embedded: torch.Tensor,
    inputs: Inputs[torch.Tensor],
    links: nn.ModuleList | None = None,
    prefix_mask: bool = False,
) -> Any:
    two_segments = getattr(backbone.config, "type_vocab_size", 0) > 1
    segments = {"token_type_ids": inputs.segments} if two_segments else {}
    if links and family.links == "each layer":
        # In two steps, since the whole model would turn the links into a plain mask.
        states = backbone.embeddings(inputs_embeds=embedded, **segments) * inputs.mask[..., None]
        if hasattr(backbone, "embeddings_project"):
            states = backbone.embeddings_project(states)
        kinds = inputs.links.long()
        return backbone.encoder(states, kinds if family.position_scores else kinds[:, None])[0]

    mask: Any = inputs.mask.float()  # ONNX cannot take whole numbers from 1.0, as XLNet does
    if links:
        causal = family.kind == "decoder" and not prefix_mask
        mask = _within_reach(links[0](inputs.links.long()[:, None]), backbone.config, causal)
    elif prefix_mask:
        mask = (HIDDEN * (1.0 - mask))[:, None, None].expand(-1, 1, mask.shape[1], -1)
    if isinstance(mask, dict) and hasattr(backbone, "_update_attention_mask"):
        return _with_ready_masks(backbone, embedded, mask)
    if family.kind != "encoder-decoder":
        return backbone(inputs_embeds=embedded, attention_mask=mask, **segments)[0]

    # PEGASUS's encoder scales only the embeddings that it looks up itself.
    scaled = embedded * getattr(backbone.encoder, "embed_scale", 1.0)
    states = backbone.encoder(inputs_embeds=scaled, attention_mask=mask)[0]
    if not decodes(backbone, family):
        return states
    return backbone.decoder(
        inputs_embeds=embedded,
        attention_mask=inputs.mask,
        encoder_hidden_states=states,
        encoder_attention_mask=inputs.mask,
        use_cache=False,
    )[0]


def _with_ready_masks(backbone: Any, embedded: torch.Tensor, masks: dict[str, Any]) -> Any:
    """ModernBERT in transformers 5.0, which Kaggle may have, insists on making its own."""
    ready = masks["full_attention"], masks["sliding_attention"]
    backbone._update_attention_mask = lambda *_, **__: ready
    try:
        return backbone(inputs_embeds=embedded)[0]
    finally:
        del backbone._update_attention_mask


def _within_reach(bias: torch.Tensor, config: Any, causal: bool) -> Any:
    """A ready mask is used as it is, so it must hide what the model's own would."""
    places = torch.arange(bias.shape[-1], device=bias.device)
    ahead = places - places[:, None]
    if causal:
        return bias.masked_fill(ahead > 0, HIDDEN)
    if window := getattr(config, "local_attention", 0):  # ModernBERT
        near = bias.masked_fill(ahead.abs() > window // 2, HIDDEN)
        return {"full_attention": bias, "sliding_attention": near}
    return bias
