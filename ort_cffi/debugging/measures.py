"""The figures of one value: its shape and range, and its NaNs and infinities."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ort_cffi.debugging.rows import TraceRow

type Array = NDArray[Any]
# Work is done on this many elements at a time, so that its temporary arrays stay small.
_BLOCK_SIZE = 2**16


class Flat(NamedTuple):
    """A value of any kind, as the arrays that it is made of.

    Two values can be compared element by element if their layouts are equal.
    """

    type: str
    shape: tuple[int, ...]
    arrays: list[Array]
    layout: object


def flatten(value: Any) -> Flat:
    """Take apart anything that a run gives."""
    if isinstance(value, np.ndarray):
        return Flat(_type_name(value.dtype), value.shape, [value], value.shape)
    if value is None:
        return Flat("none", (), [], None)
    if isinstance(value, list):
        items = list(map(flatten, value))
        arrays = [array for item in items for array in item.arrays]
        return Flat("sequence", (len(value),), arrays, [item.layout for item in items])
    if isinstance(value, dict):
        keys = sorted(value)
        array = np.array([value[key] for key in keys])
        return Flat("map", (len(value),), [array], {"keys": keys})
    places = value.coords if hasattr(value, "coords") else (value.indices, value.indptr)
    layout = {"shape": value.shape, "places": [np.asarray(each).tobytes() for each in places]}
    return Flat("sparse", tuple(value.shape), [value.data], layout)


def measure(name: str, operator: str, node: str, value: Flat) -> TraceRow:
    """The row of a value, with nothing compared."""
    extremes: list[float] = []
    nans = infinities = negative_infinities = 0
    for array in value.arrays:
        if is_text(array.dtype):
            continue
        for block in blocks(array):
            is_finite = np.isfinite(block)
            if not is_finite.all():
                nans += int(np.isnan(block).sum())
                infinities += int(np.isinf(block).sum())
                negative_infinities += int(np.isneginf(block).sum())
                block = block[is_finite]
            if block.size:
                extremes += [block.min().item(), block.max().item()]
    return TraceRow(
        name,
        operator,
        node,
        value.type,
        value.shape,
        minimum=min(extremes, default=None),
        maximum=max(extremes, default=None),
        nans=nans,
        infinities=infinities,
        negative_infinities=negative_infinities,
    )


def blocks(array: Array) -> Iterator[Array]:
    """An array's numbers, in pieces. Floats become float64, and integers stay exact."""
    if is_float(array.dtype):
        wide: type = np.float64
    else:
        wide = np.uint64 if array.dtype == np.uint64 else np.int64
    elements = array.reshape(-1)
    for start in range(0, elements.size, _BLOCK_SIZE):
        yield elements[start : start + _BLOCK_SIZE].astype(wide)


def is_text(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "OU"


def is_float(dtype: np.dtype[Any]) -> bool:
    """The name tells, since numpy gives most low-precision floats no kind of their own."""
    return "float" in _type_name(dtype)


@cache
def _type_name(dtype: np.dtype[Any]) -> str:
    return "string" if is_text(dtype) else dtype.name
