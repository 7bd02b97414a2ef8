"""`Trace`: what `trace` gives."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property

from ort_cffi.debugging import display
from ort_cffi.debugging.rows import RANDOM, TraceRow


@dataclass(frozen=True, repr=False)
class Trace:
    """A row for each value of one run, and what stands out among them.

    It iterates over its rows, and takes a position or a value's name as an index. A terminal and a
    notebook show its findings, and the rows around them.

    Attributes:
        rows: The inputs and the outputs of the main graph's nodes, in graph order.
            A weight has a row only if it brings the first NaN about.
        outputs: The outputs of the real session, which is optimised and exposes nothing.
        first_nan: The first row that holds NaN, or else the first such output, or None.
        nan_cause: The row in which the infinity arose that led to `first_nan`, if one did.
        first_difference: The first row that differs from the other model's value beyond the
            tolerance, or else the first such output, or None.
        unmatched: The names of the values for which the other model has no counterpart.
        unmatched_in_other: The names of the other model's values for which this one has none.

    Examples:
        >>> found = ort.trace("relu.onnx", {"x0": [[np.nan] + [1] * 15]})
        >>> [row.name for row in found], found.first_nan.operator
        (['x0', 'y0'], 'input')
    """

    rows: tuple[TraceRow, ...]
    outputs: tuple[TraceRow, ...]
    first_nan: TraceRow | None = None
    nan_cause: TraceRow | None = None
    first_difference: TraceRow | None = None
    unmatched: tuple[str, ...] = ()
    unmatched_in_other: tuple[str, ...] = ()

    def table(self) -> str:
        """Give the text that printing shows, but with every row."""
        return display.as_text(self._report(), is_whole=True)

    def to_dict(self) -> dict[str, object]:
        """Give the attributes as data that JSON can hold. An infinite error becomes "inf"."""
        return {
            "rows": list(map(_row_dict, self.rows)),
            "outputs": list(map(_row_dict, self.outputs)),
            "first_nan": _row_dict(self.first_nan),
            "nan_cause": _row_dict(self.nan_cause),
            "first_difference": _row_dict(self.first_difference),
            "unmatched": list(self.unmatched),
            "unmatched_in_other": list(self.unmatched_in_other),
        }

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[TraceRow]:
        return iter(self.rows)

    def __contains__(self, item: object) -> bool:
        return item in self._by_name if isinstance(item, str) else item in self.rows

    def __getitem__(self, key: int | str) -> TraceRow:
        return self._by_name[key] if isinstance(key, str) else self.rows[key]

    def __repr__(self) -> str:
        return display.as_text(self._report(), is_whole=False)

    def _repr_html_(self) -> str:
        return display.as_html(self._report())

    @cached_property
    def _by_name(self) -> dict[str, TraceRow]:
        return {row.name: row for row in self.rows}

    def _report(self) -> display.Report:
        marked = [
            (self.nan_cause, "infinity"),
            (self.first_nan, "first NaN"),
            (self.first_difference, "first difference"),
        ]
        marks = [(row, label) for row, label in marked if row]
        findings = self._nan_findings() + self._difference_findings()
        if not self.rows:
            findings.append("Only the outputs were traced, as ORT format hides the other values.")
        return display.Report(self.rows, self.outputs, marks, findings)

    def _nan_findings(self) -> list[str]:
        if self.first_nan is None:
            return ["No value holds NaN."]
        findings = [f"NaN first appears in {self._describe(self.first_nan)}."]
        if self.nan_cause:
            findings.append(f"An infinity in {self._describe(self.nan_cause)} led to it.")
        if not any(row.nans for row in self.outputs):
            findings.append("No NaN reaches an output.")
        return findings

    def _difference_findings(self) -> list[str]:
        compared = [row for row in self.rows if row.differs is not None]
        outputs = [row for row in self.outputs if row.differs is not None]
        random = [row for row in self.rows if row.note == RANDOM]
        if not (compared or outputs or random):
            return []
        if first := self.first_difference:
            findings = [f"The models first differ in {self._describe(first)}{_how(first)}."]
        else:
            findings = ["No value differs beyond the tolerance."]
        findings.append(
            f"Values that differ: {_tally(compared)}. "
            f"Outputs of the optimised sessions that differ: {_tally(outputs)}."
        )
        if self.unmatched or self.unmatched_in_other:
            findings.append(
                f"Values with no match by name: {len(self.unmatched):,} in this model, "
                f"{len(self.unmatched_in_other):,} in the other."
            )
        if random:
            findings.append(f"Values left out because they are random: {len(random):,}.")
        return findings

    def _describe(self, row: TraceRow) -> str:
        if self._by_name.get(row.name) is not row:
            return f"output {row.name!r} of the optimised session"
        origin = f"{row.operator} node {row.node!r}" if row.node else row.operator
        return f"{row.name!r} ({origin})"


def _how(row: TraceRow) -> str:
    if row.error is None or row.cosine is None:
        return f": {row.note}" if row.note else ""
    return f", by up to {row.error:.3g}, with a cosine similarity of {row.cosine:.6f}"


def _tally(rows: list[TraceRow]) -> str:
    return f"{sum(bool(row.differs) for row in rows):,} of {len(rows):,}"


def _row_dict(row: TraceRow | None) -> dict[str, object] | None:
    if row is None:
        return None
    return {key: "inf" if value == math.inf else value for key, value in asdict(row).items()}
