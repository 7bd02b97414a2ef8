"""How a general run takes each input and gives each output, as chosen once from its type."""

import sys
from collections.abc import Callable

from numpy import ndarray

from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import lib
from ort_cffi.running.feeds import to_input
from ort_cffi.types.dtypes import BOOL, Array
from ort_cffi.types.value_types import SequenceType, TensorType, Type, plain_dtype, present
from ort_cffi.values.arrays import as_array
from ort_cffi.values.containers import SequenceMaker, read_plain_sequence
from ort_cffi.values.dense import ValueHandle
from ort_cffi.values.frames import check_frame
from ort_cffi.values.output_buffer import OutputBuffer
from ort_cffi.values.tensor import Tensor, is_viewable
from ort_cffi.values.value import Value, is_on_foreign_device, to_python

# `to_python` or `to_value`: from a value, its type, and whether its memory is someone else's.
type Convert = Callable[[ValueHandle, Type, bool], object]

_ALWAYS_ON_HOST = frozenset({ndarray, list, tuple, int, float, str})


class Converted:
    """An input that is already a value. It has an array's attributes, so one loop serves both."""

    __slots__ = ("handle",)
    ndim = lib.IS_A_VALUE
    shape = ()
    nbytes = sys.maxsize  # So it is never packed.

    def __init__(self, handle: ValueHandle) -> None:
        self.handle = handle


class InputRule:
    def __init__(self, model: LoadedModel, name: str) -> None:
        self._model, self._name = model, name
        self._sequences = SequenceMaker()
        declared = present(model.input_types[name])
        self._tensor = None
        if type(declared) is TensorType and declared.dtype is not None:
            self._tensor = declared
        self.dtype = self._tensor.dtype if self._tensor else None
        # An array of this dtype can skip `convert`. Bools and scalars have to be looked at.
        needs_a_look = self._tensor is None or self.dtype is BOOL or self._tensor.shape == ()
        self.ready_dtype = None if needs_a_look else self.dtype

    def convert(self, source: object) -> Array | Converted:
        if self._tensor and type(source) in _ALWAYS_ON_HOST:
            return as_array(source, self._tensor)
        if type(source) is Converted:
            return source
        if self._tensor:
            if isinstance(source, Tensor) and is_viewable(source) and source.dtype is self.dtype:
                return as_array(source.numpy(), self._tensor)
            if not (isinstance(source, Value) or is_on_foreign_device(source)):
                array = as_array(source, self._tensor)
                check_frame(self._model.column_orders, self._name, source)
                return array
        return Converted(to_input(self._model, self._name, source, self._sequences))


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
