"""A session's plans. Each call takes one out, so threads and nested calls never share one."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, Protocol
from weakref import WeakValueDictionary

from numpy import ndarray

from ort_cffi.errors import InputError
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.running import advice, feeds
from ort_cffi.running.control import RunControl, RunOptions
from ort_cffi.running.conversions import Convert
from ort_cffi.running.exclusive import Exclusive
from ort_cffi.running.feeds import Columns, Feed, OutputNames, name_list
from ort_cffi.running.general_run import GeneralRun
from ort_cffi.running.outputs import Outputs
from ort_cffi.running.plan import Plan
from ort_cffi.running.workers import JobQueue
from ort_cffi.values.frames import is_frame
from ort_cffi.values.tensor import Tensor, to_value
from ort_cffi.values.value import to_python

_MOST_IDLE_PLANS = 32


class Preparer(Protocol):
    """What running needs of `tables`."""

    def prepare(
        self, data: object, columns: Columns | None = None, missing: object = None
    ) -> dict[str, Any]: ...


class Runner:
    """Runs one model. Through its arguments `Session` brings in features that the core cannot name.

    A preparer is made for the inputs that need a column, or for None, which leaves that to it.
    """

    def __init__(
        self,
        model: LoadedModel,
        general_run: type[GeneralRun],
        make_preparer: Callable[[LoadedModel, tuple[str, ...] | None], Preparer],
    ) -> None:
        self.model = model
        self.jobs = JobQueue()
        # The bindings and streams, which are closed with the session.
        self.dependents: WeakValueDictionary[int, Exclusive] = WeakValueDictionary()
        self.preparer_for = cache(partial(make_preparer, model))
        self.general_run = general_run
        self._idle: list[Plan] = []  # The most recently used is last.
        self._varying: set[tuple[str, ...]] = set()

    def run(
        self, feed: Feed, outputs: OutputNames, convert: Convert, call: CancellableRun | None
    ) -> Outputs:
        """Every feed comes here to get its plan. Most are like the last, so that one is tried."""
        wanted = None if outputs is None else name_list(outputs)
        if type(feed) is not dict or self.model.optional:
            feed = self.named(feed, self.model.input_names)
        try:
            plan = self._idle.pop()
        except IndexError:
            plan = None
        if (
            plan
            and plan.usual
            and plan.wanted == wanted
            and plan.convert is convert
            and (results := plan.usual.run(feed, call))  # It checks the names as it reads them.
        ):
            self._idle.append(plan)
            return results
        try:
            if not (plan and plan.fits(feed, wanted, convert)):
                plan = self._other_plan(plan, feed, wanted, convert)
            results = plan.run(feed, call)
        except InputError as error:
            if self._needs_preparing(feed):
                error.args = (f"{error}\n{advice.PREPARE_FEED}",)
            raise
        self._idle.append(plan)
        return results

    def run_values(
        self, feed: Feed, outputs: OutputNames, timeout: float | None, options: RunOptions | None
    ) -> Outputs:
        if timeout is None and options is None:
            results = self.run(feed, outputs, to_value, None)
        else:
            results = RunControl(options, timeout).run(self.run, feed, outputs, to_value)
        return type(results)([Tensor(each) if type(each) is ndarray else each for each in results])

    async def run_async(
        self, feed: Feed, outputs: OutputNames, timeout: float | None, options: RunOptions | None
    ) -> Outputs:
        from ort_cffi.running.event_loops import run_in_worker

        control = RunControl(options, timeout)
        # The caller may change its own dict and list while the run waits.
        wanted, feed = name_list(outputs), self.named(feed, self.model.input_names)
        return await run_in_worker(self.jobs, control, partial(self.run, feed, wanted, to_python))

    def named(self, feed: Feed, positions: Sequence[str]) -> dict[str, object]:
        """A feed in any form, as a new dict. A list or a frame has to supply these `positions`."""
        if not isinstance(feed, (dict, list, tuple)) and is_frame(feed):
            feed = self.preparer_for(tuple(positions)).prepare(feed)
        return feeds.as_dict(feed, self.model, positions)

    def plan_steps(
        self, feed: Mapping[str, object], wanted: list[str], state: Mapping[str, str], in_place: int
    ) -> Plan:
        """A plan for a stream to keep."""
        return Plan(self.model, feed, wanted, self.general_run, state=state, in_place=in_place)

    def close_dependents(self) -> None:
        for reference in self.dependents.valuerefs():
            if dependent := reference():
                dependent.close()

    def _other_plan(
        self,
        unfit: Plan | None,
        feed: dict[str, object],
        wanted: list[str] | None,
        convert: Convert,
    ) -> Plan:
        if unfit:
            self._idle.append(unfit)
        del self._idle[:-_MOST_IDLE_PLANS]
        for plan in self._idle[::-1]:
            if plan.fits(feed, wanted, convert):
                try:
                    self._idle.remove(plan)
                except ValueError:  # Another thread was faster.
                    continue
                return plan
        return Plan(self.model, feed, wanted, self.general_run, convert, self._varying)

    def _needs_preparing(self, feed: Mapping[str, object]) -> bool:
        """Whether a feed is wrong as it is, and would be right after `prepare`."""
        try:
            prepared = self.preparer_for(tuple(self.model.input_names)).prepare(feed)
            loses_an_input = (feed.keys() & self.model.input_types.keys()) - prepared.keys()
            is_mended = not loses_an_input and not feeds.problems(self.model, prepared)
            return is_mended and bool(feeds.problems(self.model, feed))
        except Exception:  # The error that is being explained must not be lost.
            return False
