"""`Stream`: runs that carry state from one to the next."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from ort_cffi.errors import InputError, listing, unknown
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
from ort_cffi.streams.names import Blank, batch_axis, find_pairs
from ort_cffi.streams.rows import as_rows
from ort_cffi.streams.state import State, StateLayout
from ort_cffi.types.arguments import as_dict, as_integer
from ort_cffi.types.dtypes import Array
from ort_cffi.values import dense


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
        pairs = find_pairs(self._model) if pairs is None else pairs
        self._layout = StateLayout(self._model, pairs)
        self._state_inputs = self._layout.inputs
        self._fed = [name for name in self._model.input_names if name not in self._state_inputs]
        others = [name for name in self._model.output_types if name not in pairs]
        self._usual_outputs = others or list(pairs)
        given = {} if initial is None else self._by_state_name(initial)
        sizes = feeds.checked_dims(dims)
        self._blanks = {
            name: Blank(self._model, name, sizes, self._fed)
            for name in self._state_inputs
            if name not in given
        }
        blanks = {name: blank.make() for name, blank in self._blanks.items()}
        # Until a feed shows the batch size, the blanks that need it have no rows.
        self._start = self._state = self._layout.make({**blanks, **given})
        self._waits_for_batch = any(blank.batch for blank in self._blanks.values())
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
            plan, state = self._take_plan(feed, wanted), self._state
            if self._waits_for_batch and state is self._start:
                state = self._first_state(feed)
            if control:
                results = control.run(_step, plan, state, feed)
            else:
                results = _step(plan, state, feed, None)
            return self._finish_step(plan, results, wanted)
        finally:
            self._is_free = True

    async def run_async(
        self,
        feed: Feed = (),
        outputs: OutputNames = None,
        *,
        timeout: float | None = None,
        options: RunOptions | None = None,
    ) -> Outputs:
        """Make one step in another thread, while the event loop goes on.

        Its arguments, result and errors are those of `run`. Cancelling the task stops the step, and
        leaves the state as it was.
        """
        from ort_cffi.running.event_loops import run_in_worker

        control = self._control(options, timeout)
        named = feeds.as_dict(feed, self._model, self._fed)
        wanted = self._usual_outputs if outputs is None else feeds.name_list(outputs) or []
        self._acquire()
        try:
            plan, state = self._take_plan(named, wanted), self._state
            if self._waits_for_batch and state is self._start:
                state = self._first_state(named)
            # The worker of a cancelled step goes on reading the state until its next operator.
            self._is_state_shared = True
            step = partial(_step, plan, state, named)
            results = await run_in_worker(self._runner.jobs, control, step)
            return self._finish_step(plan, results, wanted)
        finally:
            self._is_free = True

    def __call__(self, /, *inputs: object, **named_inputs: object) -> Outputs:
        """Make one step on inputs given as arguments. It is otherwise like `run`."""
        return self.run(feeds.by_position(inputs, named_inputs, self._fed))

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the state, by input name. What is on a device is a `Tensor` there.

        Assign it, or any dict of every state's value, to rewind. It can also be another stream's
        `initial`. While the batch size is not yet known, the values have no rows.
        """
        self._acquire()
        try:
            return {name: self._layout.read(self._state, name) for name in self._state_inputs}
        finally:
            self._is_free = True

    @state.setter
    def state(self, values: Mapping[str, object]) -> None:
        values = self._by_state_name(values)
        if missing := [name for name in self._state_inputs if name not in values]:
            raise InputError(f"The new state lacks {listing(missing)}.")
        state = self._layout.make(values)
        if self._waits_for_batch and self._has_no_rows(state):
            state = self._start
        self._replace_state(lambda: state)

    def reorder(self, rows: Sequence[int] | Array, axis: int | None = None) -> None:
        """Keep these rows of the state, in this order, as beam search does. The state stays in place.

        Args:
            rows: The numbers of the rows. One may be repeated, so the batch can grow or shrink.
            axis: The batch axis of every state, if the names of the dimensions do not show it.

        Raises:
            InputError: There is no such row, or the batch axis cannot be told.
        """
        indices, model = as_rows(rows), self._model
        axes = {
            name: batch_axis(model, name, self._fed) if axis is None else as_integer("axis=", axis)
            for name in self._state_inputs
        }
        self._replace_state(lambda: self._layout.reordered(self._state, indices, axes))

    def reset(self) -> None:
        """Go back to the initial state. A batch size that came from a feed comes from the next."""
        self._replace_state(lambda: self._start)

    def close(self) -> None:
        """Let go of the session and the state."""
        self._runner = self._model = self._layout = self._start = self._state = CLOSED
        self._plan = None

    def __copy__(self) -> Stream:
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

    def __deepcopy__(self, _: object) -> Stream:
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

    def _replace_state(self, make: Callable[[], State]) -> None:
        self._acquire()
        try:
            self._is_state_shared, self._state = True, make()
        finally:
            self._is_free = True

    def _has_no_rows(self, state: State) -> bool:
        """Whether this is a copy of the state from before the first feed."""
        return all(
            self._layout.shape(state, name)[blank.batch.axis] == 0
            for name, blank in self._blanks.items()
            if blank.batch
        )

    def _first_state(self, feed: Mapping[str, object]) -> State:
        values = {name: self._layout.read(self._start, name) for name in self._state_inputs}
        for name, blank in self._blanks.items():
            if blank.batch:
                _, fed_name, fed_axis = blank.batch
                try:
                    fed = feeds.to_input(self._model, fed_name, feed[fed_name])
                    values[name] = blank.make(dense.describe(fed.pointer)[1][fed_axis])
                except InputError, LookupError:
                    cause = InputError(f"Input {fed_name!r} has to show the batch size.")
                    raise feeds.explain(self._model, feed, cause, self._state_inputs) from None
        return self._layout.make(values)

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
