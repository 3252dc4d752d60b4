"""A backbone with marks and clues below it, links within it and a head above it."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import nn
from transformers import PreTrainedModel

from phrasematch.data.contexts import SECTIONS
from phrasematch.errors import PhraseMatchError
from phrasematch.features.batches import ANCHOR, FIRST_TARGET, Batch, Inputs, Row, Shape, arrays
from phrasematch.features.clues import DETAIL_COUNT, MARK_COUNT, OVERLAP_COUNT
from phrasematch.features.templates import PLAIN
from phrasematch.features.tokens import RUNNING, Arrangement
from phrasematch.model import layers
from phrasematch.model.adapter import Adapter
from phrasematch.model.encoder import Block, Encoder, Route
from phrasematch.model.head import (
    BiLSTM,
    Head,
    LayerMix,
    PairStates,
    Pooling,
    TokenStates,
    normalised,
    pooled_width,
    small_network,
)
from phrasematch.model.links import LinkBias, one_hot, plain_bias
from phrasematch.parts import AUTO, find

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
    head: str = AUTO
    pooling: str = AUTO
    template: str = PLAIN
    separators: bool = True
    order_free: bool = False
    isolated: float = 0.0


class NetworkOutput(NamedTuple):
    logits: torch.Tensor
    """In float32, for each of the head's passes, each row and each slot."""
    features: torch.Tensor
    """What the head read."""
    layers: list[torch.Tensor]
    """The states after each of the backbone's."""


def to_device(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """From pinned memory, a GPU copies in its own time, and the host goes on."""
    tensor = torch.from_numpy(array)
    if device.type != "cuda":
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


def collate(
    rows: list[Row], padding: int, device: torch.device, shape: Shape | None = None
) -> Batch[torch.Tensor]:
    batch: Batch[Any] = arrays(rows, padding, shape)
    return replace(batch, inputs=Inputs(*(to_device(array, device) for array in batch.inputs)))


def target_tokens(inputs: Inputs[torch.Tensor]) -> torch.Tensor:
    """Rows by slots by tokens, and 1 where the token belongs to the slot's target."""
    slots = FIRST_TARGET + torch.arange(inputs.overlaps.shape[1], device=inputs.ids.device)
    return (inputs.spans[:, None, :] == slots[None, :, None]).float()


class Network(nn.Module):
    gain: torch.Tensor

    def __init__(self, backbone: PreTrainedModel, parts: Parts) -> None:
        super().__init__()
        self.family, self.parts = layers.family_of(backbone), parts
        self.backbone: Any = Encoder.of(backbone) if self.family.own_encoder else backbone
        self.check_parts()
        width, hidden = self.word_embeddings.weight.shape[1], backbone.config.hidden_size
        self.marks = _zero_table(MARK_COUNT, width) if parts.overlap_marks else None
        pooling, head = parts.pooling, parts.head
        if pooling == AUTO:
            pooling = "last" if self.is_causal else "mean"
        if head == AUTO:
            head = "two-pass" if parts.wording_clues else "linear"
        self.pooling: Pooling = find("pooling", pooling)(hidden)
        self.phrase_width = pooled_width(self.pooling, hidden, max(self.depth, 1))
        self.head: Head = find("head", head)(self.phrase_width)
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
        if parts.attention_links:
            count = len(self.layers) if self.family.links == "each layer" else 1
            self.links.extend(LinkBias(backbone.config.num_attention_heads) for _ in range(count))
        self.ratings: nn.Linear | None = None
        self.rating_names: list[str] = []
        self.adapter = None
        if not self.family.own_encoder:
            self.adapter = Adapter(backbone, self.family, self.links, parts.prefix_mask)
        self.eval()

    def check_parts(self) -> None:
        parts, family, config = self.parts, self.family, self.backbone.config
        lacks_positions = config.model_type == "deberta" and not config.relative_attention
        if parts.attention_links and (family.links == "none" or lacks_positions):
            problem = "cannot take attention links. Use --no-attention-links"
        elif parts.prefix_mask and (family.kind, family.links) != ("decoder", "shared"):
            problem = "takes no prefix mask, as GPT-2 and LLaMA do. Leave out --prefix-mask"
        elif parts.pooling == "first" and self.is_causal and family.kind == "decoder":
            problem = "cannot see a phrase from its first token. Choose another --pooling"
        elif parts.isolated and not self.arrangement.isolated:
            problem = (
                "cannot isolate targets. That needs BERT, RoBERTa, ELECTRA or DeBERTa v3, with "
                "attention links and no BiLSTM. Leave out --isolated"
            )
        elif parts.layer_mix and self.depth < 2:
            problem = "has too few layers to mix. Leave out --layer-mix"
        else:
            return
        raise PhraseMatchError(f"this {config.model_type} model {problem}.")

    @property
    def shares_rows(self) -> bool:
        """Whether a row may hold several sequences. An LSTM would read on from one to the next."""
        return self.family.own_encoder and not self.parts.bilstm

    @property
    def arrangement(self) -> Arrangement:
        """As asked, if links tell its targets apart and no convolution reads across them."""
        able = (
            self.shares_rows and self.parts.attention_links and "conv" not in self.backbone.encoder
        )
        parts = self.parts
        order_free = parts.order_free or parts.isolated == 1
        return Arrangement(parts.separators, order_free, parts.isolated) if able else RUNNING

    @property
    def word_embeddings(self) -> nn.Embedding:
        embeddings = self.backbone.get_input_embeddings()
        assert isinstance(embeddings, nn.Embedding)
        return embeddings

    @property
    def layers(self) -> list[nn.Module]:
        return layers.layers_of(self.backbone, self.family)

    @property
    def depth(self) -> int:
        return layers.depth_of(self.backbone, self.family)

    @property
    def is_causal(self) -> bool:
        return layers.decodes(self.backbone, self.family) and not self.parts.prefix_mask

    @property
    def blocks(self) -> list[Block]:
        if self.adapter or not self.links:
            return [Block(layer, nn.Identity()) for layer in self.layers]
        return [Block(layer, bias) for layer, bias in zip(self.layers, self.links, strict=True)]

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: value for name, value in self.named_parameters() if value.requires_grad}

    def set_ratings(self, names: list[str], trained: nn.Linear | None = None) -> None:
        """Give it a head that tells these classes apart, or with no names, none."""
        self.rating_names, self.ratings = names, None
        if names:
            self.ratings = nn.utils.skip_init(nn.Linear, 3 * self.phrase_width, len(names))
            if trained:
                self.ratings.weight, self.ratings.bias = trained.weight, trained.bias

    def keep_layers(self, places: list[int]) -> None:
        decoded = layers.decodes(self.backbone, self.family)
        layers.keep(self.backbone, self.family, places)
        if decoded != layers.decodes(self.backbone, self.family):
            raise PhraseMatchError("so few layers leave no decoder. Keep more.")
        if self.family.links == "each layer":
            self.links = nn.ModuleList(self.links[place] for place in places if self.links)
        if self.mix:
            self.mix.weight = nn.Parameter(self.mix.weight.data[places])
        self.check_parts()

    def forward(
        self,
        batch: Batch[torch.Tensor],
        route: Route | None = None,
        perturbation: torch.Tensor | None = None,
    ) -> NetworkOutput:
        """`perturbation` is added to the embedded tokens."""
        inputs = batch.inputs
        # Products with these matrices pool the tokens, so that no shape depends on the data.
        targets = target_tokens(inputs)
        sequence = (targets * inputs.mask[:, None]).amax(dim=2, keepdim=True)
        anchors = ((inputs.mask[:, None] == sequence) & (inputs.spans[:, None] == ANCHOR)).float()
        member = torch.cat([anchors, targets], dim=1)

        embedded = self._embedded(inputs, targets)
        if perturbation is not None:
            embedded = embedded + perturbation
        outputs = self.encode(embedded, batch, route)
        with torch.autocast(embedded.device.type, enabled=False):
            states = self.final_states(outputs)
            if self.bilstm:
                states = self.bilstm(states, batch.lengths)
            tokens = TokenStates(states, outputs, member, self.arrangement.separators)
            pairs = PairStates.of(self.pooling(tokens), inputs.overlaps, inputs.neighbourhoods)
            logits = self.head(pairs)
        return NetworkOutput(logits if logits.ndim == 3 else logits[None], pairs.features, outputs)

    def encode(
        self, words: torch.Tensor, batch: Batch[torch.Tensor], route: Route | None = None
    ) -> list[torch.Tensor]:
        """The states after each layer."""
        inputs, shape = batch.inputs, batch.shape
        route = route or Route([[block] for block in self.blocks])
        if self.adapter:
            return self.adapter(words, inputs, route)
        links = one_hot(inputs.links) if self.links else plain_bias(inputs.links)
        _, order_free, isolated = self.arrangement
        running = bool(shape) and not (order_free or isolated)  # an export takes any shape
        outputs: list[torch.Tensor] = self.backbone(
            words, inputs.segments, inputs.positions, links, route, shape and shape.reach, running
        )
        return outputs

    def final_states(self, outputs: list[torch.Tensor]) -> torch.Tensor:
        """One for each token, in float32."""
        states: torch.Tensor = self.mix(outputs) if self.mix else outputs[-1].float()
        return states if self.family.like_bert else normalised(states)

    def _embedded(self, inputs: Inputs[torch.Tensor], targets: torch.Tensor) -> torch.Tensor:
        ids, added = inputs.ids, []
        if self.sections is not None:  # their ids are negative, and so in no vocabulary
            added.append(self.sections((-ids).clamp(min=0)))
            ids = ids.clamp(min=0)
        if self.marks is not None:
            added.append(self.marks(inputs.marks))
        if self.parts.wording_clues:
            of_pairs = targets.transpose(1, 2) @ self.overlaps(inputs.overlaps)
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
