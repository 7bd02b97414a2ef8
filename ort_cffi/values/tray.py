"""Many values from the runtime at once, with the small tensors copied out in the same crossing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from ort_cffi.dtypes import Array, DType, element
from ort_cffi.native import Handle, Pointer, ffi, lib
from ort_cffi.values.dense import SMALL, view_memory

_LEFT_ALONE, _TOO_LARGE = -1, -2
_MAX_RANK = 8
_MAX_BYTES = 256 * 1024


def type_codes(dtypes: Sequence[DType | None]) -> Pointer:
    codes = [0 if dtype is None or dtype.kind == "c" else element(dtype).code for dtype in dtypes]
    return ffi.new("ONNXTensorElementDataType[]", codes)


def value_array(count: int) -> Handle:
    """An array of values, which owns those that are left in it."""
    return Handle(ffi.new("OrtValue *[]", count), partial(_release_values, count))


def _release_values(count: int, values: Any, release: Any = lib.release_values) -> None:
    release(values, count)


class Tray:
    """The Python side of `Tray` in loops.c. For one thread.

    `dtypes` has one for each dense, numeric host tensor, and None for each other value.
    """

    def __init__(self, dtypes: Sequence[DType | None], spare: int = 0) -> None:
        self._dtypes: Sequence[Any] = dtypes
        self._owner = value_array(len(dtypes) + spare)
        self.values = self._owner.pointer
        self._bytes = bytearray(min(len(dtypes) * SMALL, _MAX_BYTES) + 16)
        self._addresses = ffi.new("void *[]", len(dtypes))
        self._layout = np.empty(2 + len(dtypes) * (3 + _MAX_RANK), np.int64).data
        self._fields = {
            "values": self.values,
            "types": type_codes(dtypes),
            "count": len(dtypes),
            "max_rank": _MAX_RANK,
            "max_size": SMALL,
            "bytes": ffi.from_buffer(self._bytes),
            "capacity": len(self._bytes),
            "layout": ffi.from_buffer("int64_t[]", self._layout.obj),
            "addresses": self._addresses,
        }
        self.pointer = ffi.new("Tray *", self._fields)

    def unload(self, read_other: Callable[["Tray", int], Any]) -> list[Any]:
        """Arrays for the caller to keep. `read_other` takes the values that were left alone."""
        words = self._layout[: self._layout[0]].tolist()
        copied = self._bytes[: words[1]]
        items: list[Any] = []
        end = 2
        while end < words[0]:
            offset, start, end, index = words[end], end + 2, words[end + 1], len(items)
            if offset == _LEFT_ALONE:
                items.append(read_other(self, index))
            elif offset == _TOO_LARGE:
                items.append(self._hand_over(index, words[start + 1 : end]))
            elif words[start] == 1:
                items.append(ndarray(words[start + 1 : end], self._dtypes[index], copied, offset))
            else:
                items.extend(ndarray(words[start:end], self._dtypes[index], copied, offset))
        return items

    def _hand_over(self, index: int, shape: list[int]) -> Array:
        view = view_memory(self._addresses[index], self._dtypes[index], shape, self.take(index))
        return view if view.nbytes > SMALL else view.copy()  # The tray was full.

    def take(self, index: int, *needs: object) -> Handle:
        pointer = self.values[index]
        self.values[index] = ffi.NULL
        return Handle(pointer, lib.ReleaseValue, *needs)
