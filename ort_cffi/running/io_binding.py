"""The one wrapper of the runtime's IoBinding."""

from ort_cffi.errors import RunError
from ort_cffi.hardware.memory import Memory
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import c, check, create, encode, failure, ffi, lib
from ort_cffi.native.calls import int64s
from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.types.dtypes import Array, DType, element
from ort_cffi.values.dense import ValueHandle

_bind_array, _from_buffer = lib.bind_array, ffi.from_buffer


class IoBinding:
    """Holds on to the values that are bound to it. For one thread."""

    def __init__(self, model: LoadedModel) -> None:
        self._session = model.handle.pointer
        self._values: dict[tuple[str, bool], ValueHandle] = {}
        # A device's tensor must be released after the binding's own reference to it.
        self._claims: dict[tuple[str, bool], object] = {}
        needs = model.handle, self._claims
        self._handle = create(lib.CreateIoBinding, self._session, needs=needs)
        self.pointer = self._handle.pointer

    def bind_value(self, name: str, value: ValueHandle, is_output: bool) -> None:
        bind = lib.BindOutput if is_output else lib.BindInput
        check(bind(self.pointer, encode(name), value.pointer), RunError)
        self._values[name, is_output], self._claims[name, is_output] = value, value.claim

    def allocate_output(self, encoded_name: bytes, memory: Memory) -> None:
        """Have the next run allocate an output. The one after would overwrite it, if not told again."""
        check(lib.BindOutputToDevice(self.pointer, encoded_name, memory.info), RunError)

    def synchronize_inputs(self) -> None:
        check(lib.SynchronizeBoundInputs(self.pointer), RunError)

    def synchronize_outputs(self) -> None:
        check(lib.SynchronizeBoundOutputs(self.pointer), RunError)

    def launch(self, call: CancellableRun, options: c.OrtRunOptions) -> None:
        call.launch(lib.RunWithBinding, (self._session, options, self.pointer))

    def run_arguments(self, options: c.OrtRunOptions) -> tuple[c.BoundRun]:
        """The arguments of `lib.run_bound`, which is quicker for many runs with the same options."""
        return (ffi.new("BoundRun *", [self._session, options, self.pointer]),)


class ArrayBinder:
    """Binds one input or output to one array after another, without making a handle for each.

    Each array has to be ready for the runtime, and to live until its last run has ended.
    """

    def __init__(self, binding: IoBinding, name: str, dtype: DType, is_output: bool) -> None:
        self._name = ffi.new("char[]", encode(name))
        fields = [binding.pointer, self._name, is_output, element(dtype).code]
        self._pointer = ffi.new("BoundArray *", fields)

    def bind(self, array: Array, shape: bytes | None = None) -> None:
        """Giving `shape` saves working out `encode_shape(array)`."""
        if status := _bind_array(self._pointer, shape or encode_shape(array), _from_buffer(array)):
            raise failure(status)


def encode_shape(array: Array) -> bytes:
    return int64s([array.ndim, *array.shape])
