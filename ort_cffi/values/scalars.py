"""Python numbers and strings, as an array of a dtype that they fit."""

import math
import struct
import sys
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, reduce
from numbers import Integral, Real
from operator import iadd
from typing import Any

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.types.dtypes import STRING, Array, DType, canonical, dtype_name

SCALARS = (float, int, str, np.generic, Real, complex)
MAX_RANK = 64  # This is numpy's limit.
_TEXT = (str, bytes)
_PLAIN_NUMBERS = frozenset({float, int, bool})

# struct refuses what does not fit, where numpy would wrap, truncate or parse. Its codes for
# floats and integers are numpy's too.
_FORMATS = {canonical(code): code for code in "efdbBhHiIqQ"}


def from_plain_lists(source: Any, dtype: DType | None) -> Array | None:
    """A quick way for the usual case: rectangular lists of Python numbers, or of strings.

    None leaves anything else, and every refusal, to `from_scalars`.
    """
    shape: list[int] = []
    items = [source]
    try:
        while type(items[0]) is list and len(shape) < MAX_RANK:
            shape.append(len(items[0]))
            if len(items) == 1:
                items = items[0]
            elif len(set(map(list.__len__, items))) == 1:  # This fails unless all are lists.
                items = reduce(iadd, items, [])  # It is the quickest way to flatten them.
            else:
                return None
        if dtype is STRING:
            "".join(items)  # This fails unless all are text.
            return np.fromiter(items, STRING, len(items)).reshape(shape)
        # A sum is a plain number only if all its terms are.
        if (
            dtype is None
            or type(items[0]) not in _PLAIN_NUMBERS
            or type(sum(items)) not in _PLAIN_NUMBERS
        ):
            return None
        return np.ndarray(shape, dtype, _pack_numbers(items, dtype))
    except ArithmeticError, LookupError, TypeError, ValueError, struct.error:
        return None


def from_scalars(items: Sequence[Any], kinds: set[type], dtype: DType | None) -> Array:
    """A flat array of `items`, whose types are `kinds`."""
    if dtype is None:
        dtype = _natural_dtype(kinds)
    if dtype == STRING:
        # Each item is checked as it is written to the runtime.
        return np.fromiter(items, STRING, len(items))
    if not kinds <= _PLAIN_NUMBERS:
        items = [_plain_number(item, dtype) for item in items]
        kinds = set(map(type, items))
    try:
        return _pack(items, kinds, dtype)
    except ArithmeticError, ValueError, struct.error:
        misfit = next(item for item in items if not _fits(item, dtype))
        shown = misfit if abs(misfit) < 1e30 or isinstance(misfit, float) else "a huge integer"
        raise InputError(f"got {shown}, which does not fit in {dtype_name(dtype)}") from None


def _natural_dtype(kinds: set[type]) -> DType:
    if any(issubclass(kind, _TEXT) for kind in kinds):
        return STRING
    return np.result_type(
        *(kind if issubclass(kind, np.generic) else _builtin(kind) for kind in kinds or {float})
    )


def _builtin(kind: type) -> type:
    if kind is bool:
        return bool
    return int if issubclass(kind, Integral) else float


def _plain_number(item: Any, dtype: DType) -> float:
    number = item.item() if isinstance(item, np.generic) and item.dtype.kind not in "mM" else item
    if not isinstance(number, Real) or isinstance(number, np.timedelta64):
        raise InputError(f"got {item!r:.40}, which is not a real number")
    if isinstance(number, Integral):
        return int(number)
    exact: Any = number  # A fraction or a long double has more digits than a float.
    if dtype.kind in "iu" and abs(exact) < 2**64:
        if exact % 1:
            raise InputError(f"got {exact}, which does not fit in {dtype_name(dtype)}")
        return int(exact)
    # Beyond the range of floats it must stay finite, so that it is refused.
    return int(exact) if sys.float_info.max < abs(exact) < math.inf else float(number)


def _fits(item: float, dtype: DType) -> bool:
    try:
        _pack([item], {type(item)}, dtype)
    except ArithmeticError, ValueError, struct.error:
        return False
    return True


def _pack(items: Sequence[float], kinds: set[type], dtype: DType) -> Array:
    if dtype not in _FORMATS:
        return cast(_pack(items, kinds, np.dtype(np.float64)), dtype)
    if float in kinds and dtype.kind != "f":
        whole = list(map(math.trunc, items))
        if whole != list(items):
            raise ValueError
        items = whole
    return np.ndarray(len(items), dtype, _pack_numbers(items, dtype))


def _pack_numbers(items: Sequence[float], dtype: DType) -> bytearray:
    return bytearray(_packer(len(items), _FORMATS[dtype])(*items))


@lru_cache(maxsize=256)
def _packer(count: int, code: str) -> Callable[..., bytes]:
    return struct.Struct(f"={count}{code}").pack


def from_numbers(array: Array, dtype: DType) -> Array:
    """An array that was an item of a list, and so takes the list's dtype if its numbers fit."""
    try:
        return cast(array, dtype)
    except ValueError:
        raise InputError(
            f"got a list of {array.dtype} arrays that do not fit in {dtype_name(dtype)}"
        ) from None


class DoesNotFit(ValueError):
    """`index` is the place of the first such number in the flattened array."""

    def __init__(self, index: int) -> None:
        self.index = index


@cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def cast(wide: Array, dtype: DType) -> Array:
    """Numbers may round to a float type; nothing else may change. It may give `wide` itself."""
    if wide.dtype == dtype:
        return wide
    if dtype in _FORMATS and (dtype.kind == "f" or np.can_cast(wide.dtype, dtype)):
        try:
            with np.errstate(all="ignore", over="raise"):
                return wide.astype(dtype)
        except FloatingPointError:
            pass  # The comparison below finds the number.
    if dtype.kind in "iu" and wide.dtype.kind in "iu" and dtype in _FORMATS and wide.size:
        limits = np.iinfo(dtype)
        if limits.min <= int(wide.min()) and int(wide.max()) <= limits.max:
            return wide.astype(dtype)
    with np.errstate(all="ignore"):
        narrow = wide.astype(dtype)
        result = narrow if dtype in _FORMATS else narrow.astype(np.float64)
        fits = (result == wide) | (np.isnan(result) & np.isnan(wide))
        if is_float(dtype):
            from ml_dtypes import finfo

            largest = np.float64(finfo(dtype).max)  # type: ignore[no-untyped-call]
            fits |= np.isfinite(result) & (np.abs(wide) <= largest)
        elif dtype.itemsize == 8 and wide.dtype.kind == "f":
            # Some processors clip a float just past the range to an integer that compares equal.
            fits &= wide < np.float64(np.iinfo(dtype).max)
    if not fits.all():
        raise DoesNotFit(int(fits.argmin()))
    return narrow


def tuple_packer(dtype: DType, shape: tuple[int, ...]) -> Callable[[tuple[Any, ...]], Array | None]:
    """What `from_plain_lists` does, made ready for flat tuples that fill one shape."""
    if dtype not in _FORMATS:
        kind = str if dtype is STRING else bool
        return lambda items: (
            np.array(items, dtype).reshape(shape) if set(map(type, items)) == {kind} else None
        )
    pack = _packer(math.prod(shape), _FORMATS[dtype])

    def pack_numbers(items: tuple[Any, ...]) -> Array | None:
        try:
            if type(items[0]) in _PLAIN_NUMBERS and type(sum(items)) in _PLAIN_NUMBERS:
                return np.ndarray(shape, dtype, bytearray(pack(*items)))
        except ArithmeticError, TypeError, ValueError, struct.error:
            pass
        return None

    return pack_numbers
