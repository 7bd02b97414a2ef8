"""Running feeds in batches and in pieces, so that each gets what a run of its own would give."""

import heapq
import math
import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any

from ort_cffi.running.control import RunControl
from ort_cffi.running.feeds import Feed, OutputNames
from ort_cffi.running.outputs import Outputs
from ort_cffi.serving import merging
from ort_cffi.serving.feeds import FeedReader, Rows
from ort_cffi.serving.layout import Layout, OutputAxes, Wanted
from ort_cffi.serving.merging import Mismatch
from ort_cffi.serving.padding import PaddingChecker
from ort_cffi.serving.requests import Job, Outcome, Outcomes, Request, run_for
from ort_cffi.serving.sizing import QUICK_SECONDS, BatchSizer
from ort_cffi.serving.stats import Counters
from ort_cffi.serving.verdicts import Verdicts
from ort_cffi.session import Session, runner_of
from ort_cffi.values.value import to_python

# A split request's pieces run for about this long before other requests get a turn.
_TURN_SECONDS = 0.005
_MOST_SHAPES_TRIED = 32


class Alone(Request):
    """A feed that cannot be divided into rows."""

    def __init__(self, executor: Executor, feed: Feed, wanted: Wanted, size: int = 0) -> None:
        super().__init__(None)
        self.executor, self.feed, self.wanted, self.size = executor, feed, wanted, size

    def next_job(self, waiting: Mapping[Hashable, Collection[Any]], most: int) -> Job:
        return Job([self], lambda: [(self, self.executor.run_alone(self))])

    def is_quick(self) -> bool:
        return self.executor.sizer.single_seconds <= QUICK_SECONDS

    def run_here(self, control: RunControl | None) -> Outputs:
        return self.executor.run_here(self.feed, self.wanted, self.size, control)


class Divisible(Alone):
    """A feed whose rows may run with those of others, or a few at a time."""

    def __init__(self, executor: Executor, rows: Rows) -> None:
        super().__init__(executor, rows.arrays, rows.purpose.wanted, rows.size)
        self.group, self.shape, self.rows = rows.group, rows.form.row_shapes, rows
        self._split: _Split | None = None

    def may_run_here(self) -> bool:
        return not self.executor.piece_rows(self.rows)

    def next_job(self, waiting: Mapping[Hashable, Collection[Divisible]], most: int) -> Job:
        executor = self.executor
        if self._split is None:
            if waiting and (others := executor.companions(self.rows, waiting, most)):
                return Job([self, *others], partial(executor.run_batch, [self, *others]))
            self._split = executor.split(self.rows)
        if (split := self._split) is None:
            return super().next_job(waiting, most)
        count = max(1, int(_TURN_SECONDS / executor.sizer.single_seconds))
        starts, split.unclaimed = split.unclaimed[:count], split.unclaimed[count:]
        run = partial(executor.run_pieces, self, split, starts)
        return Job([self], run, has_more=bool(split.unclaimed) and not split.has_ended)


class _Split:
    """A feed that runs in pieces of `step` rows, perhaps on several workers at once."""

    def __init__(self, rows: int, step: int, axes: OutputAxes) -> None:
        self.step, self.axes = step, axes
        self.starts = self.unclaimed = range(0, rows, step)  # The first row of each piece.
        self.parts: dict[int, Outputs] = {}
        self.has_ended = False
        self._lock = threading.Lock()

    def end(self) -> bool:
        """True for just one worker, which then gives the request its outcome."""
        with self._lock:
            had_ended, self.has_ended = self.has_ended, True
        return not had_ended


class Executor:
    """Any number of workers may use it at once."""

    def __init__(
        self,
        session: Session,
        layout: Layout,
        max_rows: int | None,
        tolerance: float | None,
        independent_rows: bool,
    ) -> None:
        self.session = session
        self.layout = layout
        self.reader = FeedReader(session, layout)
        self.most_rows = layout.fixed_rows or max_rows or math.inf
        self.verdicts = Verdicts(session, layout, independent_rows)
        self.sizer = BatchSizer()
        self.counters = Counters()
        self.runs = 0  # It only tells whether any has ended since, so a race does no harm.
        self.least_seconds = 0.0  # A batch that takes less may grow, whatever the sizer says.
        self._padding = PaddingChecker(tolerance)

    def request(self, feed: Feed, wanted: Wanted) -> Alone:
        rows = self.reader.rows(self.reader.arrays(feed), wanted)
        return Alone(self, feed, wanted) if rows is None else Divisible(self, rows)

    def piece_rows(self, feed: Rows) -> int | None:
        """How many of a feed's rows had best run at a time, or None if it can run as it is."""
        rows, fixed = feed.form.rows, self.layout.fixed_rows
        if fixed:
            return None if rows == fixed else fixed
        step = self.most_rows
        if self.sizer.is_too_large(feed.size):
            step = min(step, max(1, self.sizer.piece_size // feed.form.row_size))
        return int(step) if step < rows and not self.verdicts.has_stopped(feed.purpose) else None

    def split(self, feed: Rows) -> _Split | None:
        if (step := self.piece_rows(feed)) is None:
            return None
        verdict = self.verdicts.verdict(feed.purpose)
        if verdict.may_merge:
            return _Split(feed.form.rows, step, verdict.axes)
        if self.layout.fixed_rows and verdict.may_run_each_row:
            return _Split(feed.form.rows, 1, verdict.axes)
        return None

    def companions(
        self, first: Rows, waiting: Mapping[Hashable, Collection[Divisible]], most: float
    ) -> list[Divisible]:
        """The requests to merge with a feed, starting with those of the nearest lengths."""
        if (self.piece_rows(first) or math.inf) < first.form.rows:
            return []
        if not self.verdicts.verdict(first.purpose).may_merge:
            return []
        most_size, most_padding = float(self.sizer.limit), self.sizer.most_padding
        if self.layout.fixed_rows:  # Its runs cost the same however few rows are of use.
            most = most_size = most_padding = math.inf
        if self.verdicts.has_stopped(first.purpose, padding=True):
            most_padding = 0

        least_size = self.least_seconds / max(self.sizer.seconds_an_element, 1e-12)

        def distance(alike: Collection[Divisible]) -> int:
            return abs(next(iter(alike)).rows.form.row_size - first.form.row_size)

        taken: list[Divisible] = []
        shapes, rows, useful = first.form.row_shapes, first.form.rows, first.size
        for alike in heapq.nsmallest(_MOST_SHAPES_TRIED, waiting.values(), key=distance):
            padded = merging.common_shapes(shapes, next(iter(alike)).rows.form.row_shapes)
            row_size = sum(map(math.prod, padded))
            if next(iter(alike)).shape != first.form.row_shapes:
                most = min(most, self._padding.most_feeds)
            for request in (each for each in alike if not each.done):
                new_rows, new_useful = rows + request.rows.form.rows, useful + request.size
                size = new_rows * row_size
                is_enough = size > least_size and (len(taken) + 1 >= most or size > most_size)
                if is_enough or new_rows > self.most_rows or size - new_useful > most_padding:
                    break
                taken.append(request)
                shapes, rows, useful = padded, new_rows, new_useful
        return taken

    def run_here(
        self, feed: Feed, names: OutputNames, size: int, control: RunControl | None
    ) -> Outputs:
        """Run a feed as it is, on its caller's thread."""
        if control is None:
            return self.timed(partial(self.session.run, feed, names), True, size)
        run = partial(control.run, runner_of(self.session).run, feed, names, to_python)
        return self.timed(run, True, size)

    def run_alone(self, request: Alone) -> Outcome:
        return self._run(request.feed, [request], request.size)

    def run_batch(self, requests: Sequence[Divisible]) -> Outcomes:
        """Run two or more requests of one group together."""
        feeds = [request.rows for request in requests]
        purpose, verdicts = feeds[0].purpose, self.verdicts
        is_padded = len({feed.form.row_shapes for feed in feeds}) > 1
        merged = merging.merge(self.layout, feeds)
        outputs = self._run(merged, requests, sum(merged[n].size for n in feeds[0].form.names))
        if isinstance(outputs, BaseException):
            outcomes = self._each_alone(requests)
            if sum(isinstance(outcome, Outputs) for _, outcome in outcomes) == len(requests):
                verdicts.note_failure(purpose, is_padded, outputs)
            return outcomes

        verdicts.note_success(purpose, is_padded)
        try:
            axes = verdicts.verdict(purpose).axes
            results, trimming = merging.divide(self.layout, axes, outputs, feeds)
            is_right = not is_padded or self._check_padding(requests, results, axes, trimming)
        except Mismatch as mismatch:
            verdicts.stop(purpose, is_padded, mismatch)
        else:
            # Another worker may have just found a difference.
            if is_right and not verdicts.has_stopped(purpose, is_padded):
                return list(zip(requests, results, strict=True))
        return self._each_alone(requests)

    def run_pieces(self, request: Divisible, split: _Split, starts: range) -> Outcomes:
        """Run some pieces of a request. There is an outcome once all have run, or one has failed."""
        purpose, problem = request.rows.purpose, None
        for start in starts:
            if request.done or split.has_ended:
                return []
            part = self._run_rows(request, split.axes, start, split.step)
            if isinstance(part, BaseException):
                problem = part
                break
            split.parts[start] = part
        is_over = problem is not None or len(split.parts) == len(split.starts)
        if request.done or not is_over or not split.end():
            return []

        if problem is None:
            try:
                joined = merging.join(split.axes, list(map(split.parts.pop, split.starts)))
                self.verdicts.note_success(purpose, False)
                return [(request, joined)]
            except Mismatch as mismatch:
                problem = mismatch
        if isinstance(problem, Mismatch):
            self.verdicts.stop(purpose, False, problem)
        elif self.layout.fixed_rows:
            return [(request, problem)]  # The whole feed would only be refused for its shape.
        outcome = self.run_alone(request)
        if isinstance(outcome, Outputs):
            self.verdicts.note_failure(purpose, False, problem)
        return [(request, outcome)]

    def _check_padding(
        self,
        requests: Sequence[Divisible],
        results: Sequence[Outputs],
        axes: OutputAxes,
        trimming: Hashable,
    ) -> bool:
        """Raise `Mismatch` on a difference. False says that padding let a bad feed succeed."""
        feeds, singles = [request.rows for request in requests], {}
        evidence = self._padding.evidence(feeds[0].kind, trimming)
        for index in evidence.choose(feeds):
            self.counters.own().checks += 1
            single = self._run_rows(requests[index], axes, 0, feeds[index].form.rows)
            if requests[index].done:  # Its caller may be changing the arrays by now.
                continue
            if isinstance(single, Mismatch):
                raise single
            if isinstance(single, BaseException):
                return False
            singles[index] = single
        if singles:
            self._padding.compare(results, singles)
            evidence.add(feeds, [feeds[index] for index in singles])
            if evidence.is_enough:
                self._padding.most_feeds = math.inf
        return True

    def _each_alone(self, requests: Sequence[Divisible]) -> Outcomes:
        outcomes: Outcomes = []
        for request in (each for each in requests if not each.done):
            if split := self.split(request.rows):
                outcomes += self.run_pieces(request, split, split.starts)
            else:
                outcomes.append((request, self.run_alone(request)))
        return outcomes

    def _run_rows(self, request: Divisible, axes: OutputAxes, start: int, most: int) -> Outcome:
        feed = request.rows
        count = min(most, feed.form.rows - start)
        piece = merging.pick_rows(self.layout, feed, slice(start, start + count))
        outputs = self._run(piece, [request], count * feed.form.row_size)
        if isinstance(outputs, BaseException):
            return outputs
        pick, rows = partial(merging.pick_results, axes, outputs), self.layout.fixed_rows or count
        try:
            merging.check_rows(axes, outputs, rows)
            if most == 1 < rows:  # Copies of one row that differ show that the positions do.
                self._padding.compare([pick(slice(1, None))], {0: pick(slice(-1))})
        except Mismatch as mismatch:
            return mismatch
        return pick(slice(count))

    def _run(self, feed: Feed, requests: Sequence[Alone], size: int) -> Outcome:
        """One run on behalf of these requests. Its error is returned, not raised."""
        names = None if (wanted := requests[0].wanted) is None else list(wanted)
        try:
            run = partial(runner_of(self.session).run, feed, names, to_python)
            return self.timed(partial(run_for, requests, run), len(requests) == 1, size)
        except BaseException as error:
            return error

    def timed[T](self, run: Callable[[], T], is_single: bool = False, size: int = 0) -> T:
        """Make a run, and count it."""
        counts, start = self.counters.own(), perf_counter()
        counts.runs += 1
        try:
            outputs = run()
        finally:
            seconds = perf_counter() - start
            counts.run_seconds += seconds
            self.runs += 1
        if is_single:
            self.sizer.note_single(seconds)
        if size:
            self.sizer.note_run(size, seconds)
        return outputs
