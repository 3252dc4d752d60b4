"""Runs calls side by side in loky's processes, which do not run the user's script again.

Each has one pipe to its parent. Its log goes up the pipe, and it is interrupted when the pipe
closes, so it saves and stops after Ctrl-C and after a kill of the parent alike. The workers of an
executor would go on training.
"""

import _thread
import ctypes
import logging
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait

import psutil
from joblib.externals.loky.backend.process import LokyProcess

from phrasematch.errors import PhraseMatchError
from phrasematch.runtime.faults import explained

log = logging.getLogger("phrasematch")


class Worker:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.pipe, theirs = Pipe()
        # Without it, a file such as random.py in the working folder would be imported.
        variables = {**environment, "PYTHONSAFEPATH": "1"}
        with theirs:
            self.process = LokyProcess(target=_work, args=[theirs], env=variables)
            self.process.start()
        self.has_ended, self.logged_errors = False, list[str]()

    @property
    def is_open(self) -> bool:
        return not self.pipe.closed

    def send(self, call: Callable[[], object]) -> None:
        with suppress(OSError):  # it died at its start
            self.pipe.send_bytes(pickle.dumps(call))

    def interrupt(self) -> None:
        self.pipe.close()

    def join(self, seconds: float | None = None) -> None:
        """It is killed if it takes longer."""
        self.process.join(seconds)
        if self.process.is_alive():
            psutil.Process(self.process.pid).kill()
            self.process.join()

    def errors(self) -> list[str]:
        """Of one that has ended."""
        self.join()
        if not self.process.exitcode:
            return self.logged_errors
        return [
            *self.logged_errors,
            f"a worker ended with code {self.process.exitcode}, perhaps killed for memory. Run "
            "the command again to resume, with fewer --workers if need be.",
        ]


def run_in_processes(
    calls: Sequence[Callable[[], object]], environments: Sequence[Mapping[str, str]]
) -> None:
    """If one fails, the others still finish, and then its error is raised."""
    workers: list[Worker] = []
    try:
        for environment in environments:
            workers.append(Worker(environment))
        for worker, call in zip(workers, calls, strict=True):
            worker.send(call)
        while any(worker.is_open for worker in workers):
            relay_logs(workers)
    finally:
        for worker in workers:
            worker.interrupt()
        errors = [error for worker in workers for error in worker.errors()]
    if errors:
        raise PhraseMatchError("\n".join(dict.fromkeys(errors)))


def relay_logs(workers: Sequence[Worker], seconds: float | None = None) -> None:
    """Wait for the next line of any of them, or for its end."""
    ready = wait([worker.pipe for worker in workers if worker.is_open], seconds)
    for worker in [worker for worker in workers if worker.pipe in ready]:
        try:
            level, message = worker.pipe.recv()
        except (EOFError, OSError):
            worker.pipe.close()
            worker.has_ended = True
            continue
        if level >= logging.ERROR:
            worker.logged_errors.append(message)
        else:
            log.log(level, "%s", message)


class _PipeHandler(logging.Handler):
    def __init__(self, pipe: Connection) -> None:
        super().__init__()
        self.pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # the parent is gone, but the state must still be saved
            self.pipe.send((record.levelno, record.getMessage()))


def _work(pipe: Connection) -> None:
    # Ctrl-C must reach it once, through the pipe: a second one would stop it unsaved.
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, True)
    else:
        os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    log.addHandler(_PipeHandler(pipe))
    log.setLevel(logging.INFO)
    log.propagate = False

    def stop_with_parent() -> None:
        wait([pipe])
        _thread.interrupt_main()

    try:
        call = pickle.loads(pipe.recv_bytes())
        threading.Thread(target=stop_with_parent, daemon=True).start()
        call()
    except PhraseMatchError as error:
        log.error("%s", error)
    except OSError as error:
        log.error("%s", explained(error))
    except (KeyboardInterrupt, EOFError):
        log.error("a worker was interrupted. The same command resumes.")
