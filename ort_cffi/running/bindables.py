"""Tensors of a binding that change from run to run, bound without making a handle."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from ort_cffi.dtypes import STRING, Array, DType, element
from ort_cffi.native import Handle, Pointer, check, encode, ffi, int64s, lib, runtime
from ort_cffi.native.flights import Flight
from ort_cffi.types import TensorType
from ort_cffi.values import dense
from ort_cffi.values.arrays import as_array
from ort_cffi.values.strings import StringReader, write_strings

_MOST_TEXT = 128 * 1024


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


class Texts:
    """A string tensor that stays bound, and is written before each run or read after it."""

    def __init__(self, binding: Pointer, name: str, like: Array, is_output: bool) -> None:
        self._bind = partial(lib.BindOutput if is_output else lib.BindInput, binding, encode(name))
        self._shape = like.shape
        self.renew()

    def take(self, array: Array) -> None:
        if write_strings(self._tensor.pointer, array) > _MOST_TEXT:
            self.is_bloated = True

    def clear(self) -> None:
        """Kernels expect new strings, and leave some as they find them."""
        check(lib.write_strings(*self._blank))

    def read(self) -> Array:
        array = self._reader.read(self._tensor.pointer)
        self.is_bloated = self._reader.room > _MOST_TEXT
        return array

    def renew(self) -> None:
        """Strings never give their memory back, so a bloated tensor has to be replaced."""
        self._tensor = dense.allocate(STRING, self._shape, runtime().allocator)
        check(self._bind(self._tensor.pointer))
        self._reader, count = StringReader(self._shape), prod(self._shape)
        self._blank = self._tensor.pointer, 0, count, bytes(count), 0, ffi.NULL
        self.is_bloated = False


def encode_shape(array: Array) -> bytes:
    return int64s[1 + array.ndim].pack(array.ndim, *array.shape)


def bound_run(session: Handle, flight: Flight, binding: Handle) -> tuple[Pointer]:
    """The arguments of `lib.run_bound`."""
    return (ffi.new("BoundRun *", [session.pointer, flight.pointer, binding.pointer]),)
