"""Whole files between a URL and the local disk, for formats that need a real file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hnn_dist import progress
from hnn_dist.errors import InputError
from hnn_dist.formats.io import cache
from hnn_dist.formats.io.streams import open_file, replacing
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
        get(path, copy)
        cache.prune(copy)
    try:
        yield copy
    except InputError as error:
        raise InputError(str(error).replace(str(copy), str(path))) from None


def get(url: Url, path: Path) -> None:
    """Fetch a file, which appears whole or not at all."""
    with (
        open_file(url) as source,
        progress.track(f"fetching {url.name}", size_of(url) or None) as advance,
        replacing(path) as draft,
        draft.open("wb") as file,
    ):
        while piece := source.read(BUFFER_BYTES):
            advance(file.write(piece))
