"""Workers that are forked from the test, which spares each the seconds of importing torch."""

import logging
import multiprocessing
import sys

import pytest

from phrasematch.runtime import processes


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

        return multiprocessing.get_context("fork").Process(target=run)

    monkeypatch.setattr(processes, "Pipe", pipe)
    monkeypatch.setattr(processes, "LokyProcess", process)
