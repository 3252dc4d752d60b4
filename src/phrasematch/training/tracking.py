"""Passes a fold's metrics to TensorBoard, MLflow or Weights & Biases, by accelerate's trackers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from phrasematch.config import Config
from phrasematch.runtime.extras import extra

LOGS = Path("logs")

Callback = Callable[[dict[str, Any]], object]
"""It gets each line of the fold's metrics, for a step or an epoch."""


@contextmanager
def trackers(config: Config, name: str, leads: bool) -> Iterator[list[Callback]]:
    if config.report_to == "none" or not leads:
        yield []
        return
    extra(config.report_to)
    kind = extra("accelerate.tracking").LOGGER_TYPE_TO_CLASS[config.report_to]
    tracker = kind(name, LOGS) if kind.requires_logging_directory else kind(name)
    tracker.start()

    def report(entry: dict[str, Any]) -> None:
        found = {key: entry.get(key) for key in ("loss", "learning_rate", "pearson")}
        values = {f"{entry['kind']}/{key}": v for key, v in found.items() if v is not None}
        tracker.log(values, step=entry["step"])

    try:
        tracker.store_init_configuration(config.recipe())
        yield [report]
    finally:
        tracker.finish()
