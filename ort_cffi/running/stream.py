"""`Stream`: runs that carry state from one to the next."""

from collections.abc import Mapping
from typing import Any, NoReturn

from ort_cffi.errors import InputError, unknown
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import lib
from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.running import feeds
from ort_cffi.running.closed import CLOSED
from ort_cffi.running.control import RunControl, RunOptions
from ort_cffi.running.exclusive import Exclusive
from ort_cffi.running.feeds import Feed, OutputNames
from ort_cffi.running.outputs import Outputs, make_outputs
from ort_cffi.running.plan import Plan
from ort_cffi.running.runner import Runner
from ort_cffi.running.state import State, StateLayout
from ort_cffi.types.arguments import as_dict
from ort_cffi.types.value_types import SequenceType


class Stream(Exclusive):
    """Feeds some outputs of each run to some inputs of the next. `Session.stream` makes one.

    The state may change shape, stays on the device that uses it, and is untouched by a step that
    fails. A stream serves one thread at a time. `copy.copy` gives an independent branch, at no cost.

    Examples:
        >>> stream = ort.Session("relu.onnx").stream({"y0": "x0"}, {"x0": [[-1, 2] * 8]})
        >>> _ = stream.run()
        >>> stream.state["x0"][0, :2]
        array([0., 2.], dtype=float32)
    """

    def __init__(
        self,
        runner: Runner,
        pairs: Mapping[str, str] | None,
        initial: Mapping[str, object] | None,
        dims: Mapping[str, int] | None,
    ) -> None:
        self._runner, self._model = runner, runner.model
        self._layout = StateLayout(self._model, pairs := pairs or {})
        self._state_inputs = self._layout.inputs
        self._fed = [name for name in self._model.input_names if name not in self._state_inputs]
        others = [name for name in self._model.output_types if name not in pairs]
        self._usual_outputs = others or list(pairs)
        given = {} if initial is None else self._by_state_name(initial)
        sizes = feeds.checked_dims(dims)
        blanks = {
            name: _blank(self._model, name, sizes) for name in self._state_inputs - given.keys()
        }
        self._start = self._state = self._layout.make({**blanks, **given})
        # A step puts its results in the state's own array, unless anything else may be using that.
        self._is_state_shared = True
        self._plan: Plan | None = None
        self._plan_outputs: list[str] = []
        self._is_free = True
        runner.dependents[id(self)] = self

    def run(
        self,
        feed: Feed = (),
        outputs: OutputNames = None,
        *,
        timeout: float | None = None,
        options: RunOptions | None = None,
    ) -> Outputs:
        """Make one step.

        Args:
            feed: The inputs that are not state, in any form that `Session.run` takes.
            outputs: The names to give. By default they are those that are not state, or all if there
                are no others.
            timeout: The seconds after which the step is stopped.
            options: Settings for the step, and a way to cancel it.

        Raises:
            InputError: The feed or a name is wrong.
            RunError: The step fails or is stopped, or the stream is closed or in use.
        """
        control = None if timeout is None and options is None else self._control(options, timeout)
        if type(feed) is not dict or self._model.optional:
            feed = feeds.as_dict(feed, self._model, self._fed)
        wanted = self._usual_outputs if outputs is None else feeds.name_list(outputs) or []
        self._acquire()
        try:
            plan = self._take_plan(feed, wanted)
            if control:
                results = control.run(_step, plan, self._state, feed)
            else:
                results = _step(plan, self._state, feed, None)
            return self._finish_step(plan, results, wanted)
        finally:
            self._is_free = True

    def __call__(self, /, *inputs: object, **named_inputs: object) -> Outputs:
        """Make one step on inputs given as arguments. It is otherwise like `run`."""
        return self.run(feeds.by_position(inputs, named_inputs, self._fed))

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the state, by input name. It can be another stream's `initial`."""
        self._acquire()
        try:
            return {name: self._layout.read(self._state, name, True) for name in self._state_inputs}
        finally:
            self._is_free = True

    def reset(self) -> None:
        """Go back to the initial state."""
        self._acquire()
        try:
            self._is_state_shared, self._state = True, self._start
        finally:
            self._is_free = True

    def close(self) -> None:
        """Let go of the session and the state."""
        self._runner = self._model = self._layout = self._start = self._state = CLOSED
        self._plan = None

    def __copy__(self) -> "Stream":
        self._acquire()
        try:
            self._is_state_shared = True
            twin = Stream.__new__(Stream)
            vars(twin).update(vars(self), _plan=None)
            twin._is_free = True
            self._runner.dependents[id(twin)] = twin
            return twin
        finally:
            self._is_free = True

    def __deepcopy__(self, _: object) -> "Stream":
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A stream cannot be pickled. Its `state` can, and so can its session.")

    def __repr__(self) -> str:
        return f"<Stream carrying {list(self._state_inputs)}>"

    def _by_state_name(self, values: Mapping[str, object]) -> Mapping[str, object]:
        values = as_dict("A stream's state", values, lambda _, value: value)
        if strangers := [name for name in values if name not in self._state_inputs]:
            raise InputError(unknown("state input", strangers[0], self._state_inputs))
        return values

    def _control(self, options: RunOptions | None, timeout: float | None) -> RunControl:
        control = RunControl(options, timeout)
        if not self._model.cpu_only:
            control.refuse_adapters()
        return control

    def _take_plan(self, feed: Mapping[str, object], wanted: list[str]) -> Plan:
        """The plan is put back only after a step that succeeds."""
        if not self._state_inputs.isdisjoint(feed):
            raise InputError(f"The stream feeds {sorted(self._state_inputs & feed.keys())} itself.")
        layout, others = self._layout, self._state.others
        fed = {**feed, **others} if others else feed
        plan, self._plan = self._plan, None
        if plan and self._plan_outputs == wanted and plan.input_names == fed.keys():
            return plan
        feeds.check_output_names(self._model, wanted)
        self._plan_outputs = wanted
        # State is fetched once, last, and copied from there if it is asked for.
        fetched = [
            name for name in wanted if name not in layout.tensors and name not in layout.others
        ]
        return Plan(self._model, fed, [*fetched, *layout.others], state=layout.tensors)

    def _finish_step(self, plan: Plan, results: Outputs, wanted: list[str]) -> Outputs:
        layout, state = self._layout, self._state
        if self._is_state_shared or layout.others:
            others = {name: results[output] for output, name in layout.others.items()}
            present = {name: value for name, value in others.items() if value is not None}
            state = State(layout.new_array(), present)
        lib.move_values(state.tensors.pointer, plan.general.new_state, len(layout.tensors))
        self._state, self._is_state_shared, self._plan = state, False, plan
        if plan.wanted == wanted and not layout.others:
            return results
        pairs, fetched = layout.tensors | layout.others, iter(results)
        values = [
            layout.read(state, pairs[name], to_host=True) if name in pairs else next(fetched)
            for name in wanted
        ]
        return make_outputs(tuple(wanted), values)


def _step(
    plan: Plan, state: State, feed: Mapping[str, object], call: CancellableRun | None
) -> Outputs:
    plan.general.pointer.state = state.tensors.pointer
    return plan.run({**feed, **state.others} if state.others else feed, call)


def _blank(model: LoadedModel, name: str, dims: Mapping[str, int]) -> object:
    """The first value of a state that was given none."""
    declared = model.input_types[name]
    if name in model.optional:
        return None
    if isinstance(declared, SequenceType):
        return []
    if (blank := feeds.zeros(declared, dims)) is None:
        raise InputError(f"State {name!r} is {declared}, so it needs initial= or dims=.")
    return blank
