"""Feeds joined into a batch or cut into pieces, and the reverse for their results."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from ort_cffi.running.outputs import Outputs
from ort_cffi.serving.feeds import Rows
from ort_cffi.serving.layout import Layout, OutputAxes, dim_name, is_dynamic
from ort_cffi.types.dtypes import Array, Shape


class Mismatch(Exception):
    """A merged or split result is not what single runs give. The message says how."""


class Length(NamedTuple):
    """An axis of an input, and its size in each feed of a batch."""

    axis: int
    name: str | None
    sizes: tuple[int, ...]


def common_shapes(first: Iterable[Shape], second: Iterable[Shape]) -> tuple[Shape, ...]:
    """The smallest shapes that both can be padded to."""
    return tuple(tuple(map(max, *pair)) for pair in zip(first, second, strict=True))


def merge(layout: Layout, feeds: Sequence[Rows]) -> dict[str, Array]:
    """One feed with the rows of all these, which are of one group."""
    merged = dict(feeds[0].arrays)
    for index, name in enumerate(feeds[0].form.names):
        axis, pad = layout.inputs[name].axis or 0, layout.inputs[name].pad
        arrays = [feed.arrays[name] for feed in feeds]
        shapes = {feed.form.row_shapes[index] for feed in feeds}
        if len(shapes) == 1:
            merged[name] = np.concatenate(arrays, axis)
            continue
        shape = list(map(max, *shapes))
        spans = _spans(feeds)
        shape[axis] = spans[-1].stop
        merged[name] = np.full(shape, pad, arrays[0].dtype)
        for array, span in zip(arrays, spans, strict=True):
            place = list(map(slice, array.shape))
            place[axis] = span
            merged[name][tuple(place)] = array
    return fill_up(layout, merged)


def fill_up(layout: Layout, arrays: dict[str, Array]) -> dict[str, Array]:
    """Repeat the last row as often as a model with a fixed batch needs."""
    if layout.fixed_rows is None:
        return arrays
    filled = dict(arrays)
    for name, array in arrays.items():
        axis = layout.inputs[name].axis
        if axis is not None and array.shape[axis] < layout.fixed_rows:
            filled[name] = array.take(range(layout.fixed_rows), axis, mode="clip")
    return filled


def pick_rows(layout: Layout, feed: Rows, rows: slice) -> dict[str, Array]:
    """A feed of just these rows."""
    picked = {
        name: _rows(feed.arrays[name], layout.inputs[name].axis, rows) for name in feed.form.names
    }
    return fill_up(layout, feed.arrays | picked)


def pick_results(axes: OutputAxes, outputs: Outputs, rows: slice) -> Outputs:
    """The results of just these rows. Its arrays may be views."""
    return type(outputs)(_rows(value, axes[name], rows) for name, value in outputs.items())


def check_rows(axes: OutputAxes, outputs: Outputs, rows: int) -> None:
    """Raise `Mismatch` unless each output has a row for each row that was fed."""
    for name, value in outputs.items():
        axis = axes[name]
        shape = (len(value),) if isinstance(value, list) else np.shape(value)
        if value is None or (axis is not None and shape[axis : axis + 1] != (rows,)):
            raise Mismatch(f"output {name!r} does not have a row for each row that was fed")


def divide(
    layout: Layout, axes: OutputAxes, outputs: Outputs, feeds: Sequence[Rows]
) -> tuple[list[Outputs], Hashable]:
    """Each feed's own copy of its results, without padding, and a description of how it was cut.

    That one way of cutting gave the right results says nothing about another.
    """
    spans = _spans(feeds)
    check_rows(axes, outputs, layout.fixed_rows or spans[-1].stop)
    is_padded = len({feed.form.row_shapes for feed in feeds}) > 1
    lengths = _lengths(layout, feeds) if is_padded else []
    columns: list[Sequence[object]] = []
    description: list[Hashable] = []
    for name, value in outputs.items():
        batch_axis = axes[name]
        if isinstance(value, list):
            columns.append([value[span] for span in spans])
            continue
        cuts: list[Sequence[slice]] = []
        for axis, size in enumerate(value.shape):
            if axis == batch_axis:
                cuts.append(spans)
            elif matches := _matching_lengths(layout, name, axis, size, lengths):
                cuts.append([slice(own) for own in matches[0].sizes])
                choices = len({match.sizes for match in matches})
                description.append((matches[0].axis, matches[0].name, choices))
            else:
                cuts.append([slice(None)] * len(feeds))
                description.append(size)
        places = zip(*cuts, strict=True) if cuts else [...] * len(feeds)
        columns.append([value[place].copy() for place in places])
    return list(map(type(outputs), zip(*columns, strict=True))), tuple(description)


def join(axes: OutputAxes, parts: Sequence[Outputs]) -> Outputs:
    """The results of a feed, from those of its pieces."""
    values: list[object] = []
    for name, pieces in zip(parts[0].keys(), zip(*parts, strict=True), strict=True):
        axis = axes[name]
        if axis is None:
            values.append(pieces[0])
        elif isinstance(pieces[0], list):
            values.append(list(chain.from_iterable(pieces)))
        else:
            try:
                values.append(np.concatenate(pieces, axis))
            except ValueError:
                raise Mismatch(f"output {name!r} has a shape that depends on the rows") from None
    return type(parts[0])(values)


def _spans(feeds: Sequence[Rows]) -> list[slice]:
    bounds = accumulate((feed.form.rows for feed in feeds), initial=0)
    return [slice(*pair) for pair in pairwise(bounds)]


def _rows(value: Any, axis: int | None, rows: slice) -> Any:
    if axis is None:
        return value
    if isinstance(value, list):
        return value[rows]
    return value[(*[slice(None)] * axis, rows)]


def _lengths(layout: Layout, feeds: Sequence[Rows]) -> list[Length]:
    """The dynamic axes of the inputs, other than the batch axis."""
    lengths = []
    for index, name in enumerate(feeds[0].form.names):
        each = layout.inputs[name]
        shapes = (feed.form.row_shapes[index] for feed in feeds)
        for axis, sizes in enumerate(zip(*shapes, strict=True)):
            if axis != each.axis and is_dynamic(each.info, axis):
                lengths.append(Length(axis, dim_name(each.info, axis), sizes))
    return lengths


def _matching_lengths(
    layout: Layout, output: str, axis: int, size: int, lengths: list[Length]
) -> list[Length]:
    """The lengths that an output's axis may follow, the likeliest first."""
    info = layout.outputs[output]
    if not is_dynamic(info, axis):
        return []
    matches = [length for length in lengths if max(length.sizes) == size]
    named = [match for match in matches if match.name and match.name == dim_name(info, axis)]
    return sorted(named or matches, key=lambda match: match.axis != axis)
