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

from joblib.externals.loky.backend.process import LokyProcess

from phrasematch.errors import PhraseMatchError
from phrasematch.runtime.faults import explained

log = logging.getLogger("phrasematch")


def run_in_processes(
    calls: Sequence[Callable[[], object]], environments: Sequence[Mapping[str, str]]
) -> None:
    """If one fails, the others still finish, and then its error is raised."""
    workers: dict[Connection, LokyProcess] = {}
    try:
        for environment in environments:
            ours, theirs = Pipe()
            # Without it, a file such as random.py in the working folder would be imported.
            variables = {**environment, "PYTHONSAFEPATH": "1"}
            with theirs:
                worker = LokyProcess(target=_work, args=[theirs], env=variables)
                worker.start()
            workers[ours] = worker
        for pipe, call in zip(workers, calls, strict=True):
            with suppress(OSError):  # it died at its start
                pipe.send_bytes(pickle.dumps(call))
        errors = _relay_logs(list(workers))
    finally:
        for pipe in workers:
            pipe.close()
        for worker in workers.values():
            worker.join()
    errors += [
        f"a worker ended with code {worker.exitcode}, perhaps killed for memory. Run the "
        "command again to resume, with fewer --workers if need be."
        for worker in workers.values()
        if worker.exitcode
    ]
    if errors:
        raise PhraseMatchError("\n".join(dict.fromkeys(errors)))


def _relay_logs(pipes: list[Connection]) -> list[str]:
    """Until all workers have ended. Returns their errors."""
    errors = []
    while pipes:
        ready = wait(pipes)
        for pipe in [pipe for pipe in pipes if pipe in ready]:
            try:
                level, message = pipe.recv()
            except (EOFError, OSError):
                pipes.remove(pipe)
                continue
            if level >= logging.ERROR:
                errors.append(message)
            else:
                log.log(level, "%s", message)
    return errors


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
