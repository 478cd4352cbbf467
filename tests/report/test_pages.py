import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from hnn_dist.metrics.hubness import Occurrences
from hnn_dist.report.charts import draw
from hnn_dist.report.elements import Cell, Chart, Page, ResultTable, Section, Series, table
from hnn_dist.report.html import write_page
from hnn_dist.report.sections import tail_chart

MARKUP = "</td><script>alert('&amp;')</script><img src=\"x\">{{ 7 * 7 }}"

pytestmark = pytest.mark.filterwarnings("error")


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
    chart = Chart(word, word, word, [Series(word, [0], [1])] * 2, categories=[word])
    listing = ResultTable(word, [{word: word, "best": Cell(word, strong=True)}], word)
    page = Page(word, word, [Section("Section", [listing, chart, chart], word)], {word: "1"})
    warnings = {"a warning": {"count": 1, "example": word}}
    run = {"seconds": {}, "warnings": warnings, "hardware": {}, "versions": {}}
    write_page(path, page, run | {"settings": {"source": word}})
    return Document(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "odd", [MARKUP, r"$\frac{$ or $x$", "_hidden", "漢字 हिंदी 🙂", '<g id="a">']
)
def test_any_word_stays_text_and_nothing_is_loaded(tmp_path, odd):
    plain, marked = (written(tmp_path / "page.html", word) for word in ("word", odd))
    assert (marked.tags, marked.attributes) == (plain.tags, plain.attributes)
    assert marked.texts.count(odd) == plain.texts.count("word") > 10
    assert not plain.tags & {"script", "link", "img"}
    assert not plain.attributes & {"src", "href"}


def test_a_tables_note_is_shown(tmp_path):
    listing = ResultTable("Title", [{"a": "1"}], note="The note.")
    run = {name: {} for name in ("seconds", "warnings", "hardware", "versions", "settings")}
    write_page(tmp_path / "page.html", Page("", "", [Section("", [listing])]), run)
    assert "The note." in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert str(listing).endswith("The note.")


def test_control_characters_and_undecodable_names_are_spelled_out(tmp_path):
    assert r"a\x1b[2J\u202e\udcff" in written(tmp_path / "p.html", "a\x1b[2J\u202e\udcff").texts
    assert "\x1b" not in str(ResultTable("Words", [{"Word": "a\x1b[2J"}]))
    assert len(str(ResultTable("Words", [{"Word": "a" * 10**5}]))) < 1000


def test_the_charts_of_a_page_share_no_id_and_refer_only_to_their_own(tmp_path):
    written(tmp_path / "page.html", "word")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    ids = re.findall(r' id="(.*?)"', page)
    assert len(ids) == len(set(ids)) > 0
    assert set(re.findall(r'(?:href="|url\()#?([^")]*)', page)) <= set(ids)


def test_a_chart_is_the_same_whatever_the_users_settings():
    chart = Chart("Title", "x", "y", [Series("", [0, 1], [2, 3])])
    plain = draw(chart)
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        assert draw(chart) == plain
        assert matplotlib.rcParams["text.usetex"]


def dots(svg):
    uses = ElementTree.fromstring(svg).findall(".//{*}use")
    return np.array([[use.get("x"), use.get("y")] for use in uses], float).reshape(-1, 2)


def test_points_and_ticks_share_their_scale():
    svg = draw(Chart("", "x", "y", [Series("", [0, 5, 20], [1, 100, 1000])], log="y"))
    a, b, c = dots(svg)
    assert (b - a) / (c - a) == pytest.approx([1 / 4, 2 / 3], abs=1e-3)
    labels = {e.text: e for e in ElementTree.fromstring(svg).findall(".//{*}text")}
    assert float(labels["5"].get("x")) == pytest.approx(b[0], abs=0.1)
    assert float(labels["100"].get("y")) == pytest.approx(b[1], abs=5)


@pytest.mark.parametrize("log", ["", "y"])
@pytest.mark.parametrize(
    "values", [[], [0], [3, 3], [0, None, np.inf, 2], [1e-45, 1e38], [-5, -4], [1, 1 + 1e-15]]
)
def test_awkward_values_stay_inside_the_chart(values, log):
    svg = draw(Chart("", "x", "y", [Series("", range(len(values)), values)], log))
    size = np.array(ElementTree.fromstring(svg).get("viewBox").split()[2:], float)
    assert len(dots(svg)) >= sum(value is not None and 0 < value < np.inf for value in values)
    assert ((dots(svg) > 0) & (dots(svg) < size)).all()


def test_the_hubs_of_a_million_words_make_a_small_chart():
    occurrences = Occurrences(10**6)
    occurrences.add((10 ** np.random.default_rng(0).uniform(0, 6, (10**6, 1))).astype(int))
    assert len(draw(tail_chart({"NN": occurrences.summary()}))) < 20_000


def test_a_terminal_table_is_aligned_and_neither_styled_nor_wrapped(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert table([{"[b]": "漢字", "n": 0.123456}, {"[b]": "[/x] :cat:"}]).splitlines() == [
        "| [b]        | n      |",
        "|------------|--------|",
        "| 漢字       | 0.1235 |",
        "| [/x] :cat: |        |",
    ]
    assert "a word " * 100 in table([{"Long": "a word " * 100 + "more"}])


@pytest.mark.slow
def test_slow_libraries_are_imported_only_when_they_are_needed():
    script = """
import sys
from hnn_dist.cli.commands import embed, evaluate, lookup, translate
slow = {"matplotlib", "matplotlib.pyplot", "scipy.stats"}
print(slow & set(sys.modules))
import hnn_dist.report.charts
print(slow & set(sys.modules))
"""
    found = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert found.splitlines() == ["set()", "{'matplotlib'}"]
