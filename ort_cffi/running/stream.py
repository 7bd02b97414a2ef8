"""`Stream`: runs that carry state from one to the next."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from ort_cffi.errors import InputError, unknown
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import ffi, lib
from ort_cffi.running import feeds
from ort_cffi.running.binding import Binding
from ort_cffi.running.bound_values import fixed_shape, zeros
from ort_cffi.running.closed import CLOSED
from ort_cffi.running.control import RunOptions, supervision_for
from ort_cffi.running.exclusive import Exclusive
from ort_cffi.running.feeds import Feed, OutputNames
from ort_cffi.running.outputs import Outputs, make_outputs
from ort_cffi.running.plan import Plan
from ort_cffi.types.value_types import (
    OptionalType,
    SequenceType,
    TensorType,
    plain_dtype,
    present,
    without_shapes,
)
from ort_cffi.values import dense
from ort_cffi.values.output_buffer import value_array
from ort_cffi.values.tensor import adopt_tensor
from ort_cffi.values.value import Value


class Stream(Exclusive):
    """Feeds some outputs of each run to some inputs of the next. For one thread at a time.

    State starts from `initial`, or as zeros where its shape is fixed, perhaps by `dims`. It may
    change shape, stays on the device that uses it, and is untouched by a run that fails.
    """

    def __init__(
        self,
        model: LoadedModel,
        state: Mapping[str, str],
        initial: Mapping[str, Any],
        dims: Mapping[str, int],
    ) -> None:
        state = dict(state)
        _check_pairs(model, state, initial)
        start = {name: _start(model, name, initial, dims) for name in state.values()}
        self._model = model
        self._fed = [name for name in model.input_names if name not in start]
        self._state_inputs = start.keys()
        others = [name for name in model.output_types if name not in state]
        self._usual_outputs = others or list(state)
        in_one_crossing = model.cpu_only and all(
            plain_dtype(model.output_types[output]) is not None
            and plain_dtype(model.input_types[name]) is not None
            and output not in model.input_types
            for output, name in state.items()
        )
        self._steps = (_CarriedSteps if in_one_crossing else _BoundSteps)(model, state, start)
        self._is_free = True

    def run(
        self,
        feed: Feed = (),
        outputs: OutputNames = None,
        *,
        timeout: float | None = None,
        options: RunOptions | None = None,
    ) -> Outputs:
        """One step. The outputs are those that are not state, unless there are no others."""
        if type(feed) is not dict or self._model.optional:
            feed = feeds.as_dict(feed, self._model, self._fed)
        if not self._state_inputs.isdisjoint(feed):
            raise InputError(f"The stream feeds {sorted(self._state_inputs & feed.keys())} itself.")
        wanted = feeds.name_list(outputs) if outputs is not None else self._usual_outputs
        self._acquire()
        try:
            return self._steps.run(feed, wanted or [], timeout, options)
        finally:
            self._is_free = True

    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Outputs:
        return self.run(feeds.by_position(inputs, named_inputs, self._fed))

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the state, by input name. It can be another stream's `initial`."""
        self._acquire()
        try:
            return self._steps.snapshot()
        finally:
            self._is_free = True

    def reset(self) -> None:
        """Go back to the initial state."""
        self._acquire()
        try:
            self._steps.reset()
        finally:
            self._is_free = True

    def close(self) -> None:
        self._model = self._steps = CLOSED

    def __repr__(self) -> str:
        return f"<Stream carrying {list(self._state_inputs)}>"


class _CarriedSteps:
    """Dense state on the CPU, which Python never touches: it passes as an array of values."""

    def __init__(self, model: LoadedModel, state: dict[str, str], start: Mapping[str, Any]) -> None:
        self._model, self._state, self._start = model, state, start
        self._initial = ffi.new("OrtValue *[]", [value._handle.pointer for value in start.values()])
        self._latest = value_array(len(state))
        self._size = ffi.sizeof(self._initial)
        self._plan: Plan | None = None
        self.reset()

    def reset(self) -> None:
        self._current = self._initial
        lib.release_values(self._latest.pointer, len(self._state))

    def run(
        self,
        feed: dict[str, Any],
        wanted: list[str],
        timeout: float | None,
        options: RunOptions | None,
    ) -> Outputs:
        plan, self._plan = self._plan, None  # One that fails is dropped.
        if plan is None or plan.wanted != wanted or plan.input_names != feed.keys():
            plan = Plan(self._model, feed, wanted, carried=self._state)
        ffi.memmove(plan.call.carried_inputs, self._current, self._size)
        supervision = supervision_for(options, timeout)
        results = plan.supervise(feed, supervision) if supervision else plan.run(feed)
        try:
            lib.move_values(self._latest.pointer, plan.call.carried_outputs, len(self._state))
        finally:
            self._current = self._latest.pointer
        self._plan = None if supervision and supervision.reason else plan
        return results

    def snapshot(self) -> dict[str, Any]:
        return {name: dense.read(self._current[index]) for index, name in enumerate(self._start)}


class _BoundSteps:
    """State of any type on any device, through a binding."""

    def __init__(self, model: LoadedModel, state: dict[str, str], start: Mapping[str, Any]) -> None:
        self._model, self._state = model, state
        devices = model.devices("Inputs")
        self._targets = {output: devices.get(name, "cpu") for output, name in state.items()}
        self._start = self._current = dict(start)

    def reset(self) -> None:
        self._current = self._start

    def run(
        self,
        feed: dict[str, Any],
        wanted: list[str],
        timeout: float | None,
        options: RunOptions | None,
    ) -> Outputs:
        model = self._model
        feeds.check_output_names(model, wanted)
        if feeds.name_problems(model, [*feed, *self._start]):
            raise feeds.explain(model, feed, InputError(""), self._start)
        try:
            inputs = {
                name: Value.around(feeds.to_input(model, name, source), model.input_types[name])
                for name, source in feed.items()
            }
        except InputError:
            raise feeds.explain(model, feed, InputError(""), self._start) from None
        binding = Binding(
            model, inputs | self._current, dict.fromkeys(wanted, "cpu") | self._targets, {}
        )
        binding.run(timeout=timeout, options=options)
        results = [
            _copy(binding.outputs[name]) if name in self._state else binding.outputs[name]
            for name in wanted
        ]
        self._current = {name: binding.outputs[output] for output, name in self._state.items()}
        return make_outputs(tuple(wanted), results)

    def snapshot(self) -> dict[str, Any]:
        return {name: _copy(value) for name, value in self._current.items()}


def _copy(value: Any) -> Any:
    return value.to_python() if isinstance(value, Value) else deepcopy(value)


def _check_pairs(model: LoadedModel, state: Mapping[str, str], initial: Mapping[str, Any]) -> None:
    if not state or len(set(state.values())) < len(state):
        raise InputError("A stream needs state, as {output: input}, with each input named once.")
    feeds.check_output_names(model, state)
    for output, name in state.items():
        if name not in model.input_types:
            raise InputError(unknown("input", name, model.input_types))
        gives, takes = model.output_types[output], model.input_types[name]
        if without_shapes(present(gives)) != without_shapes(present(takes)):
            raise InputError(f"Output {output!r} is {gives}, but input {name!r} wants {takes}.")
    for name in initial.keys() - state.values():
        raise InputError(unknown("state input", name, list(state.values())))


def _start(
    model: LoadedModel, name: str, initial: Mapping[str, Any], dims: Mapping[str, int]
) -> Value | None:
    """A state's first value, in memory of its own."""
    declared = model.input_types[name]
    if isinstance(declared, OptionalType) and initial.get(name) is None:
        return None
    if name in initial or isinstance(declared, SequenceType):
        source = initial.get(name, [])
    elif (shape := fixed_shape(declared, dims)) is not None:
        source = zeros(declared, shape)
    else:
        raise InputError(f"State {name!r} is {declared}, so it needs initial= or dims=.")
    declared = present(declared)
    try:
        handle = feeds.to_input(model, name, source)
        if type(declared) is not TensorType:
            return Value.around(handle, declared)
        feeds.check_shape(declared, dense.describe(handle.pointer)[1])
    except InputError as cause:
        raise InputError(feeds.input_problem(name, declared, cause)) from None
    return adopt_tensor(dense.transfer(handle.pointer, dense.locate(handle.pointer)))
