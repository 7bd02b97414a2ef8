"""The general way to run: any values in and out, with one crossing into C."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy import ndarray

from ort_cffi.errors import InputError
from ort_cffi.hardware.memory import host, memory_of
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.model.packing import pack
from ort_cffi.native import c, check, ffi, lib, runtime, text_array
from ort_cffi.native.calls import int64s
from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.running.conversions import Convert, Converted, InputRule, OutputReader
from ort_cffi.running.io_binding import IoBinding
from ort_cffi.types.dtypes import STRING, Array, element, is_plain
from ort_cffi.types.value_types import ANY_TENSOR
from ort_cffi.values.arrays import as_array
from ort_cffi.values.output_buffer import OutputBuffer, ValueArray, type_codes, value_array
from ort_cffi.values.strings import write_strings

# Up to this many bytes an input, copying all of them costs less than asking where they are.
_PACKABLE = 4096
_STRING_CODE = element(STRING).code
_run_general, _NULL = lib.run_general, ffi.NULL


class GeneralRun:
    """The Python side of `GeneralRun` in loops.h: names and buffers, made once. For one thread.

    `state` maps further outputs to further inputs, which Python never converts. The first
    `in_place` of those outputs are written to their inputs' tensors.
    """

    def __init__(
        self,
        model: LoadedModel,
        inputs: Sequence[str],
        outputs: Sequence[str],
        convert: Convert,
        state: Mapping[str, str],
        in_place: int,
    ) -> None:
        self._model = model  # This keeps the session alive.
        rules = {name: InputRule(model, name) for name in inputs}
        self._inputs = [(name, rule.ready_dtype, rule.convert) for name, rule in rules.items()]
        dtypes = [rule.dtype for rule in rules.values()]
        self._packable = _PACKABLE * len(inputs) if all(map(is_plain, dtypes)) else -1
        self._wrapped = value_array(len(inputs))

        # A plain run would bring the state to the host. Only a binding leaves it on its device.
        self._binding = IoBinding(model) if state and not model.cpu_only else None
        readers = [OutputReader(model, name, convert) for name in outputs]
        self._readers = [reader.read for reader in readers]
        needs = model.handle if self._binding else None
        self._outputs = OutputBuffer([reader.dtype for reader in readers], len(state), needs)
        self.new_state = self._outputs.values + len(outputs)
        self._in_place, self._state_count = in_place, len(state)

        input_names, output_names = [*inputs, *state.values()], [*outputs, *state]
        self._names = text_array(input_names), text_array(output_names)
        # The struct does not keep alive what its fields point to, so this dict does.
        self._fields = {
            "session": model.handle.pointer,
            "input_names": ffi.new("char *[]", self._names[0]),
            "output_names": ffi.new("char *[]", self._names[1]),
            "fed_count": len(inputs),
            "state_count": len(state),
            "in_place_count": in_place,
            "types": type_codes(dtypes),
            "wrapped": self._wrapped.pointer,
            "outputs": self._outputs.pointer,
            "present_names": ffi.new("char *[]", len(input_names)),
            "present_inputs": ffi.new("OrtValue *[]", len(input_names)),
        }
        if self._binding:
            devices = model.devices("Inputs")
            memories = [host().info] * len(outputs)
            memories += [memory_of(devices.get(name, "cpu")).info for name in state.values()]
            self._fields["binding"] = self._binding.pointer
            self._fields["output_memories"] = ffi.new("OrtMemoryInfo *[]", memories)
        self.pointer = ffi.new("GeneralRun *", self._fields)

    def step(
        self, feed: Mapping[str, Any], state: ValueArray, call: CancellableRun
    ) -> list[object]:
        """Run on the state as well. `take_state` then gives what has become of it."""
        self.pointer.state = state.pointer
        return self.run(feed, call)

    def take_state(self, target: ValueArray) -> None:
        """Move the last step's state into an array, but for the tensors that were run in place."""
        places, results = target.pointer, self.new_state
        if first := self._in_place:
            places, results = places + first, results + first
        lib.move_values(places, results, self._state_count - first)

    def convert(self, feed: dict[str, Any]) -> dict[str, Any]:
        """The feed with each input converted, which `run` would do. It is `feed` if none needs it."""
        converted = {}
        for name, ready_dtype, convert in self._inputs:
            source = feed[name]
            if type(source) is not ndarray or source.dtype is not ready_dtype:
                converted[name] = convert(source)
        return {**feed, **converted} if converted else feed

    def run(self, feed: Mapping[str, Any], call: CancellableRun) -> list[object]:
        arrays, shapes, room = [], [], self._packable
        # This inlines `is_ready`, but for the layout, which packing or `_address` sees to.
        for name, ready_dtype, convert in self._inputs:
            array = feed[name]
            if type(array) is not ndarray or array.dtype is not ready_dtype:
                array = convert(array)
            arrays.append(array)
            shapes.append(array.ndim)
            shapes += array.shape
            room -= array.nbytes
        words = int64s(shapes)
        if room < 0:
            addresses = [self._address(array, index) for index, array in enumerate(arrays)]
            call.launch(_run_general, (self.pointer, call.options, words, _NULL, addresses))
            return self._outputs.unload(self._readers)
        try:
            packed = b"".join(arrays)
        except TypeError:  # One is not contiguous.
            packed = b"".join([array.tobytes() for array in arrays])
        call.launch(_run_general, (self.pointer, call.options, words, packed, _NULL))
        return self._outputs.unload(self._readers)

    def _address(self, array: Array | Converted, index: int) -> c.CData:
        """Where the runtime will find an input."""
        if isinstance(array, Converted):
            return array.handle.pointer
        if is_plain(array.dtype):
            return ffi.from_buffer(as_array(array, ANY_TENSOR))
        if array.dtype is not STRING:
            return ffi.from_buffer(pack(array, element(array.dtype).per_byte))
        # Strings get no handle, which would cost more than a few of them do.
        place = self._wrapped.pointer + index
        layout = array.shape, array.ndim, _STRING_CODE
        check(lib.CreateTensorAsOrtValue(runtime().allocator, *layout, place), InputError)
        write_strings(place[0], array)
        return _NULL
