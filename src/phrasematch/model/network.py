"""A backbone with marks and clues below it, links within it and a head above it."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from phrasematch.data.contexts import SECTIONS
from phrasematch.errors import PhraseMatchError
from phrasematch.model import layers
from phrasematch.model.batches import ANCHOR, Batch, Inputs, arrays
from phrasematch.model.clues import DETAIL_COUNT, OVERLAP_COUNT
from phrasematch.model.distances import trim_distances
from phrasematch.model.encoding import decodes, encode
from phrasematch.model.head import Head, small_network
from phrasematch.model.layouts import Sequence
from phrasematch.model.links import LinkBias
from phrasematch.model.pooling import BiLSTM, LayerMix, Pooling, normalised
from phrasematch.model.tokens import MARK_COUNT

# Word embeddings are small numbers, and a layer's output would drown them.
OVERLAP_GAIN = 0.1
BERT_EMBEDDING_SIZE = 0.05


class Parts(NamedTuple):
    """What a network has beside its backbone, under the names of the settings."""

    overlap_marks: bool
    wording_clues: bool = False
    attention_links: bool = False
    section_tokens: bool = False
    prefix_mask: bool = False
    layer_mix: bool = False
    bilstm: bool = False
    pooling: str = "auto"


def collate(sequences: list[Sequence], padding: int, device: torch.device) -> Batch[torch.Tensor]:
    batch = arrays(sequences, padding)
    *inputs, slots = (torch.from_numpy(array).to(device) for array in (*batch.inputs, batch.slots))
    return Batch(Inputs(*inputs), slots, batch.pairs)


class Network(nn.Module):
    gain: torch.Tensor

    def __init__(self, backbone: PreTrainedModel, parts: Parts) -> None:
        super().__init__()
        self.backbone, self.parts = backbone, parts
        self.family = layers.family_of(backbone)
        self._check_parts()
        width, hidden = self.word_embeddings.weight.shape[1], backbone.config.hidden_size
        self.marks = _zero_table(MARK_COUNT, width) if parts.overlap_marks else None
        self.inputs = nn.Identity()  # a place for FGM to hook
        usual = "last" if self.is_causal else "mean"
        self.pooling = Pooling(usual if parts.pooling == "auto" else parts.pooling, hidden)
        self.head = Head(self.pooling.width, parts.wording_clues)
        if parts.wording_clues:
            self.details = _zero_table(DETAIL_COUNT, width)
            self.overlaps = small_network(OVERLAP_COUNT, width)
        self.sections = _zero_table(1 + len(SECTIONS), width) if parts.section_tokens else None
        self.mix = LayerMix(self.depth) if parts.layer_mix else None
        self.bilstm = BiLSTM(hidden) if parts.bilstm else None
        if not self.family.like_bert:
            with torch.no_grad():
                words = self.word_embeddings(torch.arange(self.word_embeddings.num_embeddings))
            self.register_buffer("gain", words.std() / BERT_EMBEDDING_SIZE)
        self.links = nn.ModuleList()
        if self.family.links == "each layer":
            self._fit_each_layer()
        elif parts.attention_links:
            self.links.append(LinkBias(backbone.config.num_attention_heads))

    def _check_parts(self) -> None:
        parts, family, config = self.parts, self.family, self.backbone.config
        lacks_positions = family.position_scores and not config.relative_attention
        if parts.attention_links and (family.links == "none" or lacks_positions):
            problem = "cannot take attention links. Use --no-attention-links"
        elif parts.prefix_mask and (family.kind, family.links) != ("decoder", "shared"):
            problem = "takes no prefix mask, as GPT-2 and LLaMA do. Leave out --prefix-mask"
        elif parts.pooling == "first" and self.is_causal and family.kind == "decoder":
            problem = "cannot see a phrase from its first token. Choose another --pooling"
        elif parts.layer_mix and self.depth < 2:
            problem = "has too few layers to mix. Leave out --layer-mix"
        else:
            return
        raise PhraseMatchError(f"this {config.model_type} model {problem}.")

    def _fit_each_layer(self) -> None:
        family, backbone, linked = self.family, self.backbone, self.parts.attention_links
        for layer in self.layers:
            attention = layer.get_submodule(family.self_attention)
            if family.trims_distances:
                trim_distances(attention)
            if linked:
                self.links.append(bias := LinkBias(backbone.config.num_attention_heads))
                bias.attach(attention, family.position_scores)
            if family.float32_attention:
                attention.forward = partial(_in_float32, attention.forward)
        if linked and (conv := getattr(backbone.encoder, "conv", None)):
            # DeBERTa v2 derives a boolean mask from the links, which its convolution cannot take.
            conv.register_forward_pre_hook(lambda _, given: (*given[:2], given[2].long()))

    @property
    def word_embeddings(self) -> nn.Embedding:
        embeddings = self.backbone.get_input_embeddings()
        assert isinstance(embeddings, nn.Embedding)
        return embeddings

    @property
    def layers(self) -> list[nn.Module]:
        return [layer for each in layers.lists_of(self.backbone, self.family) for layer in each]

    @property
    def depth(self) -> int:
        return layers.depth_of(self.backbone, self.family)

    @property
    def is_causal(self) -> bool:
        return decodes(self.backbone, self.family) and not self.parts.prefix_mask

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: value for name, value in self.named_parameters() if value.requires_grad}

    def keep_layers(self, places: list[int]) -> None:
        decoded = decodes(self.backbone, self.family)
        layers.keep(self.backbone, self.family, places)
        if decoded != decodes(self.backbone, self.family):
            raise PhraseMatchError("so few layers leave no decoder. Keep more.")
        if self.family.links == "each layer":
            self.links = nn.ModuleList(self.links[at] for at in places if self.links)
        if self.mix:
            self.mix.weight = nn.Parameter(self.mix.weight.data[places])
        self._check_parts()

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
        states = self.states(self.inputs(self._embedded(inputs, member)), inputs)
        with torch.autocast(states.device.type, enabled=False):
            if self.bilstm:
                states = self.bilstm(states, inputs.mask)
            phrases = self.pooling(states, member)
            logits: torch.Tensor = self.head(phrases, inputs.overlaps, inputs.circles)
        return logits

    def states(self, embedded: torch.Tensor, inputs: Inputs[torch.Tensor]) -> torch.Tensor:
        """One for each token, in float32."""
        outputs: list[torch.Tensor] = []

        def note(_: nn.Module, __: object, output: Any) -> None:
            found = layers.states_of(output)
            outputs.append(found.transpose(0, 1) if self.family.time_first else found)

        with ExitStack() as stack:
            for layer in self.layers if self.mix else []:
                stack.enter_context(layer.register_forward_hook(note))
            both_ways = self.parts.prefix_mask
            last = encode(self.backbone, self.family, embedded, inputs, self.links, both_ways)
        states: torch.Tensor = self.mix([*outputs[:-1], last]) if self.mix else last.float()
        return states if self.family.like_bert else normalised(states)

    def _embedded(self, inputs: Inputs[torch.Tensor], member: torch.Tensor) -> torch.Tensor:
        ids, added = inputs.ids, []
        if self.sections is not None:  # their ids are negative, and so in no vocabulary
            added.append(self.sections((-ids).clamp(min=0)))
            ids = ids.clamp(min=0)
        if self.marks is not None:
            added.append(self.marks(inputs.marks))
        if self.parts.wording_clues:
            of_pairs = member[:, 1:].transpose(1, 2) @ self.overlaps(inputs.overlaps)
            added += [self.details(inputs.details).sum(dim=2), OVERLAP_GAIN * of_pairs]
        embedded: torch.Tensor = self.word_embeddings(ids)
        for vectors in added:
            embedded = embedded + (vectors if self.family.like_bert else self.gain * vectors)
        return embedded


def _zero_table(rows: int, width: int) -> nn.Embedding:
    """Zero at first, so that training starts from the pretrained behaviour. Row 0 stays zero."""
    table: nn.Embedding = nn.Embedding.from_pretrained(
        torch.zeros(rows, width), freeze=False, padding_idx=0
    )
    return table


def _in_float32(forward: Callable[..., Any], states: torch.Tensor, *rest: Any, **named: Any) -> Any:
    with torch.autocast(states.device.type, enabled=False):
        return forward(states.float(), *rest, **named)
