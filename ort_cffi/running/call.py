"""The ordinary way to run: any values in and out, with one crossing into C."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy import ndarray

from ort_cffi.dtypes import BOOL, DType, element, is_plain
from ort_cffi.loading.model import Model
from ort_cffi.native import Handle, Pointer, ffi, lib, runtime, text_array
from ort_cffi.native.flights import Flight
from ort_cffi.types import TensorType, Type
from ort_cffi.values.arrays import as_array
from ort_cffi.values.tray import Tray
from ort_cffi.values.value import Value, is_on_foreign_device, to_native, to_python

Reader = Callable[[Handle, Type, bool], Any]
_from_buffer = ffi.from_buffer
_run_call = lib.run_call
ALREADY_A_VALUE = -1


def plain_dtype(declared: Type) -> "DType | None":
    """The dtype of a dense tensor that numpy and the runtime can share."""
    return declared.dtype if type(declared) is TensorType and is_plain(declared.dtype) else None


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
        read: Reader = to_python,
        carried: Mapping[str, str] = {},
    ) -> None:
        self._model = model
        self._read = read
        input_types = [model.input_types[name] for name in inputs]
        self._inputs = list(zip(inputs, map(_ready_dtype, input_types), input_types, strict=True))
        # These outputs share their memory with an input, or with a carried value.
        shared = [name in model.input_types or name in carried for name in outputs]
        self._outputs = [(model.fetchable_types[name], alias) for name, alias in zip(outputs, shared, strict=True)]
        small_are_copied = [
            read is to_python and plain_dtype(declared) is not None and not alias
            for declared, alias in self._outputs
        ]
        self._tray = Tray(small_are_copied, spare=len(carried))

        self._names = text_array([*inputs, *carried.values()]), text_array([*outputs, *carried])
        dtypes = map(plain_dtype, input_types)
        codes = [0 if dtype is None else element(dtype).code for dtype in dtypes]
        self._fields = {
            "session": model.handle.pointer,
            "cpu": runtime().cpu,
            "input_names": ffi.new("char *[]", self._names[0]),
            "output_names": ffi.new("char *[]", self._names[1]),
            "fed": len(inputs),
            "input_count": len(self._names[0]),
            "output_count": len(self._names[1]),
            "types": ffi.new("ONNXTensorElementDataType[]", codes),
            "inputs": ffi.new("OrtValue *[]", len(self._names[0])),
            "tray": self._tray.pointer,
        }
        self._pointer = ffi.new("Call *", self._fields)
        self.carried_inputs: Pointer = self._pointer.inputs + len(inputs)
        self.carried_outputs: Pointer = self._tray.values + len(outputs)
        # The rank and dimensions of each input of the last run.
        self.shapes: list[int] = []

    def run(self, feed: Mapping[str, Any], flight: Flight) -> list[Any]:
        data: list[Pointer] = []
        converted: list[Handle] = []
        self.shapes = shapes = []
        for name, dtype, declared in self._inputs:
            array = feed[name]
            if not (type(array) is ndarray and array.dtype is dtype and array.flags.carray):
                array = _convert(array, declared)
                if type(array) is Handle:
                    converted.append(array)
                    data.append(array.pointer)
                    shapes.append(ALREADY_A_VALUE)
                    continue
            data.append(_from_buffer(array))
            shapes.append(array.ndim)
            shapes += array.shape
        flight.launch(_run_call, (self._pointer, flight.pointer, data, shapes))

        left: list[int] = []
        results = self._tray.unload(left)
        for index in left:
            results[index] = self._read(self._tray.take(index), *self._outputs[index])
        return results


def _ready_dtype(declared: Type) -> "DType | None":
    """The dtype with which an array needs no more checks than the runtime's own."""
    dtype = plain_dtype(declared)
    return None if dtype is BOOL or getattr(declared, "shape", None) == () else dtype


def _convert(source: object, declared: Any) -> Any:
    if plain_dtype(declared) is None or isinstance(source, Value) or is_on_foreign_device(source):
        return to_native(source, declared)
    return as_array(source, declared)
