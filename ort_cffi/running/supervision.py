"""Run options, cancellation and timeouts."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from ort_cffi.errors import InputError, RunCancelled, RunTimeout
from ort_cffi.loading.providers import OptionValue, option_text
from ort_cffi.native import Handle, check, create, encode, lib, runtime
from ort_cffi.native.flights import Flight
from ort_cffi.native.handle import after_fork
from ort_cffi.native.log import LogLevel, severity

if TYPE_CHECKING:
    from ort_cffi.adapters import Adapter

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
        self._settings = [
            (lib.AddRunConfigEntry, encode(key), encode(option_text(value)))
            for key, value in (config or {}).items()
        ] + [
            (setter, convert(value))
            for setter, convert, value in (
                (lib.RunOptionsSetRunTag, encode, tag),
                (lib.RunOptionsSetRunLogSeverityLevel, severity, log_level),
                (lib.RunOptionsSetRunLogVerbosityLevel, int, verbosity),
            )
            if value is not None
        ]
        self._cancelled = False
        self._running: set[Supervision] = set()
        self._idle = [self.native()]  # Making one now reports bad settings now.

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

    def native(self) -> Handle:
        """Each run has its own copy of these options, so that it can be stopped alone."""
        options = create(lib.CreateRunOptions, needs=self._adapters)
        for setter, *arguments in self._settings:
            check(setter(options.pointer, *arguments), InputError)
        for adapter in self._adapters:
            check(lib.RunOptionsAddActiveLoraAdapter(options.pointer, adapter.pointer))
        return options


class Supervision:
    """The flight of one run that has options or a timeout. The timeout counts from now."""

    __slots__ = ("_deadline", "_native", "_options", "_stopped", "_timeout", "flight")

    def __init__(
        self, options: RunOptions | None, timeout: float | None, repeatable: Callable[[], bool]
    ) -> None:
        if timeout is not None and not timeout >= 0:
            raise InputError(f"A timeout is a number of seconds from 0 up, but got {timeout!r}.")
        self._options = options or _default_options()
        try:
            self._native = self._options._idle.pop()
        except IndexError:
            self._native = self._options.native()
        self._timeout = timeout
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._stopped = False
        self.flight = Flight(self._native, repeatable)

    def cancel(self) -> None:
        self._stop(_CANCELLED)

    def expire(self) -> None:
        self._stop(partial(RunTimeout, f"The run was stopped after {self._timeout:g} s."))

    def _stop(self, reason: Callable[..., BaseException]) -> None:
        with _clock.lock:
            if not self._stopped:
                self._stopped = True
                self.flight.stop(reason)

    def __enter__(self) -> Flight:
        self._options._running.add(self)
        if self._options._cancelled:
            self.cancel()
        if self._deadline is not None:
            _clock.watch(self, self._deadline)
        return self.flight

    def __exit__(self, kind: object, *_: object) -> None:
        self._options._running.discard(self)
        _clock.deadlines.pop(self, None)
        with _clock.lock:
            reusable = kind is None and not self._stopped
            self._stopped = True  # A late cancellation must not reach the next run.
        if reusable:
            self._options._idle.append(self._native)


class _Clock:
    """One thread that stops runs at their deadlines."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.deadlines: dict[Supervision, float] = {}
        self._changed = threading.Condition(self.lock)
        self._next_look: float | None = None

    def watch(self, supervision: Supervision, deadline: float) -> None:
        if deadline <= time.monotonic():
            supervision.expire()
        with self.lock:
            self.deadlines[supervision] = deadline
            if self._next_look is None:
                threading.Thread(target=self._keep_time, name="ort_cffi timeouts", daemon=True).start()
                self._next_look = 0
            elif deadline < self._next_look:
                self._changed.notify()

    def _keep_time(self) -> None:
        with self.lock:
            while True:
                # Not "for ever" when idle, or every short run would have to wake this thread.
                self._next_look = min(self._expire_overdue(), time.monotonic() + 1)
                self._changed.wait(self._next_look - time.monotonic())

    def _expire_overdue(self) -> float:
        """Give the next deadline."""
        now, deadlines = time.monotonic(), self.deadlines.copy()
        for supervision, deadline in deadlines.items():
            if deadline <= now:
                supervision.expire()
        return min((each for each in deadlines.values() if each > now), default=float("inf"))


_clock = _Clock()
_defaults: list[RunOptions] = []


def _default_options() -> RunOptions:
    if not _defaults:
        _defaults.append(RunOptions())
    return _defaults[0]


@after_fork
def _replace_clock() -> None:
    global _clock
    _clock = _Clock()
