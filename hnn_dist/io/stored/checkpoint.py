"""A solver's state on disk: an ``.npz`` archive of its arrays, with the rest as JSON.

The archive's checksums reveal a damaged file, and nothing in it is pickled.
"""

import dataclasses
import hashlib
import json
import logging
import uuid
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar, get_args, get_type_hints

import numpy as np

from hnn_dist import __version__
from hnn_dist.errors import StorageError
from hnn_dist.io.files import atomic_write
from hnn_dist.locations import Location, Url, contents

log = logging.getLogger("hnn_dist")

T = TypeVar("T")

ITERATION_LIMITS = frozenset({"max_passes", "max_restarts"})
"""Fields that a key leaves out, so that a run can resume under another limit."""
WORK_PER_SAVE = 20
"""A save is due after this many times the duration of the last one."""


class Checkpoint:
    """The saved state of one computation, keyed by the package's version, a name and inputs.

    Parameters
    ----------
    folder : Path, Url or None
        With None, nothing is hashed, saved or loaded, and ``path`` is only a new name.
    name : str
        Which computation of the run this is.
    *inputs
        All that the state depends on: fingerprints, numbers, arrays, dataclasses of settings and
        containers of those. A state that was saved under another key is never loaded.

    Attributes
    ----------
    resumed : bool
        Whether :meth:`load` has returned a state.
    """

    def __init__(self, folder: Location | None, name: str, *inputs: Any) -> None:
        self.name = name
        self.resumed = False
        self._kept = folder is not None
        self._key = _digest((__version__, name, inputs)) if self._kept else uuid.uuid4().hex
        self.path = (folder or Path()) / f"{name}.{self._key[:16]}.npz"
        self._next_save = 0.0

    @property
    def due(self) -> bool:
        """Whether saving now keeps saving to 5% of the time. For states that are large."""
        return self._kept and monotonic() >= self._next_save

    def save(self, state: Any) -> None:
        """Replace the saved state, all at once or not at all.

        ``state`` is a dataclass of arrays, scalars, paths, containers and further dataclasses.
        """
        if not self._kept:
            return
        arrays: dict[str, Any] = {}
        text = json.dumps({"key": self._key, "state": _encode(state, arrays)})
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.paced(), atomic_write(self.path) as draft, draft.open("wb") as file:
            np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)

    @contextmanager
    def paced(self) -> Iterator[None]:
        """Time the block as a save. Its duration decides when the next is :attr:`due`."""
        started = monotonic()
        yield
        self._next_save = monotonic() + WORK_PER_SAVE * (monotonic() - started)

    def load(self, cls: type[T], *, quiet: bool = False) -> T | None:
        """Return the saved state, its arrays in main memory, or None if there is no usable one."""
        if not self._kept:
            return None
        if not self.path.exists():
            if any(fnmatch(each.name, f"{self.name}.*.npz") for each in contents(self.path.parent)):
                log.info("not resuming: the checkpoint is from other inputs or settings")
            return None
        try:
            state = self._read(cls)
        except StorageError:
            raise
        except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            log.warning("ignoring the damaged checkpoint %s (%s)", self.path, error)
            return None
        if not quiet:
            log.info("resuming from the checkpoint %s", self.path)
        self.resumed = True
        return state

    def _read(self, cls: type[T]) -> T:
        with self.path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if header["key"] != self._key:
                raise ValueError("it belongs to another run")
            return _decode(header["state"], cls, arrays)


def _encode(value: Any, arrays: dict[str, Any], omit: Collection[str] = ()) -> Any:
    """Return ``value`` as JSON data without the fields ``omit``. Its arrays go to ``arrays``."""

    def items(named: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        return {str(name): _encode(item, arrays, omit) for name, item in named if name not in omit}

    if isinstance(value, Url):
        return str(value)
    if isinstance(value, Path):
        return {"path": str(value)}
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        return {"fields": items((name, getattr(value, name)) for name in names)}
    if isinstance(value, Mapping):
        return {"mapping": items(value.items())}
    if isinstance(value, tuple | list):
        kind = "tuple" if isinstance(value, tuple) else "list"
        return {kind: [_encode(item, arrays, omit) for item in value]}
    if isinstance(value, np.ndarray) and value.dtype.hasobject:  # its bytes are only pointers
        return _encode(value.tolist(), arrays, omit)
    if hasattr(value, "dtype"):
        key = f"array{len(arrays)}"
        arrays[key] = value.get() if hasattr(value, "get") else value  # CuPy copies on request
        return {"scalar" if isinstance(value, np.generic) else "array": key}
    return value


def _decode(data: Any, hint: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Rebuild a value. Classes come from the annotations, never from the file."""
    match data:
        case {"fields": fields}:
            cls = _dataclass_in(hint)
            hints = get_type_hints(cls)
            return cls(**{name: _decode(fields[name], hints[name], arrays) for name in fields})
        case {"mapping": items}:
            return {key: _decode(item, hint, arrays) for key, item in items.items()}
        case {"tuple": items}:
            return tuple(_decode(item, hint, arrays) for item in items)
        case {"list": items}:
            return [_decode(item, hint, arrays) for item in items]
        case {"path": text}:
            return Path(text)
        case {"array": key}:
            return arrays[key]
        case {"scalar": key}:
            return arrays[key][()]
    return data


def _dataclass_in(hint: Any) -> Any:
    """Return the dataclass in an annotation such as ``tuple[Step, ...] | None``."""
    if dataclasses.is_dataclass(hint):
        return hint
    return next(filter(None, map(_dataclass_in, get_args(hint))), None)


def _digest(key: Any) -> str:
    arrays: dict[str, Any] = {}
    text = json.dumps(_encode(key, arrays, ITERATION_LIMITS), sort_keys=True)
    digest = hashlib.sha256(text.encode())
    for array in arrays.values():
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
