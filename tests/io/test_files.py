from itertools import count, islice

import pytest

from hnn_dist.io import files


def test_a_write_that_may_not_overwrite_keeps_a_file_that_appears_meanwhile(tmp_path):
    path = tmp_path / "file"
    with pytest.raises(FileExistsError), files.atomic_write(path, overwrite=False) as draft:
        draft.write_text("ours")
        path.write_text("theirs")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["theirs"]


def test_a_fingerprint_follows_the_content_and_a_state_the_file(tmp_path):
    paths = [tmp_path / name for name in "abc"]
    for path, content in zip(paths, ["one", "one", "two"], strict=True):
        path.write_text(content)
    original, copy, other = map(files.fingerprint, paths)
    assert original == copy != other
    assert files.state(paths[0]) == files.state(paths[0]) != files.state(paths[1])


def test_threads_keep_the_order_and_run_only_a_little_ahead():
    numbers = count()
    assert list(islice(files.in_threads(str, numbers), 100)) == list(map(str, range(100)))
    assert next(numbers) <= 100 + 2 * files.MAX_THREADS
