"""How a `GeneralRun` takes each input and gives each output, chosen once from its declared type."""

import sys
from collections.abc import Callable
from typing import Any

from numpy import ndarray

from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import Handle
from ort_cffi.running.feeds import to_input
from ort_cffi.types.dtypes import BOOL, DType
from ort_cffi.types.value_types import SequenceType, TensorType, Type, plain_dtype
from ort_cffi.values.arrays import as_array
from ort_cffi.values.containers import KeptSequence, read_plain_sequence
from ort_cffi.values.output_buffer import OutputBuffer
from ort_cffi.values.tensor import Tensor
from ort_cffi.values.value import Value, is_on_foreign_device, to_python

Reader = Callable[[Handle, Type, bool], Any]

_ON_HOST = frozenset({ndarray, list, tuple, int, float, str})


class Converted:
    """An input that is already a value. It answers like an array, as run_call wants it."""

    __slots__ = ("handle",)
    ndim, shape, nbytes = -1, (), sys.maxsize

    def __init__(self, handle: Handle) -> None:
        self.handle = handle


def intake(model: LoadedModel, name: str) -> tuple[DType | None, Callable[[Any], Any]]:
    """The dtype with which an array needs only the runtime's checks, and what to do otherwise."""
    declared: Any = model.input_types[name]
    dtype = declared.dtype if type(declared) is TensorType else None
    kept = KeptSequence()

    def convert(source: Any) -> Any:
        if type(source) is Tensor and source._view is not None and source._view.dtype is dtype:
            source = source._view
        elif type(source) is Converted:
            return source
        elif dtype is None or (
            type(source) not in _ON_HOST
            and (isinstance(source, Value) or is_on_foreign_device(source))
        ):
            return Converted(kept.refill(source) or to_input(model, name, source, kept))
        return as_array(source, declared)

    return None if dtype is None or dtype is BOOL or declared.shape == () else dtype, convert


def outlet(
    model: LoadedModel, name: str, read: Reader, is_carried: bool
) -> tuple[DType | None, Callable[[OutputBuffer, int], Any]]:
    """The dtype with which the tray can read an output, and what to do otherwise."""
    declared = model.fetchable_types[name]
    shared = is_carried or name in model.input_types
    item_dtype: Any = plain_dtype(declared.element) if type(declared) is SequenceType else None

    def read_value(tray: OutputBuffer, index: int) -> Any:
        return read(tray.take(index), declared, shared)

    def read_sequence(tray: OutputBuffer, index: int) -> Any:
        # Its items are copied, so it needs no handle, which would cost as much as a short one does.
        items = read_plain_sequence(tray.values[index], item_dtype)
        tray.release(index)
        return items

    if read is not to_python:
        return None if shared else plain_dtype(declared), read_value
    dtype = declared.dtype if type(declared) is TensorType and not shared else None
    return dtype, read_value if item_dtype is None else read_sequence
