"""`Batcher.map`: results in the order of their feeds, which are read a bounded way ahead."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from numbers import Number
from time import perf_counter
from typing import Any

import numpy as np

from ort_cffi.errors import OrtError, RunError
from ort_cffi.running.feeds import Feed
from ort_cffi.running.outputs import Outputs
from ort_cffi.serving.execution import Alone, Executor
from ort_cffi.serving.feeds import Purpose
from ort_cffi.serving.layout import Wanted
from ort_cffi.serving.requests import Request
from ort_cffi.serving.scheduler import Scheduler
from ort_cffi.serving.sizing import QUICK_SECONDS
from ort_cffi.values.frames import is_frame

_MOST_FEEDS = 1024
_MOST_BYTES = 64 * 2**20  # Of feeds, and of the results that they are likely to give.
# These run one by one, to show how long the model takes and how large its results are.
_FIRST_FEEDS = 3
# A short run takes several times as long when it is cold. So feeds go on running one by one until
# this many in a row have failed to be quick.
_SHORT_SECONDS, _SHORT_TRIALS = 4 * QUICK_SECONDS, 32
# Feeds that cannot merge are worth spreading over the workers only if they take longer than this.
_SPREAD_SECONDS = 500e-6
# A source that takes longer than this for a feed does not get to hold up finished results.
_SLOW_READ_SECONDS = 1e-3


class OrderedMap:
    """Reads its source on the consumer's thread, as a database cursor may require."""

    def __init__(
        self,
        scheduler: Scheduler,
        executor: Executor,
        run: Callable[[Feed], Outputs],
        source: Iterator[Feed],
        wanted: Wanted,
        return_exceptions: bool,
    ) -> None:
        self._scheduler = scheduler
        self._executor = executor
        self._run = run
        self._source = source
        self._wanted = wanted
        self._returns_exceptions = return_exceptions
        self._takes_bare_arrays = len(executor.layout.positions) == 1
        self._lane = object()
        self._window: deque[tuple[Request, int]] = deque()  # With each feed's size in bytes.
        self._given = 0  # How many results have come out.
        self._last_quick = 0  # How many had when a run was last quick.
        self._feed_bytes = 0
        self._result_bytes = 0
        self._read_seconds = 0.0
        self._has_ended = False
        self._error: Exception | None = None

    def results(self) -> Generator[Outputs | Exception]:
        window = self._window
        try:
            while window or not self._has_ended:
                if not window and (self._given < _FIRST_FEEDS or not self._gains_from_workers()):
                    for feed in self._next_feed():
                        yield self._result_of(self._run, feed)
                elif not window or self._should_read():
                    for feed in self._next_feed():
                        self._submit(feed)
                else:
                    self._scheduler.wait(window[0][0])
                    request, size = window.popleft()
                    self._feed_bytes -= size
                    yield self._result_of(Request.result, request, is_ahead=True)
            if self._error is not None:
                raise self._error
        finally:
            self._error = None
            while window:
                self._scheduler.abandon(window.pop()[0])

    def _next_feed(self) -> list[Feed]:
        """One feed or none. An error ends the reading, and is raised after the earlier results."""
        try:
            start = perf_counter()
            feed = next(self._source)
            self._read_seconds = perf_counter() - start
        except StopIteration:
            self._has_ended = True
            return []
        except Exception as error:
            item = self._given + len(self._window)
            error.add_note(f"The source of the map raised this for item {item}, counting from 0.")
            self._error, self._has_ended = error, True
            return []
        is_bare = self._takes_bare_arrays and hasattr(feed, "__dlpack__") and not is_frame(feed)
        return [[feed] if is_bare else feed]

    def _result_of[T](
        self, get: Callable[[T], Outputs], work: T, is_ahead: bool = False
    ) -> Outputs | Exception:
        item, self._given = self._given, self._given + 1
        try:
            outputs = get(work)
        except Exception as error:
            where = f"This was item {item} of the map, counting from 0."
            if isinstance(error, OrtError):
                error.args = (f"{error}\n{where}",)
            else:
                error.add_note(where)
            is_closed = self._scheduler.closed or self._executor.session.closed
            if not self._returns_exceptions or (is_closed and isinstance(error, RunError)):
                raise
            return error
        if is_ahead or item < _FIRST_FEEDS:
            size = _count_bytes(outputs)
            self._result_bytes = max(size, (3 * self._result_bytes + size) // 4)
        return outputs

    def _gains_from_workers(self) -> bool:
        executor, seconds = self._executor, self._executor.sizer.single_seconds
        if seconds <= QUICK_SECONDS:
            self._last_quick = self._given
        if seconds <= _SHORT_SECONDS and self._given < self._last_quick + _SHORT_TRIALS:
            return False
        if self._scheduler.slots > 1 and seconds > _SPREAD_SECONDS:
            return True
        can_merge = executor.most_rows > 1 and executor.layout.can_divide(self._wanted)
        return can_merge and not executor.verdicts.has_stopped(Purpose(self._wanted))

    def _should_read(self) -> bool:
        count = len(self._window)
        held = self._feed_bytes + count * self._result_bytes
        is_full = count >= _MOST_FEEDS or (held >= _MOST_BYTES and count > self._scheduler.slots)
        if is_full or self._has_ended or not self._gains_from_workers():
            return False
        if self._read_seconds < _SLOW_READ_SECONDS:
            return True
        # If the model is much quicker than the source, the result is worth waiting for.
        is_worth_waiting = self._read_seconds > 4 * self._executor.sizer.single_seconds
        return not self._window[0][0].wait(self._read_seconds if is_worth_waiting else 0)

    def _submit(self, feed: Feed) -> None:
        """Queue a copy, since the source may refill its buffers. What has no copy runs at once."""
        executor = self._executor
        try:
            copy = _copy(executor.reader.arrays(feed) or feed)
        except TypeError:
            request = Alone(executor, {}, self._wanted)
            try:
                request.outcome = self._run(feed)
            except Exception as error:
                request.outcome = error
            self._window.append((request, 0))
            return
        request, size = executor.request(copy, self._wanted), _count_bytes(copy)
        request.lane = self._lane
        self._window.append((request, size))
        self._feed_bytes += size
        try:
            self._scheduler.submit(request)
        except Exception as error:
            self._window.pop()
            self._error, self._has_ended = error, True


def _copy(value: object) -> Any:
    """Raise `TypeError` for anything but arrays, single values and plain containers of them."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        return [_copy(item) for item in value]
    if value is None or isinstance(value, str | bytes | Number):
        return value
    raise TypeError


def _count_bytes(value: object) -> int:
    """Roughly the memory that a feed or a result takes."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(map(_count_bytes, value))
    if isinstance(value, np.ndarray):
        return sum(map(sys.getsizeof, value.flat)) if value.dtype.hasobject else value.nbytes
    return sys.getsizeof(value)
