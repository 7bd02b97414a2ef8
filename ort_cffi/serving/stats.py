"""What a batcher counts."""

from dataclasses import dataclass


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
        checks: The runs made only to check a merged or split result.
        wait_seconds: The time that requests have spent in the queue, added up.
        run_seconds: The time that the model has run, added up.
        stopped: A sentence for each way of batching that was given up, saying why.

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


class Counters:
    """The running totals behind `BatcherStats`. Under the GIL, adding to one needs no lock."""

    def __init__(self) -> None:
        self.requests = self.runs = self.checks = 0
        self.rejected = self.failed = self.timed_out = self.cancelled = 0
        self.wait_seconds = self.run_seconds = 0.0
