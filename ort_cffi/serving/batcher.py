"""`Batcher`: one model run for many requests."""

import os
import weakref
from collections.abc import Generator, Hashable, Iterable, Mapping, Sized
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Literal, Self, overload

from numpy import ndarray

from ort_cffi.errors import InputError, RunError
from ort_cffi.native.cores import usable_cores
from ort_cffi.running.control import RunControl
from ort_cffi.running.feeds import Feed, OutputNames
from ort_cffi.running.outputs import Outputs
from ort_cffi.serving.execution import Executor
from ort_cffi.serving.layout import Layout, Wanted
from ort_cffi.serving.mapping import OrderedMap
from ort_cffi.serving.scheduler import Scheduler
from ort_cffi.serving.sizing import QUICK_SECONDS
from ort_cffi.serving.stats import BatcherStats
from ort_cffi.session import Session, runner_of
from ort_cffi.types.arguments import as_amount, as_flag, as_integer

if TYPE_CHECKING:
    from ort_cffi.streams.stream import Stream

# From this long a run up, it costs next to nothing to look at a lone feed before running it.
_LONG_SECONDS = 1e-3
# Steps that take less than this together are not divided among workers, since their streams would
# come back in ever smaller groups, and handing each group over would cost more than its run.
_LEAST_SECONDS = 0.002


class Batcher:
    """Merges concurrent requests, or the feeds of a data set, into batches.

    A feed is what `Session.run` takes, and its result is what that would give. The batcher never
    waits for a batch to fill, and finds a good batch size itself. It merges and splits feeds only
    if the model's graph shows that no row can affect another. Otherwise each feed runs by itself,
    and `stats.stopped` names the node.

    Args:
        session: The model. Several batches run at once if its `threads` leave cores for them.
        pad: A value that lets feeds of different lengths merge, or a dict of them by input.
            Padding goes at the end of each dynamic axis, and is trimmed from the outputs. Padded
            results are compared with single runs, at first always and later now and again.
        axes: The batch axis of inputs and outputs, by name, where the model's dimension names do
            not tell it and it is not 0. None says that there is none.
        max_rows: The most rows in one run. Larger feeds are split.
        max_pending: The most requests that may wait. Further ones raise `Overloaded`.
        tolerance: How far a padded float may be from a single run's, as a share of its size plus
            the output's usual size. The default is 1e-4, 1e-2 for float16 and 5e-2 for bfloat16.
        independent_rows: Vouch that each row's results depend on that row alone, for a model whose
            graph does not show it, such as one with custom operators. Nothing checks this.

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
        independent_rows: bool = False,
    ) -> None:
        if not isinstance(session, Session):
            raise InputError(f"A Batcher needs a Session, but got {session!r:.40}.")
        if session.closed:
            raise RunError("The session is closed.")
        if max_rows is not None:
            max_rows = as_integer("max_rows=", max_rows, least=1)
        if tolerance is not None:
            tolerance = as_amount("tolerance=", tolerance)
        axes = {} if axes is None else axes
        self._layout = layout = Layout(session, pad, axes)
        if max_rows and layout.fixed_rows and max_rows < layout.fixed_rows:
            raise InputError(
                f"max_rows is {max_rows}, but the model's batch is fixed at {layout.fixed_rows}."
            )
        independent_rows = as_flag("independent_rows=", independent_rows)
        self._executor = Executor(session, layout, max_rows, tolerance, independent_rows)
        self._settings = dict(axes), max_rows, independent_rows
        self._stream_executors: dict[Hashable, Executor] = {}
        self._limits_rows = bool(layout.fixed_rows or max_rows)
        self._max_pending = as_integer("max_pending=", max_pending, least=1)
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
        return self._run(feed, outputs, None if timeout is None else RunControl(None, timeout))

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
        control = None if timeout is None else RunControl(None, timeout)
        request = self._executor.request(feed, _wanted(outputs))
        return await self._own_scheduler().run_async(request, control)

    @overload
    def map(
        self,
        feeds: Iterable[Feed],
        outputs: OutputNames = None,
        *,
        progress: bool = False,
        return_exceptions: Literal[False] = False,
    ) -> Generator[Outputs]: ...
    @overload
    def map(
        self,
        feeds: Iterable[Feed],
        outputs: OutputNames = None,
        *,
        progress: bool = False,
        return_exceptions: bool,
    ) -> Generator[Outputs | Exception]: ...
    def map(
        self,
        feeds: Iterable[Feed],
        outputs: OutputNames = None,
        *,
        progress: bool = False,
        return_exceptions: bool = False,
    ) -> Generator[Outputs | Exception]:
        """Run each feed of a data set, which may be endless.

        The feeds are read on the caller's thread, at most 1,024 ahead, and fewer if they or their
        results are large. They never count towards `max_pending`, and take turns with other
        requests. Closing or dropping the iterator drops the feeds that it has read ahead.

        Args:
            feeds: Any iterable of feeds, or of bare arrays if the model has one input. It must not
                wait for its own results.
            outputs: The names of the outputs wanted. By default, all.
            progress: Whether to show a progress bar.
            return_exceptions: Whether a feed's error takes the place of its result.

        Returns:
            An iterator of each feed's outputs, in the order of the feeds. An error names its item.
            Unless it is returned, it is raised in that item's place and ends the iterator.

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
        run = partial(self._run, outputs=names, control=None, lane="map")
        returns = as_flag("return_exceptions=", return_exceptions)
        scheduler = self._own_scheduler()
        results = OrderedMap(scheduler, self._executor, run, iter(feeds), wanted, returns).results()
        if not progress:
            return results
        return _with_progress(results, len(feeds) if isinstance(feeds, Sized) else None)

    def stream(
        self,
        state: Mapping[str, str] | None = None,
        initial: Mapping[str, object] | Outputs | None = None,
        *,
        dims: Mapping[str, int] | None = None,
    ) -> Stream:
        """Start a stream whose steps share runs with those of this batcher's other streams.

        Each stream gets what it would get alone, up to rounding, and needs no `pad=`. A decoder's
        streams may differ in length, and a long prompt takes turns with the others' steps. Each
        step counts as a request, and so may raise `Overloaded`.

        Args:
            state: For each output that is carried, the input that it feeds, as for `Session.stream`.
            initial: First values, as for `Session.stream`.
            dims: Sizes for the named dynamic dimensions of the other first values.

        Raises:
            InputError: As for `Session.stream`.
            RunError: If the batcher or its session is closed.

        Examples:
            >>> with ort.Batcher(ort.Session("relu.onnx")) as batcher:
            ...     stream = batcher.stream({"y0": "x0"}, {"x0": [[-1, 2] * 8]})
            ...     stream.run()["y0"][0, :2]
            array([0., 2.], dtype=float32)
        """
        from ort_cffi.serving.streams import BatchedStream

        if self.closed:
            raise RunError("The batcher is closed.")
        runner = runner_of(self.session)
        return BatchedStream(
            runner, state, initial, dims, self._stream_executor, self._own_scheduler
        )

    @property
    def session(self) -> Session:
        """The session that runs the batches."""
        return self._executor.session

    @property
    def stats(self) -> BatcherStats:
        """The counters, as they are now."""
        scheduler = self._own_scheduler()
        executors = [self._executor, *self._stream_executors.copy().values()]
        return BatcherStats(
            pending=len(scheduler.pending),
            running=len(scheduler.busy),
            stopped=tuple(
                why for each in executors for why in each.verdicts.stopped.copy().values()
            ),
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
        self, feed: Feed, outputs: OutputNames, control: RunControl | None, lane: str | None = None
    ) -> Outputs:
        executor, scheduler = self._executor, self._own_scheduler()
        seconds, run = executor.sizer.single_seconds, scheduler.run
        # To make a request of a feed would cost a short run much of its time.
        if seconds < _LONG_SECONDS and (not self._limits_rows or self._has_right_rows(feed)):
            as_it_is = partial(executor.run_here, feed, outputs, 0, control)
            if (results := scheduler.run_here(as_it_is, seconds <= QUICK_SECONDS)) is not None:
                return results
            run = scheduler.queue
        request = executor.request(feed, _wanted(outputs))
        request.lane = lane
        return run(request, control)

    def _has_right_rows(self, feed: Feed) -> bool:
        """Whether a glance shows that a feed needs no splitting and no filling up."""
        if self._layout.first_batched is None:
            return True
        name, axis = self._layout.first_batched
        array = feed.get(name) if type(feed) is dict else None
        if type(array) is not ndarray or array.ndim <= axis:
            return False
        return bool((self._layout.fixed_rows or 0) <= array.shape[axis] <= self._executor.most_rows)

    def _stream_executor(
        self, pairs: Mapping[str, str], state_axes: Mapping[str, int | None]
    ) -> Executor:
        """For the streams with this state. Their feeds are never padded, since it would be too."""
        if (key := tuple(pairs.items())) not in self._stream_executors:
            axes, max_rows, independent_rows = self._settings
            layout = Layout(self.session, None, {**state_axes, **axes})
            executor = Executor(self.session, layout, max_rows, None, independent_rows)
            executor.counters, executor.least_seconds = self._executor.counters, _LEAST_SECONDS
            self._stream_executors.setdefault(key, executor)
        return self._stream_executors[key]

    def _own_scheduler(self) -> Scheduler:
        """A forked child has none of its parent's workers, and must not run its requests."""
        if self._scheduler.process != os.getpid():
            was_closed, self._scheduler = self.closed, self._new_scheduler()
            self._scheduler.closed = was_closed
        return self._scheduler

    def _new_scheduler(self) -> Scheduler:
        slots = max(1, usable_cores() // self.session.threads)
        scheduler = Scheduler(slots, self._max_pending, self._executor.counters)
        # The workers hold only the scheduler, so a batcher that is dropped can end them.
        weakref.finalize(self, scheduler.stop).atexit = False
        return scheduler


def _wanted(outputs: OutputNames) -> Wanted:
    if outputs is None:
        return None
    return (outputs,) if isinstance(outputs, str) else tuple(outputs)


def _with_progress[T](results: Generator[T], total: int | None) -> Generator[T]:
    from tqdm.auto import tqdm

    with closing(results), tqdm(total=total, unit="feed") as bar:
        for outputs in results:
            bar.update()
            yield outputs
