"""Worker threads for asynchronous runs.

The runtime's RunAsync refuses one thread, and crashes if its session goes first. An executor's
futures take longer than a small run, and it would wait at exit for a run that never ends.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

from ort_cffi.native.handle import after_fork

T = TypeVar("T")


class Workers:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._waiting: list[None] = []  # One for each worker that has no job in sight.
        self._unstarted = [None] * min(32, 4 + (os.cpu_count() or 1))

    def submit(self, job: Callable[[], None]) -> None:
        """A job must not raise."""
        self._jobs.put(job)
        try:
            self._waiting.pop()
        except IndexError:
            with suppress(IndexError):
                self._unstarted.pop()
                threading.Thread(target=self._work, name="ort_cffi worker", daemon=True).start()

    def _work(self) -> None:
        while True:
            self._jobs.get()()
            if self._jobs.empty():
                self._waiting.append(None)


workers = cache(Workers)
after_fork(workers.cache_clear)


def in_background(function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def settle(setter: Callable[[Any], None], outcome: object) -> None:
        if not future.cancelled():
            setter(outcome)

    def job() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            try:
                result = function(*arguments)
            except BaseException as error:
                if isinstance(error, StopIteration):  # From an operator. A future refuses these.
                    error = RuntimeError(repr(error)).with_traceback(error.__traceback__)
                loop.call_soon_threadsafe(settle, future.set_exception, error)
            else:
                loop.call_soon_threadsafe(settle, future.set_result, result)

    workers().submit(job)
    return future
