"""The arrays of a feed, from the columns that were matched to each input."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.tables.columns import BadItem, needs_only_rounding, to_array, unwrap
from ort_cffi.tables.matching import width_of, wrong_count
from ort_cffi.tables.shapes import fitted, side_by_side
from ort_cffi.tables.tables import TOKEN_IDS, Names, quoted
from ort_cffi.types.dtypes import Array, DType, dtype_name
from ort_cffi.types.value_types import TensorType, Type
from ort_cffi.values.value import Value, is_on_foreign_device


class Assembler:
    """Makes one feed. Unless the `values` are known to have rows, they may be a record's."""

    def __init__(self, values: Mapping[Hashable, object], has_rows: bool, missing: object) -> None:
        self._values, self._has_rows = values, has_rows
        self._missing = missing if isinstance(missing, Mapping) else dict.fromkeys(values, missing)

    def feed(self, types: Mapping[str, Type], sources: Mapping[str, Names]) -> dict[str, Any]:
        feed: dict[str, Any] = {}
        arrays: dict[str, tuple[TensorType, Array]] = {}
        with np.errstate(all="ignore", over="raise"):
            for name, columns in sources.items():
                declared, first = types[name], self._values[columns[0]]
                is_one_value = len(columns) == 1 and not self._has_rows
                if type(declared) is not TensorType or declared.dtype is None:
                    if not is_one_value:
                        raise InputError(f"Input {name!r} wants {declared}, which no column gives.")
                    feed[name] = first
                elif is_one_value and (isinstance(first, Value) or is_on_foreign_device(first)):
                    feed[name] = first
                else:
                    arrays[name] = declared, self._array(name, declared, declared.dtype, columns)
        return feed | _with_their_axes(arrays, sources, self._has_rows)

    def _array(self, name: str, declared: TensorType, dtype: DType, columns: Names) -> Array:
        # Plain numbers are rounded as they are put in their place, which saves a copy of them.
        parts = []
        for column in columns:
            values = unwrap(self._values[column], dtype)
            if needs_only_rounding(values, dtype, self._missing.get(column)):
                parts.append(values)
            else:
                parts.append(self._converted(name, dtype, column, values))
        try:
            if len(parts) == 1:
                return parts[0].astype(dtype, copy=False)
            return _matrix(name, declared, dtype, parts, columns)
        except FloatingPointError:
            for column, part in zip(columns, parts, strict=True):
                self._converted(name, dtype, column, part)  # One says where its overflow is.
            raise

    def _converted(self, name: str, dtype: DType, column: Hashable, values: object) -> Array:
        try:
            return to_array(values, dtype, self._missing.get(column))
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
    matrix = side_by_side(parts, dtype)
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
