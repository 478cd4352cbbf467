import lzma

import numpy as np
import pytest

from hnn_dist.embedding import dry_run
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.embedding.text.counts import count_corpora
from hnn_dist.embedding.text.tokens import Source
from hnn_dist.io.corpus import Labelled

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def counted(tmp_path_factory, runtime):
    """A compressed corpus of Zipf's words, and its real matrix."""
    folder = tmp_path_factory.mktemp("corpus")
    lines = np.random.default_rng(0).zipf(1.25, (50_000, 12))
    text = "".join(" ".join(f"word{n:x}" for n in line) + "\n" for line in lines.tolist())
    (folder / "en.xz").write_bytes(lzma.compress(text.encode(), preset=0))
    matrix = count_corpora(runtime, [Source("en", "en", [text])], CountingOptions(), folder).rows
    return [Labelled("en", (folder / "en.xz",))], matrix.width, matrix.row_sizes.sum()


@pytest.mark.parametrize(("sample", "within"), [(1, 0.3), (10**8, 0)])
def test_a_corpus_is_sized_from_its_head(counted, monkeypatch, sample, within):
    corpora, words, nonzeros = counted
    monkeypatch.setattr(dry_run, "_SAMPLE_CHARACTERS", sample)
    size = dry_run.estimate_size(corpora, CountingOptions())
    assert (size.shape[0], size.nonzeros) == pytest.approx((words, nonzeros), rel=within)
