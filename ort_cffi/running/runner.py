"""A session's plans. Each call takes one out, so threads and nested calls never share one."""

from collections.abc import Set
from functools import cached_property, partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from numpy import ndarray

from ort_cffi.errors import InputError
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.running.control import RunControl, RunOptions
from ort_cffi.running.exclusive import Exclusive
from ort_cffi.running.feeds import Feed, OutputNames, as_dict, name_list
from ort_cffi.running.output_readers import Convert
from ort_cffi.running.outputs import Outputs
from ort_cffi.running.plan import Plan
from ort_cffi.running.preparing import preparer_for
from ort_cffi.running.workers import JobQueue
from ort_cffi.streams.names import find_pairs
from ort_cffi.values.tensor import Tensor, to_value
from ort_cffi.values.value import to_python

if TYPE_CHECKING:
    from ort_cffi.tables.preparer import Preparer

_MOST_IDLE_PLANS = 32


class Runner:
    def __init__(self, model: LoadedModel) -> None:
        self.model = model
        self.idle: list[Plan] = []  # The most recently used is last.
        self.jobs = JobQueue()
        # The bindings and streams, which are closed with the session.
        self.dependents: WeakValueDictionary[int, Exclusive] = WeakValueDictionary()
        self._varying: set[tuple[str, ...]] = set()

    @cached_property
    def preparer(self) -> Preparer:
        """It needs no columns for the state that a stream would find and feed."""
        model = self.model
        try:
            state = set(find_pairs(model).values())
        except InputError:
            state = set()
        fed = [name for name in model.input_names if name not in state]
        return preparer_for(model, fed or model.input_names)

    def run(
        self,
        feed: Feed,
        outputs: OutputNames,
        timeout: float | None = None,
        options: RunOptions | None = None,
        convert: Convert = to_python,
    ) -> Outputs:
        if timeout is None and options is None:
            return self._run(feed, outputs, convert, None)
        return RunControl(options, timeout).run(self._run, feed, outputs, convert)

    def run_values(
        self, feed: Feed, outputs: OutputNames, timeout: float | None, options: RunOptions | None
    ) -> Outputs:
        results = self.run(feed, outputs, timeout, options, to_value)
        return type(results)([Tensor(each) if type(each) is ndarray else each for each in results])

    async def run_async(
        self, feed: Feed, outputs: OutputNames, timeout: float | None, options: RunOptions | None
    ) -> Outputs:
        from ort_cffi.running.event_loops import run_in_worker

        control = RunControl(options, timeout)
        # The caller may change its own dict and list while the run waits.
        wanted, feed = name_list(outputs), as_dict(feed, self.model, self.model.input_names)
        return await run_in_worker(self.jobs, control, partial(self._run, feed, wanted, to_python))

    def close_dependents(self) -> None:
        for reference in self.dependents.valuerefs():
            if dependent := reference():
                dependent.close()

    def _run(
        self, feed: Feed, outputs: OutputNames, convert: Convert, call: CancellableRun | None
    ) -> Outputs:
        model = self.model
        wanted = None if outputs is None else name_list(outputs)
        if type(feed) is not dict or model.optional:
            feed = as_dict(feed, model, model.input_names)
        plan = self._take(feed.keys(), wanted, convert)
        plan = plan or Plan(model, feed, wanted, convert, self._varying)
        results = plan.run(feed, call)
        self.idle.append(plan)
        del self.idle[:-_MOST_IDLE_PLANS]
        return results

    def _take(self, inputs: Set[str], wanted: list[str] | None, convert: Convert) -> Plan | None:
        for plan in self.idle[::-1]:
            if plan.convert is convert and plan.wanted == wanted and plan.input_names == inputs:
                try:
                    self.idle.remove(plan)
                except ValueError:  # Another thread was faster.
                    continue
                return plan
        return None
