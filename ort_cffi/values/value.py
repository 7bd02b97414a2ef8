"""`Value`, and the one conversion between Python objects and the runtime's values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ort_cffi.errors import InputError, OrtError
from ort_cffi.hardware.devices import host
from ort_cffi.native import Handle, create, fetch, lib, runtime
from ort_cffi.types.dtypes import BOOL, Array, DType, is_plain
from ort_cffi.types.value_types import (
    ANY_TENSOR,
    MapType,
    OptionalType,
    SequenceType,
    SparseType,
    TensorType,
    Type,
    plain_dtype,
    present,
    without_shapes,
)
from ort_cffi.values import containers, dense
from ort_cffi.values.arrays import DLPACK_HOST, as_array
from ort_cffi.values.containers import KeptSequence
from ort_cffi.values.strings import as_bytes
from ort_cffi.values.type_info import type_from_info


class Value:
    """A value of the runtime: a sequence, a map, a sparse tensor, or a `Tensor`.

    It is converted once, and can be fed to any session. Without `type`, a list is a sequence.
    """

    __slots__ = ("__weakref__", "_handle", "_type")
    _handle: Handle
    _type: Type

    def __init__(self, source: object, type: Type | None = None) -> None:
        runtime()
        try:
            self._handle = to_native(source, type or _evident_type(source))
        except InputError as error:
            raise InputError(f"Cannot make a value: {error}.") from error.__cause__
        self._type = type_from_info(create(lib.GetTypeInfo, self._handle.pointer))

    @staticmethod
    def around(handle: Handle, declared: Type) -> "Value":
        """For this package's use: a value over a handle of the declared type."""
        value = Value.__new__(Value)
        value._handle, value._type = handle, present(declared)
        return value

    @property
    def type(self) -> Type:
        return self._type

    def to_python(self) -> Any:
        """An array, list, dict or sparse array that belongs to the caller."""
        return to_python(self._handle, self._type, shared=True)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._type}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Value, (self.to_python(), self._type)


def to_native(source: Any, declared: Type, kept: KeptSequence | None = None) -> Handle:
    """Convert to the declared type. An `InputError` says what came, for the caller to complete.

    Tensors borrow where they can. A sequence owns its items, unless it is `kept` for single runs.
    """
    declared = present(declared)
    if isinstance(source, Value):
        return _checked_handle(source, declared)
    if type(declared) is TensorType:
        if not is_on_foreign_device(source):
            return dense.from_array(as_array(source, declared))
        from ort_cffi.values.dlpack import import_device_tensor

        return import_device_tensor(source)
    if type(declared) is SequenceType:
        return _make_sequence(source, declared.element, kept)
    if type(declared) is MapType and isinstance(declared.value, TensorType):
        return _make_map(source, declared.key, declared.value.dtype)
    if type(declared) is SparseType:
        from ort_cffi.values.sparse import make_sparse

        return make_sparse(source, declared.dtype)
    raise InputError(f"the C API cannot make a value of type {declared}")


def to_python(handle: Handle, declared: Type, shared: bool = False) -> Any:
    """Convert for the caller to keep. A large tensor is copied only if it is `shared`."""
    if not has_value(handle):
        if type(declared) is OptionalType:
            return None
        raise OrtError("The model did not produce one of its outputs.")
    declared, pointer = present(declared), handle.pointer
    if type(declared) is TensorType:
        return _read_tensor(handle, shared)
    if type(declared) is SequenceType:
        if (dtype := plain_dtype(declared.element)) is not None:
            return containers.read_plain_sequence(pointer, dtype)
        items = containers.copy_items(pointer, declared.element)
        return [to_python(item, declared.element) for item in items]
    if type(declared) is MapType:
        return containers.read_map(pointer)
    if type(declared) is SparseType:
        from ort_cffi.values.sparse import read_sparse

        return read_sparse(pointer)
    raise OrtError(f"The C API cannot read a value of type {declared}.")


def has_value(handle: Handle) -> bool:
    """False for an optional's None, on which most other calls crash."""
    return bool(fetch(lib.HasValue, handle.pointer))


def is_on_foreign_device(source: Any) -> bool:
    if not hasattr(source, "__dlpack_device__") or isinstance(source, (np.ndarray, Value)):
        return False
    try:
        return bool(source.__dlpack_device__()[0] not in DLPACK_HOST)
    except (TypeError, ValueError, BufferError):  # Arrow's strings, which have other protocols.
        return False


def _checked_handle(value: Value, declared: Type) -> Handle:
    given = value.type
    if without_shapes(given) != without_shapes(declared) and declared is not ANY_TENSOR:
        raise InputError(f"got {given}")
    is_scalar = type(declared) is TensorType and declared.shape == ()
    if is_scalar and dense.describe(value._handle.pointer)[1]:
        return dense.from_array(as_array(value.to_python(), declared))  # type: ignore[arg-type]
    return value._handle


def _read_tensor(handle: Handle, shared: bool) -> Array:
    dtype, shape, memory = dense.describe(handle.pointer)
    if not memory.on_host:
        handle, shared = dense.transfer(handle.pointer, host()), False
    is_small = math.prod(shape) * dtype.itemsize <= dense.SMALL
    return dense.read(handle.pointer, None if shared or is_small else handle)


def _make_sequence(source: Any, item: Type, kept: KeptSequence | None) -> Handle:
    if type(source) is not list and (
        isinstance(source, str | bytes) or not isinstance(source, Sequence)
    ):
        raise InputError(f"got a {type(source).__name__}; give a list")
    if not source:
        return containers.empty_sequence(item)
    if not isinstance(item, TensorType):
        parts = [to_native(part, item) for part in source]
        return containers.make_container(lib.ONNX_TYPE_SEQUENCE, parts)
    arrays = _sequence_arrays(source, item.dtype)
    if kept is None or not is_plain(arrays[0].dtype):
        return containers.make_container(lib.ONNX_TYPE_SEQUENCE, list(map(dense.copy_of, arrays)))
    return kept.make(arrays)


def _sequence_arrays(source: Sequence[Any], dtype: DType | None) -> list[Array]:
    # Items may differ from their declared shape: the runtime does not hold them to it.
    ready = None if dtype is BOOL else dtype
    return [
        part
        if type(part) is np.ndarray and part.dtype is ready and part.flags.c_contiguous
        else as_array(part, TensorType(dtype))
        for part in source
    ]


def _make_map(source: Any, key: DType | None, value: DType | None) -> Handle:
    if not isinstance(source, Mapping):
        raise InputError(f"got a {type(source).__name__}; give a dict")
    keys = as_array(list(source), TensorType(key))
    values = as_array(list(source.values()), TensorType(value))
    if keys.ndim != 1 or values.size != keys.size:
        raise InputError("got a dict whose keys and values are not all single items")
    columns = [dense.from_array(keys), dense.from_array(values.reshape(-1))]
    mapping = containers.make_container(lib.ONNX_TYPE_MAP, columns)
    # "a" and b"a" are two keys to Python and one to the runtime, which would drop a value.
    if keys.dtype.hasobject and len(set(map(as_bytes, keys))) != len(source):
        raise InputError("got a dict with two keys that are the same text")
    return mapping


def _evident_type(source: Any) -> Type:
    from ort_cffi.values.sparse import is_sparse

    if isinstance(source, Value):
        return source.type
    if is_sparse(source):
        return SparseType(None)
    if isinstance(source, list | tuple | Mapping) and not source:
        raise InputError("got an empty container, whose type must be given")
    if isinstance(source, Mapping):
        # Every kind of map can hold float32; sequences of maps hold nothing else.
        values = as_array(list(source.values()), ANY_TENSOR).dtype
        values = np.dtype(np.float32) if type(next(iter(source.values()))) is float else values
        return MapType(as_array(list(source), ANY_TENSOR).dtype, TensorType(values))
    if isinstance(source, list | tuple):
        first = source[0]
        is_map = isinstance(first, Mapping)
        return SequenceType(
            _evident_type(first) if is_map else TensorType(as_array(first, ANY_TENSOR).dtype)
        )
    return ANY_TENSOR
