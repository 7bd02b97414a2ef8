"""What a trace records about one value, and how that is measured."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ort_cffi.types.dtypes import Array, DType, dtype_name

# These take the place of an operator for the values that no node computes.
INPUT, WEIGHT = "input", "weight"
OUTPUT = "output"  # ORT format does not show which node gave it.
# The note of a value that is not compared, because it depends on random numbers that differ.
RANDOM = "random"
# Work is done on this many elements at a time, so that its temporary arrays stay small.
_BLOCK_SIZE = 2**16


@dataclass(frozen=True, slots=True)
class TraceRow:
    """One value of a model, as one run gave it. The figures of a container cover all its items.

    Attributes:
        name: The value's name.
        operator: The operator that gave it, or "input" or "weight"; in ORT format, "output".
        node: The name of the node that gave it, which may be empty.
        type: A tensor's dtype, such as "float32" or "string"; or "sequence", "map", "sparse", or
            "none" for an empty optional.
        shape: A tensor's shape, or a container's length.
        minimum: Its least finite element, or None if it has none.
        maximum: Its greatest finite element, or None if it has none.
        nans: How many of its elements are NaN.
        infinities: How many are infinite, of either sign.
        negative_infinities: How many of those are negative.
        differs: Whether the other model's value differs beyond the tolerance. It is None if the
            value was not compared.
        error: The greatest absolute difference from the other model's value. It is infinite where
            only one of them is finite, and None for strings and for shapes that differ.
        relative_error: The greatest difference as a share of the element's size plus the value's
            usual size. This is what the tolerance limits.
        cosine: The cosine similarity of the two values, leaving out masked and non-finite elements.
        note: What the figures do not show, such as the other value's shape.
        overflows: Whether it is too large for float16, which one of the models holds it in.
        collapsed: Whether it, or a part of it, is all zero in only one of the models.

    Examples:
        >>> row = ort.trace("relu.onnx", [[[-1, 2] * 8]])["y0"]
        >>> row.operator, row.shape, row.minimum, row.maximum, row.nans
        ('Relu', (1, 16), 0.0, 2.0, 0)
    """

    name: str
    operator: str
    node: str
    type: str
    shape: tuple[int, ...]
    minimum: float | None = None
    maximum: float | None = None
    nans: int = 0
    infinities: int = 0
    negative_infinities: int = 0
    differs: bool | None = None
    error: float | None = None
    relative_error: float | None = None
    cosine: float | None = None
    note: str = ""
    overflows: bool = False
    collapsed: bool = False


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
    nans = infinities = negatives = 0
    for array in value.arrays:
        for block in () if is_text(array.dtype) else blocks(array):
            # The place of the least is that of a NaN if there is one, and is quick to find.
            ends = [block.item(block.argmin()), block.item(block.argmax())]
            if not all(map(math.isfinite, ends)):
                nans += int(np.isnan(block).sum())
                infinities += int(np.isinf(block).sum())
                negatives += int(np.isneginf(block).sum())
                finite = block[np.isfinite(block)]
                ends = [finite.min().item(), finite.max().item()] if finite.size else []
            extremes += ends
    least, most = (min(extremes), max(extremes)) if extremes else (None, None)
    return TraceRow(
        name, operator, node, value.type, value.shape, least, most, nans, infinities, negatives
    )


def not_finite(rows: Sequence[TraceRow]) -> str:
    """Such as "1 NaN, 2 infinite", for all these rows together. It is empty if they are finite."""
    nans, infinities = sum(row.nans for row in rows), sum(row.infinities for row in rows)
    counts = {"NaN": nans, "infinite": infinities}
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)


def blocks(array: Array) -> Iterator[Array]:
    """An array's numbers, in pieces, in a type that holds them exactly and that numpy is quick at."""
    elements, wide = array.reshape(-1), _working_type(array.dtype)
    for start in range(0, elements.size, _BLOCK_SIZE):
        yield elements[start : start + _BLOCK_SIZE].astype(wide, copy=False)


def is_text(dtype: DType) -> bool:
    return dtype.kind in "OU"


def is_float(dtype: DType | None) -> bool:
    """The name tells, since numpy gives most low-precision floats no kind of their own."""
    return "float" in _type_name(dtype)


_type_name = cache(dtype_name)


@cache
def _working_type(dtype: DType) -> DType:
    if dtype.itemsize >= 4:
        return dtype
    return np.dtype(np.float32 if is_float(dtype) else np.int32)
