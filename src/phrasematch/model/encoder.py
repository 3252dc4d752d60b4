"""BERT, RoBERTa, ELECTRA, ERNIE and DeBERTa v2 and v3, which share one post-norm layer.

Modules have the names that transformers gives them, so weights pass between the two as they are.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers.activations import ACT2FN

from phrasematch.model.dropout import Dropout
from phrasematch.model.linear import Linear


class Distances(NamedTuple):
    """DeBERTa's relative positions."""

    table: Tensor
    rows: Tensor | None
    """For each query and key, the row of the table that stands for their distance.

    None if the table has a row for each distance in turn, from 1 - length to length.
    """


class Embeddings(nn.Module):
    def __init__(self, config: Any, width: int) -> None:
        super().__init__()
        # RoBERTa counts its positions from after the padding token's number.
        self.offset = config.pad_token_id + 1 if "roberta" in config.model_type else 0
        self.word_embeddings = nn.Embedding(config.vocab_size, width, config.pad_token_id)
        absolute = getattr(config, "position_biased_input", True)
        self.position_embeddings = _table(config.max_position_embeddings * absolute, width)
        self.token_type_embeddings = _table(config.type_vocab_size, width)
        tasks = config.task_type_vocab_size if getattr(config, "use_task_id", False) else 0
        self.task_type_embeddings = _table(tasks, width)
        widens = _is_deberta(config) and width != config.hidden_size
        self.embed_proj = nn.Linear(width, config.hidden_size, False) if widens else nn.Identity()
        self.LayerNorm = nn.LayerNorm(
            config.hidden_size if widens else width, config.layer_norm_eps
        )
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, words: Tensor, segments: Tensor, positions: Tensor) -> Any:
        if types := self.token_type_embeddings:
            words = words + (types(segments) if types.num_embeddings > 1 else types.weight[0])
        if self.position_embeddings:
            words = words + self.position_embeddings(positions + self.offset)
        if self.task_type_embeddings:
            words = words + self.task_type_embeddings.weight[0]
        return self.dropout(self.LayerNorm(self.embed_proj(words)))


class SelfAttention(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        width, self.heads = config.hidden_size, config.num_attention_heads
        self.dropout, self.suffix = config.attention_probs_dropout_prob, ""
        self.terms: list[str] = []
        names = ["query", "key", "value"]
        if _is_deberta(config):
            self.suffix = "_proj"
            self.terms = [term for term in ("c2p", "p2c") if term in (config.pos_att_type or ())]
            if config.relative_attention and not getattr(config, "share_att_key", False):
                names += [{"c2p": "pos_key", "p2c": "pos_query"}[term] for term in self.terms]
        for name in names:
            self.add_module(name + self.suffix, Linear(width, width))
        self.scale = 1 / math.sqrt(width // self.heads * (1 + len(self.terms)))
        self.position_dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, states: Tensor, bias: Tensor, distances: Distances | None) -> Tensor:
        query, key, value = (self.project(name, states) for name in ("query", "key", "value"))
        if distances:
            distances = distances._replace(table=self.position_dropout(distances.table))
            if "c2p" in self.terms:
                bias = bias + self.against_positions(query, "key", distances)
            if "p2c" in self.terms:
                bias = bias + self.against_positions(key, "query", distances).mT
        dropout = self.dropout * self.training
        # The fused kernels lack a bias's gradient or crash on it, and export with needless guards.
        if bias.requires_grad or torch.compiler.is_exporting():
            scores = (self.scale * query) @ key.mT + bias  # scaled first, so that float16 holds it
            mixed = functional.dropout(scores.softmax(dim=3), dropout) @ value
        else:
            mixed = functional.scaled_dot_product_attention(
                query, key, value, bias, dropout, scale=self.scale
            )
        return mixed.transpose(1, 2).flatten(2)

    def project(self, name: str, states: Tensor) -> Tensor:
        """From (..., tokens, width) to (..., heads, tokens, a head's width)."""
        projected: Tensor = getattr(self, name + self.suffix)(states)
        return projected.view(*states.shape[:-1], self.heads, -1).transpose(-3, -2).contiguous()

    def against_positions(self, content: Tensor, name: str, distances: Distances) -> Tensor:
        """Each token's content against its distance from each other token."""
        table, rows = distances
        projection = f"pos_{name}" if hasattr(self, f"pos_{name}_proj") else name
        positions = self.scale * self.project(projection, table)
        if rows is not None:
            # In float32, because the backward pass adds up all the tokens at one distance.
            every = (content @ positions.mT).float()
            rows = rows if name == "key" else rows.mT
            return every.gather(3, rows.expand(-1, self.heads, -1, -1))
        # Each token needs the last one's distances shifted by one, so a view does the gather.
        count, heads, length, _ = content.shape
        positions, start = (positions.flip(1), length) if name == "key" else (positions, length - 1)
        every = content.transpose(0, 1).flatten(1, 2) @ positions.mT
        strides = length * len(table), count * length * len(table), len(table) - 1, 1
        return every.as_strided((count, heads, length, length), strides, start)


class AddAndNorm(nn.Module):
    def __init__(self, config: Any, inputs: int) -> None:
        super().__init__()
        self.dense = Linear(inputs, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, states: Tensor, residual: Tensor) -> Any:
        return self.LayerNorm(residual + self.dropout(self.dense(states)))


class Layer(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        width, inner = config.hidden_size, config.intermediate_size
        self.attention = nn.ModuleDict(
            {"self": SelfAttention(config), "output": AddAndNorm(config, width)}
        )
        self.intermediate = nn.ModuleDict({"dense": Linear(width, inner)})
        self.activation = ACT2FN[config.hidden_act]
        self.output = AddAndNorm(config, inner)

    def forward(self, states: Tensor, bias: Tensor, distances: Distances | None) -> Any:
        states = self.attention["output"](self.attention["self"](states, bias, distances), states)
        return self.output(self.activation(self.intermediate["dense"](states)), states)


class Convolution(nn.Module):
    """DeBERTa v2 adds it to its first layer."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        width, groups = config.hidden_size, getattr(config, "conv_groups", 1)
        self.conv = nn.Conv1d(width, width, config.conv_kernel_size, groups=groups)
        self.LayerNorm = nn.LayerNorm(width, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)
        self.activation = ACT2FN[getattr(config, "conv_act", "tanh")]

    def forward(self, embedded: Tensor, states: Tensor, positions: Tensor) -> Any:
        # Neighbours by position, so that it reads neither padding nor the next sequence of a row.
        half, windows = self.conv.kernel_size[0] // 2, []
        padded = functional.pad(embedded, (0, 0, half, half))
        places = functional.pad(positions, (half, half))
        for shift in range(2 * half + 1):
            window = slice(shift, shift - 2 * half or None)
            is_neighbour = places[:, window] == positions + shift - half
            windows.append(padded[:, window] * is_neighbour[..., None])
        read = self.conv(torch.stack(windows, dim=3).flatten(0, 1)).reshape(embedded.shape)
        return self.LayerNorm(states + self.activation(self.dropout(read)))


class Block(NamedTuple):
    layer: nn.Module
    bias: nn.Module
    """Turns the links into this layer's attention bias."""


def run_block(block: Block, states: Tensor, links: Tensor, distances: Distances | None) -> Any:
    return block.layer(states, block.bias(links), distances)


class Route(NamedTuple):
    """The way of one pass through the layers."""

    blocks: list[list[Block]]
    """What runs in each layer's place: itself, nothing under LayerDrop, or a teacher's layers."""
    checkpointed: bool = False
    run: Callable[..., Tensor] = run_block
    """Or its compiled form."""


class Encoder(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config, width = config, config.hidden_size
        narrow = getattr(config, "embedding_size", width)
        narrow = narrow if _is_deberta(config) or config.model_type == "electra" else width
        self.embeddings = Embeddings(config, narrow)
        widens = narrow != width and not _is_deberta(config)
        self.embeddings_project = nn.Linear(narrow, width) if widens else nn.Identity()
        layers = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))
        self.encoder = nn.ModuleDict({"layer": layers})
        if not _is_deberta(config):
            return
        if config.relative_attention:
            self.buckets = max(getattr(config, "position_buckets", 0), 0)
            self.farthest = max(config.max_relative_positions, 0) or config.max_position_embeddings
            self.encoder["rel_embeddings"] = nn.Embedding(
                2 * (self.buckets or self.farthest), width
            )
        if "layer_norm" in getattr(config, "norm_rel_ebd", "none").lower():
            self.encoder["LayerNorm"] = nn.LayerNorm(width, config.layer_norm_eps)
        if getattr(config, "conv_kernel_size", 0):
            self.encoder["conv"] = Convolution(config)

    @classmethod
    def of(cls, model: Any) -> "Encoder":
        """It takes over the weights of transformers' model."""
        with torch.device("meta"):
            encoder = cls(model.config)
        encoder.load_state_dict(model.state_dict(), assign=True)
        encoder.config.architectures = [type(model).__name__]
        return encoder.eval()

    def forward(
        self,
        words: Tensor,
        segments: Tensor,
        positions: Tensor,
        links: Tensor,
        route: Route,
        reach: int | None = None,
        running: bool = False,
    ) -> list[Tensor]:
        """The states after each layer.

        No position is as large as `reach`. With `running`, they count on through each sequence.
        """
        states = embedded = self.embeddings_project(self.embeddings(words, segments, positions))
        states, outputs = states.float(), list[Tensor]()  # as every later layer gets them
        distances = None
        if "rel_embeddings" in self.encoder:
            distances = self.distances(positions, reach, running)
        for blocks in route.blocks:
            for block in blocks:
                args = block, states, links, distances
                if route.checkpointed:  # the reentrant kind fails above frozen embeddings
                    states = checkpoint(route.run, *args, use_reentrant=False)
                else:
                    states = route.run(*args)
            if not outputs and "conv" in self.encoder:
                states = self.encoder["conv"](embedded, states, positions)
            outputs.append(states)
        return outputs

    def distances(self, positions: Tensor, reach: int | None, running: bool = False) -> Distances:
        if running:
            length = positions.shape[1]
            apart = torch.arange(1 - length, length + 1, device=positions.device)
        else:
            apart = positions[:, None, :, None] - positions[:, None, None, :]
        if near := self.buckets // 2:  # beyond `near`, distances share logarithmic buckets
            span = math.log((self.farthest - 1) / near)
            ratio = (apart.abs().clamp(min=near) / near).log() / span
            far = ((ratio * (near - 1)).ceil().long() + near) * apart.sign()
            apart = torch.where(apart.abs() <= near, apart, far)
            if reach and reach > near:  # with a row to spare, as a device may round otherwise
                reach = near + math.ceil(math.log(reach / near) / span * (near - 1)) + 2
        # Every layer projects the table, so only the rows within reach are passed on.
        middle = self.buckets or self.farthest
        reach = min(reach or middle, middle)
        table = self.encoder.get_parameter("rel_embeddings.weight")[middle - reach : middle + reach]
        table = self.encoder["LayerNorm"](table) if "LayerNorm" in self.encoder else table
        rows = (apart + reach).clamp(0, 2 * reach - 1)
        return Distances(table.index_select(0, rows), None) if running else Distances(table, rows)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embeddings.word_embeddings

    def save_pretrained(self, folder: Path, state_dict: dict[str, Tensor]) -> None:
        """As `AutoModel` reads it."""
        self.config.save_pretrained(folder)
        save_file(state_dict, folder / "model.safetensors", {"format": "pt"})


def _is_deberta(config: Any) -> bool:
    return bool(config.model_type == "deberta-v2")


def _table(rows: int, width: int) -> nn.Embedding | None:
    return nn.Embedding(rows, width) if rows else None
