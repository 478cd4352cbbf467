from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from hnn_dist.evaluation.hubness import Occurrences
from hnn_dist.report import svg
from hnn_dist.report.elements import Axis, Cell, Chart, Listing, Page, Section, Series
from hnn_dist.report.html import write_page
from hnn_dist.report.hubness import tail_chart

MARKUP = "</td><script>alert('&amp;')</script><img src=\"x\">{{ 7 * 7 }}"


class Document(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.append(data)


def written(path, word):
    chart = Chart(
        word, Axis(word, categories=[word]), Axis("y"), [Series(word, [0], [1])] * 2, word
    )
    table = Listing(word, [{word: word, "best": Cell(word, strong=True, shade=1)}], word)
    page = Page(word, word, [Section("Section", [table, chart], word)], {word: "1"})
    warnings = {"a warning": {"count": 1, "example": word}}
    run = {"seconds": {}, "warnings": warnings, "hardware": {}, "versions": {}}
    write_page(path, page, run | {"settings": {"source": word}})
    return Document(path.read_text(encoding="utf-8"))


def test_markup_in_words_stays_text_and_nothing_is_loaded(tmp_path):
    plain, marked = (written(tmp_path / "page.html", word) for word in ("word", MARKUP))
    assert (marked.tags, marked.attributes) == (plain.tags, plain.attributes)
    assert marked.texts.count(MARKUP) == plain.texts.count("word") > 10
    assert not plain.tags & {"script", "link", "img"}
    assert not plain.attributes & {"src", "href"}


def test_control_characters_and_undecodable_names_are_spelled_out(tmp_path):
    assert r"a\x1b[2J\u202e\udcff" in written(tmp_path / "p.html", "a\x1b[2J\u202e\udcff").texts
    assert "\x1b" not in str(Listing("Words", [{"Word": "a\x1b[2J"}]))
    assert len(str(Listing("Words", [{"Word": "a" * 10**5}]))) < 1000


def polylines(chart):
    lines = ElementTree.fromstring(svg.draw(chart)).findall(".//{*}polyline")
    return [np.array([p.split(",") for p in line.get("points").split()], float) for line in lines]


def test_points_and_ticks_share_their_scale():
    chart = Chart("", Axis("x"), Axis("y", log=True), [Series("", [0, 5, 20], [1, 100, 1000])])
    ((a, b, c),) = polylines(chart)
    assert (b - a) / (c - a) == pytest.approx([1 / 4, 2 / 3], abs=1e-3)
    labels = {e.text: e for e in ElementTree.fromstring(svg.draw(chart)).findall(".//{*}text")}
    assert float(labels["5"].get("x")) == pytest.approx(b[0], abs=0.1)
    assert float(labels["100"].get("y")) == pytest.approx(b[1], abs=5)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    "values", [[], [0], [3, 3], [0, None, np.inf, 2], [1e-300, 1e300], [-5, -4], [1, 1 + 1e-15]]
)
def test_awkward_values_stay_inside_the_chart(values, log):
    chart = Chart("", Axis("x"), Axis("y", log=log), [Series("", range(len(values)), values)])
    for x, y in polylines(chart)[0]:
        assert svg.LEFT <= x <= svg.RIGHT
        assert svg.TOP <= y <= svg.BOTTOM


def test_the_hubs_of_a_million_words_make_a_small_chart():
    occurrences = Occurrences(10**6)
    occurrences.add((10 ** np.random.default_rng(0).uniform(0, 6, (10**6, 1))).astype(int))
    assert len(svg.draw(tail_chart({"NN": occurrences.summary()}))) < 20_000
