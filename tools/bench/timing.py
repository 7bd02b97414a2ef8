"""Interleaved timing, after a check that both sides give the same result."""

import gc
import statistics
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

_ROUND_SECONDS = 0.02
# Idle workers spin for a while, and would take a core from the other side's round.
_SETTLE_SECONDS = 0.1


class Workload(NamedTuple):
    name: str
    official: Callable[[], Any]
    ours: Callable[[], Any]
    target: float | None = None
    c_loop: Callable[[int], object] | None = None  # Makes that many runs.
    calls: int = 1  # How many calls of the interface each side's function makes.
    rounds: int = 21
    threaded: bool = False
    unit: str | None = None  # If given, each side measures itself, and gives (figure, result).
    headline: bool = False


class Result(NamedTuple):
    name: str
    official: float
    ours: float
    c_loop: float | None
    target: float | None
    unit: str
    headline: bool

    @property
    def ratio(self) -> float:
        return self.official / self.ours


def same(ours: Any, theirs: Any) -> bool:
    if isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(
            same(*pair) for pair in zip(ours, theirs, strict=True)
        )
    if isinstance(theirs, np.ndarray):
        return bool(ours.dtype == theirs.dtype) and np.array_equal(ours, theirs)
    return bool(ours == theirs)


def measure(workload: Workload) -> Result:
    sides: list[Callable[[], float]]
    if workload.unit:
        _check(workload, workload.ours()[1], workload.official()[1])
        sides = [lambda: float(workload.official()[0]), lambda: float(workload.ours()[0])]
    else:
        sides = _timed_sides(workload)
    figures: list[list[float]] = [[] for _ in sides]
    for turn in range(workload.rounds):
        for index in np.roll(range(len(sides)), turn):
            if workload.threaded:
                time.sleep(_SETTLE_SECONDS)
            figures[index].append(sides[index]())
    # A machine's speed can change between rounds, so the sides are compared within each.
    ours = statistics.median(figures[1])
    official, _, *c_loop = (
        ours * float(np.median(np.divide(each, figures[1]))) for each in figures
    )
    if not workload.unit:  # Again, now that every fast path is warm.
        _check(workload, workload.ours(), workload.official())
    floor = c_loop[0] if c_loop else None
    return Result(
        workload.name,
        official,
        ours,
        floor,
        workload.target,
        workload.unit or "s",
        workload.headline,
    )


def _timed_sides(workload: Workload) -> list[Callable[[], float]]:
    _check(workload, workload.ours(), workload.official())
    once = min(timeit.repeat(workload.official, number=1, repeat=2))
    timeit.repeat(workload.ours, number=1, repeat=2)
    number = max(1, round(_ROUND_SECONDS * (1 + 4 * workload.threaded) / once))

    def seconds(function: Callable[[], object], repeats: int) -> float:
        # With the collector on, as in a real program.
        return timeit.timeit(function, gc.enable, number=repeats) / number / workload.calls

    sides = [partial(seconds, workload.official, number), partial(seconds, workload.ours, number)]
    if workload.c_loop:
        sides.append(partial(seconds, partial(workload.c_loop, number * workload.calls), 1))
    return list(sides)


def _check(workload: Workload, ours: Any, theirs: Any) -> None:
    if not same(ours, theirs):
        raise AssertionError(f"{workload.name}: the results differ")
