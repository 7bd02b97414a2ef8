"""A feed as arrays, and what it can be merged with."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache, partial
from math import prod
from typing import NamedTuple

import numpy as np

from ort_cffi.serving.layout import Array, Feed, Layout, Shape, Wanted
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


class Rows(NamedTuple):
    """A feed that can be merged with those of the same `group`, or split."""

    arrays: dict[str, Array]
    form: Form
    kind: Hashable  # Feeds of one kind are taken to be treated alike by the model.
    group: Hashable

    @property
    def size(self) -> int:
        return self.form.rows * self.form.row_size


class FeedReader:
    """The one place where a feed turns into arrays."""

    def __init__(self, layout: Layout, prepare: Callable[[object], dict[str, Array]]) -> None:
        self._layout, self._prepare = layout, prepare
        self._form = lru_cache(maxsize=1024)(partial(_form, layout))

    def rows(self, feed: Feed, wanted: Wanted) -> Rows | None:
        """None for a feed that has to run alone. If it is a bad one, its run will say why."""
        if not self._layout.can_divide(wanted):
            return None
        try:
            arrays = self._arrays(feed)
        except Exception:
            return None
        if not arrays:
            return None
        shapes = []
        shared: list[Hashable] = []
        for name, each in self._layout.inputs.items():
            if (array := arrays.get(name)) is None:
                continue
            if each.axis is not None:
                shapes.append((name, array.shape))
            elif array.nbytes <= _MOST_SHARED_BYTES:
                shared.append((name, fingerprint(array)))
            else:
                return None
        if (form := self._form(tuple(shapes))) is None:
            return None
        kind = wanted, form.names, form.equal_lengths, tuple(shared)
        return Rows(arrays, form, kind, (kind, form.outline))

    def _arrays(self, feed: Feed) -> dict[str, Array] | None:
        layout = self._layout
        if type(feed) is not dict:
            if type(feed) in (list, tuple) and len(feed) <= len(layout.positions):
                feed = dict(zip(layout.positions, feed, strict=False))
            elif hasattr(type(feed), "columns"):
                feed = self._prepare(feed)
            elif not isinstance(feed, Mapping):
                return None
        arrays = {}
        for name, value in feed.items():
            if value is None and name in layout.optional:
                continue
            if name not in layout.inputs:
                return None
            dtype = layout.inputs[name].info.dtype
            if type(value) is not np.ndarray or value.dtype != dtype:
                tensor = Tensor(value, dtype)
                if not tensor.on_host:
                    return None
                value = tensor.numpy()
            arrays[name] = value
        return arrays


def fingerprint(array: Array) -> Hashable:
    """Equal only for arrays of the same shape and contents."""
    return array.shape, repr(array.tolist()) if array.dtype.hasobject else array.tobytes()


def snapshot(value: object) -> object:
    """A copy of a feed, which stays as it is when the source refills its own buffers."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Mapping):
        return {key: snapshot(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and not hasattr(value, "keys"):
        return [snapshot(item) for item in value]
    return value


def count_bytes(value: object) -> int:
    """Roughly the memory that a feed or a result takes."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(map(count_bytes, value))
    return value.nbytes if isinstance(value, np.ndarray) else 32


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
