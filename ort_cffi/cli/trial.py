"""`ort-inspect --run`: time a model, and show the range of its outputs."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from timeit import timeit

import numpy as np

import ort_cffi as ort
from ort_cffi.cli.arguments import Arguments
from ort_cffi.cli.reports import Json
from ort_cffi.cli.samples import Sampler
from ort_cffi.debugging.progress import Progress
from ort_cffi.debugging.rows import flatten, measure, not_finite
from ort_cffi.types.display import folded
from ort_cffi.types.profile import OperatorCost
from ort_cffi.types.text_tables import Bar, Row, Table

# Without --runs, the timing stops at whichever of these comes first.
_MOST_SECONDS = 2.0
_MOST_RUNS = 2000

_MOST_PROFILED_RUNS = 20
_MOST_OPERATORS = 10
_BAR_WIDTH = 30
_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_RANGE_FIELDS = ("minimum", "maximum", "nans", "infinities")
# JSON gives the Python type of an output that is not a tensor.
_JSON_TYPES = {"sequence": "list", "map": "dict", "none": "NoneType"}


@dataclass(frozen=True)
class Trial:
    """What running a model showed. `placement` counts each provider's nodes by operator."""

    outputs: Sequence[ort.TraceRow]
    seconds: Sequence[float]
    placement: Mapping[str, Counter[str]]
    costs: Sequence[OperatorCost]

    def json(self) -> Json:
        """The results, for --json."""
        return {
            "outputs": {
                row.name: {"type": _JSON_TYPES.get(row.type, row.type), "shape": row.shape}
                for row in self.outputs
            },
            "ranges": {
                row.name: {key: getattr(row, key) for key in _RANGE_FIELDS} for row in self.outputs
            },
            "runs": len(self.seconds),
            "latency_ms": self._latency_ms(),
            "placement": {
                provider: dict(counts.most_common()) for provider, counts in self.placement.items()
            },
            "operators": [cost._asdict() for cost in self.costs],
        }

    def tables(self) -> list[Table]:
        """The results, for a terminal."""
        title = "Results"
        if any(row.nans for row in self.outputs):
            title += " (--trace finds where the NaN comes from)"
        latency = self._latency_ms()
        figures = [f"{ms:.4g}" for ms in latency.values()]
        nodes = [[name, f"{counts.total()} nodes"] for name, counts in self.placement.items()]
        return [
            Table(title, list(_result_rows(self.outputs))),
            Table(f"Latency in ms, over {len(self.seconds)} runs", [list(latency), figures]),
            Table("Placement", nodes),
            Table("Costliest operators", _cost_rows(self.costs[:_MOST_OPERATORS])),
        ]

    def _latency_ms(self) -> dict[str, float]:
        return {
            label: 1e3 * float(np.percentile(self.seconds, percent))
            for label, percent in _PERCENTILES.items()
        }


def try_out(model: str | bytes, path: str, sampler: Sampler, arguments: Arguments) -> Trial:
    """Load a model, time it and profile it. `path` names it in messages."""
    options: ort.SessionOptions = {"providers": arguments.provider, "threads": arguments.threads}
    feed = sampler.feed()
    with Progress("Loading") as progress:
        with ort.Session(model, **options) as session, sampler.running(path):
            progress.begin("Warming up")
            rows = [
                measure(name, "", "", flatten(each)) for name, each in session.run(feed).items()
            ]
            progress.begin("Running", arguments.runs)
            seconds = _time_runs(session, feed, arguments.runs, progress)
            placement = _count_nodes(session)
        # Profiling slows the runs, so it gets a session of its own, and a quarter as many runs.
        progress.begin("Profiling")
        with ort.Session(model, **options | {"profile": True}) as session:
            _time_runs(session, feed, min(_MOST_PROFILED_RUNS, 2 + len(seconds) // 4), progress)
            costs = session.end_profiling().summary()
    return Trial(rows, seconds, placement, costs)


def _time_runs(
    session: ort.Session, feed: Mapping[str, object], runs: int | None, progress: Progress
) -> list[float]:
    seconds: list[float] = []
    deadline = math.inf if runs else time.monotonic() + _MOST_SECONDS
    while len(seconds) < (runs or _MOST_RUNS) and not (seconds and time.monotonic() > deadline):
        seconds.append(timeit(lambda: session.run(feed), number=1))
        progress.done += 1
    return seconds


def _count_nodes(session: ort.Session) -> dict[str, Counter[str]]:
    try:
        placement = session.placement
    except ort.ProviderError:  # An older runtime has not recorded it.
        return {}
    return {name: Counter(node.operator for node in nodes) for name, nodes in placement.items()}


def _result_rows(outputs: Sequence[ort.TraceRow]) -> Iterator[list[str]]:
    rows = {row.name: row for row in outputs}
    for label, names in folded({row.name: (row.type, row.shape) for row in outputs}):
        alike = [rows[name] for name in names]
        ends = [end for row in alike for end in (row.minimum, row.maximum) if end is not None]
        extent = f"{min(ends):.6g} to {max(ends):.6g}" if ends else ""
        flags = not_finite(alike)
        yield [label, alike[0].type, str(list(alike[0].shape)), extent, flags and f"<-- {flags}"]


def _cost_rows(costs: Sequence[OperatorCost]) -> list[Row]:
    """Each operator's share of the time, with a bar that is full for the costliest."""
    largest = max((cost.share for cost in costs), default=0) or 1
    return [
        [cost.operator, f"{cost.share:6.1%}", Bar(cost.share / largest, _BAR_WIDTH)]
        for cost in costs
    ]
