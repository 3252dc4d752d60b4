"""Shows how far training has come: a bar on a terminal, a line now and then in a log."""

import logging
import sys
import time

from tqdm import tqdm

log = logging.getLogger(__name__)

LINE_SECONDS = 30


class Progress:
    def __init__(self, label: str, done: int, total: int) -> None:
        self.label, self.first, self.total = label, done, total
        self.started = self.last_line = time.monotonic()
        self.bar = tqdm(
            desc=label,
            initial=done,
            total=total,
            leave=False,
            smoothing=0,
            disable=not (sys.stderr.isatty() and log.isEnabledFor(logging.INFO)),
            bar_format="{desc} {percentage:3.0f}% |{bar}| {remaining} left{postfix}",
        )

    def update(self, done: int, loss: float) -> None:
        if not self.bar.disable:
            self.bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
            self.bar.update(done - self.bar.n)
        elif time.monotonic() - self.last_line > LINE_SECONDS:
            self.last_line = time.monotonic()
            left = self.left(done)
            log.info("%s: step %d of %d, loss %.4f, %s", self.label, done, self.total, loss, left)

    def epoch_ended(self, done: int, summary: str) -> None:
        self.bar.clear()
        self.last_line = time.monotonic()
        log.info("%s: %s, %s", self.label, summary, self.left(done))

    def left(self, done: int) -> str:
        pace = (time.monotonic() - self.started) / max(done - self.first, 1)
        return f"{tqdm.format_interval(pace * (self.total - done))} left"

    def close(self) -> None:
        self.bar.close()
