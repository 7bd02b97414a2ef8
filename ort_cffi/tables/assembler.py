"""The arrays of a feed, from the columns that were matched to each input."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.tables.columns import BadItem, needs_only_rounding, to_array, unwrap
from ort_cffi.tables.matching import width_of, wrong_count
from ort_cffi.tables.tables import TOKEN_IDS, Record, Table
from ort_cffi.types.dtypes import Array, DType, Shape, dtype_name
from ort_cffi.types.value_types import DeclaredShape, TensorType, Type
from ort_cffi.values.frames import Names, quoted
from ort_cffi.values.value import Value, is_on_foreign_device

# A matrix is filled in blocks of this many bytes, which stay in the processor's cache.
_BLOCK_BYTES = 1_000_000
_FEWEST_BLOCK_ROWS = 250


def assemble(
    types: Mapping[str, Type],
    sources: Mapping[str, Names],
    values: Record,
    has_rows: bool,
    missing: object,
) -> dict[str, Any]:
    """Unless the `values` are known to have rows, they may be a record's. One may be a `Table`."""
    fillers = missing if isinstance(missing, Mapping) else dict.fromkeys(values, missing)
    feed: dict[str, Any] = {}
    arrays: dict[str, tuple[TensorType, Array]] = {}
    with np.errstate(all="ignore", over="raise"):
        for name, columns in sources.items():
            declared, first = types[name], values[columns[0]]
            is_one_value = len(columns) == 1 and not has_rows
            if type(declared) is not TensorType or declared.dtype is None:
                if not is_one_value or isinstance(first, Table):
                    raise InputError(f"Input {name!r} wants {declared}, which no column gives.")
                feed[name] = first
            elif is_one_value and (isinstance(first, Value) or is_on_foreign_device(first)):
                feed[name] = first
            else:
                array = _array(name, declared, declared.dtype, columns, values, fillers)
                arrays[name] = declared, array
    return feed | _with_their_axes(arrays, sources, has_rows)


def _array(
    name: str, declared: TensorType, dtype: DType, columns: Names, values: Record, fillers: Record
) -> Array:
    # Plain numbers are rounded as they are put in their place, which saves a copy of them.
    parts = []
    for column in columns:
        part, missing = unwrap(values[column], dtype), fillers.get(column)
        if not needs_only_rounding(part, dtype, missing):
            part = _converted(name, dtype, column, part, missing)
        parts.append(part)
    try:
        if len(parts) == 1:
            return parts[0].astype(dtype, copy=False)
        return _matrix(name, declared, dtype, parts, columns)
    except FloatingPointError:
        for column, part in zip(columns, parts, strict=True):
            _converted(name, dtype, column, part, None)  # One says where its overflow is.
        raise


def _converted(name: str, dtype: DType, column: Hashable, values: object, missing: object) -> Array:
    if isinstance(values, Table):
        inner = values.read(values.names).items()
        parts = [_converted(name, dtype, key, unwrap(each, dtype), missing) for key, each in inner]
        return _side_by_side(parts, dtype)
    try:
        return to_array(values, dtype, missing)
    except BadItem as bad:
        raise InputError(
            f"Column {column!r} has {bad.found} in row {bad.row}, which does not fit the "
            f"{dtype_name(dtype)} input {name!r}. {bad.remedy}".rstrip()
        ) from None
    except InputError as cause:
        raise InputError(f"Cannot read column {column!r}: {cause}.") from cause.__cause__


def _matrix(
    name: str, declared: TensorType, dtype: DType, parts: list[Array], columns: Names
) -> Array:
    if any(part.ndim == 0 for part in parts):  # They are the fields of one record.
        parts = [part[None] for part in parts]
    _check_lengths(dict(zip(columns, map(len, parts), strict=True)))
    matrix = _side_by_side(parts, dtype)
    if width_of(declared) not in (None, matrix.shape[1]):
        if len(matrix):
            raise wrong_count(name, declared, matrix.shape[1], columns)
        return matrix.reshape(0)  # Empty columns may stand for vectors of any length.
    return matrix


def _with_their_axes(
    arrays: Mapping[str, tuple[TensorType, Array]], sources: Mapping[str, Names], has_rows: bool
) -> dict[str, Array]:
    is_one_row = not has_rows and any(
        _is_one_row(sources[name], *pair) for name, pair in arrays.items()
    )
    feed = {}
    # The plain columns' lengths, by the name of the dimension that counts their rows.
    lengths: dict[str | None, dict[Hashable, int]] = {}
    for name, (declared, array) in arrays.items():
        columns = sources[name]
        try:
            shape = fitted(array.shape, declared.shape, has_rows or len(columns) > 1, is_one_row)
        except InputError as cause:
            if array.ndim <= 1 and columns != (name,) and width_of(declared):
                raise wrong_count(name, declared, 1, columns) from None
            source = quoted(columns)
            raise InputError(
                f"Input {name!r} wants {declared}, but from {source} {cause}."
            ) from None
        feed[name] = array.reshape(shape)
        if not has_rows and (array.ndim <= 1 or len(columns) > 1) and _has_rows(declared):
            dimension = declared.dim_names[0] if declared.dim_names else None
            lengths.setdefault(dimension, {})[columns[0]] = shape[0]
    for alike in lengths.values():
        _check_lengths(alike)
    return feed


def _has_rows(declared: TensorType) -> bool:
    return (declared.shape or ())[:1] == (None,)


def _is_one_row(columns: Names, declared: TensorType, array: Array) -> bool:
    """Whether this value shows that the data is one record, or the tokens of one text."""
    if columns == (TOKEN_IDS,):
        return array.ndim == 1
    return array.ndim == 0 and _has_rows(declared)


def _check_lengths(lengths: Mapping[Hashable, int]) -> None:
    examples = {length: column for column, length in lengths.items()}
    if len(examples) > 1:
        places = " but ".join(f"{column!r} has {length}" for length, column in examples.items())
        raise InputError(f"The columns need as many rows each: {places}.")


@lru_cache(maxsize=1024)
def fitted(shape: Shape, wanted: DeclaredShape | None, has_rows: bool, is_one_row: bool) -> Shape:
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


def _with_more_axes(shape: Shape, rank: int) -> set[Shape]:
    """The new axes come last, or just after the rows, as an image's one channel does."""
    if len(shape) > rank:
        return set()
    ones = (1,) * (rank - len(shape))
    return {shape + ones, shape[:1] + ones + shape[1:]}


def _side_by_side(columns: Sequence[Array], dtype: DType) -> Array:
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
