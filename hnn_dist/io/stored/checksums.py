"""Checksums that reveal damage to what was stored. XXH3 is about as quick as reading memory."""

import json
from collections.abc import Iterable, Iterator, Mapping

import h5py
import numpy as np
import xxhash

from hnn_dist.io.limits import MAX_EXPANSION

Digest = xxhash.xxh3_64

_BAND_BYTES = 1 << 20


def checksum(arrays: Iterable[np.ndarray]) -> str:
    """Return a digest of the arrays' values, taken as one run of bytes."""
    digest = Digest()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def seal(file: h5py.File, filled: Mapping[str, str] | None = None) -> None:
    """Add each dataset and ``@attribute`` that is new to the attribute ``checksums``.

    ``filled`` has the :func:`entry` of some datasets, which need not be read back.
    """
    recorded = _recorded(file) | dict(filled or {})
    names = [f"@{name}" for name in file.attrs if name not in ("checksums", "format_version")]
    file.visititems(lambda name, item: names.append(name) if hasattr(item, "dtype") else None)
    added = {name: _describe(file, name) for name in names if name not in recorded}
    file.attrs["checksums"] = np.bytes_(json.dumps(recorded | added))


def fill(data: h5py.Dataset, bands: Iterable[np.ndarray]) -> str:
    """Write a dataset from its first row to its last, and return its entry for :func:`seal`."""

    def written() -> Iterator[np.ndarray]:
        start = 0
        for band in bands:
            data[start : start + len(band)] = band
            start += len(band)
            yield band.astype(data.dtype, copy=False)

    return entry(data, checksum(written()))


def entry(data: h5py.Dataset, digest: str) -> str:
    """Return a dataset's entry for :func:`seal`, from the :func:`checksum` of its values."""
    return f"{data.dtype.str} {data.shape} {digest}"


def verify(file: h5py.File) -> None:
    """Raise ``ValueError`` if anything that :func:`seal` saw has changed. 1.0.0 sealed nothing."""
    for name, expected in _recorded(file).items():
        if _describe(file, name) != expected:
            raise ValueError(f"{name.lstrip('@')} does not match its checksum")


def _recorded(file: h5py.File) -> dict[str, str]:
    return json.loads(file.attrs.get("checksums", "{}"))


def _describe(file: h5py.File, name: str) -> str:
    if name.startswith("@"):
        return xxhash.xxh3_64_hexdigest(str(np.asarray(file.attrs[name[1:]]).tolist()).encode())
    data = file[name]
    if data.nbytes > MAX_EXPANSION * data.id.get_storage_size():
        return "unwritten"  # A damaged shape could claim more rows than can ever be read.
    bands: Iterable[slice | tuple[()]] = [()]
    if data.nbytes > _BAND_BYTES:
        step = max(_BAND_BYTES * len(data) // data.nbytes, 1)
        bands = (slice(start, start + step) for start in range(0, len(data), step))
    return entry(data, checksum(data[band] for band in bands))
