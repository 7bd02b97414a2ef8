"""`Trace`: what `trace` gives."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from functools import cached_property

from ort_cffi.debugging.display import Report
from ort_cffi.debugging.rows import RANDOM, TraceRow
from ort_cffi.errors import listing

_MOST_NODES = 4
# Below this cosine similarity, two values are far enough apart for the worst to be worth naming.
_NEARLY_PARALLEL = 0.99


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
        first_overflow: The first row that is too large for the float16 that holds it, or None.
        keep_in_float32: The names of the nodes that give or read such values.
        first_collapse: The first row of which a part is all zero in only one model, or None.
        outputs_only: Why only the outputs could be traced. It is empty if every value was.
        only_rounding: Whether the values that differ do so by an error that grew gradually, as
            rounding does, while every output agrees.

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
    first_overflow: TraceRow | None = None
    keep_in_float32: tuple[str, ...] = ()
    first_collapse: TraceRow | None = None
    outputs_only: str = ""
    only_rounding: bool = False

    def table(self) -> str:
        """Give the text that printing shows, but with every row."""
        return self._report().text(is_whole=True)

    def to_dict(self) -> dict[str, object]:
        """Give the attributes as data that JSON can hold. An infinite error becomes "inf"."""
        return {field.name: _plain(getattr(self, field.name)) for field in fields(self)}

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[TraceRow]:
        return iter(self.rows)

    def __contains__(self, item: object) -> bool:
        return item in self._by_name if isinstance(item, str) else item in self.rows

    def __getitem__(self, key: int | str) -> TraceRow:
        return self._by_name[key] if isinstance(key, str) else self.rows[key]

    def __repr__(self) -> str:
        return self._report().text(is_whole=False)

    def _repr_html_(self) -> str:
        return self._report().html()

    @cached_property
    def _by_name(self) -> dict[str, TraceRow]:
        return {row.name: row for row in self.rows}

    def _report(self) -> Report:
        marked = [
            (self.nan_cause, "infinity"),
            (self.first_nan, "first NaN"),
            (self.first_difference, "first difference"),
            (self.first_overflow, "first overflow"),
            (self.first_collapse, "collapse"),
        ]
        marks = [(row, label) for row, label in marked if row]
        findings = self._nan_findings() + self._overflow_findings() + self._difference_findings()
        if self.outputs_only:
            findings.append(f"Only the outputs were traced. {self.outputs_only}")
        return Report(self.rows, self.outputs, marks, findings)

    def _nan_findings(self) -> list[str]:
        if self.first_nan is None:
            is_compared = any(row.differs is not None for row in self.outputs)
            return [f"No value {'of this model ' if is_compared else ''}holds NaN."]
        findings = [f"NaN first appears in {self._describe(self.first_nan)}."]
        if self.nan_cause:
            findings.append(f"An infinity in {self._describe(self.nan_cause)} led to it.")
        if not any(row.nans for row in self.outputs):
            findings.append("No NaN reaches an output.")
        return findings

    def _overflow_findings(self) -> list[str]:
        if self.first_overflow is None:
            return []
        nodes = listing(self.keep_in_float32, _MOST_NODES)
        return [
            f"float16 first overflows in {self._describe(self.first_overflow)}.",
            f"Nodes to keep in float32, with no casts between them (keep_in_float32): {nodes}.",
        ]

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
        if self.only_rounding:
            findings.append("The error grew gradually, as rounding does, and no output differs.")
        if collapse := self.first_collapse:
            findings.append(f"{self._describe(collapse)} has collapsed: {collapse.note}.")
        angled = [row for row in compared if row.differs and row.cosine is not None]
        worst = min(angled, key=lambda row: row.cosine or 0, default=None)
        if worst and worst is not first and (worst.cosine or 0) < _NEARLY_PARALLEL:
            findings.append(f"They are least alike in {self._describe(worst)}{_how(worst)}.")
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
    if row.error is None or row.cosine is None or row.error == math.inf:
        return f": {row.note}" if row.note else ""
    return f", by up to {row.error:.3g}, with a cosine similarity of {row.cosine:.6f}"


def _tally(rows: list[TraceRow]) -> str:
    return f"{sum(bool(row.differs) for row in rows):,} of {len(rows):,}"


def _plain(item: object) -> object:
    if isinstance(item, TraceRow):
        return {key: "inf" if value == math.inf else value for key, value in asdict(item).items()}
    return list(map(_plain, item)) if isinstance(item, tuple) else item
