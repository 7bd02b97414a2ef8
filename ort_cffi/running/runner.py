"""`run` in all its forms, over a bounded pool of plans, which calls never share."""

from collections.abc import Set
from typing import Any, NoReturn

from numpy import ndarray

from ort_cffi.errors import RunError
from ort_cffi.loading.model import Model
from ort_cffi.running.call import Reader
from ort_cffi.running.feeds import Feed, OutputNames, as_dict, by_position, name_list
from ort_cffi.running.outputs import Outputs
from ort_cffi.running.plan import Plan
from ort_cffi.running.supervision import RunOptions, Supervision
from ort_cffi.values.tensor import Tensor, to_value
from ort_cffi.values.value import to_python

_MOST_IDLE_PLANS = 32


class _Closed:
    """Takes the place of whatever held a closed session's model."""

    def __getattr__(self, name: str) -> NoReturn:
        raise RunError("The session is closed.")


CLOSED: Any = _Closed()


class Runner:
    """The half of `Session` that runs. It is a base class because delegating would cost a call."""

    def _use(self, model: Model) -> None:
        self._model = model
        # The most recently used is last.
        self._idle: list[Plan] = []

    def run(
        self,
        feed: Feed,
        outputs: OutputNames = None,
        *,
        timeout: float | None = None,
        options: RunOptions | None = None,
    ) -> Outputs:
        """Run on inputs given by name or by position, for the named outputs or all of them."""
        if timeout is not None or options is not None:
            return self._run_planned(feed, outputs, to_python, Supervision(options, timeout))
        idle = self._idle
        try:
            plan = idle.pop()
        except IndexError:
            return self._run_planned(feed, outputs, to_python, None)
        # Most calls are like the last: they have the same names, and often the same shapes too.
        results = None
        if outputs is plan.wanted or (type(outputs) is list and outputs == plan.wanted):
            if plan.shortcut is not None:
                results = plan.shortcut.run(feed)
            if (
                results is None
                and type(feed) is plan.ready_feed
                and feed.keys() == plan.input_names
            ):
                results = plan.run(feed)
        idle.append(plan)
        return self._run_planned(feed, outputs, to_python, None) if results is None else results

    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Outputs:
        """Run on inputs given as arguments, for all outputs."""
        if inputs and named_inputs:
            return self.run(by_position(inputs, named_inputs, self._model.input_names))
        return self.run(inputs or named_inputs)

    def run_values(
        self,
        feed: Feed,
        outputs: OutputNames = None,
        *,
        timeout: float | None = None,
        options: RunOptions | None = None,
    ) -> Outputs:
        """Like `run`, but the outputs stay `Value`s, which any session can be fed."""
        supervision = None if timeout is None and options is None else Supervision(options, timeout)
        results = self._run_planned(feed, outputs, to_value, supervision)
        return type(results)([Tensor(each) if type(each) is ndarray else each for each in results])

    async def run_async(
        self,
        feed: Feed,
        outputs: OutputNames = None,
        *,
        timeout: float | None = None,
        options: RunOptions | None = None,
    ) -> Outputs:
        """Like `run`, in another thread. Cancelling the task stops it at the next operator."""
        from ort_cffi.running.background import in_background

        supervision = Supervision(options, timeout)
        feed = as_dict(feed, self._model, self._model.input_names)
        arguments = feed, name_list(outputs), to_python, supervision
        try:
            return await in_background(self._run_planned, *arguments)
        except BaseException:
            supervision.cancel()
            raise

    def _run_planned(
        self, feed: Feed, outputs: OutputNames, read: Reader, supervision: Supervision | None
    ) -> Outputs:
        idle, model = self._idle, self._model
        if type(feed) is not dict or model.optional:
            feed = as_dict(feed, model, model.input_names)
        wanted = None if outputs is None else name_list(outputs)
        plan = _take(idle, feed.keys(), wanted, read) or Plan(model, feed, wanted, read)
        results = plan.supervise(feed, supervision) if supervision else plan.run(feed)
        # A plan that failed or was stopped is dropped, with whatever that left in it.
        if not (supervision and supervision.reason):
            idle.append(plan)
            del idle[:-_MOST_IDLE_PLANS]
        return results


def _take(
    idle: list[Plan], inputs: Set[str], wanted: list[str] | None, read: Reader
) -> Plan | None:
    for plan in idle[::-1]:
        if plan.read is read and plan.wanted == wanted and plan.input_names == inputs:
            try:
                idle.remove(plan)
            except ValueError:  # Another thread was faster.
                continue
            return plan
    return None
