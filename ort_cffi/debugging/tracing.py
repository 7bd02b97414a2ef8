"""`trace`: run a model, and look at every value in it."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Unpack

import numpy as np

from ort_cffi.debugging import causes
from ort_cffi.debugging.comparison import compare
from ort_cffi.debugging.measures import flatten, is_float, measure
from ort_cffi.debugging.progress import showing_progress
from ort_cffi.debugging.results import Trace
from ort_cffi.debugging.rows import INPUT, WEIGHT, TraceRow
from ort_cffi.debugging.subject import Model, Subject, reloadable, sources
from ort_cffi.errors import InputError
from ort_cffi.loading.options import SessionOptions
from ort_cffi.running.outputs import Outputs

type Against = Model | SessionOptions | tuple[Model, SessionOptions]

# A value that is nearly zero, as after subtracting like numbers, is all rounding error. So its usual
# size counts as at least this share of its node's largest input, or of 1 if that is less.
_LEAST_SHARE_OF_INPUTS = 0.1


def trace(
    model: Model,
    feed: object,
    *,
    against: Against | None = None,
    tolerance: float | None = None,
    max_bytes: int = 2**29,
    **options: Unpack[SessionOptions],
) -> Trace:
    """Run a model, and record each value's shape, range, NaNs and infinities.

    The values come from the graph as it is written, unless `optimization` is given. The outputs
    also come from the real, optimised session, since exposing values changes what is fused. Work
    that takes over two seconds shows its progress in a terminal or a notebook.

    Args:
        model: What `Session` takes. In ORT format, only the outputs can be traced.
        feed: What `Session.run` takes.
        against: What to compare with, value by value, by name: another model, a dict of other
            options for this one, or a pair of a model and its options. Each model is fed the inputs
            that it has, and the other gets floats in the precision that it declares.
        tolerance: How far a float may be from the other's, as a share of its size plus the value's
            usual size. The default is 1e-4, 1e-2 for float16 and 5e-2 for bfloat16. Integers,
            booleans and strings must be equal.
        max_bytes: The most that is held of the values at once, beyond what a run needs anyway. The
            model is loaded and run again for each such portion. A larger value is held alone.
        **options: The keywords of `Session`, for both models. `expose` limits the values traced.
            `seed` is 0 by default. Nothing is saved or profiled.

    Returns:
        The rows, with the first NaN and the first difference.

    Raises:
        InputError: An argument or the feed is wrong, or the models have no value in common.
        ModelError: A model cannot be loaded.
        RunError: A run fails.

    Examples:
        >>> feed = {"x0": np.ones((2, 16), np.float32)}
        >>> found = ort.trace("relu.onnx", feed, against={"optimization": "none"})
        >>> found.first_nan, found.first_difference, found["y0"].cosine
        (None, None, 1.0)
    """
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < math.inf):
        raise InputError(f"tolerance= takes a number from 0 up, but got {tolerance!r:.40}.")
    if not isinstance(max_bytes, Integral) or max_bytes < 1:
        raise InputError(f"max_bytes= takes a whole number from 1 up, but got {max_bytes!r:.40}.")
    model = reloadable(model)
    subject = Subject(model, options, feed)
    other = None if against is None else _other_subject(model, options, against, feed)
    if other:
        _share_feed(subject, other)
    tracer = _Tracer(subject, other, tolerance)
    with showing_progress(tracer.count):
        return tracer.run(max_bytes)


class _Tracer:
    def __init__(self, subject: Subject, other: Subject | None, tolerance: float | None) -> None:
        self._subject, self._other, self._tolerance = subject, other, tolerance
        self._inputs = {value.name for value in subject.info.inputs}
        self._rows: dict[str, TraceRow] = {}
        self._total: int | None = None

    def run(self, max_bytes: int) -> Trace:
        subject, other = self._subject, self._other
        self._record_values(max_bytes)
        outputs = self._output_rows()
        rows = causes.with_faulty_weights(subject, list(self._rows.values()))
        first_nan = next((row for row in rows if row.nans), None)
        found = Trace(
            tuple(rows),
            outputs,
            first_nan=first_nan or next((row for row in outputs if row.nans), None),
            nan_cause=causes.infinity_behind(subject, rows, first_nan) if first_nan else None,
            first_difference=next((row for row in (*rows, *outputs) if row.differs), None),
        )
        if other is None:
            return found
        if not any(row.differs is not None or row.note for row in (*rows, *outputs)):
            raise InputError("The models have no value of the same name, so nothing was compared.")
        return replace(
            found,
            unmatched=_unmatched(subject, other),
            unmatched_in_other=_unmatched(other, subject),
        )

    def count(self) -> tuple[int, int | None]:
        return len(self._rows), self._total

    def _record_values(self, max_bytes: int) -> None:
        subject, other = self._subject, self._other
        sizes = subject.sizes()
        self._total = len(sizes)
        their_sizes = other.sizes() if other else {}
        shared = (sizes.keys() & their_sizes.keys()) - self._inputs
        sizes |= {name: sizes[name] + their_sizes[name] for name in shared}
        for names in _portions(sizes, max_bytes):
            ours = subject.values(names)
            theirs = other.values([name for name in names if name in shared]) if other else {}
            for name in names:
                self._rows[name] = self._row(name, ours, theirs)
            del ours, theirs  # They must be gone before the next portion is made.

    def _output_rows(self) -> tuple[TraceRow, ...]:
        ours = self._subject.outputs()
        theirs = self._other.outputs() if self._other else {}
        # An export may rename the outputs, which then go by their order.
        renamed = [name for name in ours if name not in theirs]
        new_names = [name for name in theirs if name not in ours]
        if len(renamed) == len(new_names):
            theirs |= {old: theirs[new] for old, new in zip(renamed, new_names, strict=True)}
        return tuple(self._row(name, ours, theirs) for name in ours)

    def _row(self, name: str, ours: Mapping[str, object], theirs: Mapping[str, object]) -> TraceRow:
        value, node = flatten(ours[name]), self._subject.producers.get(name)
        if node:
            row = measure(name, node.operator, node.name, value)
        else:
            row = measure(name, INPUT if name in self._inputs else WEIGHT, "", value)
        if name in theirs:
            least_size = self._least_size(sources(node) if node else [])
            row = compare(row, value, flatten(theirs[name]), self._tolerance, least_size)
        return causes.excuse_chance(row, node, self._rows)

    def _least_size(self, inputs: Collection[str]) -> float:
        rows = [self._rows[name] for name in inputs if name in self._rows]
        sizes = [abs(bound or 0) for row in rows for bound in (row.minimum, row.maximum)]
        return _LEAST_SHARE_OF_INPUTS * min(1, max(sizes, default=0))


def _other_subject(
    model: Model, options: SessionOptions, against: Against, feed: object
) -> Subject:
    if isinstance(against, Mapping):
        against = model, against
    elif not isinstance(against, tuple):
        against = against, {}
    if len(against) != 2 or not isinstance(against[1], Mapping):
        raise InputError("against= takes a model, a dict of options, or a pair of the two.")
    other_model, own_options = against
    # The values that are chosen from the first model need not all be in the other.
    return Subject(reloadable(other_model), {**options, "expose": None, **own_options}, feed)


def _share_feed(subject: Subject, other: Subject) -> None:
    """Give each model the inputs that it has. A name that neither has stays, to be refused."""
    feed = subject.feed
    if isinstance(feed, Outputs):
        feed = dict(feed.items())
    if isinstance(feed, Mapping):
        ours, theirs = _input_names(subject), _input_names(other)
        subject.feed = {name: feed[name] for name in feed if name in ours or name not in theirs}
        other.feed = {name: feed[name] for name in feed if name in theirs}
    elif isinstance(feed, Sequence):
        other.feed = dict(zip((value.name for value in other.info.inputs), feed, strict=False))
    else:
        return
    for declared in other.info.inputs:
        given = other.feed.get(declared.name)
        is_floats = isinstance(given, np.ndarray) and is_float(given.dtype)
        if is_floats and declared.dtype is not None and is_float(declared.dtype):
            with np.errstate(over="ignore"):  # An overflow is for the trace to show.
                other.feed[declared.name] = given.astype(declared.dtype, copy=False)


def _input_names(subject: Subject) -> set[str]:
    return {value.name for value in subject.info.inputs + subject.info.overridable_initializers}


def _portions(sizes: Mapping[str, int], max_bytes: int) -> Iterator[list[str]]:
    portion: list[str] = []
    total = 0
    for name, size in sizes.items():
        if portion and total + size > max_bytes:
            yield portion
            portion, total = [], 0
        portion.append(name)
        total += size
    yield portion


def _unmatched(subject: Subject, other: Subject) -> tuple[str, ...]:
    """In ORT format, a model has no values to match but its outputs."""
    if subject.info.is_ort_format or other.info.is_ort_format:
        reachable: Collection[str] = {value.name for value in other.info.outputs}
    else:
        reachable = other.producers
    return tuple(name for name in subject.producers if name not in reachable)
