"""Tensors of a binding that change from run to run, bound without making a handle."""

from typing import Any

import numpy as np

from ort_cffi.dtypes import Array, DType, element
from ort_cffi.native import Handle, Pointer, check, encode, ffi, int64s, lib, runtime
from ort_cffi.native.flights import Flight
from ort_cffi.types import TensorType
from ort_cffi.values.arrays import as_array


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
        check(lib.bind_memory(self._pointer, shape or encode_shape(array), ffi.from_buffer(array)))


class Large(Bindable):
    """Always of one shape: the caller's own array for an input, and a new one for an output."""

    def __init__(self, binding: Pointer, name: str, like: Array, is_output: bool) -> None:
        super().__init__(binding, name, like.dtype, is_output)
        self._type: Any = TensorType(like.dtype, like.shape)
        self._shape = encode_shape(like)
        self.allocated: list[Array] = []

    def take(self, array: Array) -> None:
        if as_array(array, self._type) is not array:
            raise ValueError
        self.bind(array, self._shape)

    def allocate(self) -> None:
        array = np.empty(self._type.shape, self._type.dtype)
        self.allocated[:] = (array,)
        self.bind(array, self._shape)


def encode_shape(array: Array) -> bytes:
    return int64s[1 + array.ndim].pack(array.ndim, *array.shape)


def bound_run(session: Handle, flight: Flight, binding: Handle) -> tuple[Pointer]:
    """The arguments of `lib.run_bound`."""
    return (ffi.new("BoundRun *", [session.pointer, flight.pointer, binding.pointer]),)
