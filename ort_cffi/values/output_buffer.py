"""Many values from the runtime at once, with the small tensors copied out in the same crossing."""

from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np
from numpy import ndarray

from ort_cffi.native import Handle, c, ffi, lib
from ort_cffi.types.dtypes import Array, DType, element, is_plain
from ort_cffi.values.dense import SMALL, ValueHandle, read_described

type ValueArray = Handle[c.Pointer[c.OrtValue]]
# Reads the value at an index of a buffer, if the loops could not describe it.
type ReadValue = Callable[["OutputBuffer", int], object]

_NOT_COPIED, _ENTRY_DIMS = lib.NOT_COPIED, lib.ENTRY_DIMS
_MAX_RANK = 8
_MAX_BYTES = 256 * 1024
# Neighbours share their memory up to this size, all of which any one of them keeps alive.
_MAX_GROUP_SIZE = 4096


def type_codes(dtypes: Sequence[DType | None]) -> c.Pointer[int]:
    undefined = lib.ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED
    codes = [
        undefined if each is None or each.kind == "c" else element(each).code for each in dtypes
    ]
    return ffi.new("ONNXTensorElementDataType[]", codes)


def value_array(count: int, needs: object = None) -> ValueArray:
    """An array of values, which owns those that are left in it."""
    return Handle(ffi.new("OrtValue *[]", count), _release_all, needs)


def _release_all(values: c.Pointer[c.OrtValue]) -> None:
    lib.release_values(values, len(values))


class OutputBuffer:
    """The Python side of `OutputBuffer` in loops.h, which explains its format. For one thread.

    `dtypes` has one for each dense host tensor, and None for each other value. `spare` more values
    follow those, for the caller to deal with. Every value is released before what it `needs`.
    """

    def __init__(
        self, dtypes: Sequence[DType | None], spare: int = 0, needs: object = None
    ) -> None:
        self._dtypes = {index: dtype for index, dtype in enumerate(dtypes) if dtype is not None}
        self._needs = needs
        self._owner = value_array(len(dtypes) + spare, needs)
        self.values = self._owner.pointer
        limits = [SMALL + 1 if is_plain(dtype) else 0 for dtype in dtypes]
        self._bytes = bytearray(min(sum(limits), _MAX_BYTES))
        self._addresses = ffi.new("void *[]", len(dtypes))
        layout = np.empty(1 + len(dtypes) * (_ENTRY_DIMS + _MAX_RANK), np.int64)
        self._layout = layout.data
        # The struct does not keep alive what its fields point to, so this dict does.
        self._fields = {
            "values": self.values,
            "count": len(dtypes),
            "types": type_codes(dtypes),
            "limits": ffi.new("size_t[]", limits),
            "max_rank": _MAX_RANK,
            "bytes": ffi.from_buffer(self._bytes),
            "capacity": len(self._bytes),
            "max_group_size": _MAX_GROUP_SIZE,
            "layout": ffi.from_buffer("int64_t[]", layout),
            "addresses": self._addresses,
        }
        self.pointer = ffi.new("OutputBuffer *", self._fields)

    def unload(self, readers: Sequence[ReadValue]) -> list[object]:
        """The values, for the caller to keep. Each that is not described goes to its reader."""
        word_count = self._layout[0]
        words = self._layout[:word_count].tolist()
        items: list[object] = []
        entry = 1
        while entry < word_count:
            dims_start = entry + _ENTRY_DIMS
            start, end, dims_end, entry, count = words[entry:dims_start]
            shape, index = words[dims_start:dims_end], len(items)
            if start < 0:
                if start == _NOT_COPIED:
                    items.append(self._read_in_place(index, tuple(shape)))
                else:
                    items.append(readers[index](self, index))
                continue
            dtype, copy = self._dtypes[index], self._bytes[start:end]
            if count == 1:
                items.append(ndarray(shape, dtype, copy))
            elif dims_end == entry:
                # They have one shape. A view of part of an array costs half as much as a new one.
                items += islice(ndarray((count, *shape), dtype, copy), count)
            else:
                row_ends = words[dims_end:entry]
                rows, first = ndarray((row_ends[-1], *shape[1:]), dtype, copy), 0
                for stop in row_ends:
                    items.append(rows[first:stop])
                    first = stop
        return items

    def take(self, index: int) -> ValueHandle:
        pointer = self.values[index]
        self.values[index] = ffi.NULL
        return Handle(pointer, lib.ReleaseValue, self._needs)

    def release(self, index: int) -> None:
        lib.release_values(self.values + index, 1)

    def _read_in_place(self, index: int, shape: tuple[int, ...]) -> Array:
        tensor, dtype, data = self.values[index], self._dtypes[index], self._addresses[index]
        if not is_plain(dtype):
            array = read_described(tensor, dtype, shape, data)
            self.release(index)
            return array
        view = read_described(tensor, dtype, shape, data, self.take(index))
        # A small one is here because the buffer was full. It must not pin the session's arena.
        return view if view.nbytes > SMALL else view.copy()
