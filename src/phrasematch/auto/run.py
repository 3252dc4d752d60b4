"""`auto`: from the data to the best stack and submission that the time allows."""

import logging
import math
import re
import time
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from phrasematch.data.reading import Reading
from phrasematch.data.tables import TableLike
from phrasematch.errors import PhraseMatchError, quoted
from phrasematch.runtime.console import console, duration

if TYPE_CHECKING:
    from phrasematch.auto.schedule import Schedule
    from phrasematch.training.extra import ExtraSources

log = logging.getLogger(__name__)

SETTINGS = ("folds", "device", "precision", "threads")
UNITS = {"": 1, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
UNITS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}


@console()
def auto(
    time_limit: str | float | timedelta,
    *,
    name: str | None = None,
    input: TableLike | None = None,
    test: TableLike | None = None,
    folds_file: TableLike | None = None,
    cpc_titles: TableLike | None = None,
    extra: "ExtraSources" = (),
    teacher: str | Path | None = None,
    plan: bool = False,
    on: str = "here",
    owner: str | None = None,
    **settings: Any,
) -> str:
    """Train and stack what fits into the time, as `phrasematch auto` does.

    `time_limit` is seconds, or a text such as "8h". `settings` are folds, device, precision,
    threads, and how the tables are read. Returns the stack's name.
    """
    started, seconds = time.monotonic(), parse_seconds(time_limit)
    for setting in settings.keys() - {*SETTINGS, *Reading.model_fields}:
        raise PhraseMatchError(
            f"auto chooses its own settings, and takes no {setting}. Use `train`."
        )
    data = {"input": input, "folds_file": folds_file, "cpc_titles": cpc_titles}
    if on not in ("here", "kaggle") or (on == "kaggle") != (owner is not None):
        raise PhraseMatchError("to train on Kaggle, give both --on kaggle and --owner USER.")
    if owner is not None:
        files = [*data.values(), test, teacher]
        if plan or settings or any(f is not None for f in files) or not _is_empty(extra):
            raise PhraseMatchError(
                "--on kaggle trains on the competition's own data, and takes only --time-limit, "
                "--owner and --name. For more, run auto in a Kaggle notebook."
            )
        from phrasematch.kaggle.training import train_on_kaggle

        train_on_kaggle(name or "auto", owner, seconds)
        return name or "auto"

    # Imported only now, since that takes seconds of the limit.
    from phrasematch.auto.request import prepare
    from phrasematch.auto.schedule import conclusion

    more = {"extra": extra, "teacher": teacher}
    schedule = prepare(name, data, more, test, settings, started + seconds)
    stack, queues = schedule.stack, schedule.plan()
    if not (any(queues) or schedule.members()):
        raise _too_short(schedule, seconds)
    if plan:
        _print_plan(schedule, time.monotonic() - started)
        return stack.name
    try:
        with FileLock(stack.locks() / "auto", timeout=0):
            schedule.follow()
    except Timeout:
        raise PhraseMatchError(f"another auto is working on {stack.name}. Wait for it.") from None
    if not (stack.folder / stack.RECORD).exists():
        raise PhraseMatchError(
            "no member was finished and stacked in time. Mend what the warnings name, or give a "
            "longer --time-limit, which goes on from here."
        )
    log.info("%s", conclusion(stack))
    made = [Path("models", stack.name), *schedule.tasks.submissions, *schedule.reports]
    log.info("Saved: %s", ", ".join(path.as_posix() for path in made if path.exists()))
    return stack.name


def parse_seconds(limit: object) -> float:
    if isinstance(limit, timedelta):
        limit = limit.total_seconds()
    text, part = str(limit).lower().replace(" ", ""), r"(\d+(?:\.\d+)?)([a-z]*)"
    parts = re.findall(part, text) if re.fullmatch(f"(?:{part}){{1,3}}", text) else []
    # `1h30` may mean minutes, so only a lone number is seconds.
    units = [UNITS.get(unit.removesuffix("s") if len(unit) > 2 else unit) for _, unit in parts]
    if len(parts) > 1 and not parts[-1][1]:
        units = [None] * len(parts)
    seconds = sum(float(n) * (unit or math.nan) for (n, _), unit in zip(parts, units, strict=True))
    if not seconds > 0:
        raise PhraseMatchError(
            f"cannot read the time limit {quoted(str(limit))}. Write it as 90s, 15m, 8h or 1h30m."
        )
    return seconds


def _is_empty(extra: object) -> bool:
    return isinstance(extra, list | tuple) and not extra


def _too_short(schedule: "Schedule", seconds: float) -> PhraseMatchError:
    steps = [step for step in schedule.steps if step.member not in schedule.passed_over]
    needed = min(map(schedule.estimates.step, steps), default=0.0) + schedule.reserve()
    if not steps or 1.1 * needed < schedule.left():
        return PhraseMatchError("no model fits this machine's free memory and disk. Free some.")
    # With room for the next timing to differ.
    shortest = 1.3 * (seconds - schedule.left() + needed)
    return PhraseMatchError(
        f"{duration(seconds)} is too short for any model on this machine. Give --time-limit "
        f"{math.ceil(shortest / 5) * 5}s or more."
    )


def _print_plan(schedule: "Schedule", spent: float) -> None:
    lines, total = [], 0.0
    for number, queue in enumerate(schedule.plan(), 1):
        start = 0.0
        for step in queue:
            seconds = schedule.estimates.step(step)
            lines.append(
                (start, f"{number:>6}  {duration(start):>7}  {duration(seconds):>7}  {step}")
            )
            total = max(total, start := start + seconds)
    log.info("Worker    Start    Takes  Step")
    for _, line in sorted(lines):
        log.info("%s", line)
    if done := schedule.done():
        log.info("%d step(s) are finished already.", len(done))
    total += spent + schedule.reserve()
    log.info("In all, with stacking and predicting: %s. Nothing was trained.", duration(total))
