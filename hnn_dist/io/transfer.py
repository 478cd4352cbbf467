"""Local copies of files at URLs, for the formats that are mapped into memory."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hnn_dist import progress
from hnn_dist.errors import InputError
from hnn_dist.io import cache
from hnn_dist.io.streams import open_file, sync
from hnn_dist.locations import BUFFER_BYTES, Location, Url, size_of


@contextmanager
def local_copy(path: Location, folder: Path | None = None) -> Iterator[Path]:
    """Give a local file with the content of ``path``. Errors in the block name ``path``.

    A URL is fetched into the cache ``folder``, once for each version, and the copy outlasts the
    block.
    """
    if isinstance(path, Path):
        yield path
        return
    copy = cache.writable(cache.cache_folder(folder)) / f"{cache.entry_name([path], None)}.copy"
    if not copy.exists():
        _fetch(path, copy)
        cache.prune(copy)
    try:
        yield copy
    except InputError as error:
        copy.unlink(missing_ok=True)  # The fault may be the copy's own.
        raise InputError(str(error).replace(str(copy), str(path))) from None


def _fetch(url: Url, copy: Path) -> None:
    draft = copy.with_name(f".{copy.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        with (
            open_file(url) as source,
            progress.track(f"fetching {url.name}", size_of(url) or None) as advance,
            draft.open("wb") as file,
        ):
            while piece := source.read(BUFFER_BYTES):
                advance(file.write(piece))
        sync(draft)
        if not copy.exists():  # Another process may have fetched it, and be reading it.
            draft.replace(copy)
    finally:
        draft.unlink(missing_ok=True)
