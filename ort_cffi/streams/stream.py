"""`Stream`: runs that carry state from one to the next."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, Self

from ort_cffi.errors import InputError
from ort_cffi.running import feeds
from ort_cffi.running.control import RunControl, RunOptions
from ort_cffi.running.exclusive import Closed, Exclusive
from ort_cffi.running.feeds import Feed, OutputNames
from ort_cffi.running.outputs import Outputs
from ort_cffi.running.runner import Runner
from ort_cffi.streams.decoder import Decoder, token_input
from ort_cffi.streams.names import find_pairs
from ort_cffi.streams.pieces import decode
from ort_cffi.streams.state import State, checked_pairs
from ort_cffi.streams.stepper import Stepper
from ort_cffi.streams.tensors import as_rows
from ort_cffi.types.arguments import as_dict, as_integer
from ort_cffi.types.dtypes import Array

_CLOSED: Any = Closed("stream or its session")


class Stream(Exclusive):
    """Feeds some outputs of each run to some inputs of the next. `Session.stream` makes one.

    The state may change shape, stays on the device that uses it, and is untouched by a step that
    fails. A stream serves one thread at a time. `copy.copy` gives an independent branch, at no cost.

    A decoder needs only its new tokens. The stream supplies `attention_mask`, `position_ids`,
    `cache_position` and `use_cache_branch`, and keeps what an encoder gave from the first feed on.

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
        initial: Mapping[str, object] | Outputs | None,
        dims: Mapping[str, int] | None,
    ) -> None:
        pairs = checked_pairs(runner.model, find_pairs(runner.model) if pairs is None else pairs)
        sizes = feeds.checked_dims(dims)
        stepper: Stepper
        self._make_step: Callable[..., tuple[Outputs, State]]
        tokens = token_input(runner.model, pairs.values())
        if tokens and (decoder := Decoder(runner, pairs, sizes, tokens)).caches:
            stepper, self._make_step = decoder, partial(decode, decoder)
        else:
            stepper = Stepper(runner, pairs, sizes)
            self._make_step = stepper.step
        self._stepper, self._state_inputs = stepper, stepper.inputs
        self._start = self._state = stepper.start({} if initial is None else initial)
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
            InputError: The feed or a name is wrong, the feed contradicts a decoder's cache, or the
                context would pass the model's limit.
            RunError: The step fails or is stopped, or the stream is closed or in use.
        """
        control = self._control(options, timeout)
        named, wanted = self._checked(feed, outputs)
        self._acquire()
        try:
            results, self._state = self._step(named, wanted, control)
            return results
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
        control = self._control(options, timeout)
        named, wanted = self._checked(feed, outputs)
        self._acquire()
        try:
            # The worker of a cancelled step goes on until its next operator, and may even finish.
            self._state.is_shared = True
            results, self._state = await self._step_async(dict(named), wanted, control)
            return results
        finally:
            self._is_free = True

    def __call__(self, /, *inputs: object, **named_inputs: object) -> Outputs:
        """Make one step on inputs given as arguments. It is otherwise like `run`."""
        return self.run(feeds.by_position(inputs, named_inputs, self._stepper.fed))

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the state, by input name. What is on a device is a `Tensor` there.

        Assign it, or any dict of every state's value, to rewind. It can also be another stream's
        `initial`. While the batch size is not yet known, the values have no rows.

        A decoder's state also has what an encoder gave. If its cache holds padding, it has the
        `attention_mask` too, with the axes of a cache, so that the same index slices both.
        """
        self._acquire()
        try:
            return self._stepper.read(self._own(self._state))
        finally:
            self._is_free = True

    @state.setter
    def state(self, values: Mapping[str, object]) -> None:
        named = as_dict("A stream's state", values, lambda _, value: value)
        self._change_state(partial(self._stepper.make, named))

    @property
    def length(self) -> int:
        """How many positions a decoder's cache holds, padding included.

        Raises:
            InputError: No state is a cache that grows.
        """
        self._acquire()
        try:
            return self._stepper.length(self._state)
        finally:
            self._is_free = True

    def rewind(self, count: int, /) -> None:
        """Drop the last positions of a decoder's cache, as if they had never been fed.

        Args:
            count: How many to drop.

        Raises:
            InputError: The cache holds fewer, or some state is not a cache that grows.
        """
        count = as_integer("rewind()", count)
        self._change_state(lambda state: self._stepper.rewound(self._own(state), count))

    def reorder(self, rows: Sequence[int] | Array, axis: int | None = None) -> None:
        """Keep these rows of the state, in this order, as beam search does. The state stays in place.

        Args:
            rows: The numbers of the rows. One may be repeated, so the batch can grow or shrink.
            axis: The batch axis of every state, if the names of the dimensions do not show it.

        Raises:
            InputError: There is no such row, or the batch axis cannot be told.
        """
        indices = as_rows(rows)
        axis = None if axis is None else as_integer("axis=", axis)
        self._change_state(lambda state: self._stepper.reordered(self._own(state), indices, axis))

    def reset(self) -> None:
        """Go back to the initial state. A batch size that came from a feed comes from the next."""
        self._change_state(lambda _: self._start)

    def close(self) -> None:
        """Let go of the session and the state. The end of a `with` block does this too."""
        self._stepper = self._start = self._state = _CLOSED
        self._make_step = lambda *_: _CLOSED.step

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        self._acquire()
        try:
            runner = self._stepper.runner
            self._state.is_shared = True
            twin = type(self).__new__(type(self))
            vars(twin).update(vars(self), _is_free=True)
            runner.dependents[id(twin)] = twin
            return twin
        finally:
            self._is_free = True

    def __deepcopy__(self, _: object) -> Self:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A stream cannot be pickled. Its `state` can, and so can its session.")

    def __repr__(self) -> str:
        return f"<Stream carrying {list(self._state_inputs)}>"

    def _own(self, state: State) -> State:
        """The state in tensors that hold no other stream's. Only a batcher's streams share any."""
        return state

    def _change_state(self, change: Callable[[State], State]) -> None:
        self._acquire()
        try:
            self._state = change(self._state)
        finally:
            self._is_free = True

    def _control(self, options: RunOptions | None, timeout: float | None) -> RunControl | None:
        if timeout is None and options is None:
            return None
        control = RunControl(options, timeout)
        if not self._stepper.model.cpu_only:
            control.refuse_adapters()
        return control

    def _checked(self, feed: Feed, outputs: OutputNames) -> tuple[dict[str, object], list[str]]:
        """A step's inputs by name, and the names of its outputs."""
        stepper = self._stepper
        if type(feed) is not dict or stepper.model.optional:
            feed = stepper.runner.named(feed, stepper.fed)
        if not stepper.inputs.isdisjoint(feed):
            raise InputError(f"The stream feeds {sorted(stepper.inputs & feed.keys())} itself.")
        if outputs is None:
            return feed, stepper.usual_outputs
        wanted = feeds.name_list(outputs) or []
        feeds.check_output_names(stepper.model, wanted)
        return feed, wanted

    def _step(
        self, feed: dict[str, object], wanted: list[str], control: RunControl | None
    ) -> tuple[Outputs, State]:
        if control:
            return control.run(self._make_step, self._state, feed, wanted)
        return self._make_step(self._state, feed, wanted, None)

    async def _step_async(
        self, feed: dict[str, object], wanted: list[str], control: RunControl | None
    ) -> tuple[Outputs, State]:
        from ort_cffi.running.event_loops import run_in_worker

        step = partial(self._make_step, self._state, feed, wanted)
        return await run_in_worker(
            self._stepper.runner.jobs, control or RunControl(None, None), step
        )
