"""Run options, cancellation and timeouts."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

from ort_cffi.errors import InputError, RunCancelled, RunTimeout
from ort_cffi.loading.providers import OptionValue, option_text
from ort_cffi.native import Handle, check, create, encode, lib, runtime
from ort_cffi.native.cancellable import CancellableCall
from ort_cffi.native.handle import after_fork
from ort_cffi.native.log import LogLevel, severity

if TYPE_CHECKING:
    from ort_cffi.running.adapters import Adapter

_IDLE_LOOK = 0.01
_CANCELLED = partial(RunCancelled, "The run was cancelled.")


class RunOptions:
    """Settings for any number of runs, in any number of threads."""

    def __init__(
        self,
        *,
        tag: str | None = None,
        config: Mapping[str, OptionValue] | None = None,
        log_level: LogLevel | None = None,
        verbosity: int | None = None,
        adapters: "Iterable[Adapter]" = (),
    ) -> None:
        runtime()
        self.tag = tag
        self._adapters = [adapter.handle for adapter in adapters]
        self._settings: list[tuple[Any, ...]] = [
            (lib.AddRunConfigEntry, encode(key), encode(option_text(value)))
            for key, value in (config or {}).items()
        ]
        if tag is not None:
            self._settings.append((lib.RunOptionsSetRunTag, encode(tag)))
        if log_level is not None:
            self._settings.append((lib.RunOptionsSetRunLogSeverityLevel, severity(log_level)))
        if verbosity is not None:
            self._settings.append((lib.RunOptionsSetRunLogVerbosityLevel, verbosity))
        self._cancelled = False
        self._running: set[RunControl] = set()
        self._idle = [
            CancellableCall(self._native(), bool)
        ]  # Making one now reports bad settings now.

    @property
    def cancelled(self) -> bool:
        return self._cancelled

    def cancel(self) -> None:
        """Stop the runs that use these options at their next operator, and refuse new ones."""
        self._cancelled = True
        for supervision in self._running.copy():
            supervision.cancel()

    def reset(self) -> None:
        """Undo `cancel()` for later runs."""
        self._cancelled = False

    def _native(self) -> Handle:
        options = create(lib.CreateRunOptions, needs=self._adapters)
        for setter, *arguments in self._settings:
            check(setter(options.pointer, *arguments), InputError)
        for adapter in self._adapters:
            check(lib.RunOptionsAddActiveLoraAdapter(options.pointer, adapter.pointer))
        return options


def new_flight(repeatable: Callable[[], bool]) -> CancellableCall:
    return CancellableCall(create(lib.CreateRunOptions), repeatable)


def supervision_for(options: RunOptions | None, timeout: float | None) -> "RunControl | None":
    return None if options is None and timeout is None else RunControl(options, timeout)


class RunControl:
    """Stops one run when it is cancelled or runs out of time, which counts from now."""

    __slots__ = ("_borrowed", "_deadline", "_flights", "_options", "_timeout", "reason")

    def __init__(self, options: RunOptions | None, timeout: float | None) -> None:
        if options is not None and not isinstance(options, RunOptions):
            raise InputError(f"options must be a RunOptions, but got {options!r:.40}.")
        if timeout is not None and not (isinstance(timeout, (float, int, Real)) and timeout >= 0):
            raise InputError(f"A timeout is a number of seconds from 0 up, but got {timeout!r}.")
        self._options = options
        self._timeout = timeout
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._flights: Sequence[CancellableCall] = ()
        self._borrowed: CancellableCall | None = None
        # Once this is set, the flights stay stopped, and are of no more use.
        self.reason: Callable[..., BaseException] | None = None

    @property
    def has_adapters(self) -> bool:
        return bool(self._options and self._options._adapters)

    def own_flight(self, repeatable: Callable[[], bool]) -> CancellableCall | None:
        """A flight with the caller's settings, if there are any. Each run can be stopped alone."""
        options = self._options
        if not (options and (options._settings or options._adapters)):
            return None
        try:
            flight = options._idle.pop()
            flight.repeatable = repeatable
        except IndexError:
            flight = CancellableCall(options._native(), repeatable)
        self._borrowed = flight
        return flight

    def begin(self, flights: Sequence[CancellableCall]) -> None:
        self._flights = flights
        if self._options:
            self._options._running.add(self)
        if self.reason or (self._options and self._options._cancelled):
            self.cancel()
        if self._deadline is not None:
            _clock.watch(self, self._deadline)

    def end(self) -> None:
        # After this, a late cancellation finds nothing to stop.
        self._flights = ()
        _clock.deadlines.pop(self, None)
        if self._options:
            self._options._running.discard(self)
            if self._borrowed and not self.reason:
                self._borrowed.repeatable = bool  # So that it does not keep the model alive.
                self._options._idle.append(self._borrowed)

    def cancel(self) -> None:
        self._stop(_CANCELLED)

    def expire(self) -> None:
        self._stop(partial(RunTimeout, f"The run was stopped after {self._timeout:g} s."))

    def _stop(self, reason: Callable[..., BaseException]) -> None:
        self.reason = reason = self.reason or reason
        for flight in self._flights:
            flight.stop(reason)


class _Clock:
    """One thread that stops runs at their deadlines."""

    def __init__(self) -> None:
        self.deadlines: dict[RunControl, float] = {}
        self._changed = threading.Event()
        self._next_look = math.inf
        self._was_used = False
        self._unstarted = [
            threading.Thread(target=self._keep_time, name="ort_cffi timeouts", daemon=True)
        ]

    def watch(self, supervision: RunControl, deadline: float) -> None:
        self.deadlines[supervision] = deadline
        self._was_used = True
        if deadline < self._next_look:
            if deadline <= time.monotonic():
                supervision.expire()
            self._changed.set()
            with suppress(IndexError):
                self._unstarted.pop().start()

    def _keep_time(self) -> None:
        while True:
            # Until the next look is chosen, every new deadline counts as a change.
            self._next_look = math.inf
            self._changed.clear()
            self._next_look = self._expire_overdue()
            wait = self._next_look - time.monotonic()
            self._changed.wait(wait if wait < threading.TIMEOUT_MAX else None)

    def _expire_overdue(self) -> float:
        """Give the next deadline."""
        now, deadlines = time.monotonic(), self.deadlines.copy()
        for supervision, deadline in deadlines.items():
            if deadline <= now:
                supervision.expire()
        # With none left, look again soon anyway: else each short run would have to wake us.
        idle = now + _IDLE_LOOK if self._was_used else math.inf
        self._was_used = False
        return min((each for each in deadlines.values() if each > now), default=idle)


_clock = _Clock()


@after_fork
def _replace_clock() -> None:
    global _clock
    _clock = _Clock()
