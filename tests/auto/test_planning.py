import json
import runpy
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from phrasematch import PhraseMatchError
from phrasematch.auto.planning import PORTFOLIO, Budget, Member, Step, plan, portfolio
from phrasematch.auto.run import parse_seconds
from phrasematch.config import validated

STEPS = portfolio(range(5))


@pytest.mark.parametrize(
    ("limit", "seconds"),
    [
        ("8h", 28800),
        ("1h30m", 5400),
        ("15 Minutes", 900),
        ("90", 90),
        ("90s", 90),
        (1.5, 1.5),
        (timedelta(hours=1), 3600),
    ],
)
def test_a_limit_is_read_as_people_write_it(limit, seconds):
    assert parse_seconds(limit) == seconds


@pytest.mark.parametrize("limit", ["", "soon", "1h30", "5ms", "-3m", "0", None, float("nan")])
def test_any_other_limit_is_refused(limit):
    with pytest.raises(PhraseMatchError, match="Write it as"):
        parse_seconds(limit)


@pytest.mark.parametrize("folds", [[0, 1], [1, 2, 3, 4, 5], list(range(10))])
def test_each_member_begins_with_the_first_fold_and_takes_each_once(folds):
    steps = portfolio(folds)
    assert len(set(steps)) == len(steps) and {step.fold for step in steps} == {*folds, "full"}
    for member in {step.member for step in steps}:
        member.config.check()
        assert next(step.fold for step in steps if step.member == member) == folds[0]


@given(st.lists(st.floats(0, 500), min_size=1, max_size=4), st.floats(0, 50_000), st.floats(0, 30))
def test_a_plan_keeps_to_the_time_and_the_disk(busy, seconds, gigabytes):
    def cost(step):
        return 10 + step.member.probes / 10

    queues = plan(STEPS, [], Budget(cost, busy, seconds, gigabytes))
    chosen = [step for queue in queues for step in queue]
    assert len(set(chosen)) == len(chosen)
    assert sum(step.member.disk for step in chosen) <= gigabytes + 1e-9
    for taken, queue in zip(busy, queues, strict=True):
        assert not queue or taken + sum(map(cost, queue)) <= seconds + 1e-6
        for position, step in enumerate(queue):
            assert Step(step.member, 0) not in queue[position + 1 :]
    assert all(Step(step.member, 0) in chosen for step in chosen)


def test_a_long_step_gets_a_worker_of_its_own_and_one_too_long_makes_way():
    costs = {"a": 2, "b": 3, "long": 10, "too long": 11, "c": 4}
    steps = [Step(Member(name, {}, 0, 0, 0, 0), 0) for name in costs]
    queues = plan(steps, [], Budget(lambda step: costs[step.member.name], [0, 0], 10, 1))
    assert [[step.member.name for step in queue] for queue in queues] == [["long"], ["a", "b", "c"]]


@pytest.mark.parametrize(
    ("seconds", "expected"), [(12, "quick good"), (24, "quick weak good"), (102, "quick best")]
)
def test_small_steps_do_not_crowd_out_the_strongest_member_that_fits(seconds, expected):
    offered = {"quick": (1, 0.6), "weak": (13, 0.7), "good": (10, 0.8), "best": (100, 0.9)}
    steps = [
        Step(Member(name, {}, 0, cost, 0, 0, score), 0) for name, (cost, score) in offered.items()
    ]
    [queue] = plan(steps, [], Budget(lambda step: step.member.probes, [0], seconds, 1))
    assert sorted(step.member.name for step in queue) == sorted(expected.split())
    assert queue[0] == steps[0]


@given(st.floats(1, 60), st.floats(0.0001, 0.1), st.floats(0, 5000))
def test_the_cheapest_member_always_goes_first(start, probe, seconds):
    """On few rows a worker's start is most of every step, and a DeBERTa costs little more."""
    budget = Budget(lambda step: start + probe * step.member.probes, [0], seconds, 100)
    [queue] = plan(STEPS, [], budget)
    assert [str(step) for step in queue[:1]] == ["lexical, fold 0"] * (start <= seconds)


def test_the_portfolio_is_that_of_the_committed_runs(monkeypatch):
    """Its order also needs the labels, which are not in the repository."""
    benchmarks = Path(__file__).parents[2] / "benchmarks"
    monkeypatch.setattr(sys, "path", [str(benchmarks), *sys.path])
    script, shipped = runpy.run_path(benchmarks / "portfolio.py"), json.loads(PORTFOLIO.read_text())
    for name in script["MEMBERS"]:
        member, about = Member(name, **shipped["members"][name]), script["about"](name)
        assert (member.config, member.probes) == (validated(about["settings"]), about["probes"])
