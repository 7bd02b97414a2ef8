"""The results as Markdown, and the headline ones as a chart."""

import platform
import re
from pathlib import Path

import numpy as np

import ort_cffi as ort

from bench.timing import Result

DOCS = Path(__file__).parents[2] / "docs"
HEADER = (
    "| Workload | Official | ort_cffi | C loop | Ratio | Target |\n|---|---:|---:|---:|---:|---|"
)
# Two sides that do the same work differ by about this much from one run to the next.
_NOISE = 0.03
# A run of more than this many seconds should be within 2% of the C loop, so its row says if it is.
_LONG_RUN = 1e-3


def row(result: Result) -> str:
    """A result as a row under `HEADER`."""
    figures = [_figure(each, result.unit) for each in (result.official, result.ours, result.c_loop)]
    if result.c_loop and result.c_loop > _LONG_RUN:
        figures[1] += f" (C {result.ours / result.c_loop - 1:+.1%})"
    return f"| {result.name} | {' | '.join(figures)} | {result.ratio:.2f} | {_verdict(result)} |"


def write(sections: dict[str, list[Result]]) -> None:
    """Replace the results in docs/performance.md, and draw the chart again."""
    page = DOCS / "performance.md"
    method = page.read_text(encoding="utf-8").partition("\n## Results\n")[0]
    tables = (
        f"### {title}\n\n{HEADER}\n" + "\n".join(map(row, results))
        for title, results in sections.items()
    )
    page.write_text(
        "\n\n".join([f"{method}\n## Results", _machine(), *tables]) + "\n", encoding="utf-8"
    )
    _draw([result for results in sections.values() for result in results if result.headline])


def _verdict(result: Result) -> str:
    if result.target is None:
        return ""
    if round(result.ratio, 2) >= result.target:
        return f"{result.target:g}"
    is_tie = result.target == 1 and result.ratio > 1 - _NOISE
    return f"{result.target:g} ({'a tie' if is_tie else 'missed'})"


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


def _draw(results: list[Result]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    results = sorted(results, key=lambda result: result.ratio)
    ratios = [result.ratio for result in results]
    colours = list(map(_colour, ratios))
    figure = Figure(figsize=(8, 0.9 + 0.28 * len(results)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([result.name.replace("`", "") for result in results], ratios, color=colours)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="official time / ort_cffi time (above 1 is faster)", ymargin=0.02, xmargin=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(DOCS / "benchmark.svg", metadata={"Date": None, "Creator": None})
