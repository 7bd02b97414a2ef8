"""What a batcher counts."""

from dataclasses import dataclass
from threading import get_ident
from typing import Any


@dataclass(frozen=True)
class BatcherStats:
    """A batcher's counters at one moment. All but `pending` and `running` only grow.

    Attributes:
        requests: The feeds accepted, through `run`, `run_async` and `map`.
        runs: The model's runs, with those made for checks.
        rejected: The requests refused with `Overloaded`.
        pending: The requests that wait now, and count towards `max_pending`.
        running: The batches that run now.
        failed: The requests that ended in an error, other than a timeout.
        timed_out: The requests that ran out of time.
        cancelled: The requests whose callers left before the result came.
        checks: The runs made only to check a padded result.
        wait_seconds: The time that requests have spent in the queue, added up.
        run_seconds: The time that the model has run, added up.
        stopped: A sentence for each way of batching that is not used. It says why, and names the
            node if the graph is the reason.

    Examples:
        >>> with ort.Batcher(ort.Session("relu.onnx")) as batcher:
        ...     _ = batcher.run({"x0": np.ones((1, 16), np.float32)})
        >>> batcher.stats.requests, batcher.stats.runs, batcher.stats.stopped
        (1, 1, ())
    """

    requests: int
    runs: int
    rejected: int
    pending: int
    running: int
    failed: int
    timed_out: int
    cancelled: int
    checks: int
    wait_seconds: float
    run_seconds: float
    stopped: tuple[str, ...]


class _Counts:
    """One thread's share of the totals."""

    def __init__(self) -> None:
        self.requests = self.runs = self.checks = 0
        self.rejected = self.failed = self.timed_out = self.cancelled = 0
        self.wait_seconds = self.run_seconds = 0.0


class Counters:
    """The running totals behind `BatcherStats`. Each thread adds to its own, and needs no lock."""

    def __init__(self) -> None:
        self._by_thread = {get_ident(): _Counts()}

    def own(self) -> _Counts:
        thread = get_ident()
        return self._by_thread.get(thread) or self._by_thread.setdefault(thread, _Counts())

    def totals(self) -> dict[str, Any]:
        shares = self._by_thread.copy().values()
        return {name: sum(getattr(share, name) for share in shares) for name in vars(_Counts())}
