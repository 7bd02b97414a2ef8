"""`Value`, and the one conversion between Python objects and the runtime's values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ort_cffi.errors import InputError, OrtError
from ort_cffi.hardware.memory import host
from ort_cffi.native import c, create, fetch, lib, runtime
from ort_cffi.types.dtypes import Array, DType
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
from ort_cffi.values import capsules, containers, dense
from ort_cffi.values.arrays import as_array, is_ready
from ort_cffi.values.containers import SequenceMaker
from ort_cffi.values.dense import ValueHandle
from ort_cffi.values.dlpack import import_device_tensor
from ort_cffi.values.sparse import is_sparse, make_sparse, read_sparse
from ort_cffi.values.strings import as_bytes
from ort_cffi.values.type_info import type_from_info


class Value:
    """A sequence, a map or a sparse tensor that is converted once, and can be fed to any session.

    `Tensor` is the subclass for dense tensors.

    Args:
        source: A list, a dict, a SciPy sparse array, a `Coo` or a `Csr`.
        type: The type to convert it to. Without it, a list is a sequence, and Python floats in a
            dict become float32.

    Raises:
        InputError: The source does not fit the type, or is empty and no type is given.

    Examples:
        >>> ort.Value({"a": 0.5}).to_python()
        {'a': 0.5}
    """

    __slots__ = ("__weakref__", "_handle", "_type")
    _handle: ValueHandle
    _type: Type

    def __init__(self, source: object, type: Type | None = None) -> None:
        runtime()
        try:
            self._handle = to_native(source, type or _evident_type(source))
        except InputError as error:
            raise InputError(f"Cannot make a value: {error}.") from error.__cause__
        self._type = type_from_info(create(lib.GetTypeInfo, self._handle.pointer))

    @staticmethod
    def around(handle: ValueHandle, declared: Type) -> Value:
        """For this package's use: a value over a handle of the declared type."""
        value = Value.__new__(Value)
        value._handle, value._type = handle, present(declared)
        return value

    @property
    def type(self) -> Type:
        """What it holds."""
        return self._type

    def to_python(self) -> Any:
        """Give a copy as an array, a list, a dict or a sparse array."""
        return to_python(self._handle, self._type, shared=True)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._type}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Value, (self.to_python(), self._type)


def to_native(source: object, declared: Type, maker: SequenceMaker | None = None) -> ValueHandle:
    """Convert to the declared type. An `InputError` says what came, for the caller to complete.

    Tensors borrow where they can. A sequence owns its items, but its `maker` may refill them.
    """
    declared = present(declared)
    if isinstance(source, Value):
        return _checked_handle(source, declared)
    if type(declared) is TensorType:
        if not is_on_foreign_device(source):
            return dense.from_array(as_array(source, declared))
        return import_device_tensor(source)
    if type(declared) is SequenceType:
        return _make_sequence(source, declared.element, maker or SequenceMaker())
    if type(declared) is MapType and isinstance(declared.value, TensorType):
        return _make_map(source, declared.key, declared.value.dtype)
    if type(declared) is SparseType:
        return make_sparse(source, declared.dtype)
    raise InputError(f"the C API cannot make a value of type {declared}")


def to_python(handle: ValueHandle, declared: Type, shared: bool = False) -> object:
    """Convert for the caller to keep. A large tensor is copied only if it is `shared`."""
    if not has_value(handle.pointer):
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
        return read_sparse(pointer)
    raise OrtError(f"The C API cannot read a value of type {declared}.")


def has_value(value: c.OrtValue) -> bool:
    """False for an optional's None, on which most other calls crash."""
    return bool(fetch(lib.HasValue, value))


def is_on_foreign_device(source: object) -> bool:
    """Whether this is another library's tensor, in a device's memory."""
    if not hasattr(source, "__dlpack_device__") or isinstance(source, (np.ndarray, Value)):
        return False
    try:
        return source.__dlpack_device__()[0] not in capsules.HOST_TYPES
    except TypeError, ValueError, BufferError:  # Arrow's strings have only other protocols.
        return False


def _checked_handle(value: Value, declared: Type) -> ValueHandle:
    given = value.type
    if without_shapes(given) != without_shapes(declared) and declared is not ANY_TENSOR:
        raise InputError(f"got {given}")
    if type(declared) is TensorType and declared.shape == ():
        _, shape, _ = dense.describe(value._handle.pointer)
        if shape:
            return dense.from_array(as_array(value.to_python(), declared))
    return value._handle


def _read_tensor(handle: ValueHandle, shared: bool) -> Array:
    dtype, shape, memory = dense.describe(handle.pointer)
    if not memory.on_host:
        handle, shared = dense.transfer(handle.pointer, host()), False
    is_small = math.prod(shape) * dtype.itemsize <= dense.SMALL
    return dense.read(handle.pointer, None if shared or is_small else handle)


def _make_sequence(source: object, item: Type, maker: SequenceMaker) -> ValueHandle:
    if not isinstance(source, (list, Sequence)) or isinstance(source, (str, bytes)):
        raise InputError(f"got a {type(source).__name__}; give a list")
    if not source:
        return containers.empty_sequence(item)
    if not isinstance(item, TensorType):
        parts = [to_native(part, item) for part in source]
        return containers.make_container(lib.ONNX_TYPE_SEQUENCE, parts)
    # Items may differ from their declared shape, since the runtime does not hold them to it.
    dtype = as_array(source[0], ANY_TENSOR).dtype if item.dtype is None else item.dtype
    return maker.make(
        [part if is_ready(part, dtype) else as_array(part, TensorType(dtype)) for part in source]
    )


def _make_map(source: object, key: DType | None, value: DType | None) -> ValueHandle:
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


def _evident_type(source: object) -> Type:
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
