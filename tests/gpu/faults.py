"""Stages of a benchmark that go wrong, for a child process to import."""

import os
import time

HANG = 100


def crash(setup):
    yield {"status": "ok"}
    os._exit(7)


def hang(setup):
    time.sleep(HANG)
    yield {"status": "ok"}
