"""`ort-inspect --run`: time a model on made-up inputs."""

import argparse
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

import ort_cffi as ort
from ort_cffi.cli.samples import Sampler
from ort_cffi.types.display import Table
from ort_cffi.types.dtypes import dtype_name

_SECONDS, _MOST_RUNS, _MOST_PROFILED_RUNS = 2.0, 2000, 20
_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_MOST_OPERATORS, _BAR_WIDTH = 10, 30
_QUIET_SECONDS = 0.5


def try_out(
    model: str | bytes, path: str, sampler: Sampler, arguments: argparse.Namespace
) -> dict[str, Any]:
    options: dict[str, Any] = {"providers": arguments.provider, "threads": arguments.threads}
    feed = sampler.feed()
    with _progress() as stage:
        stage.append("Loading")
        with ort.Session(model, **options) as session:
            stage.append("Warming up")
            try:
                outputs = session.run(feed)
            except (ort.InputError, ort.RunError) as error:
                hint = "The inputs were made up: adjust them with --dim, --shape or --value."
                raise type(error)(f"Cannot run {path!r}: {error} {hint}") from None
            seconds = _time_runs(session, feed, arguments.runs, stage)
            placement: Mapping[str, tuple[ort.PlacedNode, ...]] = {}
            with suppress(ort.ProviderError):  # An older runtime has not recorded it.
                placement = session.placement
        # Profiling slows the runs, so it gets a session of its own.
        stage.append("Profiling")
        with ort.Session(model, profile=True, **options) as session:
            for _ in range(min(_MOST_PROFILED_RUNS, 1 + len(seconds) // 4)):
                session.run(feed)
            costs = session.end_profiling().summary()
    return {
        "outputs": {name: _describe(value) for name, value in outputs.items()},
        "runs": len(seconds),
        "latency_ms": {
            key: 1e3 * float(np.percentile(seconds, q)) for key, q in _PERCENTILES.items()
        },
        "placement": {
            provider: dict(Counter(node.operator for node in nodes).most_common())
            for provider, nodes in placement.items()
        },
        "operators": [cost._asdict() for cost in costs],
    }


def trial_tables(trial: dict[str, Any]) -> list[Table]:
    latency = trial["latency_ms"]
    costs = trial["operators"][:_MOST_OPERATORS]
    block = "█" if (sys.stdout.encoding or "").lower().startswith("utf") else "#"
    return [
        Table(
            "Results",
            [
                [name, value["type"], str(value["shape"])]
                for name, value in trial["outputs"].items()
            ],
        ),
        Table(
            f"Latency in ms, over {trial['runs']} runs",
            [list(latency), [f"{ms:.4g}" for ms in latency.values()]],
        ),
        Table(
            "Placement",
            [
                [provider, f"{sum(counts.values())} nodes"]
                for provider, counts in trial["placement"].items()
            ],
        ),
        Table(
            "Costliest operators",
            [
                [
                    cost["operator"],
                    f"{cost['share']:6.1%}",
                    block * round(_BAR_WIDTH * cost["share"] / (costs[0]["share"] or 1)),
                ]
                for cost in costs
            ],
        ),
    ]


def _time_runs(
    session: ort.Session, feed: dict[str, object], runs: int | None, stage: list[str]
) -> list[float]:
    seconds: list[float] = []
    stop = time.perf_counter() + (np.inf if runs else _SECONDS)
    while len(seconds) < (runs or _MOST_RUNS) and (not seconds or time.perf_counter() < stop):
        stage[-1] = f"Run {len(seconds) + 1}" + (f" of {runs}" if runs else "")
        start = time.perf_counter()
        session.run(feed)
        seconds.append(time.perf_counter() - start)
    return seconds


def _describe(value: Any) -> dict[str, Any]:
    if hasattr(value, "dtype"):
        return {"type": dtype_name(value.dtype), "shape": list(value.shape)}
    return {
        "type": type(value).__name__,
        "shape": [len(value)] if isinstance(value, list | dict) else [],
    }


@contextmanager
def _progress() -> Iterator[list[str]]:
    """On a terminal, show the last stage in the list once the work has gone on for a while."""
    stages, done, start = [""], threading.Event(), time.monotonic()

    def show() -> None:
        while sys.stderr.isatty() and not done.wait(_QUIET_SECONDS):
            line = f"{stages[-1]} ({time.monotonic() - start:.0f} s)"
            print(f"\r{line:40}", end="", file=sys.stderr, flush=True)
        if sys.stderr.isatty():
            print(f"\r{'':40}\r", end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield stages
    finally:
        done.set()
        thread.join()
