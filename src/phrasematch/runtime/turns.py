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
class Ticket:
    """A job's place in the queue."""

    seconds: float = 0.0
    cancelled: bool = False


class Turns:
    """One job runs at a time: the one that has run least, so a small one soon ends."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[Ticket] = []
        self._running: Ticket | None = None
        self._since = 0.0

    def run(self, ticket: Ticket, work: Callable[[], Result]) -> Result:
        """Raises CancelledError from the first `pause` after `cancel`."""
        token = _pause.set(partial(self._take_turn, ticket))
        try:
            self._take_turn(ticket)
            return work()
        finally:
            _pause.reset(token)
            with self._changed:
                self._end_turn(ticket)

    def cancel(self, ticket: Ticket) -> None:
        with self._changed:
            ticket.cancelled = True
            self._changed.notify_all()

    def _take_turn(self, ticket: Ticket) -> None:
        with self._changed:
            self._end_turn(ticket)
            self._waiting.append(ticket)
            self._changed.wait_for(lambda: ticket.cancelled or self._is_next(ticket))
            self._waiting.remove(ticket)
            if ticket.cancelled:
                raise CancelledError
            self._running, self._since = ticket, time.perf_counter()

    def _is_next(self, ticket: Ticket) -> bool:
        return self._running is None and ticket is min(
            self._waiting, key=lambda other: other.seconds
        )

    def _end_turn(self, ticket: Ticket) -> None:
        if self._running is ticket:
            ticket.seconds += time.perf_counter() - self._since
            self._running = None
        self._changed.notify_all()
