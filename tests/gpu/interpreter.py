"""Run the Triton programs on the stand-in's memory, in Triton's interpreter.

Every load and store is checked against the arrays of its launch: on a GPU a stray address would
corrupt memory or kill the worker.
"""

import importlib
import os
import threading
from collections import Counter
from functools import cache

import numpy as np

launches = Counter()


@cache
def prepare():
    """Import Triton, for good, as an interpreter that takes the product's own pointers."""
    os.environ["TRITON_INTERPRET"] = "1"  # a child process that compiles must drop this
    interpreter = importlib.import_module("triton.runtime.interpreter")
    executor, builder = interpreter.GridExecutor, interpreter.InterpreterBuilder
    lock = threading.Lock()  # the interpreter keeps its state in globals
    extents = []

    def run(self, *args, _run=executor.__call__, **kwargs):
        with lock, np.errstate(all="ignore"):
            launches[self.fn.__name__] += 1
            assert min(self.grid) > 0 and max(self.grid[1:], default=0) < 2**16
            pointers = [value for value in kwargs.values() if hasattr(value, "data_ptr")]
            extents[:] = [(p.data_ptr(), p.data_ptr() + p.array.nbytes) for p in pointers]
            return _run(self, *args, **kwargs)

    def check(pointers, mask):
        used = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        if used.size:
            low, high = used.min(), used.max()
            assert any(start <= low and high < end for start, end in extents), "stray address"

    def load(self, pointers, mask, *rest, _load=builder.create_masked_load):
        check(pointers, mask)
        return _load(self, pointers, mask, *rest)

    def store(self, pointers, value, mask, *rest, _store=builder.create_masked_store):
        check(pointers, mask)
        return _store(self, pointers, value, mask, *rest)

    def patch_tensor(tensor, scope, _patch=interpreter._patch_lang_tensor):
        _patch(tensor, scope)  # Triton 3.6 calls int() on an array, which NumPy 2.4 refuses
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    executor.__call__ = run
    executor._init_args_hst = lambda self, args, kwargs: (args, kwargs)  # no copies to the host
    executor._restore_args_dev = lambda *args: None
    builder.create_masked_load, builder.create_masked_store = load, store
    interpreter._patch_lang_tensor = patch_tensor
    importlib.import_module("hnn_dist.kernels.gpu.driver")
