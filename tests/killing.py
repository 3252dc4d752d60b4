"""Runs a command in a process of its own, to be sent signals or to die at a chosen moment."""

import multiprocessing
import os
import signal
import sys
from pathlib import Path

from phrasematch.cli.main import main

CHANGES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.link", "subprocess.Popen")
# Forked from a server that has imported these, which spares each process several seconds.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        *(f"phrasematch.{name}" for name in ("tuning.tune", "kaggle.kernel", "training.run")),
        *("transformers.models.bert.modeling_bert", "lightgbm"),
    ]
)


class Command:
    """As `subprocess.Popen` of the command, with both of its outputs in `stdout`."""

    def __init__(self, arguments):
        ours, theirs = CONTEXT.Pipe(duplex=False)
        words = [str(argument) for argument in arguments]
        call = (words, Path.cwd(), dict(os.environ), theirs)
        self.process = CONTEXT.Process(target=_run_into, args=call)
        with ours, theirs:
            self.process.start()
            self.stdout = os.fdopen(os.dup(ours.fileno()))
        self.pid, self.kill = self.process.pid, self.process.kill

    def send_signal(self, number):
        os.kill(self.pid, number)

    def poll(self):
        return self.process.exitcode

    def wait(self):
        self.process.join()
        return self.poll()


def _enter(folder, environment):
    """The server has the environment of the test that first used it, which may be a launcher's."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)


def _run_into(arguments, folder, environment, output):
    _enter(folder, environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output.fileno(), stream.fileno())
    sys.stdout = sys.stderr = os.fdopen(output.fileno(), "w", buffering=1, closefd=False)
    sys.exit(main(arguments))


def run(arguments, folder, change=None, delay=0.0):
    """Die `delay` seconds after that many changes to files. Returns their number, or None."""
    ours, theirs = CONTEXT.Pipe(duplex=False)
    words = [str(argument) for argument in arguments]
    call = (words, os.path.realpath(folder), change, delay, dict(os.environ), theirs)
    process = CONTEXT.Process(target=_run, args=call)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGALRM, -signal.SIGKILL)
    return ours.recv() if process.exitcode == 0 else None


def _run(arguments, folder, fatal, delay, environment, answer):
    count = 0

    def watch(event, details):
        nonlocal count
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in CHANGES:
            count += 1
            if count == fatal and delay:
                signal.setitimer(signal.ITIMER_REAL, delay)  # unhandled, it is as sudden as a kill
            elif count == fatal:
                os.kill(os.getpid(), signal.SIGKILL)

    _enter(folder, environment)
    sys.addaudithook(watch)
    assert main(arguments) == 0
    if fatal:
        os.kill(os.getpid(), signal.SIGKILL)  # the moment lay past its end
    answer.send(count)
