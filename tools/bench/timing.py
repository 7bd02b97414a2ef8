"""Interleaved timing, after a check that both sides give the same result."""

import gc
import statistics
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypedDict, cast

import numpy as np

_ROUND_SECONDS = 0.02
_THREADED_ROUND_SECONDS = 0.1
# Idle workers spin for a while, and would take a core from the other side's round.
_SETTLE_SECONDS = 0.1


class Workload(NamedTuple):
    """One job, as each side does it. The two functions must give the same result.

    Attributes:
        name: The row's label, in Markdown.
        official: Does the job with the official package.
        ours: Does it with ort_cffi.
        c_loop: Makes a given number of runs in a plain C loop.
        calls: How many calls of the interface each side's function makes.
        rounds: How many times each side is measured.
        threaded: Whether the runtime's worker threads take part.
        unit: If it is given, each side measures itself and gives a `Reading` in this unit.
    """

    name: str
    official: Callable[[], object]
    ours: Callable[[], object]
    c_loop: Callable[[int], object] | None = None
    calls: int = 1
    rounds: int = 21
    threaded: bool = False
    unit: str | None = None


class Settings(TypedDict, total=False):
    """The fields of a `Workload` that the functions which make one pass along."""

    rounds: int
    threaded: bool


class Reading(NamedTuple):
    """What a side that measures itself gives."""

    figure: float
    result: object


class Result(NamedTuple):
    """The median figures of a workload, for each call."""

    name: str
    official: float
    ours: float
    c_loop: float | None
    unit: str

    @property
    def ratio(self) -> float:
        """The official figure over ours, so that more is better."""
        return self.official / self.ours


def same(ours: object, theirs: object) -> bool:
    """Whether two results are equal. A list may stand for a tuple, but dtypes must agree."""
    if isinstance(theirs, list | tuple):
        if not isinstance(ours, list | tuple):
            return False
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    if isinstance(theirs, np.ndarray):
        if not isinstance(ours, np.ndarray):
            return False
        return ours.dtype == theirs.dtype and np.array_equal(ours, theirs)
    return ours == theirs


def measure(workload: Workload) -> Result:
    """Measure the sides in turn, each starting a round as often as the others."""
    sides = _self_measured_sides(workload) if workload.unit else _timed_sides(workload)
    figures: list[list[float]] = [[] for _ in sides]
    for turn in range(workload.rounds):
        for index in np.roll(range(len(sides)), turn):
            if workload.threaded:
                time.sleep(_SETTLE_SECONDS)
            figures[index].append(sides[index]())
    if not workload.unit:  # Again, now that every fast path is warm.
        _check(workload, workload.ours(), workload.official())
    official, ours, *c_loop = figures
    return Result(
        name=workload.name,
        official=_typical(official, beside=ours),
        ours=statistics.median(ours),
        c_loop=_typical(c_loop[0], beside=ours) if c_loop else None,
        unit=workload.unit or "s",
    )


def _typical(figures: list[float], beside: list[float]) -> float:
    """A machine's speed can change between rounds, so the sides are compared within each."""
    ratios = [figure / other for figure, other in zip(figures, beside, strict=True)]
    return statistics.median(ratios) * statistics.median(beside)


def _self_measured_sides(workload: Workload) -> list[Callable[[], float]]:
    official = cast(Callable[[], Reading], workload.official)
    ours = cast(Callable[[], Reading], workload.ours)
    _check(workload, ours().result, official().result)
    return [lambda: official().figure, lambda: ours().figure]


def _timed_sides(workload: Workload) -> list[Callable[[], float]]:
    _check(workload, workload.ours(), workload.official())
    once = min(timeit.repeat(workload.official, number=1, repeat=2))
    timeit.repeat(workload.ours, number=1, repeat=2)
    round_seconds = _THREADED_ROUND_SECONDS if workload.threaded else _ROUND_SECONDS
    number = max(1, round(round_seconds / once))

    def seconds(function: Callable[[], object], repeats: int) -> float:
        # With the collector on, as in a real program.
        return timeit.timeit(function, gc.enable, number=repeats) / number / workload.calls

    sides: list[Callable[[], float]] = [
        partial(seconds, workload.official, number),
        partial(seconds, workload.ours, number),
    ]
    if workload.c_loop:
        sides.append(partial(seconds, partial(workload.c_loop, number * workload.calls), 1))
    return sides


def _check(workload: Workload, ours: object, theirs: object) -> None:
    if not same(ours, theirs):
        raise AssertionError(f"{workload.name}: the results differ")
