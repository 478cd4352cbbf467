import numpy as np

from hnn_dist.alignment.linear import Mapping, Moments
from hnn_dist.alignment.normalization import fit_normalization
from hnn_dist.alignment.sample import NO_PAIRS, Outline
from hnn_dist.alignment.settings import AlignmentOptions
from hnn_dist.kernels.pool import DevicePool
from hnn_dist.retrieval.decisions import Question, decide
from hnn_dist.retrieval.settings import RetrievalOptions
from tests.languages import languages


def question_about(data, seed, metric="cosine"):
    return Question(
        Outline.among((len(data.x), len(data.y)), data.pairs(slice(seed)), NO_PAIRS),
        Mapping(*(fit_normalization("unit,center,unit", side) for side in (data.x, data.y))),
        (len(data.x), len(data.y)),
        AlignmentOptions(),
        Moments.of(data.x, data.y, NO_PAIRS),
        [RetrievalOptions(method=method, metric=metric) for method in ("hnn", "isf", "csls")],
        marginals=None,
        has_dictionary=True,
    )


def test_the_number_of_threads_changes_no_bit():
    data = languages(3200, 16, noise=0.3, stretch=0.6)  # enough pairs for half precision
    question = question_about(data, 400)
    one, three = (
        decide(question, (data.x, data.y), DevicePool("cpu", threads)) for threads in (1, 3)
    )
    assert (one.facts, one.verdicts, one.contrast) == (three.facts, three.verdicts, three.contrast)
    assert np.array_equal(one.mapping.source.apply(data.x), three.mapping.source.apply(data.x))
    assert one.facts["kind"] == "contrastive"
