"""The input rule: which arrays the runtime can read as they are, and how anything else becomes one."""

import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any, TypeGuard

import numpy as np
from numpy import ndarray

from ort_cffi.errors import InputError
from ort_cffi.native import ffi, lib
from ort_cffi.types.dtypes import BOOL, STRING, Array, DType, canonical, dtype_name, is_plain
from ort_cffi.types.value_types import TensorType
from ort_cffi.values import capsules
from ort_cffi.values.frames import refuse_categories
from ort_cffi.values.scalars import MAX_RANK, SCALARS, from_numbers, from_plain_lists, from_scalars

_NESTED = frozenset({list, tuple, range})
# Below this many elements, numpy's overhead would outweigh its speed.
_FEW_BOOLS = 2048


def why_not_borrowable(array: Array) -> str | None:
    """Why the runtime cannot use an array's own memory, if it cannot."""
    flags = array.flags
    if not flags.c_contiguous:
        return "it is not C-contiguous"
    if not flags.aligned:
        return "it is not aligned"
    return None if array.dtype.isnative else "its byte order is not native"


def is_ready(source: object, dtype: DType | None) -> TypeGuard[Array]:
    """Whether this is an array of `dtype` that needs no conversion.

    `GeneralRun.run` and `FixedShapeRun.run` inline this rule, and a test holds them to it.
    """
    return (
        type(source) is ndarray
        and source.dtype is dtype
        # The flag is quicker to ask, but it is also false for an array that is only read-only.
        and (source.flags.carray or not why_not_borrowable(source))
        and not (dtype is BOOL and _has_odd_bools(source))
    )


def address_of(array: Array) -> int:
    return int(ffi.cast("uintptr_t", ffi.from_buffer(array)))


def can_stay_bound(array: Array) -> bool:
    """Whether kernels can go on using a borrowable array in place, whatever is written to it.

    A bool's bytes need checking each time, and loops.h says why the address matters.
    """
    if array.dtype is BOOL or not is_plain(canonical(array.dtype)):
        return False
    return address_of(array) % lib.KERNEL_ALIGNMENT == 0


def as_array(source: object, declared: TensorType) -> Array:
    """An array of the declared dtype that `is_ready`. It is `source` itself where possible.

    Arrays are never cast. Python numbers and lists take the declared dtype where they fit.
    """
    dtype = declared.dtype
    if dtype is None and type(source) is ndarray:
        dtype = canonical(source.dtype)
    if is_ready(source, dtype):
        array = source
    elif (from_lists := from_plain_lists(source, dtype)) is not None:
        array = from_lists
    else:
        array = _made_ready(_any_array(source, declared.dtype, depth=0))
    if declared.shape == () and array.ndim:
        # The runtime lets a vector of any length through for a scalar.
        if array.size != 1:
            raise InputError(f"got {array.size} elements for a scalar")
        return array.reshape(())
    return array


def foreign_array(source: Any) -> Array:
    """A view of an object that has the array, DLPack or buffer protocol."""
    if type(source) is ndarray:
        return source
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(source, masked.MaskedArray) and masked.is_masked(source):
        raise InputError("got a masked array with masked items; fill them in with .filled()")
    if any(hasattr(source, name) for name in ("__array__", "__array_interface__")):
        try:
            array = np.asarray(source)
        except (TypeError, ValueError, RuntimeError) as error:
            # PyTorch exports bfloat16 and float8 through DLPack alone. But its other refusals
            # stand: DLPack would give a lazily negated tensor with the wrong sign.
            if not (isinstance(error, TypeError) and hasattr(source, "__dlpack__")):
                raise InputError(f"got a {type(source).__name__}: {error}") from error
        else:
            refuse_categories(source, array)
            return array
    if hasattr(source, "__dlpack__"):
        array, device_type, _ = capsules.consume(source)
        if device_type not in capsules.HOST_TYPES:
            raise InputError(f"got a {type(source).__name__} in device memory; copy it to the CPU")
        return array
    try:
        return np.asarray(memoryview(source))
    except TypeError, ValueError:
        got = "None" if source is None else f"an object of type {type(source).__name__}"
        raise InputError(f"got {got}, which is not an array, a number or a list") from None


def refuse_sparse(source: object, dtype: DType | None) -> None:
    if hasattr(source, "tocoo"):
        needs_cast = dtype is not None and getattr(source, "dtype", dtype) != dtype
        cast = f".astype({dtype_name(dtype)!r})" if needs_cast else ""
        raise InputError(f"got a sparse matrix; make it dense with {cast}.toarray()")
    if isinstance(source, tuple) and hasattr(source, "shape"):  # It is a `Coo` or a `Csr`.
        raise InputError("got a sparse tensor; give a dense array")


def _any_array(source: object, dtype: DType | None, depth: int) -> Array:
    if type(source) is not ndarray:
        refuse_sparse(source, dtype)
        if isinstance(source, (list, tuple, range)):
            return _from_nested(source, dtype, depth)
        may_be_text = dtype is None or dtype == STRING
        if isinstance(source, SCALARS) or (may_be_text and isinstance(source, bytes)):
            return from_scalars([source], {type(source)}, dtype).reshape(())
    array = foreign_array(source)
    if dtype is not None and array.dtype != dtype and not _same_elements(array.dtype, dtype):
        if depth and array.dtype.kind in "biuf" and dtype is not STRING:
            return from_numbers(array, dtype)
        target = "str" if dtype == STRING else repr(dtype.name)
        got = "object" if array.dtype == STRING else dtype_name(array.dtype)
        raise InputError(f"got an array of {got}; arrays are never cast, so use .astype({target})")
    return array


def _same_elements(given: DType, wanted: DType) -> bool:
    return given.kind in "SUT" if wanted == STRING else given.name == wanted.name


def _from_nested(source: Sequence[Any], dtype: DType | None, depth: int) -> Array:
    # Flatten one level at a time, for as long as every item is a list.
    shape, items = [len(source)], source
    while (kinds := set(map(type, items))) and kinds <= _NESTED:
        lengths = set(map(len, items))
        if len(lengths) > 1 or len(shape) >= MAX_RANK:
            raise InputError("got nested lists whose lengths differ, or that nest too deeply")
        shape.append(lengths.pop())
        items = items[0] if len(items) == 1 else list(chain.from_iterable(items))
    if all(issubclass(kind, (SCALARS, bytes)) for kind in kinds):
        return from_scalars(items, kinds, dtype).reshape(shape)
    if depth >= MAX_RANK:
        raise InputError("got lists that nest too deeply")
    parts = [_made_ready(_any_array(item, dtype, depth + len(shape))) for item in items]
    if len({(part.shape, part.dtype) for part in parts}) > 1:
        raise InputError("got a list whose items differ in shape or dtype")
    return np.stack(parts).reshape(*shape, *parts[0].shape)


def _made_ready(array: Array) -> Array:
    array = np.asarray(array, canonical(array.dtype), order="C")
    if array.dtype is BOOL and _has_odd_bools(array):
        return array.astype(np.uint8).view(BOOL)
    return array.copy() if why_not_borrowable(array) else array


def _has_odd_bools(array: Array) -> bool:
    """Kernels take a bool's byte at face value, and numpy lets it be more than 1."""
    if array.size < _FEW_BOOLS:
        return bool(array.tobytes().strip(b"\0\1"))
    return bool(array.view(np.uint8).max() > 1)
