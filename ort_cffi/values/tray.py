"""Many values from the runtime at once, with the small tensors copied out in the same crossing."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ort_cffi.dtypes import from_code
from ort_cffi.native import Handle, ffi, lib
from ort_cffi.values.dense import SMALL

_MAX_RANK = 8
_MAX_BYTES = 1024 * 1024


def value_array(count: int) -> Handle:
    """An array of values, which owns those that are left in it."""
    return Handle(ffi.new("OrtValue *[]", count), partial(_release_values, count))


def _release_values(count: int, values: Any, release: Any = lib.release_values) -> None:
    release(values, count)


class Tray:
    """The Python side of `Tray` in loops.c. `plain` marks the dense, numeric host tensors."""

    def __init__(self, plain: Sequence[bool], spare: int = 0) -> None:
        self._owner = value_array(len(plain) + spare)
        self.values = self._owner.pointer
        self._bytes = np.empty(min(len(plain) * SMALL, _MAX_BYTES), np.uint8).data
        self._layout = ffi.new("int64_t[]", len(plain) * (3 + _MAX_RANK))
        self._fields = {
            "values": self.values,
            "plain": ffi.new("bool[]", list(plain)),
            "count": len(plain),
            "max_rank": _MAX_RANK,
            "max_size": SMALL,
            "bytes": ffi.from_buffer(self._bytes),
            "capacity": len(self._bytes),
            "layout": self._layout,
        }
        self.pointer = ffi.new("Tray *", self._fields)

    def unload(self, left: list[int]) -> list[Any]:
        """An array for each value that was copied out. The others are None, and listed in `left`."""
        layout = ffi.unpack(self._layout, self.pointer.words)
        copied = bytearray(self._bytes[: self.pointer.used])
        items: list[Any] = []
        at, end = 0, len(layout)
        while at < end:
            offset = layout[at]
            if offset < 0:
                left.append(len(items))
                items.append(None)
                at += 1
            else:
                dtype, first = from_code(layout[at + 1]), at + 3
                at = first + layout[at + 2]
                items.append(np.ndarray(layout[first:at], dtype, copied, offset))
        return items

    def take(self, index: int, *needs: object) -> Handle:
        pointer = self.values[index]
        self.values[index] = ffi.NULL
        return Handle(pointer, lib.ReleaseValue, *needs)
