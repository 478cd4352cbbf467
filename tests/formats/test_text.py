import bz2
import gzip
import io
import lzma
import tarfile
import tracemalloc
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hnn_dist import InputError
from hnn_dist.formats.io import limits, text
from hnn_dist.formats.io.streams import replacing
from hnn_dist.formats.io.text import read_lines, read_text
from hnn_dist.notes import collecting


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


def lines_of(path, data, **options):
    path.write_bytes(data)
    return list(read_lines(path, **options))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    lines=st.lists(LINE, max_size=8),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    final=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]),
    pack=st.sampled_from([bytes, *PACKERS]),
    block=st.integers(1, 40),
)
def test_lines_survive_any_encoding_line_end_packing_and_block_size(
    path, lines, end, final, encoding, pack, block
):
    lines = ["first", *lines, "last"]
    content = "\ufeff" * (encoding == "utf-16-be") + end.join(lines) + end * final
    with pytest.MonkeyPatch.context() as patch, collecting() as notes:
        patch.setattr(text, "BLOCK_BYTES", block)
        assert lines_of(path, pack(content.encode(encoding))) == lines
    assert not notes


@pytest.mark.parametrize(
    ("data", "expected", "warning"),
    [
        ("straße\ncafé\n€".encode("cp1252"), ["straße", "café", "€"], "Windows-1252"),
        ("„groß“ für über".encode("cp1252"), ["„groß“ für über"], "Windows-1252"),
        (b"caf\xc3\nbar", ["caf\ufffd", "bar"], "U+FFFD"),
        ("日本\n".encode() + "語".encode()[:2], ["日本", "\ufffd"], "U+FFFD"),
    ],
)
def test_text_that_is_not_clean_utf8_is_read_with_a_warning(path, data, expected, warning, notes):
    assert lines_of(path, data) == expected
    (kind,) = notes
    assert warning in kind


def test_marks_of_joined_files_and_of_dos_are_not_text(path):
    assert lines_of(path, "\ufeffa\n\ufeffb\n\x1a".encode()) == ["a", "b"]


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
        (zipped(b"a", second=b"b"), "holds 2 files"),
        (zipped(b"a", **{"[Content_Types].xml": b""}), "save it as CSV"),
        (gzip.compress(gzip.compress(b"a")), "compressed twice"),
        (tarred(b"a"), "tar archive"),
        (b"\x28\xb5\x2f\xfd....", "Zstandard"),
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
    path.write_bytes(gzip.compress(b"x" * (1 << 20)) * 4000)
    tracemalloc.start()
    with pytest.raises(InputError, match="line of over 16 MB"):
        read_text(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * limits.MAX_LINE_BYTES


def test_a_corpus_on_one_line_is_broken_between_words(notes, path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 100)
    monkeypatch.setattr(text, "BLOCK_BYTES", 16)
    words = [f"wört{n}" for n in range(200)]
    lines = lines_of(path, " ".join(words).encode(), wrap=True)
    assert " ".join(lines).split() == words
    assert [entry["count"] for entry in notes.values()] == [len(lines) - 1]


def test_expansion_is_limited(path, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE", 1 << 20)
    with pytest.raises(InputError, match="over 200 times its size"):
        lines_of(path, bz2.compress(b"a\n" * (1 << 18)) * 1000)


def test_whole_text_is_limited(path):
    path.write_bytes(b"abc\n" * 100)
    with pytest.raises(InputError, match="limit of 100 characters"):
        read_text(path, limit=100)


def test_a_failed_replacement_leaves_the_old_file_alone(tmp_path):
    target = tmp_path / "result"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(target) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("result", "old")]
