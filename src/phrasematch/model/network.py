"""A backbone with marks and clues below it, links within it and a head above it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from phrasematch.errors import PhraseMatchError
from phrasematch.model.batches import ANCHOR, Batch, Inputs, arrays
from phrasematch.model.clues import DETAIL_COUNT, OVERLAP_COUNT
from phrasematch.model.distances import trim_distances
from phrasematch.model.families import FAMILIES
from phrasematch.model.head import Head, small_network
from phrasematch.model.layouts import Sequence
from phrasematch.model.links import LinkBias
from phrasematch.model.tokens import MARK_COUNT

# Word embeddings are small numbers, and a layer's output would drown them.
OVERLAP_GAIN = 0.1


class Parts(NamedTuple):
    """What a network has beside its backbone, under the names of the settings."""

    overlap_marks: bool
    wording_clues: bool = False
    attention_links: bool = False


def collate(sequences: list[Sequence], padding: int, device: torch.device) -> Batch[torch.Tensor]:
    batch = arrays(sequences, padding)
    *inputs, slots = (torch.from_numpy(array).to(device) for array in (*batch.inputs, batch.slots))
    return Batch(Inputs(*inputs), slots, batch.pairs)


class Network(nn.Module):
    def __init__(self, backbone: PreTrainedModel, parts: Parts) -> None:
        super().__init__()
        self.backbone, self.parts = backbone, parts
        self.family = family = FAMILIES[backbone.config.model_type]
        width = self.word_embeddings.weight.shape[1]
        self.marks = _zero_table(MARK_COUNT, width) if parts.overlap_marks else None
        self.inputs = nn.Identity()  # a place for FGM to hook
        self.head = Head(backbone.config.hidden_size, parts.wording_clues)
        if parts.wording_clues:
            self.details = _zero_table(DETAIL_COUNT, width)
            self.overlaps = small_network(OVERLAP_COUNT, width)
        if (
            parts.attention_links
            and family.position_scores
            and not backbone.config.relative_attention
        ):
            raise PhraseMatchError(
                "this DeBERTa has no relative attention. Use --no-attention-links."
            )
        self.links = nn.ModuleList()
        for layer in self.layers:
            attention = layer.get_submodule(family.self_attention)
            if family.trims_distances:
                trim_distances(attention)
            if parts.attention_links:
                self.links.append(bias := LinkBias(backbone.config.num_attention_heads))
                bias.attach(attention, family.position_scores)
            if family.float32_attention:
                attention.forward = partial(_in_float32, attention.forward)
        if parts.attention_links and (conv := getattr(backbone.encoder, "conv", None)):
            # DeBERTa v2 derives a boolean mask from the links, which its convolution cannot take.
            conv.register_forward_pre_hook(lambda _, given: (*given[:2], given[2].long()))

    @property
    def word_embeddings(self) -> nn.Embedding:
        embeddings = self.backbone.get_input_embeddings()
        assert isinstance(embeddings, nn.Embedding)
        return embeddings

    @property
    def layers(self) -> list[nn.Module]:
        return list(self.backbone.get_submodule(self.family.layers).children())

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: value for name, value in self.named_parameters() if value.requires_grad}

    def keep_layers(self, places: list[int]) -> None:
        layers = self.layers
        self.backbone.set_submodule(self.family.layers, nn.ModuleList(layers[at] for at in places))
        self.backbone.config.num_hidden_layers = len(places)
        self.links = nn.ModuleList(self.links[at] for at in places if self.links)

    def checkpoint_layers(self) -> None:
        """Done here since MPNet lacks it. The reentrant kind fails above frozen embeddings."""
        for layer in self.layers:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)

    def forward(self, batch: Batch[torch.Tensor]) -> torch.Tensor:
        """For each of the head's passes, one float32 logit for each of `batch.pairs`."""
        return self.grid(batch.inputs).flatten(1)[:, batch.slots]

    def grid(self, inputs: Inputs[torch.Tensor]) -> torch.Tensor:
        # Products with a mask, because scatter-adds are not repeatable on a GPU.
        spans = ANCHOR + torch.arange(1 + inputs.overlaps.shape[1], device=inputs.ids.device)
        member = (inputs.spans[:, None, :] == spans[None, :, None]).float()
        embedded = self.word_embeddings(inputs.ids)
        if self.marks is not None:
            embedded = embedded + self.marks(inputs.marks)
        if self.parts.wording_clues:
            of_pairs = member[:, 1:].transpose(1, 2) @ self.overlaps(inputs.overlaps)
            embedded = embedded + self.details(inputs.details).sum(dim=2) + OVERLAP_GAIN * of_pairs
        states = self._encode(self.inputs(embedded), inputs)
        with torch.autocast(states.device.type, enabled=False):
            means = member @ states.float() / member.sum(dim=2, keepdim=True).clamp(min=1)
            logits: torch.Tensor = self.head(means, inputs.overlaps, inputs.circles)
        return logits

    def _encode(self, embedded: torch.Tensor, inputs: Inputs[torch.Tensor]) -> Any:
        backbone: Any = self.backbone
        two_segments = getattr(backbone.config, "type_vocab_size", 0) > 1
        segments = {"token_type_ids": inputs.segments} if two_segments else {}
        if not self.links:
            return backbone(inputs_embeds=embedded, attention_mask=inputs.mask, **segments)[0]
        # In two steps, since the whole model would turn the links into a plain mask.
        states = backbone.embeddings(inputs_embeds=embedded, **segments) * inputs.mask[..., None]
        if hasattr(backbone, "embeddings_project"):
            states = backbone.embeddings_project(states)
        links = inputs.links.long()
        return backbone.encoder(states, links if self.family.position_scores else links[:, None])[0]


def _zero_table(rows: int, width: int) -> nn.Embedding:
    """Zero at first, so that training starts from the pretrained behaviour. Row 0 stays zero."""
    table: nn.Embedding = nn.Embedding.from_pretrained(
        torch.zeros(rows, width), freeze=False, padding_idx=0
    )
    return table


def _in_float32(forward: Callable[..., Any], states: torch.Tensor, *rest: Any, **named: Any) -> Any:
    with torch.autocast(states.device.type, enabled=False):
        return forward(states.float(), *rest, **named)
