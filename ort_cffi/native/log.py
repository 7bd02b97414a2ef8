"""The runtime's log, sent to `logging` under "ort_cffi"."""

import atexit
from functools import cache
from typing import TYPE_CHECKING, Literal, TypeAlias

from ort_cffi.errors import printable
from ort_cffi.native import callbacks
from ort_cffi.native._ffi import ffi, lib
from ort_cffi.native.calls import Pointer, choose, decode

if TYPE_CHECKING:
    import logging

LogLevel: TypeAlias = Literal["verbose", "info", "warning", "error", "fatal"]
SEVERITIES = {"verbose": 0, "info": 1, "warning": 2, "error": 3, "fatal": 4}


def severity(level: LogLevel) -> int:
    return choose("log level", level, SEVERITIES)


@cache
def logger() -> "logging.Logger":
    import logging  # Slow to import, and most programs never log.

    package_logger = logging.getLogger("ort_cffi")
    package_logger.addHandler(logging.NullHandler())
    return package_logger


def on_log(
    _: Pointer, level: int, category: Pointer, name: Pointer, place: Pointer, text: Pointer
) -> None:
    extra = {"ort_category": decode(category), "ort_name": decode(name), "ort_place": decode(place)}
    logger().log(10 * (level + 1), "%s", printable(decode(text).strip()), extra=extra)


def log_function() -> Pointer:
    """The C function for the runtime to log through."""
    ffi.def_extern(onerror=callbacks.postpone)(on_log)
    lib.log_target = lib.on_log
    return ffi.addressof(lib, "forward_log")


@atexit.register
def _disarm() -> None:
    lib.log_target = ffi.NULL
