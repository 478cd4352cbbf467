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

from hnn_dist.kernels.gpu import inverted_lists, launch, selfcheck

launches = Counter()
CHECKS = {module: module.check for module in (selfcheck, inverted_lists)}


@cache
def prepare():
    """Import Triton, for good, as an interpreter that takes the product's own pointers."""
    os.environ["TRITON_INTERPRET"] = "1"  # a child process that compiles must drop this
    interpreter = importlib.import_module("triton.runtime.interpreter")
    executor, builder = interpreter.GridExecutor, interpreter.InterpreterBuilder
    lock = threading.Lock()  # the interpreter keeps its state in globals
    extents, patched = [], set()

    def run(self, *args, _run=executor.__call__, **kwargs):
        with lock, np.errstate(all="ignore"):
            launches[self.fn.__name__] += 1
            patched.clear()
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

    def patch_language(function, _patch=interpreter._patch_lang):
        if function.__module__ in patched:  # Triton would do it all again on every inner call
            return None
        patched.add(function.__module__)
        return _patch(function)

    executor.__call__ = run
    interpreter._patch_lang = patch_language
    executor._init_args_hst = lambda self, args, kwargs: (args, kwargs)  # no copies to the host
    executor._restore_args_dev = lambda *args: None
    builder.create_masked_load, builder.create_masked_store = load, store
    interpreter._patch_lang_tensor = patch_tensor
    importlib.import_module("hnn_dist.kernels.gpu.driver")
    # The interpreter pays for each program, not for each number, so give it few and large ones.
    launch._PAIRS, launch._SELECTED_ROWS = 2048, 128
    launch._VECTOR_TILE |= {"ROWS": 256, "STEP": 128}
    for module in CHECKS:  # seconds for each layout here; test_selfcheck.py puts them back
        module.check = lambda *_: None
