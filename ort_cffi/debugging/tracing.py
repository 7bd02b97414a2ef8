"""`trace`: run a model, and look at every value in it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np

from ort_cffi.debugging import causes, counterparts
from ort_cffi.debugging.comparison import compare
from ort_cffi.debugging.progress import Progress
from ort_cffi.debugging.results import Trace
from ort_cffi.debugging.rows import (
    INPUT,
    OUTPUT,
    WEIGHT,
    Flat,
    TraceRow,
    flatten,
    is_float,
    measure,
)
from ort_cffi.debugging.subject import Model, Subject, sources
from ort_cffi.errors import InputError, ModelError, RunError
from ort_cffi.loading.options import SessionOptions
from ort_cffi.running.outputs import Outputs
from ort_cffi.types.arguments import as_amount, as_integer
from ort_cffi.types.tolerance import default_tolerance

type Against = Model | SessionOptions | tuple[Model, SessionOptions]

_TOLERANCE_OF_NARROWER_FLOATS = 0.25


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
            that it has, and the other gets floats in the precision that it declares. A value that
            only one of them quantises is compared after it is dequantised.
        tolerance: How far a float may be from the other's, as a share of its size plus the value's
            usual size. The default is 1e-4, 1e-2 for float16 and 5e-2 for bfloat16, and for
            floats that are computed from those. Integers, booleans and strings must be equal.
        max_bytes: The most that is held of the values at once, beyond what a run needs anyway. The
            model is loaded and run again for each such portion. A larger value is held alone.
        **options: The keywords of `Session`, for both models. `expose` limits the values traced.
            `seed` is 0 by default. Nothing is saved or profiled.

    Returns:
        The rows, with the first NaN, overflow and difference.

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
    if tolerance is not None:
        tolerance = as_amount("tolerance=", tolerance)
    max_bytes = as_integer("max_bytes=", max_bytes, least=1)
    with Progress("Tracing") as progress:
        subject = Subject(model, options, feed)
        other = None if against is None else _other_subject(subject, options, against)
        return _Tracer(subject, other, tolerance).run(max_bytes, progress)


class _Tracer:
    def __init__(self, subject: Subject, other: Subject | None, tolerance: float | None) -> None:
        self._subject, self._other, self._tolerance = subject, other, tolerance
        self._inputs = {value.name for value in subject.info.inputs}
        self._pairs = counterparts.pairs(subject, other) if other else {}
        self._rows: dict[str, TraceRow] = {}
        # The error that rounding explains in each value, which those made of it inherit.
        self._rounding: dict[str, float] = {}

    def run(self, max_bytes: int, progress: Progress) -> Trace:
        subject, other = self._subject, self._other
        outputs_only = "ORT format hides the other values." if subject.is_ort_format else ""
        try:
            if not outputs_only:
                self._record_values(max_bytes, progress)
        except (ModelError, RunError) as error:
            # If the real sessions fail too, the error to raise is theirs.
            outputs_only, self._rows = f"With its values exposed, a model fails: {error}", {}
        outputs = self._output_rows()
        rows = causes.with_faulty_weights(subject, list(self._rows.values()))
        every = (*rows, *outputs)
        if other and not any(row.differs is not None or row.note for row in every):
            raise InputError("The models have no value of the same name, so nothing was compared.")
        first_nan = next((row for row in rows if row.nans), None)
        return Trace(
            tuple(rows),
            outputs,
            first_nan=next((row for row in every if row.nans), None),
            nan_cause=causes.infinity_behind(subject, rows, first_nan) if first_nan else None,
            first_difference=next((row for row in every if row.differs), None),
            unmatched=_unmatched(subject, other) if other else (),
            unmatched_in_other=_unmatched(other, subject) if other else (),
            first_overflow=next((row for row in every if row.overflows), None),
            keep_in_float32=causes.nodes_to_keep(subject.producers, every),
            first_collapse=next((row for row in every if row.collapsed), None),
            outputs_only=outputs_only,
            only_rounding=causes.is_only_rounding(rows, outputs),
        )

    def _record_values(self, max_bytes: int, progress: Progress) -> None:
        names, pairs = self._subject.names(), self._pairs
        progress.begin("Tracing", len(names))
        groups = [[name, *pairs[name].ours] if name in pairs else [name] for name in names]
        their_groups = [pairs[name].theirs for name in names if name in pairs]
        share = max_bytes // 2 if their_groups else max_bytes
        ours = self._subject.read(groups, share)
        theirs = self._other.read(their_groups, share) if self._other else iter(())
        for name in names:
            self._rows[name] = self._next_row(name, ours, theirs)
            progress.done += 1

    def _next_row(
        self, name: str, ours: Iterator[list[object]], theirs: Iterator[list[object]]
    ) -> TraceRow:
        value, *parts = next(ours)
        if name not in self._pairs:
            return self._row(name, value)
        row = self._row(name, value, *map(counterparts.real_value, (parts, next(theirs))))
        is_plain = self._pairs[name] == ([name], [name])
        return row if is_plain or row.note else replace(row, note="dequantised")

    def _output_rows(self) -> tuple[TraceRow, ...]:
        ours = self._subject.outputs()
        theirs = self._other.outputs() if self._other else {}
        # An export may rename the outputs, which then go by their order.
        renamed = [name for name in ours if name not in theirs]
        new_names = [name for name in theirs if name not in ours]
        if len(renamed) == len(new_names):
            theirs |= {old: theirs[new] for old, new in zip(renamed, new_names, strict=True)}
        return tuple(
            self._row(name, value, value, theirs[name])
            if name in theirs
            else self._row(name, value)
            for name, value in ours.items()
        )

    def _row(self, name: str, value: object, *compared: object) -> TraceRow:
        """`compared` is this model's side of the comparison and then the other's, if there is one."""
        node, flat = self._subject.producers.get(name), flatten(value)
        read = sources(node) if node else []
        inputs = [self._rows[each] for each in read if each in self._rows]
        if node:
            row = causes.mark_overflow(measure(name, node.operator, node.name, flat), node, inputs)
        else:
            origin = OUTPUT if self._subject.is_ort_format else WEIGHT
            row = measure(name, INPUT if name in self._inputs else origin, "", flat)
        if not self._other:
            return row
        sides = list(map(flatten, compared))
        tolerance = self._tolerance_of(name, read, sides or [flat])
        if sides:
            row = compare(row, sides[0], sides[1], tolerance, inputs)
        return causes.excuse_chance(row, node, inputs) if node else row

    def _tolerance_of(self, name: str, read: list[str], sides: list[Flat]) -> float:
        """A float32 value that is made of float16 ones is no more exact than they are."""
        if self._tolerance is not None:
            return self._tolerance
        dtypes = {array.dtype for side in sides for array in side.arrays}
        own = [default_tolerance(dtype) for dtype in dtypes if is_float(dtype)]
        if own:
            self._rounding[name] = max(own + [self._rounding.get(each, 0) for each in read])
        return _TOLERANCE_OF_NARROWER_FLOATS if 0 in own else self._rounding.get(name, 0)


def _other_subject(subject: Subject, options: SessionOptions, against: Against) -> Subject:
    if isinstance(against, Mapping):
        against = subject.model, against
    elif not isinstance(against, tuple):
        against = against, {}
    if len(against) != 2 or not isinstance(against[1], Mapping):
        raise InputError("against= takes a model, a dict of options, or a pair of the two.")
    model, own_options = against
    other = Subject(model, {**options, **own_options}, subject.feed)
    _share_feed(subject, other)
    return other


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
        if is_floats and is_float(declared.dtype):
            with np.errstate(over="ignore"):  # An overflow is for the trace to show.
                other.feed[declared.name] = given.astype(declared.dtype, copy=False)


def _input_names(subject: Subject) -> set[str]:
    return {value.name for value in subject.info.inputs + subject.info.overridable_initializers}


def _unmatched(subject: Subject, other: Subject) -> tuple[str, ...]:
    """In ORT format, a model has no values to match but its outputs."""
    matched = {*counterparts.pairs(subject, other), *(value.name for value in other.info.outputs)}
    return tuple(name for name in subject.producers if name not in matched)
