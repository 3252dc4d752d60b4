"""A backbone with overlap marks below it and a head above it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from phrasematch.model.batches import ANCHOR, Batch
from phrasematch.model.families import FAMILIES
from phrasematch.model.tokens import MARK_COUNT, UNMARKED


class Head(nn.Module):
    """Reads each target's mean state `v` beside the anchor's `u`, as `v`, `u*v` and `|u-v|`."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.linear = nn.Linear(3 * hidden_size, 1)

    def forward(self, states: torch.Tensor, batch: Batch) -> torch.Tensor:
        # A product with a mask, because scatter-adds are not repeatable on a GPU.
        spans = torch.arange(ANCHOR, ANCHOR + 1 + batch.width, device=states.device)
        member = (batch.spans[:, None, :] == spans[None, :, None]).to(states.dtype)
        means = member @ states / member.sum(dim=2, keepdim=True).clamp(min=1)
        anchor, targets = means[:, :1], means[:, 1:]
        features = torch.cat([targets, anchor * targets, (anchor - targets).abs()], dim=2)
        logits: torch.Tensor = self.linear(features)
        return logits.flatten()[batch.slots]


class Network(nn.Module):
    def __init__(self, backbone: PreTrainedModel, overlap_marks: bool) -> None:
        super().__init__()
        self.backbone = backbone
        self.family = FAMILIES[backbone.config.model_type]
        self.marks = None
        if overlap_marks:
            # Zero at first, so that training starts from the pretrained model's behaviour.
            zeros = torch.zeros(MARK_COUNT, self.word_embeddings.weight.shape[1])
            self.marks = nn.Embedding.from_pretrained(zeros, freeze=False, padding_idx=UNMARKED)
        self.inputs = nn.Identity()  # a place for FGM to hook
        self.head = Head(backbone.config.hidden_size)
        if self.family.float32_part:
            for layer in self.layers:
                part = layer.get_submodule(self.family.float32_part)
                part.forward = partial(_in_float32, part.forward)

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

    def checkpoint_layers(self) -> None:
        """Done here since MPNet lacks it. The reentrant kind fails above frozen embeddings."""
        for layer in self.layers:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)

    def forward(self, batch: Batch) -> torch.Tensor:
        """One float32 logit for each of `batch.pairs`."""
        embedded = self.word_embeddings(batch.ids)
        if self.marks is not None:
            embedded = embedded + self.marks(batch.marks)
        two_segments = getattr(self.backbone.config, "type_vocab_size", 0) > 1
        states = self.backbone(
            inputs_embeds=self.inputs(embedded),
            attention_mask=batch.mask,
            **({"token_type_ids": batch.segments} if two_segments else {}),
        )[0]
        logits: torch.Tensor = _in_float32(self.head, states, batch)
        return logits


def _in_float32(forward: Callable[..., Any], states: torch.Tensor, *rest: Any, **named: Any) -> Any:
    with torch.autocast(states.device.type, enabled=False):
        return forward(states.float(), *rest, **named)
