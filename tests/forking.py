"""Workers that are forked from the test, which spares each the seconds of importing torch."""

import logging
import multiprocessing
import sys
import threading

import pytest

from phrasematch.runtime import processes


class ForkedFromNewThread(multiprocessing.Process):
    """A thread that has used OpenMP would wait in the child for helpers that were not copied."""

    @staticmethod
    def _Popen(process):
        fork, children = multiprocessing.get_context("fork").Process._Popen, []
        thread = threading.Thread(target=lambda: children.append(fork(process)))
        thread.start()
        thread.join()
        return children[0]


@pytest.fixture
def forked_workers(monkeypatch):
    if sys.platform != "linux":  # elsewhere forking is unsafe or absent, and they start as usual
        return
    parent_ends = []

    def pipe():
        ends = multiprocessing.Pipe()
        parent_ends.append(ends[0])
        return ends

    def process(target, args, env):
        def run():
            for end in parent_ends:  # a worker stops when the parent closes the last of these
                end.close()
            logging.getLogger("phrasematch").handlers.clear()
            target(*args)

        return ForkedFromNewThread(target=run)

    monkeypatch.setattr(processes, "Pipe", pipe)
    monkeypatch.setattr(processes, "LokyProcess", process)
