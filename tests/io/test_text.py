import bz2
import gzip
import io
import lzma
import os
import random
import tarfile
import threading
import tracemalloc
import zipfile

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from xopen import xopen

from hnn_dist import InputError
from hnn_dist.data_warnings import collecting
from hnn_dist.io import text
from hnn_dist.io.files import atomic_write
from hnn_dist.io.text import decoding, read_text, stated_encoding


def zipped(data, **others):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {"folder/data": data, "__MACOSX/._data": b"x", **others}.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(data):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        member = tarfile.TarInfo("data")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


PACKERS = [gzip.compress, bz2.compress, lambda data: lzma.compress(data, preset=0), zipped]
LINE = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0\x1a\ufeff"), max_size=12)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "misleading.bz2"


def lines_of(path, data):
    path.write_bytes(data)
    return read_text(path).split("\n")[:-1]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    lines=st.lists(LINE, max_size=8),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    final=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]),
    pack=st.sampled_from([bytes, *PACKERS]),
    block=st.integers(1, 40),
)
@example(lines=["ਪੰਜਾਬ"], end="\r", final=True, encoding="utf-16", pack=bytes, block=9)
def test_lines_survive_any_encoding_line_end_packing_and_block_size(
    path, lines, end, final, encoding, pack, block
):
    lines = ["first", *lines, "last"]
    content = "\ufeff" * (encoding == "utf-16-be") + end.join(lines) + end * final
    with pytest.MonkeyPatch.context() as patch, collecting() as notes:
        patch.setattr(text, "BLOCK_BYTES", block * (4 if encoding == "utf-32" else 1))
        assert lines_of(path, pack(content.encode(encoding))) == lines
    assert not notes


@pytest.mark.parametrize(
    ("line", "encoding", "name"),
    [
        ("„groß“ für über die Straße", "cp1252", "Windows-1252"),
        ("вода течёт в большую реку, и дом стоит у дороги", "cp1251", "Windows-1251"),
    ],
)
@pytest.mark.parametrize("before", [0, 300_000])
def test_another_encoding_is_detected_and_named(path, line, encoding, name, before, notes):
    lines = ["a b"] * before + [line] * 20
    assert lines_of(path, "\n".join(lines).encode(encoding)) == lines
    (kind,) = notes
    assert name in kind and "--encoding" in kind


@settings(derandomize=True, deadline=None, max_examples=200)
@given(LINE, st.integers(0, 70), st.sampled_from(["", "+AGE- ", "<meta charset=koi8-r>"]))
def test_utf8_is_read_however_short_or_late_its_letters(path, line, before, start):
    line = start + "x" * before + line
    with pytest.MonkeyPatch.context() as patch, collecting() as notes:
        patch.setattr(text, "BLOCK_BYTES", 32)
        assert lines_of(path, f"{line}\n".encode()) == [line]
    assert not notes


def test_a_cut_character_loads_with_a_warning(path, notes):
    assert lines_of(path, "日本\n語".encode()[:-1]) == ["日本", "\ufffd"]
    with decoding("UTF8"):
        assert lines_of(path, b"caf\xc3\nbar") == ["caf\ufffd", "bar"]
    ((kind, entry),) = notes.items()
    assert "U+FFFD" in kind and "--encoding" in kind and entry["count"] == 2


def test_a_stated_encoding_overrules_detection_inside_its_block(path, notes):
    with decoding("Windows-1250"), decoding(None):
        assert stated_encoding() == "cp1250"
        assert lines_of(path, b"a\xf1o") == ["ańo"]
        with pytest.raises(InputError, match=r"is not cp1250.*encoding"):
            lines_of(path, b"\x81")
    assert stated_encoding() is None and not notes


@pytest.mark.parametrize("name", ["klingon", "hex", "", 8])
def test_an_unknown_encoding_is_refused(name):
    with pytest.raises(InputError, match="encoding cannot be"), decoding(name):
        pass


def test_a_compressed_pipe_is_read(tmp_path):
    with xopen(tmp_path / "a.zst", "wb", threads=0) as file:
        file.write("größe\n".encode())
    os.mkfifo(tmp_path / "pipe")
    packed = (tmp_path / "a.zst").read_bytes()
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=(packed,))
    writer.start()
    assert read_text(tmp_path / "pipe") == "größe\n"
    writer.join()


def test_marks_of_joined_files_and_of_dos_are_not_text(path):
    assert lines_of(path, "\ufeffa\n\ufeffb\n\x1a".encode())[0] == "a"
    assert "".join(text.read_blocks(path)) == "a\nb\n"


@pytest.mark.parametrize("pack", PACKERS)
def test_a_cut_archive_is_refused(path, pack):
    packed = pack(b"".join(b"%d\n" % n for n in range(5000)))
    with pytest.raises(InputError, match="damaged or cut short"):
        lines_of(path, packed[: len(packed) // 2])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a b\n".encode("utf-16-le"), "byte-order mark"),
        ("a b\n".encode("utf-16")[:-1], "cut short"),
        (bytes(range(256)), "is not text"),
        (zipped(b"a", second=b"b"), "holds 2 files"),
        (zipped(b"a", **{"[Content_Types].xml": b""}), "save it as CSV"),
        (gzip.compress(gzip.compress(b"a")), "compressed twice"),
        (tarred(b"a"), "tar archive"),
        (b"\x28\xb5\x2f\xfd....", "damaged or cut short"),
        (b"PAR1\x15\x04" + bytes(99), "is Parquet.*plain file"),
        (b"<!DOCTYPE html>\n<p>Not found", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(path, data, message):
    with pytest.raises(InputError, match=message):
        lines_of(path, data)


def test_a_missing_file_and_a_folder_are_bad_input(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_text(tmp_path / "absent")
    with pytest.raises(InputError, match="is a folder"):
        read_text(tmp_path)


def test_an_endless_line_is_refused_in_little_memory(path):
    path.write_bytes(gzip.compress(random.Random(0).randbytes(1 << 19).hex().encode()) * 80)
    tracemalloc.start()
    with pytest.raises(InputError, match="line of over 16 MB"):
        read_text(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * text.MAX_LINE_BYTES


def test_a_corpus_on_one_line_is_broken_between_words(notes, path, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 100)
    monkeypatch.setattr(text, "BLOCK_BYTES", 16)
    words = [f"wört{n}" for n in range(200)]
    path.write_bytes(" ".join(words).encode())
    lines = "".join(text.read_blocks(path, wrap=True)).splitlines()
    assert " ".join(lines).split() == words
    assert [entry["count"] for entry in notes.values()] == [len(lines) - 1]


def test_expansion_is_limited(path):
    with pytest.raises(InputError, match="over 200 times its size"):
        lines_of(path, bz2.compress(b"a\n" * (1 << 18)) * 1000)


def test_whole_text_is_limited(path):
    path.write_bytes(b"abc\n" * 100)
    with pytest.raises(InputError, match="limit of 100 characters"):
        read_text(path, limit=100)


def test_a_failed_replacement_leaves_the_old_file_alone(tmp_path):
    target = tmp_path / "result"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(target) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("result", "old")]
