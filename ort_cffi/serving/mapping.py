"""`Batcher.map`: results in the order of their feeds, which are read a bounded way ahead."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from time import perf_counter

from ort_cffi.running.outputs import Outputs
from ort_cffi.serving.feeds import FeedReader, count_bytes, snapshot
from ort_cffi.serving.layout import Feed, Wanted
from ort_cffi.serving.requests import Request
from ort_cffi.serving.scheduler import QUICK_SECONDS, Scheduler

_MOST_FEEDS = 1024
_MOST_BYTES = 64 * 2**20  # Of feeds, and of the results that they are likely to give.
# These run one by one, to show how long the model takes and how large its results are.
_FIRST_FEEDS = 3
# Feeds that cannot merge are worth spreading over the workers only if they take longer than this.
_SPREAD_SECONDS = 500e-6
# A source that takes longer than this for a feed does not get to hold up finished results.
_SLOW_READ_SECONDS = 1e-3
_END = object()


class OrderedMap:
    """Reads its source on the consumer's thread, as a database cursor may require."""

    def __init__(
        self,
        scheduler: Scheduler,
        reader: FeedReader,
        run: Callable[[Feed], Outputs],
        source: Iterator[Feed],
        wanted: Wanted,
    ) -> None:
        self._scheduler = scheduler
        self._sizer = scheduler.executor.sizer
        self._reader = reader
        self._run = run
        self._source = source
        self._wanted = wanted
        self._lane = object()
        self._window: deque[tuple[Request, int]] = deque()  # With each feed's size in bytes.
        self._feed_bytes = 0
        self._result_bytes = 0
        self._read_seconds = 0.0
        self._has_ended = False
        self._error: Exception | None = None

    def results(self) -> Generator[Outputs]:
        window, sizer, run, count = self._window, self._sizer, self._run, 0
        try:
            while window or not self._has_ended:
                if not window and (count < _FIRST_FEEDS or not self._gains_from_workers()):
                    for feed in self._source:
                        outputs = run(feed)
                        count += 1
                        if count <= _FIRST_FEEDS:
                            self._note_result(outputs)
                        yield outputs
                        if sizer.single_seconds > QUICK_SECONDS:
                            break
                    else:
                        return
                elif not window or self._should_read():
                    self._read()
                else:
                    outputs = self._scheduler.wait(window[0][0])
                    self._feed_bytes -= window.popleft()[1]
                    self._note_result(outputs)
                    yield outputs
            if self._error is not None:
                raise self._error
        finally:
            self._error = None
            while window:
                self._scheduler.abandon(window.pop()[0])

    def _gains_from_workers(self) -> bool:
        executor, seconds = self._scheduler.executor, self._sizer.single_seconds
        if seconds <= QUICK_SECONDS:
            return False
        if self._scheduler.slots > 1 and seconds > _SPREAD_SECONDS:
            return True
        can_merge = executor.most_rows > 1 and executor.layout.can_divide(self._wanted)
        return can_merge and executor.checker.allows(self._wanted)

    def _should_read(self) -> bool:
        count = len(self._window)
        held = self._feed_bytes + count * self._result_bytes
        is_full = count >= _MOST_FEEDS or (held >= _MOST_BYTES and count > self._scheduler.slots)
        if is_full or self._has_ended or not self._gains_from_workers():
            return False
        if self._read_seconds < _SLOW_READ_SECONDS:
            return True
        # If the model is much quicker than the source, the result is worth waiting for.
        is_worth_waiting = self._read_seconds > 4 * self._sizer.single_seconds
        return not self._window[0][0].wait(self._read_seconds if is_worth_waiting else 0)

    def _read(self) -> None:
        """An error ends the reading, and is raised after the results that come before it."""
        try:
            start = perf_counter()
            feed = next(self._source, _END)
            self._read_seconds = perf_counter() - start
            if feed is _END:
                self._has_ended = True
                return
            if rows := self._reader.rows(feed, self._wanted):
                rows.arrays.update({name: array.copy() for name, array in rows.arrays.items()})
            request = Request(None if rows else snapshot(feed), self._wanted, rows, perf_counter())
            request.lane = self._lane
            size = count_bytes(request.feed)
            self._window.append((request, size))
            self._feed_bytes += size
            try:
                self._scheduler.submit(request)
            except Exception:
                self._window.pop()
                raise
        except Exception as error:
            self._error, self._has_ended = error, True

    def _note_result(self, outputs: Outputs) -> None:
        self._result_bytes = (3 * self._result_bytes + count_bytes(outputs)) // 4
