"""The ordinary way to run: any values in and out, with one crossing into C."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from numpy import ndarray

from ort_cffi.dtypes import BOOL, STRING, DType, element, is_plain
from ort_cffi.loading.model import Model
from ort_cffi.native import Handle, Pointer, as_int64s, ffi, lib, runtime, text_array
from ort_cffi.native.flights import Flight
from ort_cffi.running.feeds import to_input
from ort_cffi.types import ANY_TENSOR, SequenceType, TensorType, Type, plain_dtype
from ort_cffi.values import dense
from ort_cffi.values.arrays import as_array
from ort_cffi.values.containers import KeptSequence, read_plain_sequence
from ort_cffi.values.packing import pack
from ort_cffi.values.tensor import Tensor
from ort_cffi.values.tray import Tray, type_codes
from ort_cffi.values.value import Value, is_on_foreign_device, to_python

Reader = Callable[[Handle, Type, bool], Any]

# Up to this many bytes an input, copying all of them costs less than asking where they are.
_PACKABLE = 4096
_ON_HOST = frozenset({ndarray, list, tuple, int, float, str})
_run_call, _NULL = lib.run_call, ffi.NULL


class Converted:
    """An input that is already a value. It answers like an array, as run_call wants it."""

    __slots__ = ("handle",)
    ndim, shape, nbytes = -1, (), sys.maxsize

    def __init__(self, handle: Handle) -> None:
        self.handle = handle


class Call:
    """The Python side of `Call` in loops.c: names and buffers, prepared once. For one thread.

    `carried` maps further outputs to further inputs, which the caller reads and fills as
    `carried_outputs` and `carried_inputs`.
    """

    def __init__(
        self,
        model: Model,
        inputs: Sequence[str],
        outputs: Sequence[str],
        read: Reader,
        carried: Mapping[str, str],
    ) -> None:
        self._model = model
        types = [model.input_types[name] for name in inputs]
        dtypes = {
            name: getattr(declared, "dtype", None)
            for name, declared in zip(inputs, types, strict=True)
        }
        # With the widest elements first, inputs laid end to end are all aligned.
        self.inputs = sorted(inputs, key=lambda name: -getattr(dtypes[name], "itemsize", 0))
        self._inputs = [(name, *_intake(model, name)) for name in self.inputs]
        all_plain = all(plain_dtype(declared) is not None for declared in types)
        self._packable = _PACKABLE * len(inputs) if all_plain else -1

        # Each output's type, and whether it shares its memory with an input or a carried value.
        kinds = [
            (model.fetchable_types[name], name in model.input_types or name in carried)
            for name in outputs
        ]
        copyable = [None if shared else plain_dtype(declared) for declared, shared in kinds]
        self._tray = Tray(copyable, spare=len(carried))
        self._read = partial(_read_output, read, kinds)

        self._names = (
            text_array([*self.inputs, *carried.values()]),
            text_array([*outputs, *carried]),
        )
        self._fields = {
            "session": model.handle.pointer,
            "cpu": runtime().cpu,
            "input_names": ffi.new("char *[]", self._names[0]),
            "output_names": ffi.new("char *[]", self._names[1]),
            "fed": len(inputs),
            "input_count": len(self._names[0]),
            "output_count": len(self._names[1]),
            "types": type_codes([dtypes[name] for name in self.inputs]),
            "inputs": ffi.new("OrtValue *[]", len(self._names[0])),
            "wrapped": ffi.new("OrtValue *[]", len(inputs)),
            "tray": self._tray.pointer,
        }
        self._pointer = ffi.new("Call *", self._fields)
        self.carried_inputs: Pointer = self._pointer.inputs + len(inputs)
        self.carried_outputs: Pointer = self._tray.values + len(outputs)

    def gather(self, feed: Mapping[str, Any]) -> tuple[list[Any], bytes]:
        """The arrays in the order of `inputs`, and the rank and dimensions of each."""
        arrays, shapes = [], []
        for name, ready_dtype, convert in self._inputs:
            array = feed[name]
            if type(array) is not ndarray or array.dtype is not ready_dtype:
                array = convert(array)
            arrays.append(array)
            shapes.append(array.ndim)
            shapes += array.shape
        return arrays, as_int64s(shapes)

    def run(self, arrays: list[Any], shapes: bytes, flight: Flight) -> list[Any]:
        room = self._packable
        for array in arrays:
            room -= array.nbytes
        if room >= 0:
            try:
                packed, addresses = b"".join(arrays), _NULL
            except TypeError:  # One is not contiguous.
                packed, addresses = b"".join([array.tobytes() for array in arrays]), _NULL
        else:
            owners: list[Handle] = []
            packed, addresses = _NULL, [_address(array, owners) for array in arrays]
        flight.launch(_run_call, (self._pointer, flight.pointer, shapes, packed, addresses))
        return self._tray.unload(self._read)


def _read_output(read: Reader, outputs: list[tuple[Type, bool]], tray: Tray, index: int) -> Any:
    declared, shared = outputs[index]
    dtype = plain_dtype(declared.element) if type(declared) is SequenceType else None
    if dtype is None or read is not to_python:
        return read(tray.take(index), declared, shared)
    # Its items are copied, so it needs no handle, which would cost as much as a short one does.
    items = read_plain_sequence(tray.values[index], dtype)
    lib.release_values(tray.values + index, 1)
    return items


def _intake(model: Model, name: str) -> tuple[DType | None, Callable[[Any], Any]]:
    """The dtype with which an array needs only the runtime's checks, and what to do otherwise."""
    declared: Any = model.input_types[name]
    dtype = declared.dtype if type(declared) is TensorType else None
    kept = KeptSequence()

    def convert(source: Any) -> Any:
        if type(source) is Tensor and source._view is not None and source._view.dtype is dtype:
            source = source._view
        elif dtype is None or (
            type(source) not in _ON_HOST
            and (isinstance(source, Value) or is_on_foreign_device(source))
        ):
            return Converted(to_input(model, name, source, kept))
        return as_array(source, declared)

    return None if dtype is None or dtype is BOOL or declared.shape == () else dtype, convert


def _address(array: Any, owners: list[Handle]) -> Pointer:
    if type(array) is Converted:
        return array.handle.pointer
    if is_plain(array.dtype):
        return ffi.from_buffer(array if array.flags.carray else as_array(array, ANY_TENSOR))
    if array.dtype is not STRING:
        return ffi.from_buffer(pack(array, element(array.dtype).per_byte))
    owners.append(dense.copy_of(array))
    return owners[-1].pointer
