"""Runs a command in a process that dies, without any clean-up, at a chosen moment."""

import multiprocessing
import os
import signal
import sys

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


def run(arguments, folder, change=None, delay=0.0):
    """Die `delay` seconds after that many changes to files. Returns their number, or None."""
    ours, theirs = CONTEXT.Pipe(duplex=False)
    given = [str(argument) for argument in arguments], os.path.realpath(folder), change, delay
    process = CONTEXT.Process(target=_run, args=(*given, theirs))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGALRM, -signal.SIGKILL)
    return ours.recv() if process.exitcode == 0 else None


def _run(arguments, folder, fatal, delay, answer):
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

    os.chdir(folder)
    sys.addaudithook(watch)
    assert main(arguments) == 0
    if fatal:
        os.kill(os.getpid(), signal.SIGKILL)  # the moment lay past its end
    answer.send(count)
