"""The worker threads, and what passes between them and the callers.

A caller may be interrupted at any moment, and may be a finaliser or a signal handler. So callers
take no lock, and change shared state only in single steps. The lanes belong to the workers.
"""

import math
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import get_ident
from time import perf_counter, sleep

from ort_cffi.errors import RunError, RunTimeout
from ort_cffi.native.cores import usable_cores
from ort_cffi.running.outputs import Outputs
from ort_cffi.serving.execution import Executor, Outcomes, Split
from ort_cffi.serving.layout import Feed, OutputNames
from ort_cffi.serving.queues import Lane, Limits
from ort_cffi.serving.requests import Notifier, Request

# A run that is quicker than this takes less time than handing it to another thread would.
QUICK_SECONDS = 50e-6
# Padding may take this share of the best batch size, which is about what one more run costs.
_PADDING_SHARE = 1 / 12
# A split request's pieces run for about this long before other requests get a turn.
_TURN_SECONDS = 0.005
# No wait is longer, so that a wake-up that an interrupt has swallowed causes no hang.
_RECHECK_SECONDS = 0.2

Job = tuple[list[Request], Callable[[], Outcomes]]


class Overloaded(RunError):
    """A `Batcher` refused a request, because `max_pending` others were already waiting.

    Nothing was run, so the request can be made again later.

    Examples:
        >>> issubclass(ort.Overloaded, ort.RunError)
        True
    """


class Scheduler:
    """Runs at most `slots` batches at once. It belongs to the process that made it."""

    def __init__(self, executor: Executor, max_pending: int) -> None:
        self.executor = executor
        self.slots = max(1, usable_cores() // executor.session.threads)
        self.process = os.getpid()
        self.closed = False
        self.busy: set[int] = set()  # The threads that hold a slot.
        self.pending: set[Request] = set()  # Those that wait, other than a map's.
        self._max_pending = max_pending
        self._counters = executor.counters
        self._sizer = executor.sizer
        self._unfinished: dict[Request, None] = {}
        self._arrivals: dict[Request, None] = {}  # Without the GIL, an OrderedDict needs a lock.
        self._wake_ups: SimpleQueue[None] = SimpleQueue()
        self._notifier = Notifier()
        self._workers: list[threading.Thread] = []
        self._lock = threading.Lock()  # For what follows.
        self._turns: OrderedDict[Hashable, Lane | Split] = OrderedDict()

    def run_here(
        self, feed: Feed, outputs: OutputNames, timeout: float | None, size: int = 0
    ) -> Outputs | None:
        """Run on the caller's thread, or give None if the request had better join the queue."""
        thread, busy, sizer, counters = get_ident(), self.busy, self._sizer, self._counters.own()
        if thread in busy:  # See `is_nested`.
            return self.executor.session.run(feed, outputs, timeout=timeout)
        try:
            busy.add(thread)
            is_crowded = self._unfinished or len(busy) > self.slots
            if self.closed or (is_crowded and sizer.single_seconds > QUICK_SECONDS):
                return None
            counters.requests += 1
            counters.runs += 1
            start = perf_counter()
            results = self.executor.session.run(feed, outputs, timeout=timeout)
            seconds = perf_counter() - start
        except BaseException as error:
            self._count_error(error)
            raise
        finally:
            busy.discard(thread)
            if self._unfinished:
                self._wake()
        counters.run_seconds += seconds
        sizer.note_single(seconds)
        if size:
            sizer.note_run(size, seconds)
        return results

    def is_nested(self) -> bool:
        """Whether the caller is an operator or a signal handler, which must not wait for itself."""
        return get_ident() in self.busy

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

    def wait(self, request: Request, timeout: float | None = None) -> Outputs:
        deadline = math.inf if timeout is None else request.made + timeout
        while not request.wait(min(deadline - perf_counter(), _RECHECK_SECONDS)):
            if timeout is not None and perf_counter() >= deadline:
                raise self.expire(request, timeout)
            if self.process != os.getpid():
                raise RunError("This request belongs to the process that forked this one.")
            self._wake()
        return request.result()

    def expire(self, request: Request, timeout: float) -> RunTimeout:
        """Give up on a request, and give the error to raise."""
        self._counters.own().timed_out += self._withdraw(request)
        return RunTimeout(f"The request was stopped after {timeout:g} s.")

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

    def _withdraw(self, request: Request) -> bool:
        was_accepted = request in self._unfinished
        self._unfinished.pop(request, None)
        self.pending.discard(request)
        self._arrivals.pop(request, None)
        request.done = True  # Last, so that what an interrupt leaves behind just runs as usual.
        self.executor.stop_unwanted_runs()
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
        thread, requests = get_ident(), list[Request]()
        try:
            with self._lock:
                self.busy.add(thread)
                job = self._next_job() if len(self.busy) <= self.slots else None
                if job is None:
                    self.busy.discard(thread)
                    return False
            if self._turns and len(self.busy) < self.slots:
                self._wake()
            requests, run = job
            outcomes = run()
        except BaseException as error:  # Such as a MemoryError while merging.
            outcomes = [(request, error) for request in requests]
        self._finish(outcomes, thread)
        return True

    def _finish(self, outcomes: Outcomes, thread: int) -> None:
        finished = []
        with self._lock:
            for request, outcome in outcomes:
                if not request.done:
                    if isinstance(outcome, BaseException):
                        self._count_error(outcome)
                    request.done = True
                    self._unfinished.pop(request, None)
                    request.outcome = outcome
                    finished.append(request)
            self.busy.discard(thread)
        self._notifier.notify(finished)

    def _next_job(self) -> Job | None:
        """The lanes and the split requests take turns."""
        for request in self._arrivals.copy():
            self._arrivals.pop(request, None)
            lane = self._turns.get(request.lane)
            if not isinstance(lane, Lane):
                lane = self._turns[request.lane] = Lane()
            lane.add(request)
        while self._turns:
            key, source = self._turns.popitem(last=False)
            if isinstance(source, Split):
                job = self._next_pieces(source)
            else:
                job = self._next_batch(source)
                if source:
                    self._turns[key] = source
            if job is not None:
                return job
        return None

    def _next_batch(self, lane: Lane) -> Job | None:
        if (first := lane.take_oldest()) is None:
            return None
        executor, requests = self.executor, [first]
        step = executor.piece_rows(first)
        # For a model with a fixed batch, a feed with too few rows is filled up with other feeds.
        has_room = first.rows and (step is None or step > first.rows.form.rows)
        if lane and first.rows and has_room and executor.checker.allows(first.wanted):
            requests += lane.take_companions(first.rows, self._limits(first, len(lane) + 1))
        now = perf_counter()
        for request in requests:
            self.pending.discard(request)
            self._counters.own().wait_seconds += now - request.made

        if len(requests) > 1:
            return requests, partial(executor.run_batch, requests)
        if first.rows and step:
            # It has started, but counts as waiting, or large feeds could pile up without limit.
            if first.lane is None and step < first.rows.form.rows:
                self.pending.add(first)
            return self._next_pieces(Split(first, first.rows, step))
        return requests, lambda: [(first, executor.run_alone(first))]

    def _limits(self, first: Request, waiting: int) -> Limits:
        executor = self.executor
        if executor.layout.fixed_rows:  # Its runs cost the same however few rows are of use.
            requests = size = math.inf
        else:
            idle_slots = max(0, self.slots - len(self.busy))
            requests, size = math.ceil(waiting / (1 + idle_slots)), self._sizer.limit
        padding = size * _PADDING_SHARE if executor.checker.allows(first.wanted, True) else 0
        return Limits(requests, executor.most_rows, size, padding)

    def _next_pieces(self, split: Split) -> Job | None:
        count = max(1, int(_TURN_SECONDS / self._sizer.single_seconds))
        starts, split.unclaimed = split.unclaimed[:count], split.unclaimed[count:]
        is_over = split.request.done or split.last_word.locked()
        if split.unclaimed and not is_over:
            self._turns[split] = split
        else:
            self.pending.discard(split.request)
        if is_over:
            return None
        return [split.request], partial(self.executor.run_pieces, split, starts)
