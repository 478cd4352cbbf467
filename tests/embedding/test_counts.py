import re
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
from distributed.protocol import dumps, loads, to_serialize
from scipy import linalg

from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.embedding.text import counts
from hnn_dist.embedding.text.counts import count_corpora
from hnn_dist.embedding.text.tokens import Source, open_source
from hnn_dist.errors import InputError
from hnn_dist.io import corpus
from jobs.benchmarks.text import Topics

MODEL = Topics(120, 6)
# Both languages use the same spellings.
TEXTS = {"en": "".join(MODEL.text(0, 3000)), "es": "".join(MODEL.text(0, 1000)).title()}


def ppmi_by_definition(text, window, min_count):
    lines = [re.findall(r"\w+", line.lower()) for line in text.splitlines()]
    counts = Counter(word for line in lines for word in line)
    words = sorted((w for w in counts if counts[w] >= min_count), key=lambda w: (-counts[w], w))
    pairs = Counter(
        (line[i], line[j])
        for line in lines
        for i in range(len(line))
        for j in range(max(i - window, 0), min(i + window + 1, len(line)))
        if i != j
    )
    joint = np.array([[pairs[a, b] for b in words] for a in words], float)
    contexts = joint.sum(axis=0) ** 0.75
    ratio = joint / joint.sum(axis=1, keepdims=True) / (contexts / contexts.sum())
    return words, np.log(np.maximum(ratio, 1))


@pytest.mark.parametrize(
    ("cluster", "memory"),
    [("runtime", 50_000), pytest.param("three_workers", 10**9, marks=pytest.mark.slow)],
)
def test_many_pieces_and_bands_give_the_matrix_of_the_definition(
    request, monkeypatch, tmp_path, cluster, memory
):
    runtime = request.getfixturevalue(cluster)
    monkeypatch.setattr(runtime, "memory", memory)
    monkeypatch.setattr(corpus, "PIECE_BYTES", 2500)
    sources = [Source(name, name, text.splitlines(keepends=True)) for name, text in TEXTS.items()]
    counted = count_corpora(runtime, sources, CountingOptions(window=3, min_count=8), tmp_path)

    words, blocks = zip(*(ppmi_by_definition(text, 3, 8) for text in TEXTS.values()), strict=True)
    assert tuple(language.words for language in counted.languages) == words
    assert [each.tokens for each in counted.languages] == [len(t.split()) for t in TEXTS.values()]
    rows, columns = (side.band(0, side.width)() for side in (counted.rows, counted.columns))
    np.testing.assert_allclose(rows.toarray(), linalg.block_diag(*blocks), atol=1e-5)
    assert (rows != columns.T).nnz == 0
    assert len(counted.rows.parts) > 4
    assert [path.name for path in tmp_path.iterdir()] == ["matrix.v1"]


def test_a_vocabulary_travels_between_workers_in_few_frames():
    positions = counts._positions("\n".join(map(str, range(1000))))
    frames = dumps([to_serialize(positions)])
    assert len(frames) < 10
    assert loads(frames)[0]["7"] == 7


def test_the_entries_of_a_row_are_foreseen():
    frequencies = 20_000 // np.arange(1, 2001)
    pairs, rng = np.array([50, 1000, 30_000]), np.random.default_rng(0)
    drawn = [np.count_nonzero(rng.multinomial(n, frequencies / frequencies.sum())) for n in pairs]
    np.testing.assert_allclose(counts._expected_entries(pairs, frequencies), drawn, rtol=0.15)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, ["the", "cat", "s", "u"]),
        ({"max_words": 2}, ["the", "cat"]),
        ({"keep_case": True}, ["cat", "the", "S", "The", "U"]),
        ({"pretokenized": True}, ["the", "cat", "cat,", "u.s."]),
    ],
)
def test_options_choose_the_vocabulary(runtime, tmp_path, options, words):
    sources = [Source("en", "a", ["The cat, the U.S.\n"]), Source("en", "b", ["the cat\n"])]
    counted = count_corpora(runtime, sources, CountingOptions(min_count=1, **options), tmp_path)
    assert counted.languages[0].words == words


@pytest.mark.parametrize(
    ("language", "text", "words"),
    [
        ("tr", "Irmak ırmak İNSAN insan I\u0307nsan", ["insan", "ırmak"]),
        ("source", "IŞIK ışık", ["ışık"]),
        ("azj_Latn", "I\u0307LAHI\u0302 ilahî Işıq " + "ev " * 40, ["ev", "ilahî", "ışıq"]),
        ("tr", "I think I", ["i", "think"]),
        ("en", "I saw İzmir " + "izmir " * 40, ["izmir", "i", "saw"]),
    ],
)
def test_case_folds_as_the_language_does(runtime, tmp_path, language, text, words):
    sources = [Source(language, "a", [text + "\n"])]
    options = CountingOptions(min_count=1, weighting="counts")
    assert count_corpora(runtime, sources, options, tmp_path).languages[0].words == words


@pytest.mark.parametrize(
    ("text", "refused"),
    [
        ("我们今天去学校，他们在家里看书。", True),
        ("ฉันชอบกินข้าวผัดมาก วันนี้อากาศดีมาก", True),
        ("我们 今天 去 学校 ， 他们 看 书 。", False),
        ("1234567\tjpn\t何してるの？\n1234568\tjpn\t私は学生です。", True),
        ("ประเทศไทย มีชื่ออย่างเป็นทางการว่า ราชอาณาจักรไทย เป็นรัฐ พ.ศ. 2482 และ", True),
        ("ประเทศไทย มี ชื่อ อย่าง เป็นทางการ ว่า ราชอาณาจักร ไทย", False),
        ("the word 学校 means school", False),
    ],
)
def test_unsegmented_text_is_refused_unless_it_is_said_to_be_tokenised(notes, text, refused):
    source = Source("x", "a", [text])
    with pytest.raises(InputError, match="segment it") if refused else nullcontext():
        assert list(open_source(source, CountingOptions())[0]) == [text]
    assert list(open_source(source, CountingOptions(pretokenized=True))[0]) == [text]
    assert bool(notes) == refused
