"""The runtime's log, sent to `logging` under "ort_cffi", or to stderr if that has no handler."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Literal

from ort_cffi.errors import printable
from ort_cffi.native import c, callbacks, quirks
from ort_cffi.native._ffi import ffi, lib
from ort_cffi.native.calls import decode
from ort_cffi.types.arguments import as_choice

if TYPE_CHECKING:
    import logging

type LogLevel = Literal["verbose", "info", "warning", "error", "fatal"]
SEVERITIES = {"verbose": 0, "info": 1, "warning": 2, "error": 3, "fatal": 4}
# The level of `logging` for each severity, from DEBUG to CRITICAL.
_LOGGING_LEVELS = (10, 20, 30, 40, 50)
_errors: ContextVar[list[str]] = ContextVar("errors")
# The runtime says this on every run, if a model declares a wrong shape for an output.
_WRONG_SHAPE = r"(?s)Expected shape from model of (\S+) does not match .*? for output (.*)"
_warned_shapes: set[tuple[str, ...]] = set()


def severity(level: LogLevel) -> int:
    return SEVERITIES[as_choice("log_level=", level, SEVERITIES)]


@cache
def logger() -> logging.Logger:
    import logging  # It is slow to import, and most programs never log.

    return logging.getLogger("ort_cffi")


@ffi.def_extern(onerror=callbacks.raise_later)
def on_log(
    _: c.CData,
    level: int,
    category: c.Pointer[bytes],
    name: c.Pointer[bytes],
    place: c.Pointer[bytes],
    text: c.Pointer[bytes],
) -> None:
    if level >= SEVERITIES["error"]:
        _errors.get([]).append(decode(text).strip())
    elif wrong := re.match(_WRONG_SHAPE, decode(text)):
        if wrong.groups() in _warned_shapes:
            return
        _warned_shapes.add(wrong.groups())
    extra = {"ort_category": decode(category), "ort_name": decode(name), "ort_place": decode(place)}
    _emit(_LOGGING_LEVELS[level], printable(decode(text).strip()), extra)


def warn_anew() -> None:
    """Let a new session's wrong shapes be reported. A message does not say whose it is."""
    _warned_shapes.clear()


def _emit(level: int, text: str, extra: dict[str, str]) -> None:
    import logging

    log = logger()
    # The runtime sends less than a warning only on request, and that counts for more than the
    # root logger's default level. A level that is set on our own logger still has the last word.
    takes_requests = not log.level and log.isEnabledFor(logging.WARNING)
    if not (log.isEnabledFor(level) or (takes_requests and level > log.manager.disable)):
        return
    record = log.makeRecord(log.name, level, __file__, 0, "%s", (text,), None, extra=extra)
    if log.hasHandlers():
        log.handle(record)
        return
    is_raised = level >= logging.ERROR and quirks.is_also_raised(extra["ort_place"], text)
    if logging.lastResort and not is_raised and log.filter(record):
        tag = f" [{extra['ort_name']}]" if extra["ort_name"] else ""
        record.args = (f"ONNX Runtime {record.levelname.lower()}{printable(tag)}: {text}",)
        logging.lastResort.handle(record)


@contextmanager
def errors_logged() -> Iterator[list[str]]:
    """Collect the errors that the runtime logs in this thread, whatever `logging` does with them."""
    lines: list[str] = []
    token = _errors.set(lines)
    try:
        yield lines
    finally:
        _errors.reset(token)


def connect() -> c.CData:
    """Give the C function for the runtime to log through."""
    lib.log_target = lib.on_log
    return ffi.addressof(lib, "forward_log")


def disconnect() -> None:
    lib.log_target = ffi.NULL
