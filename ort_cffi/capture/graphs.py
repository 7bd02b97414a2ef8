"""The runs of a session whose provider captures graphs, as CUDA does with `enable_cuda_graph`.

Such a provider records the device's work in one run, and replays the recording for every later run
with the same `gpu_graph_id`. A replay ignores what it is fed, and reads and writes the addresses
that were recorded. So each set of shapes gets an id and buffers of its own, and every run copies
its inputs in and its outputs out.

A replay also uses the arena's memory that it used before, whoever has that now. So runs take turns,
and nothing that is in the arena outlives its run.
"""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import count
from weakref import WeakKeyDictionary

from ort_cffi.errors import InputError, ProviderError, RunCancelled, RunError, RunTimeout, listing
from ort_cffi.hardware.devices import CPU_PROVIDER
from ort_cffi.hardware.memory import Memory, host, memory_of
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.model.operators import RANDOM, REPEATABLE
from ort_cffi.native import check, encode, lib
from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.native.log import logger
from ort_cffi.native.threads import real
from ort_cffi.running.control import settings_of
from ort_cffi.running.io_binding import IoBinding
from ort_cffi.types.dtypes import DType
from ort_cffi.types.value_types import plain_dtype
from ort_cffi.values import dense
from ort_cffi.values.dense import ValueHandle
from ort_cffi.values.output_buffer import OutputBuffer

type Values = Mapping[str, ValueHandle]
type Layout = tuple[DType, tuple[int, ...], Memory]

_GRAPH_ID, _NO_CAPTURE = "gpu_graph_id", "-1"
_SHRINKS_ARENA = "memory.enable_memory_arena_shrinkage"
_SKIPS_WAITING = "disable_synchronize_execution_providers"
# The provider never frees a graph, so runs of any further shapes are not captured.
_MOST_GRAPHS = 32
_MOST_SIGHTINGS = 1024
# An input that is read on the host, such as a shape, tells graphs apart by its contents.
_MOST_HOST_BYTES = 1024


class _Request:
    """One run that a caller wants."""

    def __init__(
        self, model: LoadedModel, inputs: Values, outputs: Sequence[str], call: CancellableRun
    ) -> None:
        self.model, self.inputs, self.outputs, self.call = model, inputs, outputs, call
        self.settings = settings_of(call)
        if self.settings.adapters:
            raise InputError("Adapters do not apply to a session that captures graphs.")
        if self.settings.config.get(_SHRINKS_ARENA):
            raise InputError(f"{_SHRINKS_ARENA} would free memory that captured graphs use.")
        self.may_capture = self.settings.config.get(_GRAPH_ID) != _NO_CAPTURE

    def launch(self, binding: IoBinding, graph_id: str) -> None:
        # The outputs are copied straight afterwards, so the run has to be waited for.
        config = {**self.settings.config, _GRAPH_ID: graph_id, _SKIPS_WAITING: "0"}
        options = self.settings._replace(config=config).to_native()
        with self.call.also_stopping(options):
            binding.launch(self.call, options.pointer)


class _Graph:
    """An id, and the buffers that are bound for it. An output without a layout gets none yet."""

    def __init__(
        self,
        request: _Request,
        graph_id: str,
        places: Mapping[str, Memory],
        layouts: Mapping[str, Layout],
    ) -> None:
        self.id, self.binding = graph_id, IoBinding(request.model)
        self.inputs = {
            name: dense.transfer(value.pointer, places[name])
            for name, value in request.inputs.items()
        }
        self.outputs: Values = {
            name: dense.allocate(dtype, shape, memory.allocator)
            for name, (dtype, shape, memory) in layouts.items()
        }
        for is_output, values in enumerate([self.inputs, self.outputs]):
            for name, value in values.items():
                self.binding.bind_value(name, value, bool(is_output))

    def run(self, request: _Request) -> Values:
        self.binding.synchronize_inputs()  # Another library may still be writing to an input.
        for name, value in request.inputs.items():
            dense.copy_into(self.inputs[name].pointer, value.pointer)
        request.launch(self.binding, self.id)
        return self.outputs


class CapturedGraphs:
    """All the graphs of one session. They last as long as its model, and do not refer to it."""

    def __init__(self, model: LoadedModel) -> None:
        if model.capturing_provider == "dml":
            raise ProviderError(
                "A replayed graph needs buffers on the device, which DirectML does not give out. "
                "Leave out ep.dml.enable_graph_capture."
            )
        self._input_places, self._output_places = (
            {name: memory_of(device) for name, device in devices.items()}
            for devices in (model.devices("Inputs"), model.devices("Outputs"))
        )
        # A replay repeats the device's random numbers, and leaves out the CPU's nodes altogether.
        self._varying_operators = {
            node.operator
            for provider, nodes in model.placement.items()
            for node in nodes
            if (node.domain, node.operator) in RANDOM
            or (provider == CPU_PROVIDER and (node.domain, node.operator) not in REPEATABLE)
        }
        if self._varying_operators:
            names = listing(sorted(self._varying_operators))
            logger().warning("No run will be captured, as a replay would not rerun %s.", names)
        self._lock, self._is_running, self._process = real.RLock(), False, os.getpid()
        self._ids = map(str, count())
        # None stands for runs that have turned out not to be capturable.
        self._graphs: dict[Hashable, _Graph | None] = {}
        # The layouts of the outputs, for each key that has had a run but has no graph.
        self._sightings: dict[Hashable, dict[str, Layout]] = {}

    def run[T](
        self,
        model: LoadedModel,
        inputs: Values,
        outputs: Sequence[str],
        call: CancellableRun,
        keep: Callable[[str, ValueHandle], T],
    ) -> list[T]:
        """Run, and give what `keep` makes of each output. It has to copy whatever it keeps."""
        request = _Request(model, inputs, outputs, call)
        if os.getpid() != self._process:
            raise RunError("A session that captures graphs cannot run in a forked process.")
        with self._lock:
            if self._is_running:
                raise RunError("A session that captures graphs cannot run inside its own run.")
            call.raise_if_stopped()
            try:
                self._is_running = True
                # TensorRT keeps one graph, and replays it whatever the id.
                has_ids = model.capturing_provider != "tensorrt"
                values = self._run(request) if has_ids else self._run_sole_graph(request)
                return [keep(name, values[name]) for name in outputs]
            finally:
                self._is_running = False

    def _run(self, request: _Request) -> Values:
        """The first run with a key finds the outputs' shapes, and the second is captured."""
        key = self._key(request)
        if key in self._sightings and len(self._graphs) < _MOST_GRAPHS:
            layouts = self._sightings.pop(key)
            self._graphs[key] = _Graph(request, next(self._ids), self._input_places, layouts)
        if graph := self._graphs.get(key):
            return self._replay(key, graph, request)
        values = self._run_uncaptured(request)
        if key is not None and key not in self._graphs:
            if len(self._sightings) >= _MOST_SIGHTINGS:
                self._sightings.clear()
            self._sightings[key] = {name: dense.describe(values[name].pointer) for name in values}
        return values

    def _replay(self, key: Hashable, graph: _Graph, request: _Request) -> Values:
        # A run that fails or is stopped can leave half a recording, so its id is then dropped.
        del self._graphs[key]
        try:
            values = graph.run(request)
        except RunCancelled, RunTimeout:
            raise
        except RunError as error:
            values = self._run_uncaptured(request)  # If the model is at fault, this raises too.
            logger().warning("Runs with these shapes cannot be captured: %s", error)
            self._graphs[key] = None
        else:
            self._graphs[key] = graph
        return values

    def _run_uncaptured(self, request: _Request) -> Values:
        binding = IoBinding(request.model)
        for name, value in request.inputs.items():
            binding.bind_value(name, value, is_output=False)
        return self._run_allocating(request, binding, _NO_CAPTURE)

    def _run_sole_graph(self, request: _Request) -> Values:
        key = self._key(request)
        graph = self._graphs.get(key)
        if key is None or (self._graphs and not graph):
            raise RunError(
                "TensorRT captures one graph, so every run needs the shapes and the outputs of "
                "the first, and none may have failed. Leave out trt_cuda_graph_enable."
            )
        self._graphs[key] = None
        if graph:
            graph.run(request)
        else:
            graph = _Graph(request, next(self._ids), self._input_places, {})
            graph.outputs = self._run_allocating(request, graph.binding, graph.id)
        self._graphs[key] = graph
        return graph.outputs

    def _run_allocating(self, request: _Request, binding: IoBinding, graph_id: str) -> Values:
        """Run a binding that has no outputs yet, and give those that the runtime allocates."""
        model, names = request.model, request.outputs
        for name in names:
            is_dense = plain_dtype(model.fetchable_types[name]) is not None
            binding.allocate_output(encode(name), self._output_places[name] if is_dense else host())
        binding.synchronize_inputs()
        request.launch(binding, graph_id)
        buffer = OutputBuffer([None] * len(names), needs=model.handle)
        check(lib.fetch_bound(binding.pointer, buffer.pointer), RunError)
        return {name: buffer.take(index) for index, name in enumerate(names)}

    def _key(self, request: _Request) -> Hashable:
        """All that a recording depends on, or None if this run cannot be replayed."""
        model = request.model
        types = [model.input_types[name] for name in request.inputs]
        types += [model.fetchable_types[name] for name in request.outputs]
        if (
            self._varying_operators
            or not request.may_capture
            or any(plain_dtype(declared) is None for declared in types)
            # The runtime does not say where it wants an initializer that is fed.
            or not request.inputs.keys() <= self._input_places.keys()
            # It would leave unwritten the buffer of an output that is also an input.
            or not model.input_types.keys().isdisjoint(request.outputs)
        ):
            return None
        inputs = set()
        for name, value in request.inputs.items():
            dtype, shape, _ = dense.describe(value.pointer)
            contents = b""
            if self._input_places[name].on_host:
                if dense.size_in_bytes(value.pointer) > _MOST_HOST_BYTES:
                    return None
                copy = dense.transfer(value.pointer, host())
                contents = dense.read(copy.pointer).tobytes()
            inputs.add((name, dtype, shape, contents))
        return frozenset(inputs), frozenset(request.outputs)


_by_model: WeakKeyDictionary[LoadedModel, CapturedGraphs] = WeakKeyDictionary()


def graphs_of(model: LoadedModel) -> CapturedGraphs:
    return _by_model.get(model) or _by_model.setdefault(model, CapturedGraphs(model))
