"""Running batches and pieces, so that each request gets what a run of its own would give."""

import math
import threading
from collections.abc import Hashable, Sequence
from time import perf_counter

from ort_cffi.running.control import RunOptions
from ort_cffi.running.outputs import Outputs
from ort_cffi.serving import merging
from ort_cffi.serving.checks import Checker, contents, telling_rows
from ort_cffi.serving.feeds import Rows, fingerprint
from ort_cffi.serving.layout import Feed, Layout
from ort_cffi.serving.merging import Mismatch
from ort_cffi.serving.requests import Outcome, Request
from ort_cffi.serving.sizing import BatchSizer
from ort_cffi.serving.stats import Counters
from ort_cffi.session import Session

type Outcomes = list[tuple[Request, Outcome]]


class Split:
    """A request that runs in pieces of `step` rows, perhaps on several workers at once."""

    def __init__(self, request: Request, feed: Rows, step: int) -> None:
        self.request = request
        self.feed = feed
        self.step = step
        self.unclaimed = range(0, feed.form.rows, step)  # The first row of each piece.
        self.count = len(self.unclaimed)
        self.parts: dict[int, Outputs] = {}
        # Whoever gets this gives the request its outcome. It is never released.
        self.last_word = threading.Lock()


class Executor:
    """Any number of workers may use it at once."""

    def __init__(
        self, session: Session, layout: Layout, max_rows: int | None, tolerance: float | None
    ) -> None:
        self.session = session
        self.layout = layout
        self.most_rows = layout.fixed_rows or max_rows or math.inf
        self.checker = Checker(tolerance)
        self.sizer = BatchSizer()
        self.counters = Counters()
        self._under_way: dict[RunOptions, Sequence[Request]] = {}

    def piece_rows(self, request: Request) -> int | None:
        """How many of a request's rows to run at a time, or None if it can run as it is."""
        if (feed := request.rows) is None or not self.checker.allows(request.wanted):
            return None
        rows, fixed = feed.form.rows, self.layout.fixed_rows
        if fixed:
            return None if rows == fixed else fixed
        step = self.most_rows
        if self.sizer.is_too_large(feed.size):
            step = min(step, max(1, self.sizer.piece_size // feed.form.row_size))
        return int(step) if step < rows else None

    def stop_unwanted_runs(self) -> None:
        """Stop each run whose callers have all gone."""
        for options, requests in self._under_way.copy().items():
            if all(request.done for request in requests):
                options.cancel()

    def run_alone(self, request: Request) -> Outcome:
        size = request.rows.size if request.rows else 0
        return self._run(request.feed, [request], size)

    def run_batch(self, requests: Sequence[Request]) -> Outcomes:
        """Run two or more requests of one group together."""
        feeds = [request.rows for request in requests if request.rows]
        wanted = requests[0].wanted
        padded = len({feed.form.row_shapes for feed in feeds}) > 1
        merged = merging.merge(self.layout, feeds)
        size = sum(merged[name].size for name in feeds[0].form.names)
        outputs = self._run(merged, requests, size)
        if isinstance(outputs, BaseException):
            outcomes = self._each_alone(requests)
            if sum(isinstance(outcome, Outputs) for _, outcome in outcomes) == len(requests):
                self.checker.note_failure(wanted, padded, outputs)
            return outcomes

        self.checker.note_success(wanted, padded)
        try:
            results, cut = merging.divide(self.layout, outputs, feeds)
            singles = self._check_batch(requests, feeds, results, padded, cut)
        except Mismatch as mismatch:
            self.checker.stop(wanted, padded, mismatch)
            return self._each_alone(requests)
        if not self.checker.allows(wanted, padded):  # Another worker has just found a difference.
            return self._each_alone(requests)
        return [(request, singles.get(i, results[i])) for i, request in enumerate(requests)]

    def run_pieces(self, split: Split, starts: range) -> Outcomes:
        """Run some pieces of a request. There is an outcome once all have run, or one has failed."""
        request, rows = split.request, split.feed.form.rows
        problem: BaseException | None = None
        for start in starts:
            if request.done or split.last_word.locked():
                return []
            count = min(split.step, rows - start)
            part = self._run_rows(request, split.feed, slice(start, start + count), count)
            if isinstance(part, BaseException):
                problem = part
                break
            split.parts[start] = part
        is_over = problem is not None or len(split.parts) == split.count
        if request.done or not is_over or not split.last_word.acquire(blocking=False):
            return []

        if problem is None:
            try:
                parts = [split.parts.pop(start) for start in sorted(split.parts)]
                joined = merging.join(self.layout, parts)
                self._check_split(split, joined)
                if self.checker.allows(request.wanted):
                    self.checker.note_success(request.wanted, False)
                    return [(request, joined)]
            except Mismatch as mismatch:
                problem = mismatch
        if isinstance(problem, Mismatch):
            self.checker.stop(request.wanted, False, problem)
        elif problem is not None and self.layout.fixed_rows:
            return [(request, problem)]  # The whole feed would only be refused for its shape.
        outcome = self.run_alone(request)
        if problem is not None and isinstance(outcome, Outputs):
            self.checker.note_failure(request.wanted, False, problem)
        return [(request, outcome)]

    def _check_batch(
        self,
        requests: Sequence[Request],
        feeds: Sequence[Rows],
        results: Sequence[Outputs],
        padded: bool,
        cut: Hashable,
    ) -> dict[int, BaseException]:
        """Raise `Mismatch` on a difference. Give the errors of the feeds that fail when alone."""
        evidence = self.checker.evidence((feeds[0].kind, padded, cut))
        chosen = evidence.choose(feeds)
        if not chosen:
            return {}
        prints = [contents(feed) for feed in feeds]
        known: dict[Hashable, Outcome] = {}
        singles, errors = {}, {}
        for index in chosen:
            if not isinstance(known.get(prints[index]), Outputs):
                self.counters.own().checks += 1
                known[prints[index]] = self._run_single(requests[index], feeds[index])
            single = known[prints[index]]
            if requests[index].done:  # Its caller may be changing the arrays by now.
                del known[prints[index]]
            elif isinstance(single, Mismatch):
                raise single
            elif isinstance(single, BaseException):
                errors[index] = single
            else:
                singles[index] = single
        self.checker.compare(results, singles)
        # Copies of one feed would agree with a single run even if the model averaged its rows.
        if singles and not errors and len(set(prints)) > 1:
            checked = [feeds[index] for index in singles]
            evidence.add_batch(feeds, checked)
            if padded:  # What is right with padding is right without it.
                self.checker.evidence((feeds[0].kind, False, cut)).add_batch(feeds, checked)
        return errors

    def _check_split(self, split: Split, joined: Outputs) -> None:
        """Run some of the rows in other company, since the whole feed may be too large to run."""
        layout, feed = self.layout, split.feed
        evidence = self.checker.evidence((feed.kind, "split"))
        if layout.fixed_rows == 1 or not evidence.is_due():
            return
        rows = telling_rows(layout, feed, max(2, split.step))
        # Each trial is a feed, the rows that it holds, and where it holds them.
        trials = [(merging.pick_rows(layout, feed, rows), rows, slice(len(rows)))]
        if layout.fixed_rows:
            trials.append((merging.among_zeros(layout, feed, rows[0]), rows[:1], slice(-1, None)))
        else:
            trials.append((merging.pick_rows(layout, feed, rows[-1:]), rows[-1:], slice(1)))
        for arrays, sample, place in trials:
            self.counters.own().checks += 1
            outputs = self._run(arrays, [split.request], 0)
            if isinstance(outputs, BaseException):
                return  # A model that takes only one row at a time has no other answer to give.
            merging.check_rows(layout, outputs, len(sample))
            again = merging.pick_results(layout, outputs, place)
            self.checker.compare([merging.pick_results(layout, joined, sample)], {0: again})
        seen = [merging.pick_rows(layout, feed, [row]) for row in rows[:16]] + [trials[1][0]]
        if (distinct := len({tuple(map(fingerprint, each.values())) for each in seen})) > 1:
            evidence.add(distinct)

    def _each_alone(self, requests: Sequence[Request]) -> Outcomes:
        outcomes: Outcomes = []
        for request in requests:
            if request.done:
                continue
            if request.rows and (step := self.piece_rows(request)):
                split = Split(request, request.rows, step)
                outcomes += self.run_pieces(split, split.unclaimed)
            else:
                outcomes.append((request, self.run_alone(request)))
        return outcomes

    def _run_single(self, request: Request, feed: Rows) -> Outcome:
        if self.layout.fixed_rows:
            return self._run_rows(request, feed, slice(None), feed.form.rows)
        return self.run_alone(request)

    def _run_rows(self, request: Request, feed: Rows, rows: slice, count: int) -> Outcome:
        piece = merging.pick_rows(self.layout, feed, rows)
        outputs = self._run(piece, [request], count * feed.form.row_size)
        if isinstance(outputs, BaseException):
            return outputs
        try:
            merging.check_rows(self.layout, outputs, count)
        except Mismatch as mismatch:
            return mismatch
        return merging.pick_results(self.layout, outputs, slice(count))

    def _run(self, feed: Feed, requests: Sequence[Request], size: int) -> Outcome:
        """One run on behalf of these requests. Its error is returned, not raised."""
        wanted = requests[0].wanted
        options = RunOptions()
        self._under_way[options] = requests
        if all(request.done for request in requests):
            options.cancel()
        self.counters.own().runs += 1
        start = perf_counter()
        try:
            outputs = self.session.run(feed, None if wanted is None else [*wanted], options=options)
        except BaseException as error:
            return error
        finally:
            seconds = perf_counter() - start
            self.counters.own().run_seconds += seconds
            del self._under_way[options]
        if len(requests) == 1:
            self.sizer.note_single(seconds)
        if size:
            self.sizer.note_run(size, seconds)
        return outputs
