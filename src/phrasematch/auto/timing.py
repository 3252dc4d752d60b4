"""How many steps this machine can run at once, and how long each should take."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean, median

import pandas as pd
import torch
from transformers import BertConfig

from phrasematch.auto.planning import Member, Step
from phrasematch.features.wording import Phrase, overlap
from phrasematch.model.encoder import Layer
from phrasematch.runtime import hardware
from phrasematch.runtime.hardware import Hardware
from phrasematch.runtime.memory import free_memory
from phrasematch.store.runs import FULL
from phrasematch.training import workers

# The words in the targets of four of the competition's five folds.
FOLD_WORDS = 63_400
# These are in times of `python_probe`: to start a worker, to read and group a fold's rows, and to
# stack as many held-out rows.
START, READING, STACKING = 900, 1000, 6500
# A larger share of the cores makes one fold little faster.
CORES_PER_WORKER, GIGABYTES_PER_WORKER = 4, 4
PROBE_TOKENS, PROBE_ROW, PROBE_SECONDS = 512, 128, 0.6


@dataclass(frozen=True)
class Machine:
    hardware: Hardware
    threads: int
    """Of each worker, as `gigabytes` is."""
    gigabytes: float
    environments: list[dict[str, str]]

    def __str__(self) -> str:
        return f"{len(self.environments)} worker(s) on {self.hardware}"

    @classmethod
    def choices(cls, whole: Hardware) -> list["Machine"]:
        """Several workers get the most done. One that has all the cores ends a step soonest."""
        cores, gpus = torch.get_num_threads(), workers.gpus(whole)

        def shared(count: int, gigabytes: float) -> Machine:
            threads = max(cores // count, 1)
            environments = [workers.environment(place, gpus, threads) for place in range(count)]
            return cls(whole, threads, gigabytes, environments)

        if whole.device.type != "cpu":
            return [shared(max(len(gpus), 1), hardware.gpu_gigabytes(whole.device))]
        free = free_memory() / 2**30
        wanted = max(cores // CORES_PER_WORKER, 2)
        count = min(wanted, cores, int(free // GIGABYTES_PER_WORKER))
        alone = shared(1, free)
        return [shared(count, free / count), alone] if count > 1 else [alone]


@dataclass(frozen=True)
class WordCounts:
    """In the targets."""

    training: float
    fold: float
    """Held out."""
    extra: float
    test: float


@dataclass
class Estimates:
    """Seconds, from short probes at first, and corrected by each step that ends."""

    machine: Machine
    words: WordCounts
    paces: dict[Member, float] = field(default_factory=dict)

    def step(self, step: Step) -> float:
        return self._probed(step) * self.paces.get(step.member, self.pace)

    @property
    def pace(self) -> float:
        """That of all work so far against its probes. The longest steps show it best."""
        if not self.paces:
            return 1.0
        return fmean(self.paces.values(), [member.probes + 1 for member in self.paces])

    def stacking(self, folds: int) -> float:
        """In a worker of its own."""
        return python_probe() * (START + STACKING * folds * self.words.fold / FOLD_WORDS)

    def observe(self, step: Step, seconds: float, stacked: bool) -> None:
        """`stacked` says that its worker also made the first stack."""
        stacking = self.stacking(1) - self.stacking(0) if stacked else 0.0
        self.paces[step.member] = seconds / (self._probed(step) + stacking)

    def _probed(self, step: Step) -> float:
        member, machine, words = step.member, self.machine, self.words
        config = member.config
        is_network = config.member == "network"
        read_words = words.training - (0 if step.fold == FULL else words.fold)
        if is_network:
            # Scoring is a third of an epoch's arithmetic, but is always in float32.
            scorings_in_epoch = 3 if machine.hardware.precision == "fp32" else 1
            read_words += words.extra + words.test / (config.epochs * scorings_in_epoch)
        else:
            read_words += words.test
        fold_seconds = READING * python_probe()
        if member.width:
            probe_seconds = probe(member.width, is_network, machine.hardware, machine.threads)
            fold_seconds += member.probes * probe_seconds
        return START * python_probe() + fold_seconds * read_words / FOLD_WORDS


def count_words(pairs: pd.DataFrame | None) -> int:
    return 0 if pairs is None else sum(len(text.split()) for text in pairs["target"].tolist())


@cache
def python_probe() -> float:
    def compare_phrases() -> None:
        for _ in range(500):
            overlap(Phrase.of("check valve"), Phrase.of("one way valve seat"))

    return _seconds(compare_phrases, PROBE_SECONDS / 3)


@cache
def probe(width: int, trains: bool, machine: Hardware, threads: int) -> float:
    """A layer's training step, or its forward pass in float32. It is random: no download."""
    config = BertConfig(hidden_size=width, intermediate_size=4 * width)
    config.update({"num_attention_heads": width // 64, "attention_probs_dropout_prob": 0.0})
    layer = Layer(config).to(machine.device)
    optimizer = torch.optim.AdamW(layer.parameters(), 0.0, fused=machine.fuses_optimizer)
    shape = PROBE_TOKENS // PROBE_ROW, PROBE_ROW
    states = torch.randn(*shape, width, device=machine.device, requires_grad=trains)
    bias = torch.zeros(
        shape[0], 1, PROBE_ROW, PROBE_ROW, device=machine.device, requires_grad=trains
    )

    def train() -> None:
        with machine.autocast():
            loss = layer(states, bias, None).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()

    @torch.no_grad()
    def embed() -> None:
        layer.eval()(states, bias, None).sum().item()

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.set_grad_enabled(trains):
            return _seconds(train if trains else embed, PROBE_SECONDS)
    finally:
        torch.set_num_threads(before)


def _seconds(work: Callable[[], None], budget: float) -> float:
    work()  # libraries set themselves up on first use
    times: list[float] = []
    while sum(times) < budget or len(times) < 3:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times)
