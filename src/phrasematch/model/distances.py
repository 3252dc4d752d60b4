"""Spares DeBERTa the distances that do not occur in a sequence.

Each of its layers projects all 512 relative positions and scores every token against them, though
a sequence of 80 tokens has 159. The result is the same without the rest.
"""

from functools import partial
from typing import Any

import torch


def trim_distances(attention: Any) -> None:
    """For the self-attention module of a DeBERTa v2 or v3 layer."""
    both_ways = sorted(attention.pos_att_type) == ["c2p", "p2c"]
    if attention.relative_attention and attention.share_att_key and both_ways:
        attention.disentangled_attention_bias = partial(_position_scores, attention)


def _position_scores(
    attention: Any,
    queries: torch.Tensor,
    keys: torch.Tensor,
    distances: torch.Tensor,
    table: torch.Tensor,
    terms: int,
) -> torch.Tensor:
    """`queries` and `keys` are (sequences * heads, length, width), as transformers passes them."""
    heads, middle, (_, length, width) = (
        attention.num_attention_heads,
        attention.pos_ebd_size,
        keys.shape,
    )
    # An export keeps the whole table, whose projections are then constants.
    reach = middle if torch.compiler.is_exporting() else min(length, middle)
    table = table[middle - reach : middle + reach]
    distances = distances.reshape(length, length)

    def scores(states: torch.Tensor, projection: Any, distances: torch.Tensor) -> torch.Tensor:
        positions = (
            projection(table).view(-1, heads, width).permute(1, 2, 0) / (width * terms) ** 0.5
        )
        # Heads first, so that all sequences share one product with the positions.
        by_head = states.view(-1, heads, length, width).transpose(0, 1).reshape(heads, -1, width)
        every: torch.Tensor = (by_head @ positions).view(heads, -1, length, 2 * reach)
        places = (distances + reach).clamp(0, 2 * reach - 1)
        return every.gather(3, places.expand(*every.shape[:3], length)).transpose(0, 1)

    to_keys = scores(queries, attention.key_proj, distances)
    to_queries = scores(keys, attention.query_proj, -distances)
    return (to_keys + to_queries.transpose(2, 3)).reshape(-1, length, length)
