"""For tests that start real processes."""

import socket
import threading
import time
from pathlib import Path

SECONDS = 300


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + SECONDS
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


def wait_for(path, process):
    def exists():
        running = process.poll() is None
        assert running or Path(path).exists(), process.stdout.read()
        return Path(path).exists()

    wait_until(exists)


def read_until(process, words):
    lines, watchdog = [], threading.Timer(SECONDS, process.kill)
    watchdog.start()
    try:
        while not lines or words not in lines[-1]:
            lines.append(process.stdout.readline())
            assert lines[-1], "".join(lines)
    finally:
        watchdog.cancel()
    return "".join(lines)
