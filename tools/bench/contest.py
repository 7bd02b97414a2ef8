"""Several peers against one side of ours, for jobs that are too long to repeat for each row."""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import cycle

import numpy as np

from bench.jobs import Figures
from bench.timing import Reading, Workload, same

type Job = Callable[[], Figures]

# Idle workers spin for a while, and would take a core from the next side.
_SETTLE_SECONDS = 0.1


class Contest:
    """Every side does the job once in each round, in an order that rotates.

    Nothing runs until a row is measured, and all the rows then read the same rounds. So a job may go
    on from where it stopped in the round before, as a conversation does.

    Args:
        ours: The job with ort_cffi.
        peers: The same job in other ways, by the words that end each row's name.
        rounds: How many there are. The results must agree in every one.
        agree: Compares our results with a peer's.
    """

    def __init__(
        self,
        ours: Job,
        peers: Mapping[str, Job],
        rounds: int,
        agree: Callable[[object, object], bool] = same,
    ) -> None:
        self._jobs, self._rounds, self._agree = {"ours": ours, **peers}, rounds, agree
        self._peers = list(peers)

    def rows(self, name: str, figure: str = "seconds") -> Iterator[Workload]:
        """A row for each peer, which shows this field of `Figures`."""
        for peer in self._peers:
            sides = (self._readings(side, figure).__next__ for side in (peer, "ours"))
            unit = "MB" if figure == "megabytes" else "s"
            yield Workload(
                f"{name}, against {peer}", next(sides), next(sides), rounds=self._rounds, unit=unit
            )

    def _readings(self, side: str, figure: str) -> Iterator[Reading]:
        # `measure` spends one reading on a check of its own, so that one comes round again.
        for figures in cycle(self._figures):
            yield Reading(getattr(figures[side], figure), None)

    @cached_property
    def _figures(self) -> list[dict[str, Figures]]:
        rounds = []
        for turn in range(self._rounds):
            figures = {}
            for side in np.roll(list(self._jobs), turn).tolist():
                time.sleep(_SETTLE_SECONDS)
                figures[side] = self._jobs[side]()
            for peer in self._peers:
                if not self._agree(figures["ours"].results, figures[peer].results):
                    raise AssertionError(f"Our results differ from those of {peer}.")
            rounds.append(figures)
        return rounds


def continuing(steps: Iterator[object], count: int, items: int = 1) -> Job:
    """A job that times the next few steps, each of so many items.

    The first step is not timed, because that is where a model loads and reads its prompt.
    """

    def rounds() -> Iterator[Figures]:
        next(steps)
        while True:
            start = time.perf_counter()
            results = [next(steps) for _ in range(count)]
            yield Figures((time.perf_counter() - start) / count / items, results)

    return rounds().__next__
