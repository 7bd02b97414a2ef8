"""Exceptions cannot cross the runtime, so callbacks leave them here for the caller to raise."""

import itertools
import re
from collections.abc import Callable

from ort_cffi.native.threads import main_thread

_MARKER = "A Python callback raised exception #"
# A caller takes its exception at once. One is left behind only if another failure hides it.
_MOST_LEFT_BEHIND = 256

_numbers = itertools.count()
_exceptions: dict[int, BaseException] = {}

# What the main thread must do as soon as it is back from the runtime.
pending: list[Callable[[], None]] = []


def store_exception(exception: BaseException) -> str:
    """Keep an exception, and give the text by which a failed status refers to it."""
    number = next(_numbers)
    _exceptions[number] = exception
    _exceptions.pop(number - _MOST_LEFT_BEHIND, None)
    return f"{_MARKER}{number}."


def take_exception(detail: str) -> BaseException | None:
    """The stored exception that a status's text refers to, if there is one."""
    found = re.search(rf"{_MARKER}(\d+)\.", detail)
    return _exceptions.pop(int(found[1]), None) if found else None


def raise_later(_: object, exception: BaseException, __: object) -> None:
    """For a callback that cannot fail: keep what a signal handler raised inside it."""

    def raise_it() -> None:
        raise exception

    if main_thread.is_current():
        pending.append(raise_it)


def run_pending() -> None:
    if pending and main_thread.is_current():
        try:
            pending.pop(0)()
        finally:
            run_pending()
