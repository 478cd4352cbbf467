"""The decorator for all compiled code, and the cache that keeps it between runs.

Numba's own cache misses a change in code that is inlined from another file, raises where nothing
is writable, and has an index that two writers can pair with each other's machine code. Here each
signature of a function is one file with a checksum, in a folder named for all else that decides it.
"""

import hashlib
import os
import pickle
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs
from numba.core import caching, compiler, serialize
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from hnn_dist import __version__, progress

PACKAGE = Path(__file__).parents[1]
_COMPILED = "kernels/*.py", "kernels/cpu/*.py", "io/compiled.py"
SOURCES = sorted(path for pattern in _COMPILED for path in PACKAGE.glob(pattern))
"""The files that hold compiled code, or anything that it can inline."""
KEEP_UNUSED = 30 * 24 * 3600
CHECKSUM_BYTES = 32


def jit(*, cache: bool = True, **settings: Any) -> Callable[[Callable[..., Any]], Any]:
    """Give a decorator like ``numba.njit(**settings)``, for code that releases the GIL."""

    def decorate(function: Callable[..., Any]) -> Any:
        compiled: Any = numba.njit(function, nogil=True, error_model="numpy", **settings)
        if cache and not function.__closure__:  # what it closes over is in no key
            compiled._cache = _Cache(f"{function.__module__}.{function.__qualname__}")
        return compiled

    return decorate


def has_feature(name: str) -> bool:
    """Say whether the processor that Numba compiles for has an LLVM feature, such as ``avx2``."""
    *_, features = _processor()
    return f"+{name}" in features.split(",")


def _processor() -> tuple[str, str, str]:
    """Give Numba's target, model and features, which may be fewer than this machine has."""
    return cpu_target.target_context.codegen().magic_tuple()


def _name(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


# Read now: an upgrade during a run must not file this process's code under the new sources.
_SOFTWARE = _name(
    [hashlib.sha256(path.read_bytes()).digest() for path in (Path(__file__), *SOURCES)],
    (__version__, numba.__version__, np.__version__, sys.implementation.cache_tag),
)


def _folders() -> Iterator[Path]:
    """Yield where compiled code may be kept, the best place first.

    Loading it runs it, so it is never under ``HNN_DIST_CACHE`` or in a temporary folder, which
    other people may be able to write to.
    """
    config: Any = numba.config
    key = _name(_SOFTWARE, _processor(), config.BOUNDSCHECK, config.OPT)
    if config.CACHE_DIR:
        yield Path(config.CACHE_DIR, "hnn_dist", "compiled", key)
        return
    with suppress(RuntimeError):  # a user with no home gets this, or a path that starts with ~
        if (cache := platformdirs.user_cache_path("hnn_dist")).is_absolute():
            yield cache / "compiled" / key
    yield PACKAGE / "__pycache__" / "compiled" / key


class _Cache(caching.NullCache):
    """Needs no lock: a file that is half written, or damaged, is only compiled again."""

    def __init__(self, function: str) -> None:
        self._function = function

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)  # Numba's own cache imports its whole compiler here
        for path in self._paths(sig):
            try:
                stored = path.read_bytes()
            except OSError:
                continue
            checksum, code = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
            if checksum == hashlib.sha256(code).digest():
                with suppress(OSError):
                    os.utime(path.parent)  # it is in use
                return compiler.CompileResult._rebuild(target_context, *pickle.loads(code))
        progress.announce_compiling("CPU")
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # addresses that hold in this process alone
            return
        code = serialize.dumps(cres._reduce())
        for path in self._paths(sig):
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(hashlib.sha256(code).digest() + code)
                _remove_unused(path.parent.parent)
                return

    def _paths(self, signature: Any) -> list[Path]:
        return [folder / f"{self._function}-{_name(signature)}" for folder in _folders()]


def _remove_unused(folders: Path) -> None:
    for folder in folders.iterdir():
        with suppress(OSError):  # another process may be removing it too
            if time.time() - folder.stat().st_mtime > KEEP_UNUSED:
                shutil.rmtree(folder)
