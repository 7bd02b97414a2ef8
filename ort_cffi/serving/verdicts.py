"""Which feeds may be merged, split and padded, and why the others may not."""

from typing import NamedTuple

import numpy as np

from ort_cffi.serving.feeds import Purpose
from ort_cffi.serving.independence.values import Obstacle
from ort_cffi.serving.layout import Layout, OutputAxes
from ort_cffi.session import Session, runner_of

# A batch may fail by chance, as when memory is short. This many in a row are no chance.
_MOST_FAILURES = 3


class Verdict(NamedTuple):
    axes: OutputAxes
    may_merge: bool  # And split.
    # A fixed batch may be filled with copies of one row, unless the graph is known to mix rows.
    may_run_each_row: bool = False


class Verdicts:
    """The graph is read when feeds could first be merged or split, so a lone caller never waits."""

    def __init__(self, session: Session, layout: Layout, independent_rows: bool) -> None:
        self._session, self._layout = session, layout
        self._needs_proof = not independent_rows and layout.fixed_rows != 1
        self._found: dict[object, dict[str, int | Obstacle | None]] = {}
        self._failures: dict[tuple[Purpose, bool], int] = {}
        self.stopped: dict[tuple[Purpose, bool], str] = {}  # The flag says that it was padding.

    def verdict(self, purpose: Purpose) -> Verdict:
        """Only workers ask, since the first answer takes a while."""
        if not self._needs_proof:
            return Verdict(self._layout.output_axes, not self.has_stopped(purpose))
        found, axes = self._read_graph(purpose), {}
        for name in found if purpose.wanted is None else purpose.wanted:
            if isinstance(axis := found[name], Obstacle):
                self.stop(purpose, False, axis.reason)
                return Verdict(self._layout.output_axes, False, axis.is_unknown)
            axes[name] = axis
        return Verdict(axes, not self.has_stopped(purpose))

    def has_stopped(self, purpose: Purpose, padding: bool = False) -> bool:
        return (purpose, False) in self.stopped or (purpose, padding) in self.stopped

    def stop(self, purpose: Purpose, padding: bool, reason: object) -> None:
        import logging

        what = "padding feeds" if padding else "merging and splitting feeds"
        scope = "" if purpose.wanted is None else f" that ask for {list(purpose.wanted)}"
        message = f"The batcher has stopped {what}{scope}, because {reason}."
        if self.stopped.setdefault((purpose, padding), message) is message:
            logging.getLogger("ort_cffi").warning("%s", message)

    def note_success(self, purpose: Purpose, padding: bool) -> None:
        self._failures.pop((purpose, padding), None)

    def note_failure(self, purpose: Purpose, padding: bool, error: BaseException) -> None:
        """A batch or a piece has failed, though the feeds ran well as they were given."""
        count = self._failures[purpose, padding] = self._failures.get((purpose, padding), 0) + 1
        if count >= _MOST_FAILURES:
            self.stop(purpose, padding, f"that fails where single runs do not: {error!r}")

    def _read_graph(self, purpose: Purpose) -> dict[str, int | Obstacle | None]:
        if purpose.switches not in self._found:
            from ort_cffi.serving.independence.graphs import row_axes  # It imports protobuf.

            self._found[purpose.switches] = row_axes(
                runner_of(self._session).model,
                {name: each.axis for name, each in self._layout.inputs.items()},
                {name: np.full(shape, value) for name, value, shape in purpose.switches},
                self._layout.fixed_rows,
            )
        return self._found[purpose.switches]
