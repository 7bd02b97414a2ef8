"""A request, and how its caller learns that it has finished."""

import threading
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from ort_cffi.running.outputs import Outputs
from ort_cffi.serving.feeds import Rows
from ort_cffi.serving.layout import Feed, Wanted

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

type Outcome = Outputs | BaseException


class Request:
    """One feed on its way. It is `done` once it has an outcome, or its caller has gone."""

    __slots__ = ("done", "feed", "future", "lane", "made", "outcome", "rows", "signal", "wanted")

    def __init__(self, feed: Feed, wanted: Wanted, rows: Rows | None, made: float) -> None:
        self.feed = feed if rows is None else rows.arrays
        self.wanted = wanted
        self.rows = rows
        self.made = made  # By `time.perf_counter`.
        self.lane: Hashable = None  # Each `map` has a lane of its own, and all else shares one.
        self.done = False
        self.outcome: Outcome | None = None
        self.future: Future[None] | None = None
        # A bare lock, unlike an Event, stays sound whenever a KeyboardInterrupt comes.
        self.signal = threading.Lock()
        self.signal.acquire()

    def wait(self, seconds: float) -> bool:
        """Wait that long at most, and tell whether there is an outcome."""
        if self.outcome is None and seconds > 0:
            self.signal.acquire(timeout=seconds)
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


class Notifier:
    """Wakes the callers of finished requests, and each event loop once for all of its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._finished: dict[AbstractEventLoop, list[Future[None]]] = {}

    def notify(self, requests: Iterable[Request]) -> None:
        futures = []
        for request in requests:
            request.signal.release()
            if request.future is not None:
                futures.append(request.future)
        if not futures:
            return
        with self._lock:
            # A loop that closed before it could be woken would stay here for ever.
            finished = {loop: own for loop, own in self._finished.items() if not loop.is_closed()}
            woken = set(finished)
            for future in futures:
                finished.setdefault(future.get_loop(), []).append(future)
            self._finished = finished
            to_wake = finished.keys() - woken
        for loop in to_wake:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._resume, loop)

    def _resume(self, loop: AbstractEventLoop) -> None:
        with self._lock:
            futures = self._finished.pop(loop, [])
        for future in futures:
            resume(future)


def resume(future: Future[None]) -> None:
    if not future.done():
        future.set_result(None)
