"""Streams whose steps are requests to a batcher."""

from collections.abc import Callable, Mapping
from functools import partial

from ort_cffi.errors import InputError
from ort_cffi.running.control import RunControl
from ort_cffi.running.outputs import Outputs
from ort_cffi.running.runner import Runner
from ort_cffi.serving.execution import Alone, Executor
from ort_cffi.serving.scheduler import Scheduler
from ort_cffi.serving.steps import Configured, Step, TokenStep
from ort_cffi.streams import names, together
from ort_cffi.streams.decoder import Decoder
from ort_cffi.streams.pieces import DecoderStep
from ort_cffi.streams.state import State, StateLayout
from ort_cffi.streams.stepper import Stepper
from ort_cffi.streams.stream import Stream


class BatchedStream(Stream):
    """A stream that `Batcher.stream` has made."""

    def __init__(
        self,
        runner: Runner,
        pairs: Mapping[str, str] | None,
        initial: Mapping[str, object] | Outputs | None,
        dims: Mapping[str, int] | None,
        executor: Callable[[Mapping[str, str], Mapping[str, int | None]], Executor],
        scheduler: Callable[[], Scheduler],
    ) -> None:
        super().__init__(runner, pairs, initial, dims)
        stepper = self._stepper
        self._executor = executor(stepper.pairs, _batch_axes(stepper))
        self._scheduler = scheduler
        if not isinstance(stepper, Decoder):
            # As arrays, the state is merged and divided like any other input and output.
            values = stepper.read(self._start)
            stepper.layout = StateLayout(stepper.model, stepper.pairs, staying=())
            self._start = self._state = stepper.make(values)

    def _step(
        self, feed: dict[str, object], wanted: list[str], control: RunControl | None
    ) -> tuple[Outputs, State]:
        scheduler = self._scheduler()
        request = self._request(feed, wanted, control, scheduler)
        return self._outcome(request, wanted, scheduler.run(request, control))

    async def _step_async(
        self, feed: dict[str, object], wanted: list[str], control: RunControl | None
    ) -> tuple[Outputs, State]:
        import asyncio

        scheduler = self._scheduler()
        request = self._request(feed, wanted, control, scheduler)
        # The steps of one turn of the loop go to the worker together, once that turn is over.
        await asyncio.sleep(0)
        return self._outcome(request, wanted, await scheduler.run_async(request, control))

    def _own(self, state: State) -> State:
        stepper = self._stepper
        return together.by_itself(stepper, state) if isinstance(stepper, Decoder) else state

    def _request(
        self,
        feed: dict[str, object],
        wanted: list[str],
        control: RunControl | None,
        scheduler: Scheduler,
    ) -> Step | Alone:
        stepper, state, executor = self._stepper, self._state, self._executor
        try:
            if control and control.has_settings:
                step = partial(self._make_step, self._own(state), feed, wanted)
                return Configured(executor, control, step)
            if isinstance(stepper, Decoder):
                # The call that this one interrupts may hold the lock of a block.
                state = self._own(state) if scheduler.is_nested() else state
                checked = DecoderStep(stepper, state, feed, wanted)
                return TokenStep(executor, checked, scheduler.pending)
            if state.lacks_rows:
                state = stepper.with_rows(state, feed)
        except InputError:
            counts = executor.counters.own()
            counts.requests += 1
            counts.failed += 1
            raise
        return executor.request({**feed, **state.others}, tuple(stepper.fetched(wanted)))

    def _outcome(
        self, request: Step | Alone, wanted: list[str], results: Outputs
    ) -> tuple[Outputs, State]:
        if isinstance(request, Step):
            return results, request.state
        stepper = self._stepper
        state = State(self._state.tensors, stepper.layout.others_in(results))
        return stepper.with_state_outputs(wanted, results, state), state


def _batch_axes(stepper: Stepper) -> dict[str, int | None]:
    """What a stream knows of the rows, which a model's names may not tell."""
    axes: dict[str, int | None] = {}
    for output, name in stepper.pairs.items():
        try:
            axes[name] = axes[output] = names.batch_axis(stepper.model, name, stepper.fed)
        except InputError:
            continue
    if isinstance(stepper, Decoder):
        axes |= dict.fromkeys(stepper.supplied.without_rows)
    return axes
