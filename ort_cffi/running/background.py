"""Worker threads for asynchronous runs.

The runtime's own RunAsync refuses one thread, and crashes if the session goes first.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from ort_cffi.native.handle import after_fork

T = TypeVar("T")


@cache
def workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="ort_cffi")


after_fork(workers.cache_clear)


def in_background(function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    """Like `loop.run_in_executor`, without its chain of futures, which outlasts a small run."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def settle(setter: Callable[[Any], None], outcome: object) -> None:
        if not future.cancelled():
            setter(outcome)

    def work() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            try:
                result = function(*arguments)
            except BaseException as error:
                loop.call_soon_threadsafe(settle, future.set_exception, error)
            else:
                loop.call_soon_threadsafe(settle, future.set_result, result)

    workers().submit(work)
    return future
