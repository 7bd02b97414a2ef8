"""What takes the place of a closed session's parts."""

from typing import Any, NoReturn

from ort_cffi.errors import RunError


class _Closed:
    """Any use of it raises, so no method needs to check first, and none can race with `close`."""

    def __getattr__(self, name: str) -> NoReturn:
        raise RunError("The session is closed.")


CLOSED: Any = _Closed()
