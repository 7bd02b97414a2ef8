"""The ordinary way to run: any values in and out, with one crossing into C."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy import ndarray

from ort_cffi.errors import InputError
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import Pointer, check, ffi, int64s, lib, runtime, text_array
from ort_cffi.native.cancellable import CancellableCall
from ort_cffi.running.input_rules import Converted, Reader, intake, outlet
from ort_cffi.types.dtypes import STRING, element, is_plain
from ort_cffi.types.value_types import ANY_TENSOR, plain_dtype
from ort_cffi.values.arrays import as_array
from ort_cffi.values.output_buffer import OutputBuffer, type_codes, value_array
from ort_cffi.values.packing import pack
from ort_cffi.values.strings import write_strings

# Up to this many bytes an input, copying all of them costs less than asking where they are.
_PACKABLE = 4096
_STRING_CODE = element(STRING).code
_run_call, _NULL = lib.run_call, ffi.NULL


class GeneralRun:
    """The Python side of `GeneralRun` in loops.c: names and buffers, prepared once. For one thread.

    `carried` maps further outputs to further inputs, which the caller reads and fills as
    `carried_outputs` and `carried_inputs`.
    """

    def __init__(
        self,
        model: LoadedModel,
        inputs: Sequence[str],
        outputs: Sequence[str],
        read: Reader,
        carried: Mapping[str, str],
    ) -> None:
        self._model = model  # Which keeps the session alive.
        types = [model.input_types[name] for name in inputs]
        dtypes = {
            name: getattr(declared, "dtype", None)
            for name, declared in zip(inputs, types, strict=True)
        }
        # With the widest elements first, inputs laid end to end are all aligned.
        self.inputs = sorted(inputs, key=lambda name: -getattr(dtypes[name], "itemsize", 0))
        self._inputs = [(name, *intake(model, name)) for name in self.inputs]
        all_plain = all(plain_dtype(declared) is not None for declared in types)
        self._packable = _PACKABLE * len(inputs) if all_plain else -1

        ways = [outlet(model, name, read, name in carried) for name in outputs]
        self._tray = OutputBuffer([dtype for dtype, _ in ways], spare=len(carried))
        self._readers = [reader for _, reader in ways]
        self._wrapped = value_array(len(inputs))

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
            "wrapped": self._wrapped.pointer,
            "tray": self._tray.pointer,
        }
        self._pointer = ffi.new("GeneralRun *", self._fields)
        self.carried_inputs: Pointer = self._pointer.inputs + len(inputs)
        self.carried_outputs: Pointer = self._tray.values + len(outputs)

    def convert(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """The feed as arrays, in the order of `inputs`. `run` does this as it goes."""
        converted = {}
        for name, ready_dtype, convert in self._inputs:
            array = feed[name]
            is_ready = type(array) is ndarray and array.dtype is ready_dtype
            converted[name] = array if is_ready else convert(array)
        return converted

    def run(self, feed: Mapping[str, Any], flight: CancellableCall) -> list[Any]:
        arrays, shapes, room = [], [], self._packable
        for name, ready_dtype, convert in self._inputs:
            array = feed[name]
            if type(array) is not ndarray or array.dtype is not ready_dtype:
                array = convert(array)
            arrays.append(array)
            shapes.append(array.ndim)
            shapes += array.shape
            room -= array.nbytes
        if room >= 0:
            try:
                packed, addresses = b"".join(arrays), _NULL
            except TypeError:  # One is not contiguous.
                packed, addresses = b"".join([array.tobytes() for array in arrays]), _NULL
        else:
            packed, addresses = _NULL, []
            for array in arrays:
                addresses.append(self._place(array, len(addresses)))
        words = int64s[len(shapes)].pack(*shapes)
        flight.launch(_run_call, (self._pointer, flight.pointer, words, packed, addresses))
        return self._tray.unload(self._readers)

    def _place(self, array: Any, index: int) -> Pointer:
        """Where the runtime will find an input."""
        if type(array) is Converted:
            return array.handle.pointer
        if is_plain(array.dtype):
            return ffi.from_buffer(array if array.flags.carray else as_array(array, ANY_TENSOR))
        if array.dtype is not STRING:
            return ffi.from_buffer(pack(array, element(array.dtype).per_byte))
        # Strings get no handle, which would cost more than a few of them do.
        slot = self._wrapped.pointer + index
        layout = array.shape, array.ndim, _STRING_CODE
        check(lib.CreateTensorAsOrtValue(runtime().allocator, *layout, slot), InputError)
        write_strings(slot[0], array)
        return _NULL
