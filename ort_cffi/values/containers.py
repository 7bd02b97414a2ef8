"""Sequences and maps of the runtime."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ort_cffi.errors import InputError, OrtError, RunError
from ort_cffi.native import c, check, create, fetch, ffi, lib, quirks, runtime, text_array
from ort_cffi.native.calls import int64s
from ort_cffi.types.dtypes import STRING, Array, DType, element, is_plain
from ort_cffi.types.value_types import MapType, TensorType, Type
from ort_cffi.values import dense
from ort_cffi.values.dense import ValueHandle
from ort_cffi.values.output_buffer import OutputBuffer, ValueArray, value_array

if TYPE_CHECKING:
    from ort_cffi.model.building import AttributeValue

_ITEMS_AT_ONCE = 256
_MOST_KEPT_BYTES = 4 * 1024 * 1024
_idle_buffers: dict[DType, OutputBuffer] = {}


def make_container(kind: int, parts: Sequence[ValueHandle]) -> ValueHandle:
    """A sequence, which shares its tensors, or a map, which copies its keys and values."""
    pointers = [part.pointer for part in parts]
    return create(lib.CreateValue, pointers, len(parts), kind, error=InputError)


def empty_sequence(item: Type) -> ValueHandle:
    """The C API cannot make one, but a model can."""
    with suppress(OrtError):
        if isinstance(item, MapType):
            zip_rows = row_zipper(("label",) if item.key == STRING else (0,))
            no_rows = dense.from_array(np.empty((0, 1), np.float32))
            return zip_rows(no_rows.pointer)
        if isinstance(item, TensorType) and item.dtype is not None:
            return _empty_sequence_maker(item.dtype)()
    raise InputError(f"the runtime cannot make an empty sequence of {item}")


class _Helper:
    """A loaded model of one node, which is called with its inputs and gives its one output."""

    def __init__(
        self, operator: str, inputs: dict[str, DType], domain: str, **attributes: AttributeValue
    ) -> None:
        from ort_cffi.model.building import one_node_model  # Most programs never import protobuf.

        model = one_node_model(operator, inputs, domain, **attributes)
        options = create(lib.CreateSessionOptions)
        check(lib.SetIntraOpNumThreads(options.pointer, 1))
        check(lib.DisableCpuMemArena(options.pointer))
        check(lib.DisableMemPattern(options.pointer))  # It would remember every shape.
        check(lib.SetSessionLogSeverityLevel(options.pointer, lib.ORT_LOGGING_LEVEL_FATAL))
        self._session = create(
            lib.CreateSessionFromArray, runtime().env, model, len(model), options.pointer
        )
        self._inputs, self._outputs = text_array(inputs), text_array(["result"])

    def __call__(self, *inputs: c.OrtValue) -> ValueHandle:
        fed = self._inputs, inputs, len(inputs)
        return create(lib.Run, self._session.pointer, ffi.NULL, *fed, self._outputs, 1)


@cache
def _empty_sequence_maker(dtype: DType) -> _Helper:
    return _Helper("SequenceEmpty", {}, "", dtype=element(dtype).onnx_code)


@lru_cache(maxsize=16)
def row_zipper(labels: tuple[Any, ...]) -> _Helper:
    """Makes a sequence of maps from a matrix of floats."""
    name = "classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"
    return _Helper("ZipMap", {"scores": np.dtype(np.float32)}, "ai.onnx.ml", **{name: labels})


class SequenceMaker:
    """Makes sequences of copies of arrays. Given the shapes of the last again, it refills that one.

    So each sequence is good only until the next is made.
    """

    def __init__(self) -> None:
        self._kept: tuple[list[int], ValueArray, ValueHandle] | None = None

    def make(self, arrays: Sequence[Array]) -> ValueHandle:
        """The arrays must share one dtype, since their bytes are divided up by their shapes."""
        dtype, count = arrays[0].dtype, len(arrays)
        if not is_plain(dtype) or arrays[0].nbytes > dense.SMALL:
            return make_container(lib.ONNX_TYPE_SEQUENCE, list(map(dense.copy_of, arrays)))
        shapes: list[int] = []
        for array in arrays:
            shapes.append(array.ndim)
            shapes += array.shape
        packed = b"".join(arrays)
        if self._kept and self._kept[0] == shapes:
            _, items, sequence = self._kept
            check(lib.refill_items(items.pointer, count, packed))
            return sequence
        items, words = value_array(count), int64s(shapes)
        arguments = element(dtype).code, words, packed, items.pointer, count
        sequence = create(lib.make_sequence, *arguments, error=InputError)
        self._kept = (shapes, items, sequence) if len(packed) <= _MOST_KEPT_BYTES else None
        return sequence


def copy_items(sequence: c.OrtValue, item: Type) -> Iterator[ValueHandle]:
    count = fetch(lib.GetValueCount, sequence)
    dtype = item.dtype if isinstance(item, TensorType) else None
    is_packed = dtype is not None and element(dtype).per_byte > 1
    if count and is_packed and not quirks.copies_packed_sequence_items(runtime().version):
        raise RunError(f"Reading a sequence of {dtype} needs ONNX Runtime 1.32 or later.")
    return (_copy_item(sequence, index) for index in range(count))


def _copy_item(container: c.OrtValue, index: int) -> ValueHandle:
    return create(lib.GetValue, container, index, runtime().allocator)


def read_plain_sequence(sequence: c.OrtValue, dtype: DType) -> list[object]:
    # The buffer is taken out of the dict while it is in use, so that no other thread has it.
    buffer = _idle_buffers.pop(dtype, None) or OutputBuffer([dtype] * _ITEMS_AT_ONCE)
    arrays: list[object] = []
    while True:
        check(lib.fetch_items(buffer.pointer, sequence, len(arrays)))
        arrays += buffer.unload(_ITEM_READERS)
        if len(arrays) == buffer.pointer.item_count:
            _idle_buffers[dtype] = buffer
            return arrays


def _read_item(buffer: OutputBuffer, index: int) -> Array:
    item = buffer.take(index)
    return dense.read(item.pointer, item)


_ITEM_READERS = [_read_item] * _ITEMS_AT_ONCE


def read_map(mapping: c.OrtValue) -> dict[object, object]:
    keys, values = _copy_item(mapping, 0), _copy_item(mapping, 1)
    return dict(
        zip(dense.read(keys.pointer).tolist(), dense.read(values.pointer).tolist(), strict=True)
    )
