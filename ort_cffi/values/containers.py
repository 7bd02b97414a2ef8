"""Sequences and maps of the runtime."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ort_cffi.dtypes import STRING, Array, DType, element
from ort_cffi.errors import InputError, OrtError, RunError
from ort_cffi.native import Handle, Pointer, as_int64s, check, create, fetch, ffi, lib, runtime
from ort_cffi.native.environment import runtime_is_at_least
from ort_cffi.types import MapType
from ort_cffi.values import dense, helper_models
from ort_cffi.values.tray import Tray

# From this many items, a model's kernel beats the C API's calls for each.
_MANY = 100
_CHUNK = 256
_MOST_KEPT_BYTES = 4 * 1024 * 1024
_idle_trays: dict[DType, Tray] = {}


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
    layout = runtime().cpu, element(arrays[0].dtype).code, as_int64s(shapes), buffer
    return create(lib.make_sequence, *layout, scratch, len(arrays), needs=buffer, error=InputError)


class KeptSequence:
    """Gives a sequence for one run at a time. If the shapes are the last's, it only refills that."""

    def __init__(self) -> None:
        self._shapes: list[tuple[int, ...]] = []
        self._data: memoryview
        self._sequence: Handle

    def __call__(self, arrays: Sequence[Array]) -> Handle:
        shapes = [array.shape for array in arrays]
        if shapes == self._shapes:
            self._data[:] = b"".join(arrays)  # type: ignore[arg-type]
            return self._sequence
        data = bytearray().join(arrays)  # type: ignore[arg-type]
        sequence = _sequence_over(arrays, data)
        if len(data) <= _MOST_KEPT_BYTES:
            self._shapes, self._data, self._sequence = shapes, memoryview(data), sequence
        return sequence


def count_items(sequence: Pointer) -> int:
    count: int = fetch(lib.GetValueCount, sequence)
    return count


def copy_items(sequence: Pointer, item: Any) -> Iterator[Handle]:
    dtype, count = getattr(item, "dtype", None), count_items(sequence)
    # 1.24 overruns its buffer as it copies these. 1.32 is the first that is known not to.
    if count and dtype is not None and element(dtype).per_byte > 1 and not runtime_is_at_least(32):
        raise RunError(f"Reading a sequence of {dtype} needs ONNX Runtime 1.32 or later.")
    return (_copy_item(sequence, index) for index in range(count))


def _copy_item(container: Pointer, index: int) -> Handle:
    return create(lib.GetValue, container, index, runtime().allocator)


def read_plain_sequence(sequence: Pointer, dtype: DType) -> list[Array]:
    count = count_items(sequence)
    if count >= _MANY and (stacked := _by_stacking(sequence, dtype)):
        return stacked
    # Taken out of the dict while in use, so that no other thread has it.
    tray = _idle_trays.pop(dtype, None) or Tray([dtype] * _CHUNK)
    arrays: list[Array] = []
    for first in range(0, count, _CHUNK):
        tray.pointer.count = min(_CHUNK, count - first)
        check(lib.fetch_items(sequence, runtime().allocator, first, tray.pointer))
        arrays += tray.unload(_read_item)
    _idle_trays[dtype] = tray
    return arrays


def _by_stacking(sequence: Pointer, dtype: DType) -> list[Array] | None:
    # A look at the first two spares most ragged sequences the attempt, and its slow failure.
    first, second = _copy_item(sequence, 0), _copy_item(sequence, 1)
    shape = dense.describe(first.pointer)[1]
    if (
        shape
        and all(shape)
        and shape == dense.describe(second.pointer)[1]
        and (stack := helper_models.stacker(dtype))
    ):
        with suppress(OrtError):
            whole = stack(sequence)
            return list(dense.read(whole.pointer, whole))
    return None


def _read_item(tray: Tray, index: int) -> Array:
    item = tray.take(index)
    return dense.read(item.pointer, item)


def read_map(mapping: Pointer) -> dict[Any, Any]:
    keys, values = _copy_item(mapping, 0), _copy_item(mapping, 1)
    return dict(
        zip(dense.read(keys.pointer).tolist(), dense.read(values.pointer).tolist(), strict=True)
    )
