"""A trace in a terminal, in a notebook and as JSON."""

import io
import json
import re
import sys
from html.parser import HTMLParser

import pytest

import ort_cffi as ort

import models

NASTY = '"><script>\x1b[2J\n\u202e宽'


def chain(factor):
    """A hundred nodes. An error that starts in the middle doubles with each square."""
    steps = ["Abs({})"] * 50 + ["Mul({}, factor)"] + ["Mul({0}, {0})"] * 10 + ["Abs({})"] * 39
    nodes = " ".join(f"v{at + 1} = {step.format(f'v{at}')}" for at, step in enumerate(steps))
    return models.build(f"(float v0) => (float v100) <float factor = {{{factor}}}> {{ {nodes} }}")


@pytest.fixture(scope="module")
def long_trace():
    return ort.trace(chain(1), [1], against=chain(1.001))


def test_a_long_trace_shows_its_ends_and_its_findings(long_trace):
    lines = str(long_trace).splitlines()
    names = re.findall(r"  (v\d+)", str(long_trace))
    assert names == [f"v{at}" for at in [*range(4), *range(47, 56), *range(97, 101), 100]]
    assert "  ... 43 more" in lines and "  ... 41 more" in lines
    [marked] = [line for line in lines if "<-- first difference" in line]
    assert marked.index("v51") == lines[1].index("value")
    assert "first differ in 'v51' (Mul), by up to 0.001" in lines[-2]
    assert len(re.findall(r"  v\d+", long_trace.table())) == 102


def test_the_bars_grow_with_the_error(long_trace):
    lines = {
        line.split("  v")[-1].split()[0]: line for line in long_trace.table().splitlines() if line
    }
    bars = [lines[str(at)].count("█") for at in range(50, 62)]
    assert bars == sorted(bars) and bars[0] == 0 and bars[-1] >= 6
    assert re.search(r"(?m)^  \[ {25}[▁-▇]+█*\]$", str(long_trace))
    heights = list(map(int, re.findall(r"height:(\d+)%", long_trace._repr_html_())))
    assert heights == sorted(heights) and heights[49] == 0 < heights[50] < heights[-1]


def test_a_terminal_without_unicode(long_trace, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert str(long_trace).isascii() and "######" in str(long_trace)


def test_text_from_the_model_stays_text():
    def model(operator):
        graph = ort.Graph()
        inner = graph.node(operator, graph.input("x", "f4", [2]), outputs=NASTY, name=NASTY)
        graph.output(graph.node("Neg", inner, outputs="y"), "f4")
        return graph

    found = ort.trace(model("Sqrt"), [[-1, 4]], against=model("Abs"))
    assert found.first_nan.name == NASTY
    assert all(line.isprintable() for line in str(found).split("\n"))
    assert '"><script>\\x1b[2J\\n\\u202e宽  <-- first NaN, first difference' in str(found)

    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(page := found._repr_html_())
    assert tags == {"div", "p", "b", "table", "caption", "tr", "td"}
    assert page.isprintable() and "&lt;script&gt;" in page

    first = json.loads(json.dumps(found.to_dict(), allow_nan=False))["first_difference"]
    assert (first["name"], first["error"], first["nans"]) == (NASTY, "inf", 1)
