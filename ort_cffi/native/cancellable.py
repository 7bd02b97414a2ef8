"""Long calls into the runtime, which a timeout, a cancellation, Ctrl-C or exit can stop."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakValueDictionary

from ort_cffi.errors import ModelError, OrtError, RunError
from ort_cffi.native import c
from ort_cffi.native._ffi import ffi, lib
from ort_cffi.native.callbacks import pending, run_pending
from ort_cffi.native.calls import check, failure
from ort_cffi.native.handle import Handle, create
from ort_cffi.native.interrupts import InterruptWatch
from ort_cffi.native.threads import real

# Makes the exception for a call that was stopped, from the runtime's status code and text.
type StopReason = Callable[[int | None, str], BaseException]

_EXIT_PATIENCE = 10.0
_get_ident = real.get_ident


class CancellableCall:
    """Makes one call at a time, in a way that lets other threads stop it."""

    error: type[OrtError]

    def __init__(self) -> None:
        self._reason: StopReason | None = None
        self.thread: int | None = None  # It is set while a call is under way.
        _every_call[id(self)] = self

    def launch(
        self, function: Callable[..., c.OrtStatus | int], arguments: Sequence[object]
    ) -> None:
        """Call a function of the C API, whose arguments include this object's options."""
        self.thread = _get_ident()
        try:
            if watch.is_asleep:
                watch.wake()
            status = function(*arguments)
        finally:
            self.thread = None
            if pending:
                run_pending()
        if status:
            raise self._failure(ffi.cast("OrtStatus *", status))

    def stop(self, reason: StopReason) -> None:
        """End this call at its next operator, and all later ones."""
        self._reason = self._reason or reason
        self.set_stop_flag(True)

    def set_stop_flag(self, stop: bool) -> None:
        raise NotImplementedError

    def _failure(self, status: c.OrtStatus) -> BaseException:
        error = failure(status, self.error)
        if self._reason and isinstance(error, OrtError):
            return self._reason(error.code, error.detail)
        return error


class CancellableRun(CancellableCall):
    """Runs a model, and is stopped through its run options.

    Unless the `given` options are the user's, it has `quiet_options` too, with which a run that
    fails logs nothing.
    """

    error = RunError

    def __init__(self, given: Handle[c.OrtRunOptions] | None = None) -> None:
        self._handles = [given or create(lib.CreateRunOptions)]
        self.options = self._handles[0].pointer
        self.quiet_options: c.OrtRunOptions | None = None
        if given is None:
            self._handles.append(create(lib.CreateRunOptions))
            self.quiet_options = quiet = self._handles[1].pointer
            check(lib.RunOptionsSetRunLogSeverityLevel(quiet, lib.ORT_LOGGING_LEVEL_FATAL))
        super().__init__()

    def set_stop_flag(self, stop: bool) -> None:
        setter = (
            lib.RunOptionsSetTerminate if stop or self._reason else lib.RunOptionsUnsetTerminate
        )
        for options in self._handles:
            check(setter(options.pointer))

    def raise_if_stopped(self) -> None:
        if self._reason:
            raise self._reason(None, "The run had not started.")

    @contextmanager
    def also_stopping(self, options: Handle[c.OrtRunOptions]) -> Iterator[None]:
        """For a run that is launched with other options than this object's own."""
        own = self._handles
        try:
            self._handles = [*own, options]
            self.raise_if_stopped()
            yield
        finally:
            self._handles = own


class CancellableLoad(CancellableCall):
    """Loads a model, and is stopped through its session options."""

    error = ModelError

    def __init__(self, options: Handle[c.OrtSessionOptions]) -> None:
        self._options = options
        super().__init__()

    def set_stop_flag(self, stop: bool) -> None:
        check(lib.SessionOptionsSetLoadCancellationFlag(self._options.pointer, stop))


def under_way() -> list[CancellableCall]:
    calls = [reference() for reference in _every_call.valuerefs()]
    return [call for call in calls if call and call.thread]


def _in_other_threads() -> list[CancellableCall]:
    return [call for call in under_way() if call.thread != _get_ident()]


def stop_other_threads() -> None:
    """End the calls of every other thread with SystemExit, and refuse their later ones."""
    watch.close()
    give_up = time.monotonic() + _EXIT_PATIENCE
    while (calls := _in_other_threads()) and time.monotonic() < give_up:
        for call in calls:
            call.stop(lambda code, detail: SystemExit())
        time.sleep(0.001)


def forget_other_threads() -> None:
    for call in _in_other_threads():
        call.thread = None


_every_call: WeakValueDictionary[int, CancellableCall] = WeakValueDictionary()
watch = InterruptWatch(under_way)
