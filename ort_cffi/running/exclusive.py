"""Refusing the use of what has been closed, or is in use by another call."""

from typing import Any, NoReturn

from ort_cffi.errors import RunError


class Closed:
    """Any use of it raises, so no method needs to check first, and none can race with `close`."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __getattr__(self, name: str) -> NoReturn:
        raise RunError(f"The {self._what} is closed.")


CLOSED: Any = Closed("session")


class Exclusive:
    """A binding or a stream, which serves one call at a time.

    A call starts with `_acquire()`, and sets `_is_free` again in a `finally`.

    Deleting an attribute is atomic, and unlike taking a lock, Ctrl-C cannot strike just after it.
    It must not be a slot: in early releases of free-threaded 3.14, two threads can delete one.
    """

    _is_free: bool

    def close(self) -> None:
        raise NotImplementedError

    def _acquire(self) -> None:
        try:
            del self._is_free
        except AttributeError:
            kind = type(self).__name__.lower()
            raise RunError(
                f"This {kind} is in use by another call. Give each thread its own."
            ) from None
