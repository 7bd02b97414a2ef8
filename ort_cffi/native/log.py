"""The runtime's log, sent to `logging` under "ort_cffi"."""

from functools import cache
from typing import TYPE_CHECKING, Literal, TypeAlias

from ort_cffi.errors import printable
from ort_cffi.native import c, callbacks
from ort_cffi.native._ffi import ffi, lib
from ort_cffi.native.calls import decode
from ort_cffi.types.arguments import as_choice

if TYPE_CHECKING:
    import logging

LogLevel: TypeAlias = Literal["verbose", "info", "warning", "error", "fatal"]
SEVERITIES = {"verbose": 0, "info": 1, "warning": 2, "error": 3, "fatal": 4}
# The level of `logging` for each severity, from DEBUG to CRITICAL.
_LOGGING_LEVELS = (10, 20, 30, 40, 50)


def severity(level: LogLevel) -> int:
    return SEVERITIES[as_choice("log_level=", level, SEVERITIES)]


@cache
def logger() -> "logging.Logger":
    import logging  # It is slow to import, and most programs never log.

    package_logger = logging.getLogger("ort_cffi")
    package_logger.addHandler(logging.NullHandler())
    return package_logger


@ffi.def_extern(onerror=callbacks.raise_later)
def on_log(
    _: c.CData,
    level: int,
    category: c.Pointer[bytes],
    name: c.Pointer[bytes],
    place: c.Pointer[bytes],
    text: c.Pointer[bytes],
) -> None:
    extra = {"ort_category": decode(category), "ort_name": decode(name), "ort_place": decode(place)}
    logger().log(_LOGGING_LEVELS[level], "%s", printable(decode(text).strip()), extra=extra)


def connect() -> c.CData:
    """Give the C function for the runtime to log through."""
    lib.log_target = lib.on_log
    return ffi.addressof(lib, "forward_log")


def disconnect() -> None:
    lib.log_target = ffi.NULL
