"""Ctrl-C during a call into the runtime, where the main thread cannot run signal handlers.

A helper thread looks in on the main thread. Finding it in the runtime, it has `faulthandler` report
SIGINT to a pipe until that call ends. `faulthandler` passes the signal on, so Python's handler and
asyncio's wake-up socket are never touched, and calls that end unseen pay nothing.

This is done only under Python's default handler, which is sure to raise. Under any other, the call
is left to finish, as it would be without us.
"""

import ctypes
import faulthandler
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Protocol

from ort_cffi.native.callbacks import pending
from ort_cffi.native.threads import HelperThread, main_thread, real

_TICK = 0.02
_TICKS_BEFORE_SLEEP = 50
_IS_SUPPORTED = hasattr(faulthandler, "register")  # Windows lacks it.

_system_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(
    ("PyOS_getsig", ctypes.pythonapi)
)


class Interruptible(Protocol):
    thread: int | None

    def set_stop_flag(self, stop: bool) -> None: ...


class InterruptWatch:
    """Every call checks `is_asleep` as it starts, and calls `wake()` if so."""

    def __init__(self, under_way: Callable[[], Sequence[Interruptible]]) -> None:
        self._under_way = under_way
        self._thread = HelperThread(self._look)
        self._is_armed = self._is_closed = False
        self._interrupted: list[Interruptible] = []
        self.reset()

    def reset(self) -> None:
        """Start afresh, as in a forked child, which must not share its parent's pipe."""
        self._lock = real.RLock()
        self._thread.reset()
        self._pipe: tuple[int, int] | None = None
        self._quiet_ticks = 0
        self.is_asleep = _IS_SUPPORTED
        self._disarm()

    def wake(self) -> None:
        if self._is_closed:
            if not main_thread.is_current():
                raise SystemExit  # Which ends a thread quietly.
            return
        # Python may refuse a new thread while it exits. The call can do without one.
        with suppress(RuntimeError):
            self._thread.wake()
        self.is_asleep = self._is_closed

    def close(self) -> None:
        """From now on, turn away every thread but the main one."""
        self._is_closed = self.is_asleep = True

    def _look(self) -> float | None:
        with self._lock:
            if self._main_calls() and not self._is_closed:
                self._quiet_ticks = 0
                if self._is_armed:
                    self._interrupt_if_signalled()
                else:
                    self._arm()
                return _TICK
        self._quiet_ticks += 1
        if self._quiet_ticks < _TICKS_BEFORE_SLEEP:
            return _TICK
        self._quiet_ticks, self.is_asleep = 0, True
        # A call that started just now has not woken us.
        return _TICK if self._main_calls() else None

    def _main_calls(self) -> list[Interruptible]:
        return [call for call in self._under_way() if call.thread == main_thread.ident]

    def _arm(self) -> None:
        if self._disarm not in pending:
            pending.append(self._disarm)
        if self._pipe is None:
            self._pipe = os.pipe()
            for end in self._pipe:
                os.set_blocking(end, False)
        self._read_pipe()
        is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        is_taken = _system_handler(signal.SIGINT) == _faulthandler_address()
        # Look again, since only a call that is still under way will disarm as it ends.
        if is_default and not is_taken and self._main_calls() and self._disarm in pending:
            # The signal may reach one of the runtime's threads, of which Python has no traceback.
            faulthandler.register(signal.SIGINT, self._pipe[1], all_threads=True, chain=True)
            self._is_armed = True

    def _read_pipe(self) -> bool:
        with suppress(BlockingIOError):
            return bool(self._pipe and os.read(self._pipe[0], 1 << 16))
        return False

    def _interrupt_if_signalled(self) -> None:
        if self._read_pipe() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            self._interrupted = self._main_calls()
            for call in self._interrupted:
                call.set_stop_flag(True)

    def _disarm(self) -> None:
        with self._lock:
            while self._interrupted:
                self._interrupted.pop().set_stop_flag(False)
            if self._is_armed:
                faulthandler.unregister(signal.SIGINT)
                self._is_armed = False
                # That restored the old handler. A Python operator may have set another meanwhile.
                handler = signal.getsignal(signal.SIGINT)
                if handler is not signal.default_int_handler:
                    signal.signal(signal.SIGINT, handler)


@cache
def _faulthandler_address() -> int:
    """Of faulthandler's own C handler, by which we see that the user has given it SIGINT already.

    It is found by lending it, for a moment, a signal that processes ignore.
    """
    with open(os.devnull, "wb") as nowhere:
        faulthandler.register(signal.SIGURG, nowhere, chain=True)
        address: int = _system_handler(signal.SIGURG)
        faulthandler.unregister(signal.SIGURG)
    return address
