"""A trace as text and as HTML."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, groupby

from ort_cffi.debugging.rows import TraceRow
from ort_cffi.types.text_tables import Bar, Row, Table, as_html, as_text, can_print_blocks, escaped

_MOST_TEXT_ROWS, _MOST_HTML_ROWS = 30, 2000
# A longer trace shows this many rows at each end, and on each side of a marked row.
_CONTEXT_ROWS = 4
# The bars' scale is logarithmic. It ends at a relative error of 1, and starts no lower than 1e-8.
_MOST_DECADES = 8
_BAR_WIDTH = 8
_SHORTEST_BAR = 0.02
_TEXT_CHART_WIDTH, _HTML_CHART_WIDTH = 72, 240
_CHART_TITLE = "Relative error along the graph (log scale, 1e-{} to 1)"
_OUTPUTS_TITLE = "Outputs of the optimised session"
_NUMBER_COLUMNS = {"min", "max", "NaN", "inf", "error", "cosine"}


@dataclass(frozen=True)
class Report:
    """What is to be shown. `marks` gives a label to each of the rows that stand out."""

    rows: Sequence[TraceRow]
    outputs: Sequence[TraceRow]
    marks: Sequence[tuple[TraceRow, str]]
    findings: Sequence[str]

    def text(self, is_whole: bool) -> str:
        """The findings come last, where they stay in sight after a long table."""
        most = math.inf if is_whole else _MOST_TEXT_ROWS
        values, outputs = self._abridged(self.rows, most), self._abridged(self.outputs, most)
        tables = [
            self._table("Values", values),
            self._table(_OUTPUTS_TITLE, outputs, has_head=False),
        ]
        if peaks := self._peaks(_TEXT_CHART_WIDTH):
            heights = " ▁▂▃▄▅▆▇█" if can_print_blocks() else " .:|#"
            chart = (heights[math.ceil(self._bar(row).share * (len(heights) - 1))] for row in peaks)
            tables.append(Table(_CHART_TITLE.format(self._decades), [[f"[{''.join(chart)}]"]]))
        return as_text(*tables, self._findings_table())

    def html(self) -> str:
        tables = [self._table(_OUTPUTS_TITLE, self.outputs)]
        if self.marks and len(self.rows) > _MOST_TEXT_ROWS:
            nearby = self._abridged(self.rows, 0, with_ends=False)
            tables.append(self._table("Around the findings", nearby))
        if self.rows:
            tables.append(self._table("Values", self._abridged(self.rows, _MOST_HTML_ROWS)))
        return "".join([as_html(self._findings_table()), self._html_chart(), *map(as_html, tables)])

    def _findings_table(self) -> Table:
        return Table("Findings", [[finding] for finding in self.findings])

    def _table(self, title: str, items: Sequence[TraceRow | int], has_head: bool = True) -> Table:
        """A number among the items stands for so many rows that are left out."""
        columns = ["operator", "type", "min", "max", "NaN", "inf"]
        if any(row.differs is not None for row in (*self.rows, *self.outputs)):
            columns += ["error", "cosine", "relative"]
        columns.append("value")  # The name comes last, where its length upsets nothing.
        rows: list[Row] = [columns] if has_head else []
        marked = []
        for item in items:
            if isinstance(item, int):
                rows.append([f"... {item:,} more"])
                continue
            if self._label(item):
                marked.append(len(rows))
            cells = self._cells(item)
            rows.append([cells[column] for column in columns])
        right = {index for index, column in enumerate(columns) if column in _NUMBER_COLUMNS}
        return Table(title, rows, right, marked)

    def _cells(self, row: TraceRow) -> dict[str, str | Bar]:
        note, label = row.note and f"  ({row.note})", self._label(row)
        return {
            "operator": row.operator,
            "type": f"{row.type} {list(row.shape)}",
            "min": _number(row.minimum),
            "max": _number(row.maximum),
            "NaN": f"{row.nans:,}" if row.nans else "",
            "inf": f"{row.infinities:,}" if row.infinities else "",
            "error": "differs" if row.differs and row.error is None else _number(row.error),
            "cosine": "" if row.cosine is None else f"{row.cosine:.6f}",
            "relative": self._bar(row),
            "value": row.name + note + (label and f"  <-- {label}"),
        }

    def _label(self, row: TraceRow) -> str:
        return ", ".join(label for marked, label in self.marks if marked is row)

    @cached_property
    def _decades(self) -> int:
        """How many powers of ten the bars span, which is enough for the least error."""
        errors = [row.relative_error for row in (*self.rows, *self.outputs) if row.relative_error]
        return min(_MOST_DECADES, -math.floor(math.log10(min([*errors, 0.1]))))

    def _bar(self, row: TraceRow) -> Bar:
        """A difference that has no figure, such as another shape, fills the bar."""
        share = float(bool(row.differs))
        if row.relative_error:
            share = min(1.0, max(_SHORTEST_BAR, 1 + math.log10(row.relative_error) / self._decades))
        return Bar(share, _BAR_WIDTH, is_red=bool(row.differs))

    def _peaks(self, most: int) -> list[TraceRow]:
        """The worst row of each of so many stretches of the graph, if there is any error.

        Equal constants and integers are left out, as they would only make gaps.
        """
        compared = [
            row
            for row in self.rows
            if row.differs
            or (row.error is not None and "float" in row.type and row.operator != "Constant")
        ]
        if len(compared) < 2 or not any(self._bar(row).share for row in compared):
            return []
        stretches = batched(compared, math.ceil(len(compared) / most), strict=False)
        return [max(stretch, key=self._bar) for stretch in stretches]

    def _html_chart(self) -> str:
        peaks = [(row.name, self._bar(row)) for row in self._peaks(_HTML_CHART_WIDTH)]
        if not peaks:
            return ""
        bars = "".join(
            f'<div title="{escaped(name)}" '
            f'style="flex:1;height:{bar.share:.0%};background:{bar.colour}"></div>'
            for name, bar in peaks
        )
        frame = "display:flex;align-items:flex-end;gap:1px;height:5em;max-width:60em"
        title = _CHART_TITLE.format(self._decades)
        return f'<p><b>{title}</b></p><div style="{frame};border:1px solid #8886">{bars}</div>'

    def _abridged(
        self, rows: Sequence[TraceRow], most: float, with_ends: bool = True
    ) -> list[TraceRow | int]:
        """The rows to show, with a count in the place of each stretch that is left out."""
        if len(rows) <= most:
            return list(rows)
        centres = [index for index, row in enumerate(rows) if self._label(row)]
        if with_ends:
            centres += [-1, len(rows)]
        offsets = range(-_CONTEXT_ROWS, _CONTEXT_ROWS + 1)
        nearby = {centre + offset for centre in centres for offset in offsets}
        items: list[TraceRow | int] = []
        for is_shown, indices in groupby(range(len(rows)), lambda index: index in nearby):
            stretch = [rows[index] for index in indices]
            items += stretch if is_shown else [len(stretch)]
        return items


def _number(number: float | None) -> str:
    if number is None:
        return ""
    return str(number) if isinstance(number, int) else f"{number:.4g}"
