"""A Dask preload that gives a worker process the stand-in for its GPU."""

import sys

from tests.gpu import interpreter, standin


def dask_setup(worker):
    interpreter.prepare()
    sys.modules.update(standin.modules)
