"""The axes that an input has and a column lacks, and the matrix that several columns make."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.types.dtypes import Array, DType
from ort_cffi.types.value_types import Shape, TensorType

type Sizes = tuple[int, ...]

# A matrix is filled in blocks of this many bytes, which stay in the processor's cache.
_BLOCK_BYTES = 1_000_000
_FEWEST_BLOCK_ROWS = 250


@lru_cache(maxsize=1024)
def fitted(shape: Sizes, wanted: Shape | None, has_rows: bool, is_one_row: bool) -> Sizes:
    """`shape` with axes of size 1 added or dropped, to suit `wanted`. Rows are not counted.

    Unless it `has_rows`, it may be one row's shape, which `is_one_row` says is likelier.
    """
    if wanted is None:
        return shape or (1,)
    if shape == (0,) and len(wanted) > 1:  # No row tells how long its vectors would be.
        return (0, *(1 if size is None else size for size in wanted[1:]))
    if wanted == () and prod(shape) == 1:
        return ()
    as_rows = _with_more_axes(shape, len(wanted))
    as_one_row = set() if has_rows else _with_more_axes((1, *shape), len(wanted))
    if shape[:1] == (1,) and wanted[:1] != (None,):  # The model may take one row without its axis.
        as_one_row |= _with_more_axes(shape[1:], len(wanted)) if len(shape) > len(wanted) else set()
    # A batch that is too large is left for the run to refuse, or for a batcher to split.
    any_rows = (None, *wanted[1:])
    attempts = [(as_one_row, wanted)] if is_one_row else []
    for candidates, sizes in [*attempts, (as_rows | as_one_row, wanted), (as_rows, any_rows)]:
        found = sorted(filter(TensorType(None, sizes).admits, candidates))
        if len(found) > 1:
            choices = " or ".join(str(list(each)) for each in found)
            raise InputError(f"got shape {list(shape)}, which could mean {choices}; give it as one")
        if found:
            return found[0]
    raise InputError(f"got shape {list(shape)}")


def _with_more_axes(shape: Sizes, rank: int) -> set[Sizes]:
    """The new axes come last, or just after the rows, as an image's one channel does."""
    if len(shape) > rank:
        return set()
    ones = (1,) * (rank - len(shape))
    return {shape + ones, shape[:1] + ones + shape[1:]}


def side_by_side(columns: Sequence[Array], dtype: DType) -> Array:
    """A matrix of columns with as many rows each. A vector takes up several places in its row."""
    rows = len(columns[0])
    # Each block is gathered column by column and then turned, which reads memory in order.
    parts = [
        column[None] if column.ndim == 1 else column.reshape(rows, prod(column.shape[1:])).T
        for column in columns
    ]
    width = sum(map(len, parts))
    matrix = np.empty((rows, width), dtype)
    step = max(_FEWEST_BLOCK_ROWS, _BLOCK_BYTES // max(1, width * dtype.itemsize))
    for start in range(0, rows, step):
        blocks = parts if rows <= step else [part[:, start : start + step] for part in parts]
        matrix[start : start + step] = np.concatenate(blocks, dtype=dtype, casting="unsafe").T
    return matrix
