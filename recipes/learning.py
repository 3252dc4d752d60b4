"""Trains a network on millions of softly labelled pairs, and scores as many, on one GPU.

`train` is made for a few thousand groups with hard labels. At this size the rows are made once,
by all the cores, and wait on the device.
"""

import logging
import multiprocessing
import random
import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from phrasematch.data.contexts import read_titles
from phrasematch.data.groups import group_pairs
from phrasematch.data.pairs import RELATIONS
from phrasematch.features.batches import NO_PAIR, Batch, Inputs, Row, Shape, arrays, pack
from phrasematch.features.layouts import Layout
from phrasematch.features.tokens import GroupTokenizer
from phrasematch.model.encoder import Route, run_block
from phrasematch.model.layers import levels
from phrasematch.model.network import Network, target_tokens
from phrasematch.runtime.cores import available_cores
from phrasematch.training.optimizers import linear

log = logging.getLogger(__name__)

RATINGS = sorted(RELATIONS)
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ROW_LENGTH, SLOTS = 128, 48
# No position of an isolated target lies beyond this, which keeps DeBERTa's table of them short.
ISOLATED_REACH = 48
PAIRS_FOR_A_WORKER, SCORING_ROWS = 10_000, 128
RATING_WEIGHT, TOKEN_WEIGHT = 0.3, 0.5


class Rows(NamedTuple):
    """Rows of tokens, on the device."""

    inputs: Inputs[Tensor]
    pairs: Tensor
    """For each row and slot, the pair's position in its table, or NO_PAIR."""

    @classmethod
    def joined(cls, parts: "list[Rows]") -> "Rows":
        fields = zip(*(part.inputs for part in parts), strict=True)
        pairs = torch.cat([part.pairs for part in parts])
        return cls(Inputs(*(torch.cat(field) for field in fields)), pairs)

    def batch(self, chosen: Tensor, reach: int) -> Batch[Tensor]:
        inputs = Inputs(*(field[chosen] for field in self.inputs))
        inputs = inputs._replace(neighbourhoods=inputs.neighbourhoods.float())
        return Batch(
            inputs, np.empty(0, np.int64), [], Shape(len(chosen), ROW_LENGTH, SLOTS, reach)
        )


class Labels(NamedTuple):
    """One of each for every pair of a table."""

    low: Tensor
    high: Tensor
    """The score lies between the two."""
    ratings: Tensor
    """Probabilities. Or, where they add up to more than 1, a 1 for each that the pair may have."""
    weights: Tensor

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Labels":
        columns = [table["low"], table["high"], table[RATINGS], table["weight"]]
        return cls(*(torch.tensor(np.asarray(part, np.float32), device=DEVICE) for part in columns))


class Pace(NamedTuple):
    rate: float
    head_rate: float
    layer_decay: float
    rows: int
    """In a batch."""
    epochs: int = 1


class _Work(NamedTuple):
    tokenizer: GroupTokenizer
    table: pd.DataFrame
    isolated: float
    seed: int | None


_work: _Work  # the workers inherit it, which is quicker than sending it to them


def make_rows(
    tokenizer: GroupTokenizer, table: pd.DataFrame, isolated: float, seed: int | None = None
) -> Rows:
    """`isolated` is the share of groups whose targets are shown alone. A seed shuffles them.

    A group's pairs must follow one another. The table's index gives their positions.
    """
    global _work
    _work = _Work(tokenizer, table, isolated, seed)
    anchors = table["anchor"].to_numpy()
    starts = np.flatnonzero(np.append(True, anchors[1:] != anchors[:-1]))
    _, firsts = np.unique(starts // PAIRS_FOR_A_WORKER, return_index=True)
    parts = list(map(slice, starts[firsts], [*starts[firsts][1:], len(table)]))
    with multiprocessing.get_context("fork").Pool(min(available_cores(), len(parts))) as pool:
        made = [
            [torch.from_numpy(array).to(DEVICE) for array in part]
            for part in pool.imap(_rows_of, parts)
        ]
    return Rows.joined([Rows(Inputs(*inputs), pairs) for *inputs, pairs in made])


def _rows_of(part: slice) -> list[NDArray[Any]]:
    tokenizer, whole_table, isolated, seed = _work
    table, rng = whole_table.iloc[part], random.Random(f"{seed} {part.start}")
    grouping = group_pairs(table, read_titles())
    groups = [
        group.in_isolation() if rng.random() < isolated else replace(group, isolated_share=0)
        for group in tokenizer(grouping.groups)
    ]
    layout = Layout("packed", ROW_LENGTH, SLOTS)
    if seed is None:
        sequences = layout.for_scoring(groups, orders=1)
    else:
        sequences = layout.for_training(groups, 0.03, rng)
    sequences.sort(key=lambda sequence: -sequence.length)
    rows: list[Row] = []
    for row in pack(sequences, ROW_LENGTH):
        rows += [row] if row.scored <= SLOTS else pack(row.sequences, 0)
    shape = Shape(len(rows), ROW_LENGTH, SLOTS, ROW_LENGTH)
    batch = arrays(rows, tokenizer.specials.padding, shape)
    positions = np.full(grouping.pair_count + 1, NO_PAIR)  # NO_PAIR, which is -1, finds the last
    positions[grouping.pair_of_row] = table.index
    inputs = batch.inputs._replace(neighbourhoods=batch.inputs.neighbourhoods > 0)
    return [*inputs, positions[batch.pairs]]


def compiled_route(network: Network) -> Route:
    run = torch.compile(run_block, dynamic=False) if DEVICE.type == "cuda" else run_block
    return Route([[block] for block in network.blocks], run=run)


def autocast() -> torch.autocast:
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type == "cuda")


def _reach(network: Network) -> int:
    return ISOLATED_REACH if network.parts.isolated == 1 else ROW_LENGTH


@torch.no_grad()
def judge(network: Network, rows: Rows, count: int) -> Tensor:
    """For each of `count` pairs its score, and then any probabilities of the RATINGS."""
    network.to(DEVICE).eval()
    results = torch.zeros(count + 1, 1 + len(network.rating_names), device=DEVICE)
    route, started = compiled_route(network), time.monotonic()
    # The last batch is filled with the first rows, so that all have one shape.
    order = torch.arange(-(-len(rows.pairs) // SCORING_ROWS) * SCORING_ROWS, device=DEVICE)
    with autocast():
        for chosen in (order % len(rows.pairs)).split(SCORING_ROWS):
            output = network(rows.batch(chosen, _reach(network)), route)
            values = [output.logits[-1, ..., None].sigmoid()]
            if network.ratings:
                values.append(network.ratings(output.features).float().softmax(dim=2))
            results[rows.pairs[chosen]] = torch.cat(values, dim=2)
    scored = results[:count].cpu()
    log.info("Scored %d pairs in %.0f s.", count, time.monotonic() - started)
    return scored


def rating_losses(logits: Tensor, wanted: Tensor) -> Tensor:
    """Of the ratings that a pair may have, the network is free to choose."""
    allowed = (logits.detach() + wanted.clamp(min=1e-30).log()).softmax(dim=-1)
    is_choice = wanted.sum(dim=-1, keepdim=True) > 1.5
    return -(torch.where(is_choice, allowed, wanted) * logits.log_softmax(dim=-1)).sum(dim=-1)


def learn(network: Network, rows: Rows, labels: Labels, pace: Pace) -> None:
    """Trains all that is not frozen. A network with no head for the RATINGS gets one."""
    width = network.backbone.config.hidden_size
    ratings = network.ratings or nn.Linear(3 * width, len(RATINGS))
    network.set_ratings(RATINGS, ratings)
    token_head = nn.Linear(width, 1).to(DEVICE)
    network.to(DEVICE).train()
    optimizer, route = _optimizer(network, token_head, pace), compiled_route(network)
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]

    def loss_of(chosen: Tensor) -> Tensor:
        batch, pairs = rows.batch(chosen, _reach(network)), rows.pairs[chosen]
        with autocast():
            output = network(batch, route)
        shares = labels.weights[pairs] * (pairs != NO_PAIR)
        scores = output.logits[-1].detach().sigmoid().clamp(labels.low[pairs], labels.high[pairs])
        bce = functional.binary_cross_entropy_with_logits
        losses = bce(output.logits, scores.expand_as(output.logits), reduction="none").mean(dim=0)
        losses += RATING_WEIGHT * rating_losses(ratings(output.features), labels.ratings[pairs])
        member = target_tokens(batch.inputs)
        token_logits = token_head(output.layers[-1].float())[..., 0]
        token_scores = (member * scores[..., None]).sum(dim=1)
        token_shares = (member * shares[..., None]).sum(dim=1)
        token_loss = bce(token_logits, token_scores, token_shares)
        return (shares * losses).sum() / (SLOTS / 2 * pace.rows) + TOKEN_WEIGHT * token_loss

    epochs = [torch.randperm(len(rows.pairs), device=DEVICE) for _ in range(pace.epochs)]
    batches, started = torch.cat(epochs).split(pace.rows)[:-1], time.monotonic()
    for step, chosen in enumerate(batches):
        loss = loss_of(chosen)
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * linear(step, len(batches), round(0.06 * len(batches)))
        optimizer.step()
        optimizer.zero_grad()
        if step % -(-len(batches) // 8) == 1:
            seconds = time.monotonic() - started
            log.info("Step %d of %d, loss %.4f, %.0f s.", step, len(batches), loss.item(), seconds)
    network.eval()


def _optimizer(network: Network, token_head: nn.Module, pace: Pace) -> torch.optim.AdamW:
    depths = levels(network.backbone, network.family)
    by_rate = {pace.head_rate: list(token_head.parameters())}
    for name, weight in network.trainable().items():
        depth = depths.get(name.removeprefix("backbone."))
        rate = pace.head_rate
        if depth is not None:
            rate = pace.rate * pace.layer_decay ** (network.depth - depth)
        by_rate.setdefault(rate, []).append(weight)
    groups = [{"params": weights, "peak": rate} for rate, weights in by_rate.items()]
    return torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-6, weight_decay=0.0, fused=True)


@torch.no_grad()
def head_inputs(network: Network, rows: Rows) -> tuple[Tensor, Tensor]:
    """What the heads read of each pair, and the pair's position."""
    network.to(DEVICE).eval()
    batches = torch.arange(len(rows.pairs), device=DEVICE).split(8)
    features = torch.cat([network(rows.batch(part, _reach(network))).features for part in batches])
    is_real = rows.pairs != NO_PAIR
    return features[is_real], rows.pairs[is_real]


def refit_ratings(
    head: nn.Linear, features: Tensor, pairs: Tensor, labels: Labels, stiffness: float
) -> None:
    """That changes no score. `stiffness` holds the head near what it was."""
    before, shares = head.weight.detach().clone(), labels.weights[pairs]
    optimizer = torch.optim.Adam(head.parameters(), 1e-3)
    for _ in range(150):
        optimizer.zero_grad()
        loss = (shares * rating_losses(head(features), labels.ratings[pairs])).mean()
        (loss + stiffness * (head.weight - before).square().sum()).backward()
        optimizer.step()
