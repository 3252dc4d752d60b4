"""Runs first in each process of the tests, which would spend a quarter of its start collecting."""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
