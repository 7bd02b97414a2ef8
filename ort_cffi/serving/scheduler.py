"""The worker threads, and what passes between them and the callers.

It decides whose turn it is. Each request decides how it is run, and with which others.

A caller may be interrupted at any moment, and may be a finaliser or a signal handler. So callers
take no lock, and change shared state only in single steps. The lanes belong to the workers.
"""

import math
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Generator, Hashable
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import get_ident
from time import perf_counter, sleep

from ort_cffi.errors import RunError, RunTimeout
from ort_cffi.running.control import RunControl
from ort_cffi.running.outputs import Outputs
from ort_cffi.serving.requests import Job, Outcomes, Request
from ort_cffi.serving.stats import Counters

# No wait is longer, so that a wake-up that an interrupt has swallowed causes no hang.
_RECHECK_SECONDS = 0.2
# A round of fewer requests would leave too few of each shape to batch.
_SMALL_ROUND = 16


class Overloaded(RunError):
    """A `Batcher` refused a request, because `max_pending` others were already waiting.

    Nothing was run, so the request can be made again later.

    Examples:
        >>> issubclass(ort.Overloaded, ort.RunError)
        True
    """


class _Lane:
    """Requests in their order of arrival, and again by group and by shape."""

    def __init__(self) -> None:
        self.order: OrderedDict[Request, None] = OrderedDict()
        self.groups: dict[Hashable, dict[Hashable, OrderedDict[Request, None]]] = {}

    def add(self, request: Request) -> None:
        self.order[request] = None
        by_shape = self.groups.setdefault(request.group, {})
        by_shape.setdefault(request.shape, OrderedDict())[request] = None

    def remove(self, request: Request) -> None:
        by_shape = self.groups[request.group]
        del self.order[request], by_shape[request.shape][request]
        if not by_shape[request.shape]:
            del by_shape[request.shape]
        if not by_shape:
            del self.groups[request.group]

    def take_oldest(self) -> Request | None:
        """Requests whose callers have gone are dropped on the way."""
        while self.order:
            self.remove(request := next(iter(self.order)))
            if not request.done:
                return request
        return None


class Scheduler:
    """Runs at most `slots` jobs at once. It belongs to the process that made it."""

    def __init__(self, slots: int, max_pending: int, counters: Counters) -> None:
        self.slots = slots
        self.process = os.getpid()
        self.closed = False
        self.busy: set[int] = set()  # The threads that hold a slot.
        self.pending: set[Request] = set()  # Those that wait, other than a map's.
        self._max_pending = max_pending
        self._counters = counters
        self._unfinished: dict[Request, None] = {}
        self._arrivals: dict[Request, None] = {}  # Without the GIL, an OrderedDict needs a lock.
        self._wake_ups: SimpleQueue[None] = SimpleQueue()
        self._workers: list[threading.Thread] = []
        self._lock = threading.Lock()  # For what follows.
        # The lanes take turns, with each other and with the requests that need several jobs.
        self._turns: OrderedDict[Hashable, _Lane | Request] = OrderedDict()

    def run_here(self, run: Callable[[], Outputs], is_quick: bool) -> Outputs | None:
        """Run on the caller's thread, or give None if the request had better join the queue."""
        thread, busy = get_ident(), self.busy
        if thread in busy:  # See `is_nested`.
            return run()
        try:
            busy.add(thread)
            if self.closed or (not is_quick and (self._unfinished or len(busy) > self.slots)):
                return None
            self._counters.own().requests += 1
            return run()
        except BaseException as error:
            self._count_error(error)
            raise
        finally:
            busy.discard(thread)
            if self._unfinished:
                self._wake()

    def is_nested(self) -> bool:
        """Whether the caller is an operator or a signal handler, which must not wait for itself."""
        return get_ident() in self.busy

    def run(self, request: Request, control: RunControl | None) -> Outputs:
        """Run on the caller's thread if the request allows it and there is room, or else queue it."""
        if request.may_run_here() or self.is_nested():
            results = self.run_here(partial(request.run_here, control), request.is_quick())
            if results is not None:
                return results
        return self.queue(request, control)

    def queue(self, request: Request, control: RunControl | None) -> Outputs:
        """Leave a request to the workers, and wait for its outcome."""
        try:
            with self._deadline(request, control):
                self.submit(request)
                self.wait(request, control)
            return request.result()
        finally:
            self.abandon(request)

    async def run_async(self, request: Request, control: RunControl | None) -> Outputs:
        import asyncio

        from ort_cffi.running.event_loops import settle

        request.future = future = asyncio.get_running_loop().create_future()
        request.wake = partial(settle, future, None, None)
        try:
            with self._deadline(request, control):
                self.submit(request)
                await future
                if control and request.outcome is None:
                    control.raise_if_stopped()
            return request.result()
        finally:
            self.abandon(request)

    def submit(self, request: Request) -> None:
        """The caller must `abandon` the request in the end, even if this raises."""
        if request.lane is None:
            self.pending.add(request)
            if len(self.pending) > self._max_pending and not self.closed:
                self.pending.discard(request)
                self._counters.own().rejected += 1
                raise Overloaded(f"{self._max_pending} requests are already waiting (max_pending).")
        while len(self._workers) < self.slots and not self.closed:
            worker = threading.Thread(target=self._work, name="ort_cffi batcher", daemon=True)
            worker.start()
            self._workers.append(worker)
        # Workers stay while anything is unfinished, so this comes before the look at `closed`.
        self._unfinished[request] = self._arrivals[request] = None
        if self.closed:
            self._withdraw(request)
            raise RunError("The batcher is closed.")
        self._counters.own().requests += 1
        self._wake()

    def wait(self, request: Request, control: RunControl | None = None) -> None:
        """Return once the request has an outcome."""
        while not request.wait(_RECHECK_SECONDS):
            if control:
                control.raise_if_stopped()
            if self.process != os.getpid():
                raise RunError("This request belongs to the process that forked this one.")
            self._wake()

    def abandon(self, request: Request) -> None:
        """The caller has no more use for a request, which may have finished."""
        if not request.done:
            self._counters.own().cancelled += self._withdraw(request)

    def stop(self) -> None:
        """Accept nothing more, and let the workers end once they have finished."""
        self.closed = True
        self._wake_ups.put(None)

    def join(self) -> None:
        if self.is_nested():
            return
        for worker in self._workers:
            while worker.is_alive():
                worker.join(_RECHECK_SECONDS)
        while self.busy:
            sleep(0.001)

    @contextmanager
    def _deadline(self, request: Request, control: RunControl | None) -> Generator[None]:
        """Have the request's caller woken when its time is up."""
        if control is None:
            yield
            return
        control.on_stop = request.wake
        try:
            control.watch()
            yield
        except RunTimeout:
            self._counters.own().timed_out += self._withdraw(request)
            raise
        finally:
            control.unwatch()

    def _withdraw(self, request: Request) -> bool:
        was_accepted = request in self._unfinished
        self._unfinished.pop(request, None)
        self.pending.discard(request)
        self._arrivals.pop(request, None)
        request.give_up()  # Last, so that what an interrupt leaves behind just runs as usual.
        return was_accepted

    def _count_error(self, error: BaseException) -> None:
        if isinstance(error, RunTimeout):
            self._counters.own().timed_out += 1
        elif isinstance(error, KeyboardInterrupt):
            self._counters.own().cancelled += 1
        else:
            self._counters.own().failed += 1

    def _wake(self) -> None:
        if self._wake_ups.empty():
            self._wake_ups.put(None)

    def _work(self) -> None:
        while not self.closed or self._unfinished:
            if not self._do_next_job():
                with suppress(Empty):
                    self._wake_ups.get(timeout=_RECHECK_SECONDS if self._unfinished else None)
        self._wake_ups.put(None)  # So that the next worker ends too.

    def _do_next_job(self) -> bool:
        thread = get_ident()
        with self._lock:
            self.busy.add(thread)
            job = self._next_job() if len(self.busy) <= self.slots else None
            if job is None:
                self.busy.discard(thread)
                return False
        if (self._turns or self._arrivals) and len(self.busy) < self.slots:
            self._wake()
        try:
            outcomes = job.run()
        except BaseException as error:  # Such as a MemoryError while merging.
            outcomes = [(request, error) for request in job.requests]
        self._finish(outcomes, thread)
        return True

    def _finish(self, outcomes: Outcomes, thread: int) -> None:
        finished = []
        with self._lock:
            for request, outcome in outcomes:
                if outcome is None:
                    self._requeue(request)
                elif not request.done:
                    if isinstance(outcome, BaseException):
                        self._count_error(outcome)
                    request.done = True
                    self._unfinished.pop(request, None)
                    self.pending.discard(request)
                    request.outcome = outcome
                    finished.append(request)
            self.busy.discard(thread)
        if futures := [request.future for request in finished if request.future]:
            from ort_cffi.running.event_loops import wake_together

            wake_together(futures)
        for request in finished:
            if not request.future:
                request.wake()

    def _requeue(self, request: Request) -> None:
        request.made = perf_counter()
        self.pending.add(request)
        self._arrivals[request] = None
        # Its caller may go at any moment, so this look comes last.
        if request not in self._unfinished:
            self.pending.discard(request)

    def _next_job(self) -> Job | None:
        while self._arrivals or self._turns:
            self._admit_arrivals()
            if not self._turns:  # The arrivals' callers have just gone.
                break
            key, source = self._turns.popitem(last=False)
            if isinstance(source, Request):
                if not source.done:
                    return self._job_of(source, _Lane())
            elif (first := source.take_oldest()) is not None:
                job, now = self._job_of(first, source), perf_counter()
                self._counters.own().wait_seconds += sum(now - each.made for each in job.requests)
                if source.order:
                    self._turns[key] = source
                return job
        return None

    def _admit_arrivals(self) -> None:
        """The shared lane is served in rounds, or a request would often be passed by later ones."""
        arrivals = self._arrivals.copy()
        admitted = [request for request in arrivals if request.lane is not None]
        if None not in self._turns:
            admitted += _next_round([request for request in arrivals if request.lane is None])
        for request in admitted:
            self._arrivals.pop(request, None)
            lane = self._turns.get(request.lane)
            if not isinstance(lane, _Lane):
                lane = self._turns[request.lane] = _Lane()
            lane.add(request)

    def _job_of(self, first: Request, lane: _Lane) -> Job:
        """Each job starts from the oldest request of its lane, so that none starves."""
        idle_slots = max(0, self.slots - len(self.busy))
        most = math.ceil((1 + len(lane.order)) / (1 + idle_slots))
        try:
            job = first.next_job(lane.groups.get(first.group, {}), most)
        except Exception as error:
            outcomes: Outcomes = [(first, error)]
            job = Job([first], lambda: outcomes)
        for request in job.requests:
            if request is not first:
                lane.remove(request)
            # One that has more to do counts as waiting, or large feeds could pile up without limit.
            if not job.has_more:
                self.pending.discard(request)
        if job.has_more:
            self._turns[first] = first
        return job


def _next_round(waiting: list[Request]) -> list[Request]:
    """Requests of like shape pass others within a round, so a mixed crowd sends its older half."""
    if len({request.shape for request in waiting} - {None}) > 1:
        return waiting[: max(_SMALL_ROUND, len(waiting) // 2)]
    return waiting
