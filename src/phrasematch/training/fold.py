"""One fold, from the table's rows to a saved model and its out-of-fold file.

`NetworkFold.train` is the whole way: it makes a `Split` of the rows, `fit` gives their batches to
the `Trainer` as a `FineTuning`, and the model is saved.
"""

import logging
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save
from torch import nn

from phrasematch import parts
from phrasematch.config import Config
from phrasematch.data.groups import group_pairs
from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError
from phrasematch.features.batches import NO_PAIR, Batch, Row, Shape, by_token_budget, pack
from phrasematch.features.layouts import Sequence
from phrasematch.features.tokens import GroupTokenizer, TokenizedGroup
from phrasematch.metrics import Floats, is_collapsed, pearson
from phrasematch.model.backbones import load_pretrained
from phrasematch.model.embedder import Embedder
from phrasematch.model.encoder import Block, Route, run_block
from phrasematch.model.forest import Forest, ForestScorer, PairEvidence
from phrasematch.model.hub import untrained_backbone
from phrasematch.model.layers import levels
from phrasematch.model.network import collate, to_device
from phrasematch.model.scorer import Scorer, means
from phrasematch.model.storage import (
    ChangedModelError,
    check_reloads,
    load_model,
    round_to_half,
    save_forest,
    save_scorer,
)
from phrasematch.runtime import atomic
from phrasematch.runtime.distributed import SINGLE_PROCESS, World
from phrasematch.runtime.faults import memory_advice
from phrasematch.runtime.hardware import Hardware
from phrasematch.store.runs import FULL, OOF_COLUMNS, Fold, FoldResult, Run
from phrasematch.training.compiling import CompiledBlock, can_compile
from phrasematch.training.job import Job
from phrasematch.training.losses import UNRATED, Loss, Ratings, auxiliary_tasks
from phrasematch.training.teacher import Teacher
from phrasematch.training.techniques import fgm
from phrasematch.training.trainer import (
    Callback,
    Files,
    Objective,
    Trainer,
    in_chunks,
    seed_for,
    trackers,
)
from phrasematch.training.transfer import check_transfer, transferring, untrained

log = logging.getLogger(__name__)

# Enough groups to tell whether a model gives every pair the same score.
COLLAPSE_GROUPS = 100
COLLAPSE_ROWS = 20
COLUMNS = ["anchor", "target", "context"]
MEMORY_ADVICE = "Add --gradient-checkpointing, or halve --batch-tokens and double --accumulation."


def with_predictions(rows: pd.DataFrame, scores: NDArray[np.float64]) -> pd.DataFrame:
    """Rounded as the out-of-fold file will hold them."""
    return rows.assign(prediction=scores.round(7))


class HeldOut:
    def __init__(
        self, rows: pd.DataFrame, titles: Mapping[str, str], tokenizer: GroupTokenizer
    ) -> None:
        self.rows, self.grouping = rows, group_pairs(rows, titles)
        self.tokenized = tokenizer(self.grouping.groups)

    def quick_pearson(
        self, scorer: Scorer, hardware: Hardware, world: World = SINGLE_PROCESS
    ) -> float | None:
        """With one order, to follow the training."""
        return pearson(self.rows["score"], self.scores(scorer, hardware, 1, world))

    def predicted(
        self, scorer: Scorer, hardware: Hardware, orders: int, world: World = SINGLE_PROCESS
    ) -> pd.DataFrame:
        """In float32, as `predict` scores."""
        scores = self.scores(scorer, Hardware(hardware.device), orders, world)
        return with_predictions(self.rows, scores)

    def scores(
        self, scorer: Scorer, hardware: Hardware, orders: int, world: World
    ) -> NDArray[np.float64]:
        totals = world.sum(scorer.totals(self.tokenized, hardware, orders, part=world.part))
        return means(totals, hardware)[self.grouping.pair_of_row]


@dataclass(frozen=True)
class Split:
    """One fold's training rows and held-out rows, tokenized once."""

    fold: Fold
    rows: int
    groups: list[TokenizedGroup]
    labels: torch.Tensor
    weights: torch.Tensor
    """Of each pair in the loss. Their mean is 1."""
    ratings: torch.Tensor
    """The number of each pair's class, or UNRATED."""
    rating_names: list[str]
    held_out: HeldOut | None

    @classmethod
    def of(
        cls, pairs: pd.DataFrame, titles: Mapping[str, str], fold: Fold, tokenizer: GroupTokenizer
    ) -> "Split":
        rows = pairs if fold == FULL else pairs[pairs["fold"] != fold]
        grouping = group_pairs(rows, titles)
        ratings, names = torch.full([grouping.pair_count], UNRATED), []
        if "rating" in rows:
            classes, uniques = pd.factorize(rows["rating"].replace("", None), sort=True)
            names = list(uniques)
            # Of a repeated pair's classes, one that does not depend on the order of the rows.
            ratings = torch.tensor(pd.Series(classes).groupby(grouping.pair_of_row).max().tolist())
        weights = torch.ones(grouping.pair_count)
        if "weight" in rows:
            weights = torch.tensor(grouping.labels(rows["weight"]))
        return cls(
            fold,
            len(rows),
            tokenizer(grouping.groups),
            torch.tensor(grouping.labels(rows["score"])),
            weights / weights.mean().clamp(min=1e-30),
            ratings,
            names,
            None if fold == FULL else HeldOut(pairs[pairs["fold"] == fold], titles, tokenizer),
        )


@dataclass(frozen=True)
class TeacherHooks:
    """What a teacher adds to a student's training, beside its labels."""

    tasks: Mapping[str, nn.Module] = field(default_factory=dict)
    """As `auxiliary_tasks` gives them."""
    replaced: Callable[[float], Mapping[int, list[Block]]] | None = None
    """From the progress to the blocks that stand in for some of the student's layers."""
    shares_rows: bool = True
    """False if the teacher reads the student's batches, and needs each sequence in its own row."""


NO_TEACHER = TeacherHooks()


class LabelledBatch(NamedTuple):
    batch: Batch[torch.Tensor]
    pairs: torch.Tensor
    shares: torch.Tensor
    """Each slot's weight in the loss."""
    perturbation: torch.Tensor | None
    """FGM's change to the embeddings. In the clean pass it is zero, and gathers their gradient."""


class FineTuning(Objective[Row, LabelledBatch]):
    """Which rows each batch holds, and their loss."""

    def __init__(
        self,
        scorer: Scorer,
        split: Split,
        config: Config,
        hardware: Hardware,
        world: World = SINGLE_PROCESS,
        teacher: TeacherHooks = NO_TEACHER,
    ) -> None:
        self.scorer, self.fold, self.config, self.world = scorer, split.fold, config, world
        self.device, self.teacher = hardware.device, teacher
        numbers = [number for number, group in enumerate(split.groups) for _ in group.targets]
        self.group_of_pair = torch.tensor([*numbers, NO_PAIR], device=self.device)  # -1 is the last
        self.network = network = scorer.network.to(self.device)
        labels = split.labels + config.label_smoothing * (0.5 - split.labels)
        self.labels, self.shares = labels.to(self.device), split.weights.numpy()
        tasks = auxiliary_tasks(scorer, labels, split.weights, split.ratings, config)
        self.tasks = nn.ModuleDict({**teacher.tasks, **tasks})
        self.pair_loss = Loss(config.loss, self.device)
        of_loss = self.pair_loss.named_parameters("loss")
        self.weights = {
            **network.trainable(),
            **dict(self.tasks.to(self.device).named_parameters()),
            **{name: weight for name, weight in of_loss if weight.requires_grad},
        }
        world.align([*network.parameters(), *self.tasks.parameters(), *self.pair_loss.parameters()])
        depths = levels(network.backbone, network.family)
        self.levels = {f"backbone.{name}": level for name, level in depths.items()}
        self.blocks = network.blocks

        self.shape: Shape | None = None
        rngs = [random.Random(self.seed("epoch", epoch)) for epoch in range(config.epochs)]
        epochs = []
        for rng in rngs:
            epochs.append(scorer.layout.for_training(split.groups, config.small_groups, rng))
            rng.shuffle(epochs[-1])
        if config.row_length and network.shares_rows and teacher.shares_rows:
            self.epochs = self._in_one_shape(epochs, rngs)
        else:
            self.epochs = [
                by_token_budget(pack(sequences, 0), config.batch_tokens) for sequences in epochs
            ]
            for batches, rng in zip(self.epochs, rngs, strict=True):
                rng.shuffle(batches)

        self.run: Callable[..., torch.Tensor] = run_block
        if config.compile and can_compile(self.shape):
            self.run = CompiledBlock()
        varies = config.layer_drop or config.unfreeze or config.gradient_checkpointing or config.fgm
        # A user's code may wait for the device or branch, which a CUDA graph cannot replay.
        has_own_code = any(map(parts.is_own, (config.head, config.pooling, config.loss)))
        alone = teacher is NO_TEACHER and not has_own_code and world.size == 1
        self.static = bool(config.compile and self.shape and alone and not varies)

    def _in_one_shape(
        self, epochs: list[list[Sequence]], rngs: list[random.Random]
    ) -> list[list[list[Row]]]:
        tokens = self.config.batch_tokens
        length = min(self.config.row_length, tokens)
        longest = max(sequence.length for sequences in epochs for sequence in sequences)
        if longest > length:  # fewer rows, which still fill the batch
            length = max(longest, tokens // max(tokens // longest, 1))
        count = max(tokens // length, 1)
        packed = [pack(sequences, length) for sequences in epochs]
        for rows, rng in zip(packed, rngs, strict=True):
            rng.shuffle(rows)  # the last ones are the emptiest
        every = Shape.holding([row for rows in packed for row in rows])
        self.shape = every._replace(rows=count, length=length)
        self.pairs_per_token = self.size(packed[0]) / sum(row.length for row in packed[0])
        return [in_chunks(rows, count) for rows in packed]

    def seed(self, *purpose: object) -> int:
        return seed_for(self.config, self.fold, *purpose)

    def peak_rate(self, name: str) -> float:
        """It falls from the top layer to the embeddings."""
        config, level = self.config, self.levels.get(name)
        if level is None:
            return config.head_learning_rate
        rate = config.head_learning_rate if ".lora_" in name else config.learning_rate
        return rate * config.layer_decay ** (len(self.blocks) - level)

    def begin_step(self, progress: float) -> None:
        if not self.network.training:
            self.network.train()
        if self.config.unfreeze:  # ULMFiT's: the layers join at even intervals, the top one first
            top = len(self.blocks)
            for name in self.weights.keys() & self.levels.keys():
                start = self.config.unfreeze * (top - self.levels[name]) / top
                self.weights[name].requires_grad_(progress >= start)
        replaced = self.teacher.replaced(progress) if self.teacher.replaced else {}
        blocks = [replaced.get(place, [block]) for place, block in enumerate(self.blocks)]
        if probability := self.config.layer_drop:
            # Drawn by the host, which so knows what to launch.
            draws = random.Random(torch.initial_seed())
            blocks = [kept if draws.random() >= probability else [] for kept in blocks]
        self.route = Route(blocks, self.config.gradient_checkpointing, self.run)

    def size(self, batch: list[Row]) -> int:
        return sum(row.scored for row in batch)

    def collate(self, batch: list[Row]) -> LabelledBatch:
        shape = self.shape
        if shape and self.config.accumulation % self.world.size:  # processes then split batches
            part = -(-shape.rows // self.world.size)
            shape = shape._replace(rows=part) if len(batch) <= part else shape
        tensors = collate(batch, self.scorer.tokenizer.specials.padding, self.device, shape)
        perturbation = None
        if self.config.fgm:
            size = *tensors.inputs.ids.shape, self.network.word_embeddings.embedding_dim
            perturbation = torch.zeros(size, device=self.device, requires_grad=True)
        shares = self.shares[tensors.pairs] * (tensors.pairs != NO_PAIR)
        # A sequence counts by its tokens, as it does in batches of like length. The few pairs that
        # come alone, and that teach `--independent`, would otherwise drown among the groups.
        for row_number, row in enumerate(batch if self.shape else []):
            shares[row_number, : row.scored] *= [
                self.pairs_per_token * sequence.length / sequence.scored
                for sequence in row.sequences
                for _ in range(sequence.scored)
            ]
        pairs = to_device(tensors.pairs, self.device)
        return LabelledBatch(tensors, pairs, to_device(shares, self.device), perturbation)

    def buffers(self) -> dict[str, torch.Tensor]:
        modules = {
            "head": self.network.head,
            "pooling": self.network.pooling,
            "loss": self.pair_loss,
        }
        return {
            name: buffer
            for prefix, module in modules.items()
            for name, buffer in module.named_buffers(prefix)
        }

    def tensors(self, batch: LabelledBatch) -> list[torch.Tensor]:
        return [*batch.batch.inputs, batch.pairs, batch.shares]

    def attacked(self, batch: LabelledBatch) -> LabelledBatch:
        assert batch.perturbation is not None and batch.perturbation.grad is not None
        return batch._replace(
            perturbation=fgm(batch.perturbation.grad, batch.batch.inputs.mask, self.config.fgm)
        )

    def loss(self, batch: LabelledBatch) -> torch.Tensor:
        output = self.network(batch.batch, self.route, batch.perturbation)
        pairs, labels = batch.pairs, self.labels[batch.pairs]
        groups = self.group_of_pair[pairs]
        with torch.autocast(self.device.type, enabled=False):
            passes = [
                self.pair_loss(logits, labels, batch.shares, groups) for logits in output.logits
            ]
        loss = torch.stack(passes).mean()
        task: Any
        for task in self.tasks.values():
            loss = loss + task.loss(batch.batch, pairs, output, self.route)
        return loss


class FoldState(NamedTuple):
    """What a user's callback gets as `state`."""

    model: nn.Module
    held_out: Callable[[], pd.DataFrame]
    """Predicts the held-out rows with the weights of this moment."""


def fit(
    scorer: Scorer,
    split: Split,
    config: Config,
    hardware: Hardware,
    label: str,
    *,
    world: World = SINGLE_PROCESS,
    teacher: TeacherHooks = NO_TEACHER,
    callbacks: Iterable[Callback] = (),
    callback_names: Iterable[str] = (),
    files: Files | None = None,
    watch: Callable[[float, Trainer], None] | None = None,
) -> tuple[FoldResult, pd.DataFrame | None]:
    """Train in memory, for `train` and `tune` alike. Also returns the held-out predictions."""
    held_out, latest = split.held_out, None

    def score_epoch() -> float | None:
        nonlocal latest
        assert held_out
        latest = held_out.scores(scorer, hardware, 1, world)
        return pearson(held_out.rows["score"], latest)

    # Or nothing would read an epoch's score.
    validate = score_epoch if held_out and (files or config.keep == "best") else None
    torch.manual_seed(seed_for(config, split.fold, "tutors"))  # of the auxiliary tasks' weights
    with memory_advice(MEMORY_ADVICE), transferring(scorer.network, config):
        objective = FineTuning(scorer, split, config, hardware, world, teacher)
        trainer = Trainer(objective, config, hardware, world, list(callbacks))
        trainer.state.callbacks = sorted(set(callback_names))
        epoch, seconds = trainer.fit(label, files, validate, watch), trainer.state.seconds
    if config.save_half:
        round_to_half(scorer)
    if config.rating_weight:
        scorer.network.set_ratings(split.rating_names, cast(Ratings, objective.tasks["ratings"]))

    # The last epoch's scores will do, unless something has moved the weights since.
    has_moved = bool(callbacks or config.lora_rank or config.save_half)
    is_alike = (epoch, config.orders, hardware.precision) == (config.epochs, 1, "fp32")
    oof = None
    if held_out and latest is not None and is_alike and not has_moved:
        oof = with_predictions(held_out.rows, latest)
    elif held_out:
        oof = held_out.predicted(scorer, hardware, config.orders, world)
    # Judged on training rows, since a held-out fold may be too small or too uniform to tell.
    collapsed = is_collapsed(scorer.score(split.groups[:COLLAPSE_GROUPS], hardware, orders=1))
    if oof is not None and len(oof) >= COLLAPSE_ROWS and not is_collapsed(oof["score"]):
        collapsed |= is_collapsed(oof["prediction"])  # a few stray training rows can hide it
    result = FoldResult(
        split.fold,
        None if oof is None else pearson(oof["score"], oof["prediction"]),
        epoch,
        picked_on_held_out=config.keep == "best" and oof is not None,
        collapsed=collapsed,
        seconds=seconds,
        callbacks=trainer.state.callbacks,
    )
    return result, oof


@dataclass(frozen=True)
class FoldTask(ABC):
    """One fold of a run, to be trained and saved."""

    run: Run
    job: Job
    fold: Fold
    hardware: Hardware
    world: World = SINGLE_PROCESS

    @abstractmethod
    def check(self) -> None:
        """Refuse what could not start, without the slow parts of starting."""

    @abstractmethod
    def train(self) -> FoldResult: ...

    @property
    def label(self) -> str:
        return "full model" if self.fold == FULL else f"fold {self.fold}"

    @property
    def folder(self) -> Path:
        return self.run.model(self.fold)

    def seed(self, purpose: str) -> int:
        return seed_for(self.job.config, self.fold, purpose)

    def rows(self) -> pd.DataFrame:
        return self.job.rows(self.fold, self.teacher_scores)

    def teacher_scores(self, teacher: Teacher, pairs: pd.DataFrame) -> Floats:
        """Kept on disk, so that resuming does not wait for the teacher again."""
        scores = self._teacher_scores(teacher, pairs).tolist() if self.world.is_main else None
        return np.array(self.world.broadcast(scores))

    def _teacher_scores(self, teacher: Teacher, pairs: pd.DataFrame) -> Floats:
        file = self.run.soft_labels(self.fold)
        key = digest(teacher.identity(self.fold), *map(tuple, pairs[COLUMNS].to_numpy()))
        try:
            return load(file.read_bytes())[key]
        except (FileNotFoundError, SafetensorError, KeyError):
            atomic.discard(self.run.checkpoint(self.fold))  # it learnt from other scores
        log.info("%s: the teacher scores %s pairs.", self.label, f"{len(pairs):,}")
        scores = teacher.scores(pairs, self.fold, self.hardware)
        atomic.write_bytes(file, save({key: scores}))
        return scores

    def complete(self, oof: pd.DataFrame | None = None) -> None:
        """Do what is left once the model is saved. After a kill, the saved model predicts again."""
        run, fold = self.run, self.fold
        if oof is None and fold != FULL and not run.oof(fold).exists():
            oof = self._predict(load_model(self.folder, Hardware(self.hardware.device)))
        if oof is not None:
            run.write_oof(fold, oof)
        atomic.discard(run.checkpoint(fold))
        atomic.discard(run.soft_labels(fold))

    def _predict(self, model: Scorer | ForestScorer) -> pd.DataFrame:
        job = self.job
        rows = job.pairs[job.pairs["fold"] == self.fold]
        grouping = group_pairs(rows, job.titles)
        return with_predictions(rows, model.predict(grouping, job.config.orders).scores)


class NetworkFold(FoldTask):
    def check(self) -> None:
        check_transfer(self.untrained().network, self.job.config)

    def train(self) -> FoldResult:
        run, job, world = self.run, self.job, self.world
        scorer = self.untrained()
        teacher = self.teacher_hooks(scorer)
        split = Split.of(self.rows(), job.titles, self.fold, scorer.tokenizer)
        has_own_parts = any(parts.is_own(getattr(job.config, name)) for name in parts.OF_MODEL)
        if (scorer.network.adapter or has_own_parts) and world.is_main:
            check_reloads(scorer, self.folder)
        log.info("%s: training on %s rows.", self.label, f"{split.rows:,}")
        of_user = [partial(self._call_back, scorer, split)] if job.callbacks else []
        with trackers(job.config, f"{run.name}-{self.folder.name}", world.is_main) as tracking:
            result, oof = fit(
                scorer,
                split,
                job.config,
                self.hardware,
                self.label,
                world=world,
                teacher=teacher,
                callbacks=[*of_user, *tracking],
                callback_names=map(parts.path_of, job.callbacks),
                files=Files(run.checkpoint(self.fold), run.metrics(self.fold)),
            )
        if world.is_main:
            self._save(scorer, run.tied(result, oof), bool(job.callbacks) or has_own_parts)
            self.complete(oof)
        return result

    def _save(self, scorer: Scorer, result: FoldResult, ran_own_code: bool) -> None:
        try:
            save_scorer(scorer, result, self.folder, self.job.config.save_half, verify=ran_own_code)
        except ChangedModelError:
            # A resume would go on from weights that were trained for another network.
            atomic.discard(self.run.checkpoint(self.fold))
            raise

    # A student differs in these two, and in its rows.
    def untrained(self) -> Scorer:
        return untrained(self.job.config, self.job.manifest, self.fold)

    def teacher_hooks(self, student: Scorer) -> TeacherHooks:
        return NO_TEACHER

    def _call_back(self, scorer: Scorer, split: Split, entry: dict[str, Any]) -> None:
        def held_out() -> pd.DataFrame:
            if split.held_out is None:
                raise PhraseMatchError("the full model holds out no rows. Train a fold.")
            rows = split.held_out.predicted(scorer, self.hardware, orders=1)
            return rows[list(OOF_COLUMNS)].reset_index(drop=True)

        state = FoldState(scorer.network, held_out)
        for callback in self.job.callbacks:
            callback({**entry, "fold": self.fold}, **parts.asked_for(callback, state=state))


class ForestFold(FoldTask):
    """Trees take too little time to need checkpoints."""

    def check(self) -> None:
        self._embedder()

    def train(self) -> FoldResult:
        job, embedder, started = self.job, self._embedder(), time.perf_counter()
        rows = self.rows()
        rows = rows[rows["fold"] != self.fold]
        grouping = group_pairs(rows, job.titles)
        evidence = PairEvidence(grouping, embedder, self.hardware)
        labels = grouping.labels(rows["score"]).astype(float)
        forest = Forest.fit(evidence, labels, job.config.small_groups, self.seed("trees") % 2**31)
        seconds = time.perf_counter() - started

        scorer = ForestScorer(forest, embedder, self.hardware)
        oof = None if self.fold == FULL else self._predict(scorer)
        result = FoldResult(
            self.fold,
            None if oof is None else pearson(oof["score"], oof["prediction"]),
            epoch=0,
            picked_on_held_out=False,
            collapsed=is_collapsed(forest.scores(evidence, independent=False)),
            seconds=seconds,
        )
        save_forest(scorer, self.run.tied(result, oof), self.folder)
        self.complete(oof)
        return result

    def _embedder(self) -> Embedder | None:
        if self.job.config.member == "lexical":
            return None
        name = self.job.config.backbone
        folder = untrained_backbone(name, self.job.manifest.revisions.get(name))
        return Embedder(*load_pretrained(folder))


def fold_task(
    run: Run, job: Job, fold: Fold, hardware: Hardware, world: World = SINGLE_PROCESS
) -> FoldTask:
    if job.config.member == "network":
        return NetworkFold(run, job, fold, hardware, world)
    if world.size > 1:
        raise PhraseMatchError("trees grow in one process. Start this without a launcher.")
    return ForestFold(run, job, fold, hardware)
