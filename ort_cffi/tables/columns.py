"""One column, as an array of an input's dtype. None, NaN, NA and masked items are all nulls."""

import math
from collections.abc import Sized
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from typing import Any, TypeGuard

import numpy as np
from numpy import ndarray

from ort_cffi.errors import InputError
from ort_cffi.types.dtypes import STRING, Array, DType, dtype_name
from ort_cffi.values.arrays import foreign_array, refuse_sparse
from ort_cffi.values.scalars import (
    MAX_RANK,
    DoesNotFit,
    cast,
    from_plain_lists,
    from_scalars,
    is_float,
)

_NULL_TYPES = frozenset({"NoneType", "NAType", "NaTType", "MaskedConstant"})
_LISTS = (list, tuple, range)
_NEVER_NULL = frozenset({int, bool, str})
_LARGEST_EXACT_FLOAT = 2**53
_LARGEST_EXPONENT = 300


class BadItem(Exception):
    """What is wrong at one place in a column. The caller knows the names that complete it."""

    def __init__(self, row: int, found: str, remedy: str = "") -> None:
        self.row, self.found, self.remedy = row, found, remedy


def is_single(value: object) -> bool:
    """Whether this is one value, as against a vector or a column."""
    if isinstance(value, (str, bytes, dict)) or not isinstance(value, Sized):
        return isinstance(value, np.generic) or not hasattr(value, "__dlpack__")
    return getattr(value, "ndim", None) == 0


def unwrap(source: Any, dtype: DType) -> object:
    """A frame's column as an array, or as a list if an array could not hold it exactly."""
    kind: type = type(source)
    if not is_series(kind):
        return source
    if _has(kind, "to_native"):  # It is wrapped by narwhals.
        return unwrap(source.to_native(), dtype)
    # Arrow would fill the nulls of a chunked dictionary column with one of its categories.
    if _has(kind, "num_chunks") and hasattr(source.type, "ordered"):
        source = source.cast(source.type.value_type)
    try:
        array: Array = source.to_numpy()
    except Exception:  # Each library has its own error for the types that numpy lacks.
        return _as_list(source)
    if dtype.kind in "iu" and _may_have_rounded(array):
        return _as_list(source)
    return array


def needs_only_rounding(values: object, dtype: DType, missing: object) -> TypeGuard[Array]:
    """Whether a cast to a float type is all that unwrapped values need, unless they overflow."""
    return (
        type(values) is ndarray
        and dtype.char in "efd"
        and values.dtype.kind in "biuf"
        and (missing is None or not np.isnan(values).any())
    )


def to_array(values: object, dtype: DType, missing: object) -> Array:
    """Unwrapped values in `dtype`, with any `missing` for nulls. They are never written to."""
    if isinstance(values, ndarray):
        return _from_array(values, dtype, missing)
    refuse_sparse(values, dtype)
    if isinstance(values, _LISTS):
        return _from_items(list(values), dtype, missing, depth=0)
    if is_single(values):
        return _from_items([values], dtype, missing, depth=0).reshape(())
    return _from_array(foreign_array(values), dtype, missing)


@lru_cache
def is_series(kind: type) -> bool:
    return hasattr(kind, "to_numpy") and hasattr(kind, "__len__")


@lru_cache
def _has(kind: type, name: str) -> bool:
    """Some libraries' classes are slow to say what they lack."""
    return hasattr(kind, name)


def _as_list(series: Any) -> list[object]:
    import narwhals

    wrapped = narwhals.from_native(series, series_only=True, pass_through=True)
    return list(wrapped.to_list() if isinstance(wrapped, narwhals.Series) else series.tolist())


def _may_have_rounded(array: Array) -> bool:
    """Integers beside a null reach numpy as floats, and so do those in a vector."""
    if array.dtype.kind == "O":
        return any(type(item) is ndarray and item.dtype.kind not in "iu" for item in array.flat)
    return array.dtype == np.float64 and bool((np.abs(array) >= _LARGEST_EXACT_FLOAT).any())


def _from_array(array: Array, dtype: DType, missing: object) -> Array:
    kind = array.dtype.kind
    if kind in "mM" and array.size:
        raise BadItem(0, "a date or a duration", "Convert it as it was for training.")
    is_numeric = kind in "biuf" or (kind == "V" and not array.dtype.names)
    if type(array) is ndarray:
        if is_numeric and dtype is not STRING:
            return _from_numbers(array, dtype, missing)
        if kind == "O" and dtype is STRING and set(map(type, array.flat)) <= {str}:
            return array
    elif not hasattr(array, "mask"):
        return _from_array(np.asarray(array), dtype, missing)
    try:
        items = _from_items(np.asanyarray(array).ravel().tolist(), dtype, missing, depth=0)
    except BadItem as bad:
        bad.row //= math.prod(array.shape[1:])
        raise
    return items.reshape(array.shape + items.shape[1:])


def _from_numbers(array: Array, dtype: DType, missing: object) -> Array:
    row_size = math.prod(array.shape[1:])
    try:
        if array.dtype.kind in "biu" or (missing is None and is_float(dtype)):
            return cast(array, dtype)
        nulls = np.isnan(array)
        if not nulls.any():
            return cast(array, dtype)
        filler = _filler(missing, dtype, int(nulls.argmax()) // row_size)
        result = cast(np.where(nulls, np.zeros((), array.dtype), array), dtype)
    except DoesNotFit as error:
        raise BadItem(error.index // row_size, str(array.flat[error.index])) from None
    result[nulls] = filler
    return result


def _from_items(items: list[Any], dtype: DType, missing: object, depth: int) -> Array:
    if (plain := from_plain_lists(items, dtype)) is not None:
        is_final = missing is None or dtype is STRING
        return plain if is_final else _from_numbers(plain, dtype, missing)
    examples = dict(zip(map(type, items), items, strict=True))
    if ndarray in examples or not all(map(is_single, examples.values())):
        return _from_vectors(items, dtype, missing, depth)
    nulls = [
        row for row, item in enumerate(items) if type(item) not in _NEVER_NULL and _is_null(item)
    ]
    if nulls:
        filler = _filler(missing, dtype, nulls[0]).item()
        for row in nulls:
            items[row] = filler
    try:
        return _pack(items, dtype)
    except InputError:
        row = next(row for row, item in enumerate(items) if not _fits(item, dtype))
        raise BadItem(row, _shown(items[row]), _remedy(items[row], dtype)) from None


def _from_vectors(rows: list[Any], dtype: DType, missing: object, depth: int) -> Array:
    if depth >= MAX_RANK - 1:
        raise BadItem(0, "lists that nest too deeply")
    if set(map(type, rows)) == {ndarray} and len({(row.shape, row.dtype) for row in rows}) == 1:
        return _from_array(np.array(rows), dtype, missing)
    rows = [_as_python(row, dtype) for row in rows]
    first = next((row for row in rows if isinstance(row, list)), None)
    if first is None:
        return _from_items(rows, dtype, missing, depth + 1)
    for index, row in enumerate(rows):
        if _is_null(row):
            rows[index] = [None] * len(first)
        elif not isinstance(row, list) or len(row) != len(first):
            found = f"{len(row)} values" if isinstance(row, list) else "a single value"
            remedy = "Pad them to one length, as a tokenizer does with padding=True."
            raise BadItem(index, f"{found}, among vectors of {len(first)},", remedy)
    try:
        flat = _from_items(list(chain.from_iterable(rows)), dtype, missing, depth + 1)
    except BadItem as bad:
        bad.row //= len(first)
        raise
    return flat.reshape(len(rows), len(first), *flat.shape[1:])


def _as_python(row: Any, dtype: DType) -> object:
    """A vector as a list, and anything else as a single value."""
    row = unwrap(row, dtype)
    if isinstance(row, _LISTS):
        return list(row)
    if not isinstance(row, ndarray) and is_single(row):
        return row
    array = row if isinstance(row, ndarray) else foreign_array(row)
    if array.dtype.kind in "mM":  # `tolist` would make integers of some.
        return list(array) if array.ndim else array[()]
    return array.tolist()


def _is_null(item: object) -> bool:
    if isinstance(item, (float, np.floating)):
        return math.isnan(item)
    return item.is_nan() if isinstance(item, Decimal) else type(item).__name__ in _NULL_TYPES


def _filler(missing: object, dtype: DType, row: int) -> Array:
    if missing is None and not is_float(dtype):
        raise BadItem(row, "a null", "Say what stands for it with missing=.")
    value = math.nan if missing is None else missing
    if not _fits(value, dtype):
        remedy = f"missing={_shown(value)} is no {dtype_name(dtype)}; it can be a dict by column."
        raise BadItem(row, "a null", remedy)
    return _pack([value], dtype).reshape(())


def _pack(items: list[Any], dtype: DType) -> Array:
    kinds = set(map(type, items))
    if dtype is STRING and not all(issubclass(kind, str | bytes) for kind in kinds):
        raise InputError("got something other than text")
    if Decimal in kinds:
        number = float if is_float(dtype) else Fraction
        items = [number(item) if _is_modest_decimal(item) else item for item in items]
        kinds = set(map(type, items))
    return from_scalars(items, kinds, dtype)


def _is_modest_decimal(item: object) -> bool:
    return type(item) is Decimal and item.is_finite() and abs(item.adjusted()) < _LARGEST_EXPONENT


def _fits(item: object, dtype: DType) -> bool:
    try:
        _pack([item], dtype)
    except InputError:
        return False
    return True


def _shown(item: object) -> str:
    # Python refuses to print an integer of thousands of digits.
    return "a huge integer" if isinstance(item, int) and abs(item) > 1e30 else f"{item!r:.40}"


def _remedy(item: object, dtype: DType) -> str:
    if dtype is not STRING and isinstance(item, int | float | np.number | Decimal):
        return ""
    return "Convert it as it was for training."
