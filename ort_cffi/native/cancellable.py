"""Long calls into the runtime, which a timeout, a cancellation, Ctrl-C or exit can stop."""

import atexit
import time
from collections.abc import Callable
from threading import get_ident
from weakref import WeakValueDictionary

from ort_cffi.errors import ModelError, OrtError, RunError
from ort_cffi.native._ffi import ffi, lib
from ort_cffi.native.callbacks import chores, do_chores
from ort_cffi.native.calls import Function, check, failure
from ort_cffi.native.handle import Handle, after_fork
from ort_cffi.native.interrupts import InterruptWatch

_EXIT_PATIENCE = 10.0

_flights: "WeakValueDictionary[int, CancellableCall]" = WeakValueDictionary()


def _under_way() -> "list[CancellableCall]":
    flights = [reference() for reference in _flights.valuerefs()]
    return [flight for flight in flights if flight and flight.thread]


_watch = InterruptWatch(_under_way)


class CancellableCall:
    """Makes one call at a time, with run options through which other threads can stop it.

    A call that is `repeatable` can be started again with no visible effect.
    """

    __slots__ = (
        "__weakref__",
        "_interrupted",
        "_options",
        "_reason",
        "pointer",
        "repeatable",
        "thread",
    )
    error: type[OrtError] = RunError

    def __init__(self, options: Handle, repeatable: Callable[[], bool]) -> None:
        self._options = options
        self._reason: Callable[..., BaseException] | None = None
        self._interrupted = False
        self.pointer = options.pointer
        self.repeatable = repeatable
        self.thread: int | None = None  # While a call is under way.
        _flights[id(self)] = self

    def launch(self, function: Function, arguments: tuple[object, ...]) -> None:
        self.thread = get_ident()
        try:
            if _watch.asleep:
                _watch.wake()
            status = function(*arguments)
        finally:
            self.thread = None
            if chores:
                do_chores()
        if status:
            self._raise_unless_interrupted(failure(ffi.cast("OrtStatus *", status), self.error))
            self.launch(function, arguments)

    def stop(self, reason: Callable[..., BaseException]) -> None:
        """End this call and all later ones. `reason` makes their error from the runtime's."""
        self._reason = self._reason or reason
        self._set_stop_flag(True)

    def interrupt(self) -> None:
        """End this call, so that Python can run its signal handler."""
        self._interrupted = True
        self._set_stop_flag(True)

    def _raise_unless_interrupted(self, error: BaseException) -> None:
        try:
            if self._reason and isinstance(error, OrtError):
                raise self._reason(error.code, error.detail)
            if not (self._interrupted and isinstance(error, OrtError)):
                raise error
        finally:
            del error  # Its traceback holds this frame, and a cycle would keep the model alive.
        # The signal handler has run and did not raise, so the caller still wants a result.
        self._interrupted = False
        self._set_stop_flag(False)
        if self._reason:
            self._set_stop_flag(True)

    def _set_stop_flag(self, stop: bool) -> None:
        check((lib.RunOptionsSetTerminate if stop else lib.RunOptionsUnsetTerminate)(self.pointer))


class CancellableLoad(CancellableCall):
    """Loads a model, and is stopped through its session options."""

    __slots__ = ()
    error = ModelError

    def __init__(self, options: Handle) -> None:
        super().__init__(options, repeatable=lambda: False)

    def _set_stop_flag(self, stop: bool) -> None:
        check(lib.SessionOptionsSetLoadCancellationFlag(self.pointer, stop))


def _in_other_threads() -> list[CancellableCall]:
    return [flight for flight in _under_way() if flight.thread != get_ident()]


@atexit.register
def _land_other_threads() -> None:
    """A daemon thread still in the runtime would meet its destructors, or call a dead Python."""
    _watch.close()
    give_up = time.monotonic() + _EXIT_PATIENCE
    while time.monotonic() < give_up:
        others = _in_other_threads()
        if not others:
            break
        for flight in others:
            flight.stop(lambda *_: SystemExit())  # Which ends a thread quietly.
        time.sleep(0.001)


@after_fork
def _forget_other_threads() -> None:
    for flight in _in_other_threads():
        flight.thread = None
    _watch.reset()
