"""The results as Markdown, and the headline ones as a chart."""

import platform
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

import ort_cffi as ort

from bench.timing import Result

DOCS = Path(__file__).parents[2] / "docs"
HEADER = "| Workload | Official | ort_cffi | Ratio | C loop |\n|---|---:|---:|---:|---:|"
_INT4, _FLOAT32 = "SmolLM2 int4", "SmolLM2 float32"
_LOOP, _LOOPS = "against a plain loop", "against a plain loop for each"
# The workloads that a user would feel. Those with a label are in the README's chart, from the top.
MAIN_ROWS: dict[str, str | None] = {
    "CPU time, Silero VAD in real time": "Live audio: CPU time of voice detection",
    "CPU time, a MiniLM query every 50 ms": "A quiet service: CPU time of a query",
    "`map`, against batches of 32 in order": "A corpus, against batches in order",
    "`map`, against batches of 32 sorted by length": "A corpus, against sorted batches",
    "`map`, against batches of 32 sorted by length, a new batcher": None,
    "`Batcher`, 64 clients, against `asyncio.to_thread`": "A service with 64 clients",
    "`Batcher`, 64 clients, against the `batched` package": None,
    "p99 latency, `Batcher`, 64 clients, against the `batched` package": None,
    f"{_FLOAT32}, a token in 8 conversations, {_LOOPS}": "Eight conversations, float32",
    f"{_INT4}, a token in 8 conversations, {_LOOPS}": "Eight conversations, int4",
    f"{_INT4}, a token in 8 conversations, against a genai generator for each": None,
    f"{_INT4}, a token in 8 conversations, against genai's `Engine`": None,
    "Silero VAD, a chunk of 64 microphones, against `asyncio.to_thread`": "64 microphones",
    f"{_INT4}, peak memory at 2,000 tokens, {_LOOP}": "A decoder's memory at 2,000 tokens",
    f"{_INT4}, a token after 2,000, {_LOOP}": "A decoder's token after 2,000",
    f"{_INT4}, a token after 2,000, against genai": "The same, against onnxruntime-genai",
    f"{_INT4}, a token after 32, {_LOOP}": None,
    f"{_INT4}, a prompt of 2,000, {_LOOP}": None,
    f"whisper-tiny, a token of the decoder, {_LOOP}": None,
    "`cache_dir=`, Piper voice": "A cached load of a voice",
    "`cache_dir=`, MiniLM": None,
    "one record, 20 inputs": "One record of 20 fields",
    "pandas, 1 by 20, one matrix": "One row from pandas",
    "pandas, 1,000,000 by 20, 20 inputs": "A million rows from pandas",
    "`run`, 1 tensor": "A small call",
    "back to back, MiniLM": "MiniLM, one run after another",
    "time to the first result, SmolLM2 in float32 (540 MB)": "Loading a decoder of 540 MB",
    "peak memory, SmolLM2 in float32 (540 MB)": "Peak memory of that load",
    "time to the first result, MiniLM": None,
    "time to the first result, small model": "A new process's first result",
    "sentences, 100,000 items": "100,000 sentences as strings",
    "sequence of changing shapes, 100 items": "A sequence whose shapes change",
    "`trace`, 10,000 nodes": None,
}
# Two sides that do the same work differ by about this much from one run to the next.
_NOISE = 0.05


def row(result: Result) -> str:
    """A result as a row under `HEADER`."""
    official, ours, c_loop = (
        _figure(each, result.unit) for each in (result.official, result.ours, result.c_loop)
    )
    return f"| {result.name} | {official} | {ours} | {result.ratio:.2f} | {c_loop} |"


def write(titles: Sequence[str], measured: Mapping[str, list[Result]]) -> None:
    """Update the tables of both pages, and draw the chart from them.

    Args:
        titles: Those of all the tables, in order. A table that was not measured is kept.
        measured: The new results, by title.
    """
    main = _write_page("performance.md", titles, measured, lambda name: name in MAIN_ROWS)
    _write_page("more-figures.md", titles, measured, lambda name: name not in MAIN_ROWS)
    ratios = dict(re.findall(r"^\| (.*?) \|.*\| ([\d.]+) \|[^|]*\|$", main, re.MULTILINE))
    if absent := [name for name in MAIN_ROWS if name not in ratios]:
        raise LookupError(f"No workload is named {absent}.")
    _draw({label: float(ratios[name]) for name, label in MAIN_ROWS.items() if label})


def _write_page(
    name: str,
    titles: Sequence[str],
    measured: Mapping[str, list[Result]],
    belongs: Callable[[str], bool],
) -> str:
    """Replace what follows the page's heading "Results", and give that."""
    page = DOCS / name
    opening, _, results = page.read_text(encoding="utf-8").partition("\n## Results\n")
    tables = dict(re.findall(r"^### (.*)\n\n((?:\|.*\n)+)", results, re.MULTILINE))
    for title, group in measured.items():
        rows = [row(result) for result in group if belongs(result.name)]
        tables[title] = "\n".join([HEADER, *rows, ""]) if rows else ""
    results = "\n".join(f"### {title}\n\n{tables[title]}" for title in titles if tables.get(title))
    page.write_text(f"{opening}\n## Results\n\n{_machine()}\n\n{results}", encoding="utf-8")
    return results


def _colour(ratio: float) -> str:
    """Green for a clear gain, grey for a tie, and red for a loss."""
    if ratio > 1.1:
        return "#2a7f62"
    return "#8a8a8a" if ratio > 1 - _NOISE else "#c0492f"


def _figure(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit == "s":
        value, unit = (value * 1e6, "µs") if value < 1e-3 else (value * 1e3, "ms")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    return (
        f"{named[1] if named else platform.processor()}, {ort.usable_cores()} cores, {platform.system()} "
        f"{platform.machine()}; Python {platform.python_version()}, numpy {np.__version__}, "
        f"ONNX Runtime {ort.runtime_version()}."
    )


def _draw(ratios: Mapping[str, float]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.9 + 0.3 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    # Each bar starts at 1 on a logarithmic axis, so twice and half as fast are equally long.
    lengths = [ratio - 1 for ratio in ratios.values()]
    bars = axes.barh(list(ratios), lengths, left=1, color=list(map(_colour, ratios.values())))
    axes.set_xscale("log", base=2)
    axes.bar_label(bars, [f"{ratio:.2g}x" for ratio in ratios.values()], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlim(min(ratios.values()) / 2.2, max(ratios.values()) * 1.7)
    axes.set(xlabel="official cost / ort_cffi's (above 1 is cheaper)", ymargin=0.02)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(DOCS / "benchmark.svg", metadata={"Date": None, "Creator": None})
