"""A session's plans. Each call takes one out, so threads and nested calls never share one."""

from collections.abc import Set
from typing import Any

from numpy import ndarray

from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.running.control import RunControl, RunOptions, supervision_for
from ort_cffi.running.feeds import Feed, OutputNames, as_dict, by_position, name_list
from ort_cffi.running.input_rules import Reader
from ort_cffi.running.outputs import Outputs
from ort_cffi.running.plan import Plan
from ort_cffi.values.tensor import Tensor, to_value
from ort_cffi.values.value import to_python

_MOST_IDLE_PLANS = 32


class Runner:
    def __init__(self, model: LoadedModel) -> None:
        self.model = model
        self.idle: list[Plan] = []  # The most recently used is last.

    def run(
        self,
        feed: Feed,
        outputs: OutputNames,
        timeout: float | None = None,
        options: RunOptions | None = None,
    ) -> Outputs:
        return self._run(feed, outputs, to_python, supervision_for(options, timeout))

    def call(self, inputs: tuple[Any, ...], named_inputs: dict[str, Any]) -> Outputs:
        return self.run(by_position(inputs, named_inputs, self.model.input_names), None)

    def run_values(
        self, feed: Feed, outputs: OutputNames, timeout: float | None, options: RunOptions | None
    ) -> Outputs:
        results = self._run(feed, outputs, to_value, supervision_for(options, timeout))
        return type(results)([Tensor(each) if type(each) is ndarray else each for each in results])

    async def run_async(
        self, feed: Feed, outputs: OutputNames, timeout: float | None, options: RunOptions | None
    ) -> Outputs:
        from ort_cffi.running.workers import in_background

        supervision = RunControl(options, timeout)
        feed = as_dict(feed, self.model, self.model.input_names)
        try:
            return await in_background(self._run, feed, name_list(outputs), to_python, supervision)
        except BaseException:
            supervision.cancel()
            raise

    def _run(
        self, feed: Feed, outputs: OutputNames, read: Reader, supervision: RunControl | None
    ) -> Outputs:
        model = self.model
        wanted = None if outputs is None else name_list(outputs)
        if type(feed) is not dict or model.optional:
            feed = as_dict(feed, model, model.input_names)
        plan = self._take(feed.keys(), wanted, read) or Plan(model, feed, wanted, read)
        results = plan.supervise(feed, supervision) if supervision else plan.run(feed)
        # A plan that failed or was stopped is dropped, with whatever that left in it.
        if not (supervision and supervision.reason):
            self.idle.append(plan)
            del self.idle[:-_MOST_IDLE_PLANS]
        return results

    def _take(self, inputs: Set[str], wanted: list[str] | None, read: Reader) -> Plan | None:
        for plan in self.idle[::-1]:
            if plan.read is read and plan.wanted == wanted and plan.input_names == inputs:
                try:
                    self.idle.remove(plan)
                except ValueError:  # Another thread was faster.
                    continue
                return plan
        return None
