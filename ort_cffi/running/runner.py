"""A bounded pool of plans, so that threads and re-entrant calls never share one."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NoReturn

from ort_cffi.errors import RunError
from ort_cffi.loading.model import Model
from ort_cffi.native.flights import Flight
from ort_cffi.running.call import Reader
from ort_cffi.running.feeds import Feed, OutputNames, as_dict
from ort_cffi.running.outputs import Outputs
from ort_cffi.running.plan import Plan
from ort_cffi.values.value import to_python

_MOST_NAME_SETS = 32
_MOST_IDLE_PLANS = 32


class Runner:
    def __init__(self, model: Model, read: Reader = to_python) -> None:
        self.model = model
        self._read = read
        self._positions = [info.name for info in model.inputs]
        self._ready_feed = None if model.optional else dict
        self._idle: dict[tuple[Any, ...], deque[Plan]] = {}
        self._lost_bets: set[tuple[str, ...]] = set()

    def run(self, feed: Feed, outputs: OutputNames, flight: Flight | None) -> Outputs:
        if type(feed) is not self._ready_feed:
            feed = as_dict(feed, self.model, self._positions)
        if outputs is not None:
            outputs = (outputs,) if isinstance(outputs, str) else tuple(outputs)
        key = (outputs, *feed)
        try:
            idle = self._idle[key]
            plan = idle.pop()
        except (KeyError, IndexError):
            plan, idle = self._new_plan(feed, outputs), self._idle_plans(key)
        results = plan.outputs(plan.run(feed, flight))
        # A plan that failed is dropped, with whatever the failure left in it.
        idle.append(plan)
        return results

    def _new_plan(self, feed: Mapping[str, Any], outputs: tuple[str, ...] | None) -> Plan:
        names = tuple(self.model.output_types) if outputs is None else outputs
        return Plan(self.model, feed, names, self._lost_bets, self._read)

    def _idle_plans(self, key: tuple[Any, ...]) -> deque[Plan]:
        if key not in self._idle and len(self._idle) >= _MOST_NAME_SETS:
            self._idle = {}
        return self._idle.setdefault(key, deque(maxlen=_MOST_IDLE_PLANS))


class Closed:
    """Takes the place of whatever held a closed session's model."""

    def __getattr__(self, name: str) -> NoReturn:
        raise RunError("The session is closed.")


CLOSED: Any = Closed()
