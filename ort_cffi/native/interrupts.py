"""Ctrl-C during a call into the runtime, where the main thread cannot run signal handlers.

A helper thread looks in on the main thread. Finding it in the runtime, it makes a pipe Python's
wake-up descriptor until that call ends. Python writes each signal's number there, whichever thread
the signal reaches. No handler is touched, an event loop's own descriptor is passed what it would have
got, and calls that end unseen pay nothing.

This is done only under Python's default handler, which is sure to raise. Under any other, the call
is left to finish, as it would be without us.
"""

import ctypes
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import FileIO
from typing import Protocol

from ort_cffi.native.callbacks import pending
from ort_cffi.native.threads import HelperThread, main_thread, real

_TICK = 0.02
_TICKS_BEFORE_SLEEP = 50
_IS_SUPPORTED = sys.platform != "win32"  # There, the descriptor may have to be a socket.
_NO_DESCRIPTOR = -1

# Unlike `signal.set_wakeup_fd`, this may be called from any thread.
_swap_wake_up = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int)(
    ("PySignal_SetWakeupFd", ctypes.pythonapi)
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
        self._displaced = _NO_DESCRIPTOR
        self.reset()

    def reset(self) -> None:
        """Start afresh, as in a forked child, which must not share its parent's pipe."""
        self._lock = real.RLock()
        self._thread.reset()
        self._give_back()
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
            if self._is_armed:  # A second Ctrl-C may have kept the main thread from disarming.
                self._disarm()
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
        self._read_pipe()  # A signal from before must not stop this call.
        # Look again, since only a call that is still under way will disarm as it ends.
        if _has_default_handler() and self._main_calls() and self._disarm in pending:
            self._displaced, self._is_armed = _swap_wake_up(self._pipe[1]), True

    def _read_pipe(self) -> bytes:
        # eventlet patches `os.read` and `os.write` to wait, which here would be for ever.
        with suppress(OSError):
            if self._pipe:
                return FileIO(self._pipe[0], closefd=False).read(1 << 16) or b""
        return b""

    def _pass_on_signals(self) -> bytes:
        """Give the numbers of the signals that have come, and write them where they were due."""
        numbers = self._read_pipe()
        if numbers and self._displaced != _NO_DESCRIPTOR:
            with suppress(OSError):  # Its owner may have closed it.
                FileIO(self._displaced, "w", closefd=False).write(numbers)
        return numbers

    def _interrupt_if_signalled(self) -> None:
        if signal.SIGINT in self._pass_on_signals() and _has_default_handler():
            self._interrupted = self._main_calls()
            for call in self._interrupted:
                call.set_stop_flag(True)

    def _disarm(self) -> None:
        with self._lock:
            self._give_back()
            self._pass_on_signals()
            while self._interrupted:
                self._interrupted.pop().set_stop_flag(False)

    def _give_back(self) -> None:
        if self._is_armed and self._pipe:
            self._is_armed, current = False, _swap_wake_up(self._displaced)
            if current != self._pipe[1]:  # A Python operator has set another meanwhile.
                _swap_wake_up(current)


def _has_default_handler() -> bool:
    return signal.getsignal(signal.SIGINT) is signal.default_int_handler
