"""`ort-inspect --run`: time a model, and show the range of its outputs."""

import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

import ort_cffi as ort
from ort_cffi.cli.arguments import Arguments
from ort_cffi.cli.progress import Progress
from ort_cffi.cli.reports import Json
from ort_cffi.cli.samples import Sampler
from ort_cffi.debugging.measures import flatten, measure
from ort_cffi.types.display import Table
from ort_cffi.types.profile import OperatorCost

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
            Table(title, list(map(_result_row, self.outputs))),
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
        with ort.Session(model, **options) as session:
            progress.stage = "Warming up"
            with sampler.running(path):
                outputs = session.run(feed)
            seconds = _time_runs(session, feed, arguments.runs, progress)
            placement = _count_nodes(session)
        # Profiling slows the runs, so it gets a session of its own, and a quarter as many runs.
        progress.stage = "Profiling"
        with ort.Session(model, **options | {"profile": True}) as session:
            for _ in range(min(_MOST_PROFILED_RUNS, 1 + len(seconds) // 4)):
                session.run(feed)
            costs = session.end_profiling().summary()
    rows = [measure(name, "", "", flatten(value)) for name, value in outputs.items()]
    return Trial(rows, seconds, placement, costs)


def _time_runs(
    session: ort.Session, feed: Mapping[str, object], runs: int | None, progress: Progress
) -> list[float]:
    seconds: list[float] = []
    deadline = time.perf_counter() + _MOST_SECONDS
    for number in range(1, (runs or _MOST_RUNS) + 1):
        progress.stage = f"Run {number} of {runs}" if runs else f"Run {number}"
        start = time.perf_counter()
        session.run(feed)
        end = time.perf_counter()
        seconds.append(end - start)
        if not runs and end >= deadline:
            break
    return seconds


def _count_nodes(session: ort.Session) -> dict[str, Counter[str]]:
    try:
        placement = session.placement
    except ort.ProviderError:  # An older runtime has not recorded it.
        return {}
    return {name: Counter(node.operator for node in nodes) for name, nodes in placement.items()}


def _result_row(row: ort.TraceRow) -> list[str]:
    extent = "" if row.minimum is None else f"{row.minimum:.6g} to {row.maximum:.6g}"
    counts = {"NaN": row.nans, "infinite": row.infinities}
    flags = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    return [row.name, row.type, str(list(row.shape)), extent, f"<-- {flags}" if flags else ""]


def _cost_rows(costs: Sequence[OperatorCost]) -> list[list[str]]:
    """Each operator's share of the time, with a bar that is full for the costliest."""
    is_unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    block = "█" if is_unicode else "#"
    largest = max((cost.share for cost in costs), default=0) or 1
    return [
        [cost.operator, f"{cost.share:6.1%}", block * round(_BAR_WIDTH * cost.share / largest)]
        for cost in costs
    ]
