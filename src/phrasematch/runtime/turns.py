"""Lets threads share one model, a batch at a time, and stops those whose result nobody awaits."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

Result = TypeVar("Result")

_pause: ContextVar[Callable[[], None] | None] = ContextVar("pause", default=None)


def pause() -> None:
    """Call it between batches. It does nothing outside `Turns.run`."""
    if take_turn := _pause.get():
        take_turn()


@dataclass(eq=False)
class Task:
    seconds: float = 0.0
    cancelled: bool = False


class Turns:
    """One task runs at a time: the one that has run least, so a small one soon ends."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[Task] = []
        self._running: Task | None = None
        self._since = 0.0

    def run(self, task: Task, work: Callable[[], Result]) -> Result:
        """Raises CancelledError from the first `pause` after `cancel`."""
        token = _pause.set(partial(self._take_turn, task))
        try:
            self._take_turn(task)
            return work()
        finally:
            _pause.reset(token)
            with self._changed:
                self._end_turn(task)

    def cancel(self, task: Task) -> None:
        with self._changed:
            task.cancelled = True
            self._changed.notify_all()

    def _take_turn(self, task: Task) -> None:
        with self._changed:
            self._end_turn(task)
            self._waiting.append(task)
            self._changed.wait_for(lambda: task.cancelled or self._is_next(task))
            self._waiting.remove(task)
            if task.cancelled:
                raise CancelledError
            self._running, self._since = task, time.perf_counter()

    def _is_next(self, task: Task) -> bool:
        return self._running is None and task is min(self._waiting, key=lambda one: one.seconds)

    def _end_turn(self, task: Task) -> None:
        if self._running is task:
            task.seconds += time.perf_counter() - self._since
            self._running = None
        self._changed.notify_all()
