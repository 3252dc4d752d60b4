"""Runs the families that `Encoder` lacks on transformers' own models, one sequence to a row.

Tokens go in as `inputs_embeds`, and links as a ready attention mask. transformers has no way to
skip a layer or to give each its own bias, so those two reach into the model, here and nowhere else.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from phrasematch.features.batches import Inputs
from phrasematch.model.encoder import Block, Route
from phrasematch.model.families import Family
from phrasematch.model.layers import decodes, layers_of
from phrasematch.model.links import HIDDEN, one_hot


class Adapter:
    def __init__(self, backbone: Any, family: Family, links: nn.ModuleList, prefix_mask: bool):
        self.backbone, self.family, self.prefix_mask = backbone, family, prefix_mask
        self.linked = bool(links)
        self.shared = links[0] if family.links == "shared" and links else None
        self.forms: dict[nn.Module, Any] = {}
        if family.links == "each layer":
            patch = _patch_deberta if backbone.config.model_type == "deberta" else _patch_mpnet
            for index, layer in enumerate(layers_of(backbone, family)):
                patch(layer, links[index] if links else None)

    def __call__(self, words: Tensor, inputs: Inputs[Tensor], route: Route) -> list[Tensor]:
        """The states after each layer. The last are the model's own output."""
        outputs: list[Tensor] = []
        if self.shared and torch.is_grad_enabled() and not words.requires_grad:
            words.requires_grad_()  # CUDA's attention crashes if only its mask needs a gradient
        with ExitStack() as stack:
            layers = layers_of(self.backbone, self.family)
            for layer, blocks in zip(layers, route.blocks, strict=True):
                run = partial(self._in_place_of, layer, layer.forward, blocks)
                if route.checkpointed:  # the reentrant kind fails above frozen embeddings
                    run = partial(checkpoint, run, use_reentrant=False)
                stack.callback(setattr, layer, "forward", layer.forward)
                layer.forward = partial(self._recorded, run, outputs)
            last = self._encode(words, inputs)
        return [*outputs[:-1], last]

    def _recorded(
        self, run: Callable[..., Any], outputs: list[Tensor], *args: Any, **kwargs: Any
    ) -> Any:
        output = run(*args, **kwargs)
        states = _states(output)
        outputs.append(states.transpose(0, 1) if self.family.time_first else states)
        return output

    def _in_place_of(
        self,
        layer: nn.Module,
        forward: Callable[..., Any],
        blocks: list[Block],
        states: Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        for block in blocks:
            output = (forward if block.layer is layer else block.layer)(states, *args, **kwargs)
            states = _states(output)
        if blocks:
            return output
        # A skipped layer must still answer in its family's form, which one pass shows.
        if layer not in self.forms:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                self.forms[layer] = forward(states, *args, **kwargs)
        if not isinstance(form := self.forms[layer], tuple):
            return states
        if any(part is not None for part in form[1:]):  # T5 hands its position bias on
            form = forward(states, *args, **kwargs)
        return states, *form[1:]

    def _encode(self, words: Tensor, inputs: Inputs[Tensor]) -> Any:
        backbone, family = self.backbone, self.family
        if self.linked and family.links == "each layer":
            # In two steps, since the whole model would turn the links into a plain mask.
            states = backbone.embeddings(
                inputs_embeds=words, **_segments(backbone, inputs.segments)
            )
            return backbone.encoder(states * inputs.mask[..., None], inputs.links.long())[0]
        mask = None
        if self.shared:
            causal = family.kind == "decoder" and not self.prefix_mask
            mask = _within_reach(self.shared(one_hot(inputs.links)), backbone.config, causal)
        elif self.prefix_mask:
            mask = (HIDDEN * (1.0 - inputs.mask))[:, None, None].expand(-1, 1, words.shape[1], -1)
        return encode(backbone, family, words, inputs.mask, inputs.segments, mask)


def encode(
    backbone: Any, family: Family, words: Tensor, real: Tensor, segments: Tensor, mask: Any = None
) -> Any:
    """The last states. `mask` is a ready one, in place of what the model would make of `real`."""
    mask = real.float() if mask is None else mask  # ONNX cannot take whole numbers from 1.0
    if isinstance(mask, dict) and hasattr(backbone, "_update_attention_mask"):
        return _with_ready_masks(backbone, words, mask)
    if family.kind != "encoder-decoder":
        types = _segments(backbone, segments)
        return backbone(inputs_embeds=words, attention_mask=mask, **types)[0]

    # PEGASUS's encoder scales only the embeddings that it looks up itself.
    scaled = words * getattr(backbone.encoder, "embed_scale", 1.0)
    states = backbone.encoder(inputs_embeds=scaled, attention_mask=mask)[0]
    if not decodes(backbone, family):
        return states
    return backbone.decoder(
        inputs_embeds=words,
        attention_mask=real,
        encoder_hidden_states=states,
        encoder_attention_mask=real,
        use_cache=False,
    )[0]


def _segments(backbone: Any, segments: Tensor) -> dict[str, Tensor]:
    has_two = getattr(backbone.config, "type_vocab_size", 0) > 1
    return {"token_type_ids": segments} if has_two else {}


def _states(output: Any) -> Any:
    """Some families' layers return a tuple."""
    return output[0] if isinstance(output, tuple) else output


def _with_ready_masks(backbone: Any, words: Tensor, masks: dict[str, Any]) -> Any:
    """ModernBERT in transformers 5.0, which Kaggle may have, insists on making its own."""
    ready = masks["full_attention"], masks["sliding_attention"]
    backbone._update_attention_mask = lambda *_, **__: ready
    try:
        return backbone(inputs_embeds=words)[0]
    finally:
        del backbone._update_attention_mask


def _within_reach(bias: Tensor, config: Any, causal: bool) -> Any:
    """A ready mask is used as it is, so it must hide what the model's own would."""
    places = torch.arange(bias.shape[-1], device=bias.device)
    ahead = places - places[:, None]
    if causal:
        return bias.masked_fill(ahead > 0, HIDDEN)
    if window := getattr(config, "local_attention", 0):  # ModernBERT
        near = bias.masked_fill(ahead.abs() > window // 2, HIDDEN)
        return {"full_attention": bias, "sliding_attention": near}
    return bias


# Stored models of MPNet and DeBERTa v1 have biases for each layer. The links reach each attention
# in the place of its mask, and become that layer's bias there.


def _patch_mpnet(layer: Any, bias: nn.Module | None) -> None:
    if bias:
        layer.attention.attn.forward = partial(_mask_from_links, layer.attention.attn.forward, bias)


def _mask_from_links(
    forward: Callable[..., Any],
    bias: nn.Module,
    states: Tensor,
    links: Tensor,
    *args: Any,
    **kwargs: Any,
) -> Any:
    return forward(states, bias(one_hot(links)), *args, **kwargs)


def _patch_deberta(layer: Any, bias: nn.Module | None) -> None:
    attention = layer.attention.self
    attention.forward = partial(_deberta_attention, attention.forward, bias)
    if bias:
        attention.disentangled_att_bias = partial(_with_bias, attention.disentangled_att_bias)


def _deberta_attention(
    forward: Callable[..., Any],
    bias: nn.Module | None,
    states: Tensor,
    mask: Tensor,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Its mask can only be true or false, and is filled with a value that only float32 holds."""
    with torch.autocast(states.device.type, enabled=False):
        if bias:
            kwargs["relative_pos"] = kwargs["relative_pos"], bias(one_hot(mask[:, 0]))
        return forward(states.float(), mask, *args, **kwargs)


def _with_bias(
    forward: Callable[..., Tensor], queries: Any, keys: Any, both: Any, *args: Any
) -> Any:
    distances, bias = both
    return forward(queries, keys, distances, *args) + bias
