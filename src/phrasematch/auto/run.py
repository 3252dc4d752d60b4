"""`auto`: from the data to the best stack and submission that the time allows."""

import logging
import re
import time
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phrasematch.config import ConfigSource
from phrasematch.data.reading import TrainingReading
from phrasematch.data.tables import TableLike
from phrasematch.errors import PhraseMatchError, quoted
from phrasematch.runtime.console import console

if TYPE_CHECKING:
    from phrasematch.training.extra import ExtraSources

log = logging.getLogger(__name__)

SETTINGS = ("folds", "device", "precision", "threads")
UNITS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
UNITS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_NUMBER = r"\d+(?:\.\d+)?"


@console()
def auto(
    time_limit: str | float | timedelta,
    *,
    name: str | None = None,
    config: ConfigSource | None = None,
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

    `time_limit` is seconds, or a text such as "8h". `config` adds a member with your own settings.
    `settings` are folds, group, device, precision, threads, and how the tables are read. Returns
    the stack's name.
    """
    started, seconds = time.monotonic(), parse_seconds(time_limit)
    if unknown := sorted(settings.keys() - {*SETTINGS, *TrainingReading.model_fields}):
        raise PhraseMatchError(
            f"auto chooses its own settings, and takes no {unknown[0]}.",
            "Add a member with yours by --config, or use `train`.",
        )
    if on not in ("here", "kaggle") or (on == "kaggle") != (owner is not None):
        raise PhraseMatchError("to train on Kaggle, give both --on kaggle and --owner USER.")
    if owner is not None:
        files = (config, input, test, folds_file, cpc_titles, teacher)
        has_extra = not isinstance(extra, list | tuple) or len(extra) > 0
        if plan or settings or has_extra or any(file is not None for file in files):
            raise PhraseMatchError(
                "--on kaggle trains on the competition's own data, and takes only --time-limit, "
                "--owner and --name.",
                "For more, run auto in a Kaggle notebook.",
            )
        from phrasematch.kaggle.training import train_on_kaggle

        train_on_kaggle(name or "auto", owner, seconds)
        return name or "auto"

    # Imported only now, since that takes seconds of the limit.
    from phrasematch.auto import outcome
    from phrasematch.auto.request import Request, prepare

    request = Request(name, config, input, test, folds_file, cpc_titles, extra, teacher, settings)
    scheduler = prepare(request, started + seconds)
    outcome.check_something_fits(scheduler, seconds)
    if plan:
        log.info("%s", outcome.describe_plan(scheduler, time.monotonic() - started))
    else:
        scheduler.follow()
        log.info("%s\n%s", outcome.describe_result(scheduler), outcome.describe_files(scheduler))
    return scheduler.stack.name


def parse_seconds(limit: object) -> float:
    if isinstance(limit, timedelta):
        limit = limit.total_seconds()
    text = str(limit).lower().replace(" ", "")
    if re.fullmatch(_NUMBER, text):  # only a lone number is seconds: `1h30` may mean minutes
        text += "s"
    part = rf"({_NUMBER})([a-z]+)"
    parts = re.findall(part, text) if re.fullmatch(f"(?:{part}){{1,3}}", text) else []
    amounts = [(float(number), _singular(unit)) for number, unit in parts]
    if all(unit in UNITS for _, unit in amounts):
        seconds = sum(number * UNITS[unit] for number, unit in amounts)
        if seconds > 0:
            return seconds
    raise PhraseMatchError(
        f"cannot read the time limit {quoted(str(limit))}.", "Write it as 90s, 15m, 8h or 1h30m."
    )


def _singular(unit: str) -> str:
    return unit.removesuffix("s") if len(unit) > 2 else unit  # `ms` is not minutes
