"""Everything that happens as a process forks or exits, in order."""

import atexit
import os
from collections.abc import Callable

from ort_cffi.native import cancellable, environment, handle, log
from ort_cffi.native.deadlines import clock
from ort_cffi.native.threads import main_thread, real

_higher_layers: list[Callable[[], None]] = []


def also_after_fork(action: Callable[[], None]) -> None:
    """Add to the last step of `_after_fork`, which is for the layers that this one cannot import."""
    _higher_layers.append(action)


def _after_fork() -> None:
    """The child has one thread, and the runtime's objects still count on all of its parent's."""
    # 1. Releasing an inherited session would wait for ever for its workers.
    handle.abandon_existing()
    # 2. The thread that forked is now the main one, and no other will release a lock or end a call.
    main_thread.ident = real.get_ident()
    environment.lock = real.RLock()
    cancellable.forget_other_threads()
    # 3. Our helper threads start again when they are next needed.
    cancellable.watch.reset()
    clock.reset()
    # 4. So do the workers of `run_async`, and sessions in parallel mode are then loaded again.
    for action in _higher_layers:
        action()


def _at_exit() -> None:
    """This comes after the user's atexit handlers, which may still need runs in other threads."""
    # 1. A daemon thread that stayed in the runtime would meet its destructors.
    cancellable.stop_other_threads()
    # 2. A call from the runtime into a Python that is finalising aborts the process.
    log.disconnect()
    # 3. Python finalises in no useful order, and the system is about to take everything back.
    handle.abandon_existing()


class _LastAtExit:
    """atexit calls its handlers newest first, so registering cannot put ours after older ones.

    But it lets go of them only when all have been called, and that is the moment that this uses.
    """

    _is_exiting = False

    def __call__(self) -> None:
        self._is_exiting = True

    def __del__(self) -> None:
        # multiprocessing drops the handlers in a forked child, without calling them.
        if self._is_exiting:
            _at_exit()


atexit.register(_LastAtExit())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
