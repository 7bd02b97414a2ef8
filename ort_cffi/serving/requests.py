"""What the scheduler knows of a request of any kind, and of the work that serves it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple, Self

from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.running.control import RunControl
from ort_cffi.running.outputs import Outputs

if TYPE_CHECKING:
    from asyncio import Future

type Outcome = Outputs | BaseException
# A request that gets None has more to do, and goes to the back of its lane.
type Outcomes = list[tuple[Request, Outcome | None]]


class Job(NamedTuple):
    """One turn of a worker. `run` gives the outcomes of the requests that it has finished."""

    requests: Sequence[Request]
    run: Callable[[], Outcomes]
    has_more: bool = False  # If so, the first request is asked for another job, even meanwhile.


class Request(ABC):
    """Work that a caller waits for. It is `done` once it has an outcome, or its caller has gone.

    Requests of one `group` may share a job, and wait in a queue for each `shape`.
    """

    def __init__(self, group: Hashable, shape: Hashable = None) -> None:
        self.group = group
        self.shape = shape
        self.lane: Hashable = None  # Each `map` has a lane of its own, and all else shares one.
        self.made = perf_counter()
        self.done = False
        self.outcome: Outcome | None = None
        # Unlike an Event, this stays sound whenever a KeyboardInterrupt comes.
        self._wake_ups: SimpleQueue[None] = SimpleQueue()
        self.wake: Callable[[], None] = partial(self._wake_ups.put, None)
        self.future: Future[None] | None = None  # What its caller awaits, if that is a task.
        self.runs: dict[RunControl, Sequence[Request]] = {}  # Under way, with whom each is for.

    @abstractmethod
    def next_job(self, waiting: Mapping[Hashable, Collection[Self]], most: int) -> Job:
        """Choose what to run, now that this is the oldest request. No other worker chooses meanwhile.

        Args:
            waiting: The others of its group, by shape and oldest first. Some may be `done`.
            most: How many requests to take at most, so as to leave work for idle workers.
        """

    def is_quick(self) -> bool:
        """Whether running it takes less time than handing it to another thread would."""
        return False

    def may_run_here(self) -> bool:
        """Whether its caller's thread may run it, if a core is free."""
        return True

    @abstractmethod
    def run_here(self, control: RunControl | None) -> Outputs:
        """Do all of it on this thread."""

    def wait(self, seconds: float) -> bool:
        """Wait that long at most, or until woken, and tell whether there is an outcome."""
        if self.outcome is None and seconds > 0:
            with suppress(Empty):
                self._wake_ups.get(timeout=seconds)
        return self.outcome is not None

    def result(self) -> Outputs:
        """Give the results or raise the error, once."""
        outcome, self.outcome = self.outcome, None
        try:
            if isinstance(outcome, BaseException):
                raise outcome
            assert outcome is not None
            return outcome
        finally:
            del outcome  # An error's traceback holds this frame.

    def give_up(self) -> None:
        """Note that its caller has gone, and stop the runs that no one else waits for."""
        self.done = True
        for control, requests in self.runs.copy().items():
            if all(request.done for request in requests):
                control.cancel()


def run_for[T](requests: Sequence[Request], action: Callable[[CancellableRun], T]) -> T:
    """Make a run that is cancelled once the callers of all these requests have gone."""
    control = RunControl(None, None)
    for request in requests:
        request.runs[control] = requests
    try:
        if all(request.done for request in requests):
            control.cancel()
        return control.run(action)
    finally:
        for request in requests:
            del request.runs[control]
