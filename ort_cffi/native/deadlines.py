"""One thread that tells each watched run when its time is up."""

import math
import time
from typing import Protocol

from ort_cffi.native.threads import HelperThread

# With nothing to watch, the clock looks again this soon. Otherwise each short run would wake it.
_IDLE_PAUSE = 0.01
_LONGEST_PAUSE = 3600.0


class Expirable(Protocol):
    def expire(self) -> None: ...


class Clock:
    def __init__(self) -> None:
        self._thread = HelperThread(self._expire_overdue)
        self.reset()

    def reset(self) -> None:
        self._thread.reset()
        self.deadlines: dict[Expirable, float] = {}
        self._next_look = math.inf
        self._was_used = False

    def watch(self, run: Expirable, deadline: float) -> None:
        """Have `run` expire at a moment of `time.monotonic`, unless it leaves `deadlines` first."""
        self.deadlines[run] = deadline
        self._was_used = True
        if deadline < self._next_look:
            self._thread.wake()

    def _expire_overdue(self) -> float | None:
        # Until the next look is chosen, every new deadline wakes the thread.
        self._next_look = math.inf
        now, coming = time.monotonic(), []
        for run, deadline in self.deadlines.copy().items():
            if deadline > now:
                coming.append(deadline)
            elif self.deadlines.pop(run, None) is not None:
                run.expire()
        was_used, self._was_used = self._was_used, False
        if not coming and not was_used:
            return None
        pause = min(min(coming) - now, _LONGEST_PAUSE) if coming else _IDLE_PAUSE
        self._next_look = now + pause
        return max(0, self._next_look - time.monotonic())


clock = Clock()
