"""Ctrl-C during a call into the runtime, where the main thread cannot run signal handlers.

A background thread looks in on the main thread. Finding it in the runtime, it has `faulthandler`
report SIGINT to a pipe until that call ends. `faulthandler` passes the signal on, so Python's
handlers and asyncio's wake-up socket are never touched, and calls that end unseen pay nothing.
"""

import faulthandler
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Protocol

from ort_cffi.native.callbacks import chores, on_main_thread

_TICK = 0.02
_TICKS_BEFORE_SLEEP = 50
_SUPPORTED = hasattr(faulthandler, "register")  # Not on Windows.


class Interruptible(Protocol):
    thread: int | None
    repeatable: Callable[[], bool]

    def interrupt(self) -> None: ...


class InterruptWatch:
    """Every call checks `asleep` as it starts, and calls `wake()` if so."""

    def __init__(self, under_way: Callable[[], Iterable[Interruptible]]) -> None:
        self._under_way = under_way
        self._closed = False
        self._armed = False
        self.reset()

    def reset(self) -> None:
        """Start afresh, as in a forked child, which inherits no threads."""
        self._lock = threading.RLock()
        self._woken = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="ort_cffi Ctrl-C", daemon=True)
        self._unstarted = [self._thread]
        self.asleep = _SUPPORTED
        self._disarm()

    def wake(self) -> None:
        if self._closed:
            if not on_main_thread():
                raise SystemExit
            return
        self.asleep = False
        self._woken.set()
        # Python refuses new threads once it is exiting.
        with suppress(IndexError, RuntimeError):
            self._unstarted.pop().start()

    def close(self) -> None:
        """From now on, turn away every thread but the main one."""
        self._closed = self.asleep = True

    def _watch(self) -> None:
        import select

        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        poller = select.poll()
        poller.register(reader, select.POLLIN)
        while self._woken.wait():
            quiet_ticks = 0
            while quiet_ticks < _TICKS_BEFORE_SLEEP and not self._closed:
                quiet_ticks = 0 if self._arm(writer) else quiet_ticks + 1
                if poller.poll(_TICK * 1000):
                    os.read(reader, 1 << 16)
                    self._interrupt()
            self._woken.clear()
            self.asleep = True
            if self._main_flights() and not self._closed:  # It started as we dozed off.
                self.wake()

    def _main_flights(self) -> list[Interruptible]:
        main = threading.main_thread().ident
        return [flight for flight in self._under_way() if flight.thread == main]

    def _arm(self, pipe: int) -> bool:
        import signal

        with self._lock:
            if not self._main_flights():
                return False
            if self._disarm not in chores:
                chores.append(self._disarm)
            # Look again: only a call that is still under way will see that chore.
            if (
                not self._armed
                and self._main_flights()
                and callable(signal.getsignal(signal.SIGINT))
            ):
                faulthandler.register(signal.SIGINT, pipe, all_threads=False, chain=True)
                self._armed = True
            return True

    def _disarm(self) -> None:
        with self._lock:
            if self._armed:
                import signal

                faulthandler.unregister(signal.SIGINT)
                self._armed = False

    def _interrupt(self) -> None:
        import signal

        # Another handler may return, and the call then has to start again.
        will_raise = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        with self._lock:
            for flight in self._main_flights() if self._armed else ():
                if will_raise or flight.repeatable():
                    flight.interrupt()
