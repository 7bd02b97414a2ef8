"""How a general run gives each output, which is chosen once from its declared type."""

from collections.abc import Callable

from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.types.value_types import SequenceType, TensorType, Type, plain_dtype
from ort_cffi.values.containers import read_plain_sequence
from ort_cffi.values.dense import ValueHandle
from ort_cffi.values.output_buffer import OutputBuffer
from ort_cffi.values.value import to_python

# `to_python` or `to_value`: from a value, its type, and whether its memory is someone else's.
type Convert = Callable[[ValueHandle, Type, bool], object]


class OutputReader:
    """The output buffer reads a tensor of `dtype` by itself, and leaves anything else to `read`."""

    def __init__(self, model: LoadedModel, name: str, convert: Convert) -> None:
        self._convert = convert
        self._declared = declared = model.fetchable_types[name]
        self._is_an_input = name in model.input_types
        self.dtype = self._item_dtype = None
        if self._is_an_input:
            return
        if convert is not to_python:
            self.dtype = plain_dtype(declared)
        elif type(declared) is TensorType:
            self.dtype = declared.dtype
        elif type(declared) is SequenceType:
            self._item_dtype = plain_dtype(declared.element)

    def read(self, buffer: OutputBuffer, index: int) -> object:
        if self._item_dtype is None:
            return self._convert(buffer.take(index), self._declared, self._is_an_input)
        # Its items are copied, so it needs no handle, which would cost as much as a short one does.
        items = read_plain_sequence(buffer.values[index], self._item_dtype)
        buffer.release(index)
        return items
