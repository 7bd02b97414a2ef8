"""Sequences and maps of the runtime."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from ort_cffi.errors import InputError, OrtError, RunError
from ort_cffi.native import Handle, Pointer, check, create, fetch, ffi, int64s, lib, runtime
from ort_cffi.native.environment import runtime_is_at_least
from ort_cffi.types.dtypes import BOOL, STRING, Array, DType, element
from ort_cffi.types.value_types import MapType
from ort_cffi.values import dense, helper_models
from ort_cffi.values.output_buffer import OutputBuffer

_CHUNK = 256
_MOST_KEPT_BYTES = 4 * 1024 * 1024
_idle_trays: dict[DType, OutputBuffer] = {}


def make_container(kind: int, parts: Sequence[Handle]) -> Handle:
    """A sequence, which shares its tensors, or a map, which copies its keys and values."""
    pointers = [part.pointer for part in parts]
    return create(lib.CreateValue, pointers, len(parts), kind, error=InputError)


def empty_sequence(item: Any) -> Handle:
    """The C API cannot make one, but a model can."""
    try:
        if isinstance(item, MapType):
            zip_rows = helper_models.row_zipper(("label",) if item.key is STRING else (0,))
            no_rows = dense.from_array(np.empty((0, 1), np.float32))
            return zip_rows(no_rows.pointer)
        return helper_models.empty_sequence_maker(item.dtype)()
    except OrtError as error:
        raise InputError(f"the runtime cannot make an empty sequence of {item}") from error


def _sequence_over(arrays: Sequence[Array], data: bytearray) -> Handle:
    """A sequence over plain arrays' joined bytes. What is computed from it may borrow them too."""
    shapes: list[int] = []
    for array in arrays:
        shapes.append(array.ndim)
        shapes += array.shape
    scratch, buffer = ffi.new("OrtValue *[]", len(arrays)), ffi.from_buffer(data)
    layout = runtime().cpu, element(arrays[0].dtype).code, int64s[len(shapes)].pack(*shapes), buffer
    return create(lib.make_sequence, *layout, scratch, len(arrays), needs=buffer, error=InputError)


class KeptSequence:
    """Gives a sequence for one run at a time, and keeps it for more items of the same shapes."""

    def __init__(self) -> None:
        self._shapes: list[tuple[int, ...]] = []
        self._dtype: DType
        self._data: memoryview
        self._sequence: Handle

    def refill(self, source: Any) -> Handle | None:
        """None unless `source` is a list of contiguous arrays like the last."""
        if type(source) is not list or not 0 < len(source) == len(self._shapes):
            return None
        dtype = self._dtype
        for array, shape in zip(source, self._shapes):  # noqa: B905  The keyword is slow.
            if type(array) is not ndarray or array.dtype is not dtype or array.shape != shape:
                return None
        try:
            self._data[:] = b"".join(source)
        except TypeError:
            return None
        return self._sequence

    def make(self, arrays: Sequence[Array]) -> Handle:
        data = bytearray().join(arrays)  # type: ignore[arg-type]
        sequence = _sequence_over(arrays, data)
        # A bool's bytes have to be checked each time.
        if len(data) <= _MOST_KEPT_BYTES and arrays[0].dtype is not BOOL:
            self._shapes, self._dtype = [array.shape for array in arrays], arrays[0].dtype
            self._data, self._sequence = memoryview(data), sequence
        return sequence


def copy_items(sequence: Pointer, item: Any) -> Iterator[Handle]:
    dtype, count = getattr(item, "dtype", None), fetch(lib.GetValueCount, sequence)
    # 1.24 overruns its buffer as it copies these. 1.32 is the first that is known not to.
    if count and dtype is not None and element(dtype).per_byte > 1 and not runtime_is_at_least(32):
        raise RunError(f"Reading a sequence of {dtype} needs ONNX Runtime 1.32 or later.")
    return (_copy_item(sequence, index) for index in range(count))


def _copy_item(container: Pointer, index: int) -> Handle:
    return create(lib.GetValue, container, index, runtime().allocator)


def read_plain_sequence(sequence: Pointer, dtype: DType) -> list[Array]:
    # Taken out of the dict while in use, so that no other thread has it.
    tray = _idle_trays.pop(dtype, None) or OutputBuffer([dtype] * _CHUNK)
    arrays: list[Array] = []
    while True:
        check(lib.fetch_items(tray.pointer, sequence, len(arrays)))
        arrays += tray.unload(_ITEM_READERS)
        if len(arrays) == tray.pointer.item_count:
            _idle_trays[dtype] = tray
            return arrays


def _read_item(tray: OutputBuffer, index: int) -> Array:
    item = tray.take(index)
    return dense.read(item.pointer, item)


_ITEM_READERS = [_read_item] * _CHUNK


def read_map(mapping: Pointer) -> dict[Any, Any]:
    keys, values = _copy_item(mapping, 0), _copy_item(mapping, 1)
    return dict(
        zip(dense.read(keys.pointer).tolist(), dense.read(values.pointer).tolist(), strict=True)
    )
