"""Threads of the operating system, which go on working while another is inside the runtime."""

import importlib.machinery
import sys
import threading
from _queue import Empty, SimpleQueue
from collections.abc import Callable
from contextlib import suppress
from importlib.util import module_from_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import _thread as real
else:
    # gevent and eventlet patch the usual module to make greenlets, so this is a fresh copy of it.
    real = module_from_spec(importlib.machinery.BuiltinImporter.find_spec("_thread"))
    real.__spec__.loader.exec_module(real)

_PAUSE_AFTER_ERROR = 0.05


class _MainThread:
    """The thread in which Python runs signal handlers."""

    def __init__(self) -> None:
        is_here = threading.current_thread() is threading.main_thread()
        self.ident = real.get_ident() if is_here else threading.main_thread().ident

    def is_current(self) -> bool:
        return real.get_ident() == self.ident


main_thread = _MainThread()


def report_exception() -> None:
    """Show the exception that is being handled, in a thread that has to outlive it."""
    with suppress(BaseException):
        sys.excepthook(*sys.exc_info())


class HelperThread:
    """Calls `step` each time that it is woken, and again after the seconds that `step` returns.

    It starts when it is first woken, and never ends. Waking it takes no lock that Python holds, so
    a KeyboardInterrupt at any moment leaves it working.
    """

    def __init__(self, step: Callable[[], float | None]) -> None:
        self._step = step
        self.reset()

    def reset(self) -> None:
        """Start afresh, as in a forked child, which inherits no threads."""
        self._wake_ups: SimpleQueue[None] = SimpleQueue()
        self._is_started = False
        self._sole_thread = real.allocate_lock()

    def wake(self) -> None:
        self._wake_ups.put(None)
        if not self._is_started:
            real.start_new_thread(self._loop, ())
            self._is_started = True

    def _loop(self) -> None:
        # Two callers may each have started a thread.
        if not self._sole_thread.acquire(blocking=False):
            return
        pause = None
        while True:
            with suppress(Empty):
                self._wake_ups.get(timeout=pause)
            try:
                pause = self._step()
            except BaseException:
                report_exception()
                pause = _PAUSE_AFTER_ERROR
