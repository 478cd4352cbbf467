"""A solver's state on disk: an ``.npz`` archive of its arrays, with the rest as JSON.

The archive's checksums reveal a damaged file, and nothing in it is pickled.
"""

import dataclasses
import hashlib
import json
import logging
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar, get_args, get_type_hints

import numpy as np

from hnn_dist.errors import StorageError
from hnn_dist.io.streams import replacing
from hnn_dist.locations import Location, Url, contents
from hnn_dist.settings import FORMER_LIMITS

log = logging.getLogger("hnn_dist")

T = TypeVar("T")

FORMAT_VERSION = 1
WORK_PER_SAVE = 20
"""A save is due after this many times the duration of the last one."""


class Checkpoint:
    """The saved state of one computation.

    Parameters
    ----------
    folder : Path or Url
    name : str
        Which computation of the run this is.
    *identity
        All that the state depends on: fingerprints, numbers, arrays, dataclasses of settings and
        containers of those. A state that was saved under another identity is never loaded.
        A limit on iterations is no part of it, so that a run can go on under another.

    Attributes
    ----------
    resumed : bool
        Whether :meth:`load` has returned a state.
    """

    def __init__(self, folder: Location, name: str, *identity: Any) -> None:
        self.name = name
        self.resumed = False
        self._digest = _digest((name, identity))
        self.path = folder / f"{name}.{self._digest[:16]}.npz"
        self._next_save = 0.0

    @property
    def due(self) -> bool:
        """Whether saving now keeps saving to 5% of the time. For states that are large."""
        return monotonic() >= self._next_save

    def save(self, state: Any) -> None:
        """Replace the saved state, all at once or not at all.

        ``state`` is a dataclass of arrays, scalars, paths, containers and further dataclasses.
        """
        arrays: dict[str, Any] = {}
        header = {"format_version": FORMAT_VERSION, "identity": self._digest}
        text = json.dumps(header | {"state": _encode(state, arrays)})
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.paced(), replacing(self.path) as draft, draft.open("wb") as file:
            np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)

    @contextmanager
    def paced(self) -> Iterator[None]:
        """Take the block for a save, whose duration decides when the next is :attr:`due`."""
        started = monotonic()
        yield
        self._next_save = monotonic() + WORK_PER_SAVE * (monotonic() - started)

    def load(self, cls: type[T], *, quiet: bool = False) -> T | None:
        """Return the saved state, its arrays in main memory, or None if there is no usable one."""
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
            if (header["format_version"], header["identity"]) != (FORMAT_VERSION, self._digest):
                raise ValueError("it belongs to another run")
            return _decode(header["state"], cls, arrays)


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    """Return ``value`` as JSON data, moving its arrays into ``arrays``."""
    if isinstance(value, Url):
        return str(value)
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        return {"fields": {name: _encode(getattr(value, name), arrays) for name in names}}
    if isinstance(value, Mapping):
        return {"mapping": {str(key): _encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        kind = "tuple" if isinstance(value, tuple) else "list"
        return {kind: [_encode(item, arrays) for item in value]}
    if hasattr(value, "dtype"):
        key = f"array{len(arrays)}"
        arrays[key] = value.get() if hasattr(value, "get") else value  # CuPy copies on request
        return {"scalar" if isinstance(value, np.generic) else "array": key}
    return {"path": str(value)} if isinstance(value, Path) else value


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


def _digest(identity: Any) -> str:
    arrays: dict[str, Any] = {}
    plain = json.loads(json.dumps(_encode(identity, arrays)), object_hook=_with_fixed_limits)
    digest = hashlib.sha256(json.dumps(plain, sort_keys=True).encode())
    for array in arrays.values():
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _with_fixed_limits(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: FORMER_LIMITS.get(name, value) for name, value in fields.items()}
