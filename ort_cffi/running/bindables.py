"""Tensors of a binding that change from run to run, bound without making a handle."""

import numpy as np

from ort_cffi.native import Handle, Pointer, encode, ffi, int64s, lib, runtime
from ort_cffi.native.calls import failure
from ort_cffi.native.cancellable import CancellableCall
from ort_cffi.types.dtypes import BOOL, Array, DType, element
from ort_cffi.types.value_types import TensorType
from ort_cffi.values.arrays import as_array

_bind_memory, _address_of = lib.bind_memory, ffi.from_buffer


class Bindable:
    """An input or output. Its array has to be clean, and to live until its last run has ended."""

    def __init__(self, binding: Pointer, name: str, dtype: DType, is_output: bool) -> None:
        self._fields = {
            "binding": binding,
            "cpu": runtime().cpu,
            "name": ffi.new("char[]", encode(name)),
            "is_output": is_output,
            "type": element(dtype).code,
        }
        self._pointer = ffi.new("Bindable *", self._fields)

    def bind(self, array: Array, shape: bytes | None = None) -> None:
        """`shape` saves working out `encode_shape(array)`."""
        if status := _bind_memory(self._pointer, shape or encode_shape(array), _address_of(array)):
            raise failure(status)


class Large(Bindable):
    """Always of one shape: the caller's own array for an input, and a new one for an output."""

    def __init__(self, binding: Pointer, name: str, like: Array, is_output: bool) -> None:
        super().__init__(binding, name, like.dtype, is_output)
        self._dtype, self._shape, self._encoded = like.dtype, like.shape, encode_shape(like)
        self._type = TensorType(like.dtype)
        self.allocated: list[Array] = []

    def take(self, array: Array) -> None:
        may_need_care = self._dtype is BOOL or not array.flags.carray
        if may_need_care and as_array(array, self._type) is not array:
            raise ValueError
        self.bind(array, self._encoded)

    def allocate(self) -> None:
        array = np.empty(self._shape, self._dtype)
        self.allocated[:] = (array,)
        self.bind(array, self._encoded)


def encode_shape(array: Array) -> bytes:
    return int64s[1 + array.ndim].pack(array.ndim, *array.shape)


def bound_run(session: Handle, flight: CancellableCall, binding: Handle) -> tuple[Pointer]:
    """The arguments of `lib.run_bound`."""
    return (ffi.new("BoundRun *", [session.pointer, flight.pointer, binding.pointer]),)
