"""Profile training steps on a CPU, against the machine's own matrix-multiply rate."""

import argparse
import statistics
import time
from pathlib import Path

import torch

from phrasematch import hardware, read_pairs
from phrasematch.data.contexts import read_titles
from phrasematch.data.groups import group_pairs
from phrasematch.model.network import collate
from phrasematch.model.scorer import Scorer
from phrasematch.training.defaults import resolve
from phrasematch.training.learner import Learner
from phrasematch.training.plan import Plan

ROUNDS = 5


def matmul_rate(size=2048, repeats=4):
    a, b, product = torch.randn(3, size, size)
    torch.mm(a, b, out=product)
    start = time.perf_counter()
    for _ in range(repeats):
        torch.mm(a, b, out=product)
    return repeats * 2 * size**3 / (time.perf_counter() - start)


def useful_flops(steps, network):
    """Forward and backward products of the encoder, for real tokens only: padding is waste."""
    weights = sum(p.numel() for layer in network.layers for p in layer.parameters() if p.ndim > 1)
    attention = 2 * len(network.layers) * network.backbone.config.hidden_size
    lengths = [sequence.length for step in steps for batch in step for sequence in batch]
    return sum(6 * length * (weights + attention * length) for length in lengths)


def compare_compiled(network, run, steps):
    plain, start = network.grid, time.perf_counter()
    network.grid = compiled = torch.compile(plain, dynamic=True)
    run(steps)  # every shape is met before the timing
    print(f"the first {len(steps)} compiled steps: {time.perf_counter() - start:.0f} seconds")
    ratios = []
    for turn in range(ROUNDS):
        rates = []
        for grid in (compiled, plain):
            network.grid = grid
            rates.append(run(steps[turn::ROUNDS]))
        ratios.append(rates[0] / rates[1])
    print(f"compiled steps then run {statistics.median(ratios):.2f} times as fast")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds train.csv")
    parser.add_argument("--config", default="minilm-l6")
    parser.add_argument("--steps", type=int, default=10, help=f"in each of {ROUNDS} rounds")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    args = parser.parse_args()

    config, _ = resolve(args.config, {})
    machine = hardware.set_up("cpu", "fp32", args.threads)
    pairs = read_pairs(args.data / "train.csv", labelled=True)
    grouping, scorer = group_pairs(pairs, read_titles()), Scorer.pretrained(config)
    labels = torch.tensor(grouping.labels(pairs["score"]))
    epoch = Plan(scorer.tokeniser(grouping.groups), scorer.layout, config, "full").epoch(0)
    learner = Learner(scorer.network, config, machine)

    def run(steps):
        start = time.perf_counter()
        for step in steps:
            batches = [collate(s, scorer.tokeniser.specials.padding, machine.device) for s in step]
            learner.step([(batch, labels[batch.pairs]) for batch in batches], 0, len(epoch))
        return useful_flops(steps, scorer.network) / (time.perf_counter() - start)

    run(epoch[-3:])
    # In turns, so that a change in the machine's speed touches both alike.
    rounds = [(matmul_rate(), run(epoch[n::ROUNDS][: args.steps])) for n in range(ROUNDS)]
    with torch.profiler.profile() as profile:
        run(epoch[: args.steps])

    operations = sorted(profile.key_averages(), key=lambda op: -op.self_cpu_time_total)
    total = sum(op.self_cpu_time_total for op in operations)
    for op in operations[:14]:
        print(f"{op.self_cpu_time_total / total:6.1%}  {op.key}")
    batches = [batch for step in epoch for batch in step]
    real = sum(sequence.length for batch in batches for sequence in batch)
    padded = sum(batch[0].length * len(batch) for batch in batches)
    print(
        f"{machine}; all rows: {len(epoch)} steps, {real:,} tokens, {1 - real / padded:.1%} padding"
    )
    peak, achieved = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    print(f"matrix multiply {peak / 1e9:.0f} GFLOP/s; training {achieved / 1e9:.0f} GFLOP/s")
    if args.compile:
        compare_compiled(scorer.network, run, epoch[: args.steps * ROUNDS])
    print(f"share of the rate: {statistics.median(step / mm for mm, step in rounds):.0%}")


if __name__ == "__main__":
    main()
