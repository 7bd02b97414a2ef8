"""A feed as arrays, and what it can be merged with."""

from collections.abc import Hashable
from functools import lru_cache, partial
from math import prod
from typing import NamedTuple

import numpy as np

from ort_cffi.running.feeds import Feed
from ort_cffi.serving.layout import Layout, Wanted
from ort_cffi.session import Session, runner_of
from ort_cffi.types.dtypes import Array, Shape
from ort_cffi.values.frames import check_frame
from ort_cffi.values.tensor import Tensor

# Comparing larger inputs for each request would cost more than merging is likely to save.
_MOST_SHARED_BYTES = 2**20


class Form(NamedTuple):
    """The shapes of a feed's inputs that have a batch axis."""

    names: tuple[str, ...]
    rows: int
    row_shapes: tuple[Shape, ...]  # With 1 on the batch axis.
    row_size: int  # In elements.
    outline: Hashable  # What two feeds must share, if padding may make up for the rest.
    equal_lengths: tuple[int, ...]  # For each axis that may be padded, the first one of its size.


class Purpose(NamedTuple):
    """What decides which nodes a feed's results come from."""

    wanted: Wanted
    switches: tuple[tuple[str, bool, Shape], ...] = ()  # Its inputs of one boolean for all rows.


class Rows(NamedTuple):
    """A feed that can be merged with those of the same `group`, or split."""

    arrays: dict[str, Array]
    form: Form
    purpose: Purpose
    kind: Hashable  # Feeds of one kind are taken to be alike in whether they can be padded.
    group: Hashable

    @property
    def size(self) -> int:
        return self.form.rows * self.form.row_size


class FeedReader:
    """The one place where a feed turns into arrays."""

    def __init__(self, session: Session, layout: Layout) -> None:
        self._session, self._layout = session, layout
        self._form = lru_cache(maxsize=1024)(partial(_form, layout))

    def rows(self, arrays: dict[str, Array] | None, wanted: Wanted) -> Rows | None:
        """None for a feed that has to run alone."""
        if not arrays or not self._layout.can_divide(wanted):
            return None
        shapes, switches = [], []
        shared: list[Hashable] = []
        for name, each in self._layout.inputs.items():
            if (array := arrays.get(name)) is None:
                continue
            if each.axis is not None:
                shapes.append((name, array.shape))
            elif array.nbytes <= _MOST_SHARED_BYTES and (not array.ndim or each.info.shape != ()):
                shared.append((name, _fingerprint(array)))
                if array.dtype == bool and array.size == 1:
                    switches.append((name, array.item(), array.shape))
            else:
                return None
        if (form := self._form(tuple(shapes))) is None:
            return None
        kind = wanted, form.names, form.equal_lengths, tuple(shared)
        return Rows(arrays, form, Purpose(wanted, tuple(switches)), kind, (kind, form.outline))

    def arrays(self, feed: Feed) -> dict[str, Array] | None:
        """None unless each input is an array on the host. A bad feed's run will say what is wrong."""
        try:
            return self._arrays(feed)
        except Exception:
            return None

    def _arrays(self, feed: Feed) -> dict[str, Array] | None:
        layout, runner = self._layout, runner_of(self._session)
        arrays = {}
        for name, value in runner.named(feed, layout.positions).items():
            if name not in layout.inputs:
                return None
            dtype = layout.inputs[name].dtype
            if type(value) is not np.ndarray or value.dtype != dtype:
                tensor = Tensor(value, dtype)
                if not tensor.on_host:
                    return None
                check_frame(runner.model.column_orders, name, value)
                value = tensor.numpy()
            arrays[name] = value
        return arrays


def _fingerprint(array: Array) -> Hashable:
    """Equal only for arrays of the same shape and contents."""
    return array.shape, repr(array.tolist()) if array.dtype.hasobject else array.tobytes()


def _form(layout: Layout, shapes: tuple[tuple[str, Shape], ...]) -> Form | None:
    rows, row_shapes, outline, lengths = set(), [], [], []
    for name, shape in shapes:
        each = layout.inputs[name]
        axis, declared = each.axis or 0, each.info.shape
        if axis >= len(shape) or 0 in shape or len(declared or shape) != len(shape):
            return None
        rows.add(shape[axis])
        row_shape = (*shape[:axis], 1, *shape[axis + 1 :])
        row_shapes.append(row_shape)
        outline.append(tuple(None if each.is_length(i) else n for i, n in enumerate(row_shape)))
        lengths += [size for i, size in enumerate(shape) if each.is_length(i)]
    if len(rows) != 1:
        return None
    # Padding would mend a feed whose mask is shorter than its tokens, so that one is kept apart.
    equal_lengths = tuple(map(lengths.index, lengths))
    names, row_size = tuple(name for name, _ in shapes), sum(map(prod, row_shapes))
    return Form(names, rows.pop(), tuple(row_shapes), row_size, tuple(outline), equal_lengths)
