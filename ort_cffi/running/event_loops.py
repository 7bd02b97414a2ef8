"""Awaiting what other threads do. Only coroutines import this, since asyncio is slow to."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.running.control import RunControl
from ort_cffi.running.workers import JobQueue

type _Finished = tuple[asyncio.Future[Any], object, BaseException | None]


class _Inbox:
    """The finished work of one event loop, which is woken once for all that are there."""

    def __init__(self) -> None:
        self._finished: deque[_Finished] = deque()
        self._is_loop_woken = False

    def post(self, loop: asyncio.AbstractEventLoop, finished: Iterable[_Finished]) -> None:
        self._finished.extend(finished)
        if not self._is_loop_woken:
            self._is_loop_woken = True
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(self._deliver)
        if loop.is_closed():
            self._finished.clear()

    def _deliver(self) -> None:
        self._is_loop_woken = False
        while self._finished:
            future, result, error = self._finished.popleft()
            if future.done():  # Its task has been cancelled.
                continue
            if error is None:
                future.set_result(result)
            else:
                future.set_exception(error)


_inboxes: WeakKeyDictionary[asyncio.AbstractEventLoop, _Inbox] = WeakKeyDictionary()


def settle(future: asyncio.Future[Any], result: object, error: BaseException | None) -> None:
    """From any thread, give a future its result or its error, unless it is done by then."""
    if isinstance(error, StopIteration):  # It comes from an operator, and a future would refuse it.
        error = RuntimeError(repr(error)).with_traceback(error.__traceback__)
    _post(future.get_loop(), [(future, result, error)])


def wake_together(futures: Iterable[asyncio.Future[None]]) -> None:
    """From any thread, settle these futures so that each loop resumes its tasks in one turn."""
    by_loop: dict[asyncio.AbstractEventLoop, list[_Finished]] = {}
    for future in futures:
        by_loop.setdefault(future.get_loop(), []).append((future, None, None))
    for loop, finished in by_loop.items():
        _post(loop, finished)


def _post(loop: asyncio.AbstractEventLoop, finished: Iterable[_Finished]) -> None:
    (_inboxes.get(loop) or _inboxes.setdefault(loop, _Inbox())).post(loop, finished)


async def run_in_worker[T](
    jobs: JobQueue, control: RunControl, action: Callable[[CancellableRun], T]
) -> T:
    """Have a worker do `control.run(action)`. Cancelling the task stops the run."""
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    not_started = [action]

    def job() -> None:
        try:
            claimed = not_started.pop()
        except IndexError:
            return
        try:
            settle(future, control.run(claimed), None)
        except BaseException as error:
            settle(future, None, error)

    # Once stopped, the job only raises. So whoever stops it while it waits can do it at once.
    control.on_stop = job
    try:
        control.watch()
        jobs.submit(job)
        return await future
    except BaseException:
        future.cancel()
        control.cancel()
        raise
    finally:
        control.on_stop = None
