"""Exceptions cannot cross the runtime, so callbacks leave them here for the caller to raise."""

import itertools
import re
import threading
from collections.abc import Callable

_TICKET = "A Python callback raised exception #"
_numbers = itertools.count()
_deposited: dict[int, BaseException] = {}
# A caller redeems at once; only a failure that another failure hides is left behind.
_MOST_UNCLAIMED = 256

# What the main thread must do as soon as it is back from the runtime.
chores: list[Callable[[], None]] = []


def deposit(exception: BaseException) -> str:
    """Keep an exception, and give the text that lets a failed status claim it."""
    number = next(_numbers)
    _deposited[number] = exception
    _deposited.pop(number - _MOST_UNCLAIMED, None)
    return f"{_TICKET}{number}."


def redeem(detail: str) -> BaseException | None:
    ticket = re.search(rf"{_TICKET}(\d+)\.", detail)
    return _deposited.pop(int(ticket[1]), None) if ticket else None


def postpone(_: object, exception: BaseException, __: object) -> None:
    """For a callback that cannot fail: keep what a signal handler raised inside it."""

    def reraise() -> None:
        raise exception

    if on_main_thread():
        chores.append(reraise)


def do_chores() -> None:
    if chores and on_main_thread():
        try:
            chores.pop(0)()
        finally:
            do_chores()


def on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident
