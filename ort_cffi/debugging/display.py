"""A trace as text and as HTML. Text from the model is always escaped."""

import html
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ort_cffi.debugging.rows import TraceRow

_MOST_TEXT_ROWS, _MOST_HTML_ROWS = 30, 2000
# A longer trace shows this many rows at each end, and on each side of a marked row.
_CONTEXT_ROWS = 4
# The bars' scale is logarithmic. It ends at a relative error of 1, and starts no lower than 1e-8.
_MOST_DECADES = 8
_BAR_WIDTH = 8
_SHORTEST_BAR = 0.02
_HEIGHTS, _ASCII_HEIGHTS, _WIDTHS = " ▁▂▃▄▅▆▇█", " .:|#", "▏▎▍▌▋▊▉█"
_TEXT_CHART_WIDTH, _HTML_CHART_WIDTH = 72, 240
_CHART_TITLE = "Relative error along the graph (log scale, 1e-{} to 1)"
_OUTPUTS_TITLE = "Outputs of the optimised session"
_NUMBER_COLUMNS = {"min", "max", "NaN", "inf", "error", "cosine"}
_BAR_COLUMN = "relative"
# These read well on both light and dark pages.
_BLUE, _RED, _HIGHLIGHT = "#4c8bc9", "#d9534f", "rgba(217,83,79,0.18)"


@dataclass(frozen=True)
class Report:
    """What is to be shown. `marks` gives a label to each of the rows that stand out."""

    rows: Sequence[TraceRow]
    outputs: Sequence[TraceRow]
    marks: Sequence[tuple[TraceRow, str]]
    findings: Sequence[str]

    def label(self, row: TraceRow) -> str:
        return ", ".join(label for marked, label in self.marks if marked is row)

    def columns(self) -> list[str]:
        """The name comes last, where its length and its letters' widths upset nothing."""
        columns = ["operator", "type", "min", "max", "NaN", "inf"]
        if any(row.differs is not None for row in (*self.rows, *self.outputs)):
            columns += ["error", "cosine", _BAR_COLUMN]
        return [*columns, "value"]

    @cached_property
    def decades(self) -> int:
        """How many powers of ten the bars span, which is enough for the least error."""
        errors = [row.relative_error for row in (*self.rows, *self.outputs) if row.relative_error]
        return min(_MOST_DECADES, -math.floor(math.log10(min([*errors, 0.1]))))

    def bar_length(self, row: TraceRow) -> float:
        """From 0 to 1. A difference that has no figure, such as another shape, fills the bar."""
        if not row.relative_error:
            return float(bool(row.differs))
        return min(1.0, max(_SHORTEST_BAR, 1 + math.log10(row.relative_error) / self.decades))


def as_text(report: Report, is_whole: bool) -> str:
    """The findings come last, where they stay in sight after a long table."""
    columns = report.columns()
    heights, widths = (_HEIGHTS, _WIDTHS) if _can_print_blocks() else (_ASCII_HEIGHTS, "#")

    def cells(row: TraceRow) -> list[str]:
        texts = _cells(row)
        texts[_BAR_COLUMN] = _text_bar(report.bar_length(row), widths)
        if label := report.label(row):
            texts["value"] += f"  <-- {label}"
        return [texts[column] for column in columns]

    items = _abridged(report, len(report.rows) if is_whole else _MOST_TEXT_ROWS)
    values = [columns, *(item if isinstance(item, str) else cells(item) for item in items)]
    lines = _aligned([*values, *map(cells, report.outputs)], columns)
    sections = {"Values": lines[: len(values)], _OUTPUTS_TITLE: lines[len(values) :]}
    if peaks := _peaks(report, _TEXT_CHART_WIDTH):
        chart = (heights[math.ceil(report.bar_length(row) * (len(heights) - 1))] for row in peaks)
        sections[_CHART_TITLE.format(report.decades)] = [f"[{''.join(chart)}]"]
    sections["Findings"] = list(map(_printable, report.findings))
    return "\n".join("\n  ".join([title, *body]) for title, body in sections.items())


def as_html(report: Report) -> str:
    columns = report.columns()

    def wide_row(text: str) -> str:
        return f'<tr><td colspan="{len(columns)}" style="text-align:left"><i>{text}</i></td></tr>'

    def table(items: Sequence[TraceRow | str]) -> str:
        head = "".join(f'<th style="{_cell_style(column)}">{column}</th>' for column in columns)
        body = "".join(
            wide_row(item) if isinstance(item, str) else _html_row(report, item, columns)
            for item in items
        )
        return (
            '<div style="max-height:30em;overflow:auto"><table style="border-collapse:collapse">'
            f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>"
        )

    findings = "<br>".join(html.escape(_printable(finding)) for finding in report.findings)
    parts = [f"<p>{findings}</p>", _html_chart(report)]
    parts += [f"<p><b>{_OUTPUTS_TITLE}</b></p>", table(report.outputs)]
    if report.marks and len(report.rows) > _MOST_TEXT_ROWS:
        parts += ["<p><b>Around the findings</b></p>", table(_abridged(report, 0, with_ends=False))]
    if report.rows:
        parts += ["<p><b>Values</b></p>", table(_abridged(report, _MOST_HTML_ROWS))]
    # The classes keep notebooks from reading a name such as "$x$" as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _cells(row: TraceRow) -> dict[str, str]:
    note = f"  ({row.note})" if row.note else ""
    return {
        "operator": _printable(row.operator),
        "type": f"{row.type} {list(row.shape)}",
        "min": _number(row.minimum),
        "max": _number(row.maximum),
        "NaN": f"{row.nans:,}" if row.nans else "",
        "inf": f"{row.infinities:,}" if row.infinities else "",
        "error": "differs" if row.differs and row.error is None else _number(row.error),
        "cosine": "" if row.cosine is None else f"{row.cosine:.6f}",
        "value": _printable(row.name + note),
    }


def _number(number: float | None) -> str:
    if number is None:
        return ""
    return str(number) if isinstance(number, int) else f"{number:.4g}"


def _printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _can_print_blocks() -> bool:
    return (getattr(sys.stdout, "encoding", None) or "utf-8").lower().startswith("utf")


def _text_bar(length: float, widths: str) -> str:
    """`widths` are the letters that fill ever more of one column."""
    full, part = divmod(math.ceil(length * _BAR_WIDTH * len(widths)), len(widths))
    return widths[-1] * full + (widths[part - 1] if part else "")


def _peaks(report: Report, most: int) -> list[TraceRow]:
    """The worst row of each of so many stretches of the graph, if there is any error.

    Equal constants and integers are left out, as they would only make gaps.
    """
    compared = [
        row
        for row in report.rows
        if row.differs
        or (row.error is not None and "float" in row.type and row.operator != "Constant")
    ]
    if len(compared) < 2 or not any(map(report.bar_length, compared)):
        return []
    step = math.ceil(len(compared) / most)
    starts = range(0, len(compared), step)
    return [max(compared[start : start + step], key=report.bar_length) for start in starts]


def _abridged(report: Report, most: int, with_ends: bool = True) -> list[TraceRow | str]:
    """The rows to show, with a line of text in the place of each stretch that is left out."""
    rows = report.rows
    if len(rows) <= most:
        return list(rows)
    centres = [index for index, row in enumerate(rows) if report.label(row)]
    if with_ends:
        centres += [-1, len(rows)]
    offsets = range(-_CONTEXT_ROWS, _CONTEXT_ROWS + 1)
    nearby = {centre + offset for centre in centres for offset in offsets}
    shown = [index for index in nearby if 0 <= index < len(rows)]
    items: list[TraceRow | str] = []
    next_index = 0
    for index in [*sorted(shown), len(rows)]:
        if index > next_index:
            items.append(f"... {index - next_index:,} more")
        items += rows[index : index + 1]
        next_index = index + 1
    return items


def _aligned(entries: Sequence[list[str] | str], columns: list[str]) -> list[str]:
    """A line for each entry. One that is a str has no columns, and stays as it is."""
    rows = [entry for entry in entries if isinstance(entry, list)]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]

    def line(cells: list[str]) -> str:
        padded = (
            cell.rjust(width) if column in _NUMBER_COLUMNS else cell.ljust(width)
            for cell, width, column in zip(cells[:-1], widths, columns, strict=False)
        )
        return "  ".join([*padded, cells[-1]])

    return [entry if isinstance(entry, str) else line(entry) for entry in entries]


def _cell_style(column: str) -> str:
    side = "right" if column in _NUMBER_COLUMNS else "left"
    return f"text-align:{side};white-space:nowrap;padding:1px 8px"


def _html_row(report: Report, row: TraceRow, columns: list[str]) -> str:
    label = report.label(row)
    texts = {column: html.escape(text) for column, text in _cells(row).items()}
    size = f"height:0.8em;width:{6 * report.bar_length(row):.2f}em"
    texts[_BAR_COLUMN] = f'<div style="{size};background:{_colour(row)}"></div>'
    if label:
        texts["value"] += f" <b>&larr; {label}</b>"
    cells = "".join(f'<td style="{_cell_style(column)}">{texts[column]}</td>' for column in columns)
    return f'<tr style="background:{_HIGHLIGHT}">{cells}</tr>' if label else f"<tr>{cells}</tr>"


def _html_chart(report: Report) -> str:
    peaks = _peaks(report, _HTML_CHART_WIDTH)
    if not peaks:
        return ""
    bars = "".join(
        f'<div title="{html.escape(_printable(row.name))}" '
        f'style="flex:1;height:{report.bar_length(row):.0%};background:{_colour(row)}"></div>'
        for row in peaks
    )
    frame = "display:flex;align-items:flex-end;gap:1px;height:5em;max-width:60em"
    title = _CHART_TITLE.format(report.decades)
    return f'<p><b>{title}</b></p><div style="{frame};border:1px solid #8886">{bars}</div>'


def _colour(row: TraceRow) -> str:
    return _RED if row.differs else _BLUE
