"""The general run and the binding of a session that captures graphs. See graphs.py."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ort_cffi.binding.binding import Binding
from ort_cffi.capture.graphs import graphs_of
from ort_cffi.errors import RunError
from ort_cffi.hardware.memory import Memory, host
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import Handle, lib
from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.running import feeds
from ort_cffi.running.control import RunControl, RunOptions
from ort_cffi.running.conversions import Convert
from ort_cffi.running.general_run import GeneralRun
from ort_cffi.types.value_types import TensorType, present
from ort_cffi.values import dense
from ort_cffi.values.dense import ValueHandle
from ort_cffi.values.frames import check_frame
from ort_cffi.values.tensor import adopt_tensor
from ort_cffi.values.value import has_value, to_python


class CapturedGeneralRun(GeneralRun):
    """Takes and gives a stream's state in the same places as its base class does."""

    def __init__(
        self,
        model: LoadedModel,
        inputs: Sequence[str],
        outputs: Sequence[str],
        convert: Convert,
        state: Mapping[str, str],
        in_place: int,
    ) -> None:
        super().__init__(model, inputs, outputs, convert, state, in_place)
        self._graphs, self._convert, self._state = graphs_of(model), convert, state
        self._fed, self._wanted = inputs, outputs

    def run(self, feed: Mapping[str, Any], call: CancellableRun) -> list[object]:
        inputs = {name: feeds.to_input(self._model, name, feed[name]) for name in self._fed}
        for name in self._fed:
            check_frame(self._model.column_orders, name, feed[name])
        for index, name in enumerate(self._state.values()):
            if (value := self.pointer.state[index]) and has_value(value):
                inputs[name] = Handle(value, release=None)  # The stream owns it.
        lib.release_values(self.new_state, len(self._state))
        outputs = [*self._wanted, *self._state]
        results = self._graphs.run(self._model, inputs, outputs, call, self._keep)
        return results[: len(self._wanted)]

    def _keep(self, name: str, value: ValueHandle) -> object:
        declared = self._model.fetchable_types[name]
        if name in self._state:
            index = list(self._state).index(name)
            if index < self._in_place:
                dense.copy_into(self.pointer.state[index], value.pointer)
            elif has_value(value.pointer):
                copy = dense.transfer(value.pointer, dense.locate(value.pointer))
                copy.surrender()
                self.new_state[index] = copy.pointer
            return None
        if type(present(declared)) is TensorType and has_value(value.pointer):
            return self._convert(dense.transfer(value.pointer, host()), declared, False)
        return self._convert(value, declared, True)


class CapturedBinding(Binding):
    """Its buffers are copied to and from those of a graph, which other bindings may share."""

    def run(self, *, timeout: float | None = None, options: RunOptions | None = None) -> None:
        self._acquire()
        try:
            self._check_complete()
            RunControl(options, timeout).run(self._run_graph)
        except RunError as error:
            raise self._explain(error) from error.__cause__
        finally:
            self._is_free = True

    def _run_graph(self, call: CancellableRun) -> None:
        model, inputs = self._model, self.inputs.bound
        values = {name: feeds.to_input(model, name, bound.target) for name, bound in inputs.items()}
        self.outputs.results.clear()
        graphs_of(model).run(model, values, list(self.outputs), call, self._keep)

    def _keep(self, name: str, value: ValueHandle) -> None:
        bound = self.outputs.bound[name]
        if bound.value:
            _check_fits(name, value, bound.value)
            dense.copy_into(bound.value.pointer, value.pointer)
        elif bound.deliver:
            bound.deliver(_copy(self._model, name, value, host()))
        else:
            self.outputs.results[name] = _copy(self._model, name, value, bound.location())


def _copy(model: LoadedModel, name: str, value: ValueHandle, memory: Memory) -> object:
    if not memory.on_host and has_value(value.pointer):
        return adopt_tensor(dense.transfer(value.pointer, memory))
    result = to_python(value, model.fetchable_types[name], shared=True)
    return model.zip_maps[name].rows(np.asarray(result)) if name in model.zip_maps else result


def _check_fits(name: str, result: ValueHandle, buffer: ValueHandle) -> None:
    shape = dense.describe(result.pointer)[1] if has_value(result.pointer) else None
    if shape != (room := dense.describe(buffer.pointer)[1]):
        raise RunError(f"The output {name!r} has shape {shape}, but is bound to one of {room}.")
