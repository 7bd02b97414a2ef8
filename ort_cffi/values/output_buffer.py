"""Many values from the runtime at once, with the small tensors copied out in the same crossing."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy import ndarray

from ort_cffi.native import Handle, Pointer, ffi, int64s, lib, runtime
from ort_cffi.types.dtypes import Array, DType, element, is_plain
from ort_cffi.values.dense import SMALL, read_described

_NOT_COPIED = lib.TRAY_NOT_COPIED
_MAX_RANK = 8
_MAX_BYTES = 256 * 1024
# Neighbours share a buffer up to this size, all of which any one of them keeps alive.
_MAX_SHARED = 4096


def type_codes(dtypes: Sequence[DType | None]) -> Pointer:
    codes = [0 if dtype is None or dtype.kind == "c" else element(dtype).code for dtype in dtypes]
    return ffi.new("ONNXTensorElementDataType[]", codes)


def value_array(count: int) -> Handle:
    """An array of values, which owns those that are left in it."""
    return Handle(ffi.new("OrtValue *[]", count), partial(_release_values, count))


def _release_values(count: int, values: Any, release: Any = lib.release_values) -> None:
    release(values, count)


class OutputBuffer:
    """The Python side of `OutputBuffer` in loops.c. For one thread.

    `dtypes` has one for each dense host tensor, and None for each other value.
    """

    def __init__(self, dtypes: Sequence[DType | None], spare: int = 0) -> None:
        self._dtypes: Sequence[Any] = dtypes
        self._owner = value_array(len(dtypes) + spare)
        self.values = self._owner.pointer
        limits = [SMALL + 1 if is_plain(dtype) else 0 for dtype in dtypes]
        self._bytes = bytearray(min(sum(limits), _MAX_BYTES))
        self._addresses = ffi.new("void *[]", len(dtypes))
        self._layout = np.empty(1 + len(dtypes) * (5 + _MAX_RANK), np.int64).data
        self._fields = {
            "values": self.values,
            "types": type_codes(dtypes),
            "limits": ffi.new("size_t[]", limits),
            "count": len(dtypes),
            "max_rank": _MAX_RANK,
            "max_shared": _MAX_SHARED,
            "bytes": ffi.from_buffer(self._bytes),
            "capacity": len(self._bytes),
            "layout": ffi.from_buffer("int64_t[]", self._layout.obj),
            "addresses": self._addresses,
            "allocator": runtime().allocator,
        }
        self.pointer = ffi.new("OutputBuffer *", self._fields)

    def unload(self, readers: Sequence[Callable[["OutputBuffer", int], Any]]) -> list[Any]:
        """Arrays for the caller to keep. A value that was left alone goes to its own reader."""
        word_count = self._layout[0]
        words = int64s[word_count].unpack_from(self._layout)
        items: list[Any] = []
        entry = 1
        while entry < word_count:
            start, end, shape_end, next_entry, count = words[entry : entry + 5]
            shape, index, entry = words[entry + 5 : shape_end], len(items), next_entry
            if start < 0:
                is_described = start == _NOT_COPIED
                items.append(
                    self._read(index, shape) if is_described else readers[index](self, index)
                )
                continue
            dtype, copy = self._dtypes[index], self._bytes[start:end]
            if count == 1:
                items.append(ndarray(shape, dtype, copy))
            elif shape_end == entry:  # A view of part of an array costs half as much as a new one.
                items += islice(ndarray((count, *shape), dtype, copy), count)
            else:
                rows, first = ndarray((words[entry - 1], *shape[1:]), dtype, copy), 0
                for stop in words[shape_end:entry]:
                    items.append(rows[first:stop])
                    first = stop
        return items

    def release(self, index: int) -> None:
        lib.release_values(self.values + index, 1)

    def _read(self, index: int, shape: tuple[int, ...]) -> Array:
        dtype = self._dtypes[index]
        facts = self.values[index], dtype, shape, self._addresses[index]
        if is_plain(dtype):
            view = read_described(*facts, self.take(index))
            return view if view.nbytes > SMALL else view.copy()  # The tray was full.
        array = read_described(*facts)
        self.release(index)
        return array

    def take(self, index: int, *needs: object) -> Handle:
        pointer = self.values[index]
        self.values[index] = ffi.NULL
        return Handle(pointer, lib.ReleaseValue, *needs)
