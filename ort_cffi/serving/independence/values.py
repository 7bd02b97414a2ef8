"""What is known of a tensor, without running the model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ort_cffi.serving.independence.sizes import (
    ROWS,
    Size,
    broadcast_size,
    product,
    quotient,
    times_rows,
    unknown,
)
from ort_cffi.types.dtypes import Array

# An element of a small tensor. None is one that is unknown, but does not depend on the rows.
type Item = Size | float | None


class Obstacle(NamedTuple):
    """Why a value's rows may not be independent. `is_unknown` says that we could not tell."""

    reason: str
    is_unknown: bool = False


class Mixes(Exception):
    """A node may mix rows. The message completes a sentence that starts with the node's name."""


class Unclear(Mixes):
    """A node meets the rows with constants that may or may not treat each position alike."""

    def __init__(self, problem: str = "may give each position in the batch a value of its own"):
        super().__init__(problem)


class Index(NamedTuple):
    """Each element is its row's position times `stride`, perhaps plus an offset.

    An offset is never negative. Either every row has the same ones, or they are all below `bound`.
    """

    stride: Size
    has_offset: bool = False
    bound: Size | None = None


@dataclass(slots=True, eq=False)
class Value:
    shape: Sequence[Size]
    # Reshaping can fold other axes into the batch axis. This is the size of those ahead of the rows.
    outer: Size = 1
    items: Array | None = None  # A small tensor's contents, as `Item` objects.
    fault: Obstacle | None = None  # Set if the contents depend on the rows' number or positions.
    index: Index | None = None
    is_coordinates: bool = False  # Along the last axis, a row's position and then sound values.
    axis: int | None = field(init=False, default=None)  # The batch axis.

    def __post_init__(self) -> None:
        for axis, size in enumerate(self.shape):
            if times := times_rows(size):
                if times > 1 or self.axis is not None:
                    raise Mixes("pairs rows with other rows")
                self.axis = axis

    @property
    def rank(self) -> int:
        return len(self.shape)

    def with_shape(self, shape: Iterable[Size]) -> Value:
        """The result of work within each row, which keeps the batch axis' size."""
        return Value(list(shape), self.outer)

    def within_rows(self, *axes: int) -> list[int]:
        """Check that an operator which works along these axes keeps rows apart, and number them."""
        numbered = [range(self.rank)[axis] for axis in axes]
        if self.axis in numbered:
            raise Mixes("works along the batch axis")
        return numbered

    def resized(self, axis: int, *sizes: Size) -> Value:
        """The result of work along an axis, which these sizes replace."""
        [axis] = self.within_rows(axis)
        return self.with_shape([*self.shape[:axis], *sizes, *self.shape[axis + 1 :]])

    def reshaped(self, shape: Sequence[Size]) -> Value:
        """The same elements in the same order. Each row's must stay in a slice of their own."""
        result = Value(shape)
        if self.axis is None and result.axis is None:
            return result
        if self.axis is not None and result.axis is not None:
            ahead = product([*self.shape[: self.axis], self.outer])
            outer = quotient(ahead, product(shape[: result.axis]))
            if outer is not None and quotient(shape[result.axis], outer) is not None:
                return Value(shape, outer)
        raise Unclear("may move elements from one row to another")


def broadcast(*values: Value) -> Value:
    """Rows may meet the same rows, or a size of 1."""
    rank = max(value.rank for value in values)
    shape: list[Size] = [1] * rank
    for value in values:
        for axis, size in enumerate(value.shape, rank - value.rank):
            if size == 1 or size == shape[axis]:
                continue
            if shape[axis] == 1:
                shape[axis] = size
            elif not times_rows(size) and not times_rows(shape[axis]):
                shape[axis] = broadcast_size(shape[axis], size)
            elif times_rows(size) != times_rows(shape[axis]):
                raise Unclear
            # Otherwise both have rows, and a run of several fails unless their sizes are equal.
    return Value(shape, common_outer(values))


def common_outer(values: Iterable[Value]) -> Size:
    outers = {value.outer for value in values if value.axis is not None}
    if len(outers) > 1:
        raise Mixes("pairs rows with other rows")
    return outers.pop() if outers else 1


def either(first: Value, second: Value) -> Value:
    """What is known of a value that may be one or the other."""
    if (first.rank, first.axis) != (second.rank, second.axis):
        raise Mixes("has no one batch axis for all its branches or turns")
    shape = [
        size if size == other else product([unknown(), ROWS if times_rows(size) else 1])
        for size, other in zip(first.shape, second.shape, strict=True)
    ]
    outer = common_outer([first, second])
    if first.axis is not None and shape[first.axis] != first.shape[first.axis]:
        shape[first.axis] = product([outer, shape[first.axis]])
    return Value(shape, outer, fault=first.fault or second.fault)
