"""`Batcher`: one model run for many requests."""

import math
import os
import weakref
from collections.abc import Generator, Iterable, Mapping, Sized
from contextlib import closing
from functools import partial
from numbers import Integral, Real
from time import perf_counter
from typing import Self

from numpy import ndarray

from ort_cffi.errors import InputError, RunError
from ort_cffi.running.outputs import Outputs
from ort_cffi.serving.execution import Executor
from ort_cffi.serving.feeds import FeedReader
from ort_cffi.serving.layout import Feed, Layout, OutputNames, Wanted
from ort_cffi.serving.mapping import OrderedMap
from ort_cffi.serving.requests import Request, resume
from ort_cffi.serving.scheduler import Scheduler
from ort_cffi.serving.stats import BatcherStats
from ort_cffi.session import Session

# From this long a run up, it costs next to nothing to look at a lone feed before running it.
_LONG_SECONDS = 1e-3


class Batcher:
    """Merges concurrent requests, or the feeds of a data set, into batches.

    A feed is what `Session.run` takes, and its result is what that would give. The batcher never
    waits for a batch to fill, and finds a good batch size itself. It compares merged results with
    single runs, at first always and later now and again, and stops merging if they differ.

    Args:
        session: The model. Several batches run at once if its `threads` leave cores for them.
        pad: A value that lets feeds of different lengths merge, or a dict of them by input.
            Padding goes at the end of each dynamic axis, and is trimmed from the outputs.
        axes: The batch axis of inputs and outputs, by name, where the model's dimension names do
            not tell it and it is not 0. None says that there is none.
        max_rows: The most rows in one run. Larger feeds are split.
        max_pending: The most requests that may wait. Further ones raise `Overloaded`.
        tolerance: How far a merged float may be from a single run's, as a share of its size plus
            the output's usual size. The default is 1e-4, 1e-2 for float16 and 5e-2 for bfloat16.

    Raises:
        InputError: If an argument does not fit the model.

    Examples:
        >>> feeds = [{"x0": np.full((1, 16), n, np.float32)} for n in (-1, 2, 3)]
        >>> with ort.Batcher(ort.Session("relu.onnx")) as batcher:
        ...     [float(outputs["y0"][0, 0]) for outputs in batcher.map(feeds)]
        [0.0, 2.0, 3.0]
    """

    def __init__(
        self,
        session: Session,
        *,
        pad: object = None,
        axes: Mapping[str, int | None] | None = None,
        max_rows: int | None = None,
        max_pending: int = 1024,
        tolerance: float | None = None,
    ) -> None:
        if not isinstance(session, Session):
            raise InputError(f"A Batcher needs a Session, but got {session!r:.40}.")
        if session.closed:
            raise RunError("The session is closed.")
        if max_rows is not None:
            max_rows = _count("max_rows", max_rows)
        if tolerance is not None:
            tolerance = _amount("tolerance", tolerance)
        self._layout = layout = Layout(session, pad, {} if axes is None else axes)
        if max_rows and layout.fixed_rows and max_rows < layout.fixed_rows:
            raise InputError(
                f"max_rows is {max_rows}, but the model's batch is fixed at {layout.fixed_rows}."
            )
        self._reader = FeedReader(layout, session.prepare)
        self._executor = Executor(session, layout, max_rows, tolerance)
        self._sizer = self._executor.sizer
        self._limits_rows = bool(layout.fixed_rows or max_rows)
        self._max_pending = _count("max_pending", max_pending)
        self._scheduler = self._new_scheduler()

    def run(
        self, feed: Feed, outputs: OutputNames = None, *, timeout: float | None = None
    ) -> Outputs:
        """Run one feed, together with those that other threads and tasks have waiting.

        Args:
            feed: The inputs, as for `Session.run`. Leave them alone until this returns.
            outputs: The names of the outputs wanted. By default, all.
            timeout: The most seconds to take, in the queue and in the model.

        Returns:
            The outputs, in arrays of the caller's own.

        Raises:
            InputError: If the feed is wrong. Other requests are not affected.
            Overloaded: If `max_pending` requests are already waiting.
            RunTimeout: If the time runs out.
            RunError: If the model fails on this feed, or the batcher or its session is closed.
        """
        if timeout is not None:
            timeout = _amount("timeout", timeout)
        return self._run(feed, outputs, timeout)

    async def run_async(
        self, feed: Feed, outputs: OutputNames = None, *, timeout: float | None = None
    ) -> Outputs:
        """Like `run`, from any event loop. The model never runs on the loop's own thread.

        Cancelling the task takes the request out of the queue. If it is running, its batch goes on
        for as long as another request needs it.

        Args:
            feed: The inputs, as for `Session.run`. Leave them alone until this returns.
            outputs: The names of the outputs wanted. By default, all.
            timeout: The most seconds to take, in the queue and in the model.

        Returns:
            The outputs, in arrays of the caller's own.

        Raises:
            OrtError: As for `run`.
        """
        import asyncio

        if timeout is not None:
            timeout = _amount("timeout", timeout)
        loop, scheduler = asyncio.get_running_loop(), self._own_scheduler()
        request = self._request(feed, outputs)
        request.future = future = loop.create_future()
        timer = None
        try:
            scheduler.submit(request)
            if timeout is not None and timeout < math.inf:
                timer = loop.call_later(request.made + timeout - perf_counter(), resume, future)
            await future
            if timeout is not None and request.outcome is None:
                raise scheduler.expire(request, timeout)
            return request.result()
        finally:
            scheduler.abandon(request)
            if timer is not None:
                timer.cancel()

    def map(
        self, feeds: Iterable[Feed], outputs: OutputNames = None, *, progress: bool = False
    ) -> Generator[Outputs]:
        """Run each feed of a data set, which may be endless.

        The feeds are read on the caller's thread, at most 1,024 ahead, and fewer if they or their
        results are large. They never count towards `max_pending`, and take turns with other
        requests. Closing or dropping the iterator drops the feeds that it has read ahead.

        Args:
            feeds: Any iterable of feeds. It must not wait for its own results.
            outputs: The names of the outputs wanted. By default, all.
            progress: Whether to show a progress bar.

        Returns:
            An iterator of each feed's outputs, in the order of the feeds. An error, of a feed or
            of the source, is raised in its place and ends the iterator.

        Raises:
            InputError: If `feeds` is one feed, or is not iterable.
        """
        is_one_feed = isinstance(feeds, Mapping | str) or hasattr(feeds, "columns")
        if is_one_feed or not (isinstance(feeds, Iterable) or hasattr(feeds, "__getitem__")):
            raise InputError(
                f"map takes an iterable of feeds, but got a {type(feeds).__name__}. "
                "For one feed, however large, use run."
            )
        wanted = _wanted(outputs)
        names = None if wanted is None else list(wanted)
        run = partial(self._run, outputs=names, timeout=None, lane="map")
        results = OrderedMap(
            self._own_scheduler(), self._reader, run, iter(feeds), wanted
        ).results()
        if not progress:
            return results
        return _with_progress(results, len(feeds) if isinstance(feeds, Sized) else None)

    @property
    def session(self) -> Session:
        """The session that runs the batches."""
        return self._executor.session

    @property
    def stats(self) -> BatcherStats:
        """The counters, as they are now."""
        scheduler = self._own_scheduler()
        return BatcherStats(
            pending=len(scheduler.pending),
            running=len(scheduler.busy),
            stopped=tuple(self._executor.checker.stopped.copy().values()),
            **self._executor.counters.totals(),
        )

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._scheduler.closed

    def close(self) -> None:
        """Refuse new requests, and wait for those accepted to finish. The session stays open."""
        scheduler = self._own_scheduler()
        scheduler.stop()
        scheduler.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("A Batcher cannot be pickled or copied. Make a new one from its session.")

    def __repr__(self) -> str:
        return f"<Batcher of {self.session!r}{' (closed)' if self.closed else ''}>"

    def _run(
        self, feed: Feed, outputs: OutputNames, timeout: float | None, lane: str | None = None
    ) -> Outputs:
        is_plain = self._sizer.single_seconds < _LONG_SECONDS and (
            not self._limits_rows or self._has_right_rows(feed)
        )
        if is_plain and (results := self._scheduler.run_here(feed, outputs, timeout)) is not None:
            return results
        request = self._request(feed, outputs)
        request.lane = lane
        scheduler = self._own_scheduler()
        if not is_plain and (self._executor.piece_rows(request) is None or scheduler.is_nested()):
            names = None if request.wanted is None else list(request.wanted)
            size = request.rows.size if request.rows else 0
            if (results := scheduler.run_here(request.feed, names, timeout, size)) is not None:
                return results
        try:
            scheduler.submit(request)
            return scheduler.wait(request, timeout)
        finally:
            scheduler.abandon(request)

    def _has_right_rows(self, feed: Feed) -> bool:
        """Whether a glance shows that a feed needs no splitting and no filling up."""
        if self._layout.first_batched is None:
            return True
        name, axis = self._layout.first_batched
        array = feed.get(name) if type(feed) is dict else None
        if type(array) is not ndarray or array.ndim <= axis:
            return False
        return bool((self._layout.fixed_rows or 0) <= array.shape[axis] <= self._executor.most_rows)

    def _request(self, feed: Feed, outputs: OutputNames) -> Request:
        start, wanted = perf_counter(), _wanted(outputs)
        return Request(feed, wanted, self._reader.rows(feed, wanted), start)

    def _own_scheduler(self) -> Scheduler:
        """A forked child has none of its parent's workers, and must not run its requests."""
        if self._scheduler.process != os.getpid():
            was_closed, self._scheduler = self.closed, self._new_scheduler()
            self._scheduler.closed = was_closed
        return self._scheduler

    def _new_scheduler(self) -> Scheduler:
        scheduler = Scheduler(self._executor, self._max_pending)
        # The workers hold only the scheduler, so a batcher that is dropped can end them.
        weakref.finalize(self, scheduler.stop).atexit = False
        return scheduler


def _wanted(outputs: OutputNames) -> Wanted:
    if outputs is None:
        return None
    return (outputs,) if isinstance(outputs, str) else tuple(outputs)


def _count(name: str, value: object) -> int:
    if not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} is a whole number from 1 up, but got {value!r:.40}.")
    return int(value)


def _amount(name: str, value: object) -> float:
    if not isinstance(value, float | int | Real) or value < 0 or value != value:
        raise InputError(f"A {name} is a number from 0 up, but got {value!r:.40}.")
    try:
        return float(value)
    except OverflowError:
        return math.inf


def _with_progress(results: Generator[Outputs], total: int | None) -> Generator[Outputs]:
    from tqdm.auto import tqdm

    with closing(results), tqdm(total=total, unit="feed") as bar:
        for outputs in results:
            bar.update()
            yield outputs
