"""The pool of workers, with calls that need no torch."""

import logging
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from waiting import read_until

from phrasematch import PhraseMatchError
from phrasematch.runtime.processes import run_in_processes
from phrasematch.store.names import check_name

pytestmark = pytest.mark.slow

# It has no guard for `__main__`, as a user's script may have none.
SCRIPT = """
from functools import partial
from phrasematch.runtime.console import console
from phrasematch.runtime.processes import run_in_processes

WORK = '''
import logging, time
from phrasematch.runtime.interrupts import deferred_interrupts
with deferred_interrupts() as stop:
    logging.getLogger("phrasematch.test").info("working")
    while not stop.is_set():
        time.sleep(0.01)
    time.sleep(0.2)  # a second interrupt would come now
    print("saved", flush=True)
'''
try:
    with console():
        run_in_processes([partial(exec, WORK, {})], [{}])
except KeyboardInterrupt:
    print("interrupted")
"""


def test_failed_workers_are_reported_once_the_others_have_finished(caplog):
    Path("joblib.py").write_text("raise SystemExit('the working folder was imported')")
    tell = "import logging, os; logging.getLogger('phrasematch').warning(os.environ['PLACE'])"
    calls = [partial(check_name, "../x", "run"), partial(os._exit, 9), partial(exec, tell)]
    with pytest.raises(PhraseMatchError, match=r"(?s)cannot name a run.*ended with code 9"):
        run_in_processes(calls, [{"PLACE": str(place)} for place in range(3)])
    assert caplog.record_tuples == [("phrasematch", logging.WARNING, "2")]


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_worker_saves_and_stops_with_its_parent(name):
    Path("script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, "script.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        read_until(parent, "working")
        os.killpg(parent.pid, getattr(signal, name))  # the whole group, as a terminal does
        output = parent.stdout.read()  # which ends only when no process is left
    assert output.split() == (["saved", "interrupted"] if name == "SIGINT" else ["saved"])
