"""What has to happen around each run of a `Binding`."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from ort_cffi.binding.bound_values import BoundValue
from ort_cffi.errors import RunError
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import check, encode, lib
from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.running import feeds
from ort_cffi.running.io_binding import ArrayBinder, IoBinding
from ort_cffi.types.dtypes import Array, DType
from ort_cffi.types.value_types import plain_dtype
from ort_cffi.values import dense
from ort_cffi.values.output_buffer import OutputBuffer
from ort_cffi.values.tensor import Tensor, to_value
from ort_cffi.values.value import to_python


class BoundRun:
    """One state of a `Binding`, ready to run. Most changes make a new one.

    A run does the `preparations`, launches `lib.run_bound`, and then calls `collect` if the runtime
    `allocates` any output. That puts those outputs in `results`.
    """

    def __init__(
        self,
        model: LoadedModel,
        inputs: Mapping[str, BoundValue],
        outputs: Mapping[str, BoundValue],
        results: dict[str, object],
    ) -> None:
        self._model, self._outputs, self._results = model, list(outputs.items()), results
        self.binding = IoBinding(model)
        self.call = CancellableRun()
        self.arguments = self.binding.run_arguments(self.call.options)
        self._binders: dict[str, ArrayBinder] = {}
        self.allocates = any(bound.memory for bound in outputs.values())
        self.preparations: list[Callable[[], None]] = [results.clear] if self.allocates else []

        for name, bound in inputs.items():
            self._add_input(name, bound)
        if not model.cpu_only:
            self.preparations.append(self.binding.synchronize_inputs)
        for name, bound in outputs.items():
            if bound.value:
                self.binding.bind_value(name, bound.value, is_output=True)
            elif bound.memory:
                allocate = partial(self.binding.allocate_output, encode(name), bound.memory)
                allocate()  # Outputs are fetched in the order in which they were first bound.
                self.preparations.append(allocate)
        # A device's value crashes if it is released after its session.
        dtypes = [self._copyable_dtype(name, bound) for name, bound in outputs.items()]
        self._buffer = OutputBuffer(dtypes, needs=None if model.cpu_only else model.handle)

    def bind_array(self, name: str, array: Array) -> None:
        """Have the CPU read an input in place. The `Binding` keeps the array alive."""
        if name not in self._binders:
            self._binders[name] = ArrayBinder(self.binding, name, array.dtype, is_output=False)
        self._binders[name].bind(array)

    def prepare_and_launch(self, call: CancellableRun) -> None:
        for prepare in self.preparations:
            prepare()
        self.binding.launch(call, call.options)

    def collect(self) -> None:
        check(lib.fetch_bound(self.binding.pointer, self._buffer.pointer), RunError)
        results = self._buffer.unload([self._read] * len(self._outputs))
        for (name, bound), result in zip(self._outputs, results, strict=True):
            if bound.deliver:
                bound.deliver(result)
            elif name in self._model.zip_maps:
                self._results[name] = self._model.zip_maps[name].rows(np.asarray(result))
            else:
                self._results[name] = result

    def _add_input(self, name: str, bound: BoundValue) -> None:
        target = bound.target
        # A tensor of strings never gives memory back, so an array of them gets a new one each time.
        is_text = isinstance(target, np.ndarray) and target.dtype.kind in "OSUT"
        if is_text or self._model.may_empty(name):
            self.preparations.append(partial(_bind_copy, self.binding, self._model, name, target))
            return
        if bound.value is None and self._model.cpu_only:
            self.bind_array(name, np.asarray(target))
            return
        if bound.refresh:
            self.preparations.append(bound.refresh)
        value = bound.value or dense.from_array(np.asarray(target))
        bind = partial(self.binding.bind_value, name, value, is_output=False)
        bind()
        if not self._model.cpu_only:  # Binding copies an input to the device that uses it.
            self.preparations.append(bind)

    def _copyable_dtype(self, name: str, bound: BoundValue) -> DType | None:
        is_new_on_host = bound.memory and bound.memory.on_host
        if is_new_on_host and name not in self._model.input_types:
            return plain_dtype(self._model.fetchable_types[name])
        return None

    def _read(self, buffer: OutputBuffer, index: int) -> object:
        name, bound = self._outputs[index]
        if bound.memory is None:
            buffer.release(index)
            return None
        declared, is_an_input = self._model.fetchable_types[name], name in self._model.input_types
        if bound.memory.on_host:
            return to_python(buffer.take(index), declared, is_an_input)
        value = to_value(buffer.take(index), declared, is_an_input)
        return value.to(bound.memory.device) if isinstance(value, Tensor) else value


def _bind_copy(binding: IoBinding, model: LoadedModel, name: str, source: object) -> None:
    binding.bind_value(name, feeds.to_input(model, name, source), is_output=False)
