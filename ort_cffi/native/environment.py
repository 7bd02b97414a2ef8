"""The process's one runtime environment, started at first use and never released."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ort_cffi.errors import InputError, LibraryError
from ort_cffi.native._ffi import lib
from ort_cffi.native.calls import Function, Pointer, check, decode, encode, fetch
from ort_cffi.native.cores import allowed_cores
from ort_cffi.native.handle import after_fork, create
from ort_cffi.native.library import default_library, open_library, version_numbers
from ort_cffi.native.log import LogLevel, log_function, severity
from ort_cffi.types.paths import StrPath

_DEFAULTS = {"name": "ort_cffi", "log_level": "warning", "telemetry": False}
_MOST_THREADS = 4096


class Runtime(NamedTuple):
    base: Pointer
    env: Pointer
    allocator: Pointer
    cpu: Pointer  # The memory info of ordinary host memory.
    library: str
    version: str
    # The process in which the shared thread pool has workers.
    process: int


settings: dict[str, Any] = {}
_runtime: Runtime | None = None
_lock = threading.RLock()


def configure(
    *,
    library: StrPath | None = None,
    name: str | None = None,
    log_level: LogLevel | None = None,
    threads: int | None = None,
    telemetry: bool | None = None,
) -> None:
    """Set up the process's runtime, before first use. A later call that conflicts raises.

    `library` is the runtime's shared library, `name` tags its log, and `threads` sizes the pool
    that sessions share. The runtime's telemetry stays off unless `telemetry` is true.
    """
    if log_level is not None:
        severity(log_level)
    if name is not None:
        encode(name)
    given = {
        "library": None if library is None else os.fspath(library),
        "name": name,
        "log_level": log_level,
        "threads": None if threads is None else thread_count(threads),
        "telemetry": telemetry,
    }
    given = {key: value for key, value in given.items() if value is not None}
    with _lock:
        for key, value in given.items():
            if settings.get(key, value) != value:
                raise LibraryError(
                    f"Cannot configure {key}={value!r}: it is already {settings[key]!r}. "
                    "Call configure() once, before anything else uses the runtime."
                )
        settings.update(given)


def set_log_level(level: LogLevel) -> None:
    """Change the least severe message that the runtime logs, for sessions made from now on."""
    number = severity(level)
    with _lock:
        settings["log_level"] = level
        if _runtime:
            check(lib.UpdateEnvWithCustomLogLevel(_runtime.env, number))


def runtime() -> Runtime:
    global _runtime
    if _runtime is None:
        with _lock:
            _runtime = _runtime or _start()
    return _runtime


def runtime_version() -> str:
    """The version of the ONNX Runtime library in use, such as "1.24.4"."""
    return runtime().version


def runtime_is_at_least(minor: int) -> bool:
    return version_numbers(runtime().version) >= [1, minor]


def build_info() -> str:
    runtime()
    return decode(lib.GetBuildInfoString())


def thread_count(threads: int) -> int:
    if not hasattr(threads, "__index__") or not 1 <= threads <= _MOST_THREADS:
        raise InputError(f"A thread count must be from 1 to {_MOST_THREADS}, but got {threads!r}.")
    return int(threads)


def fetch_text(function: Function, *arguments: object) -> str:
    """Call a function that allocates a string for us."""
    return take_text(fetch(function, *arguments, runtime().allocator))


def take_text(text: Pointer) -> str:
    try:
        return decode(text)
    finally:
        free(text)


def free(memory: Pointer) -> None:
    check(lib.AllocatorFree(runtime().allocator, memory))


def _start() -> Runtime:
    # Taken out first, so that another can be configured if this one fails to open.
    library = settings.pop("library", None) or default_library()
    base = open_library(library)
    settings.update(_DEFAULTS | {"library": library, "threads": allowed_cores() or 0} | settings)

    pool = create(lib.CreateThreadingOptions)
    check(lib.SetGlobalIntraOpNumThreads(pool.pointer, settings["threads"]))
    check(lib.SetGlobalInterOpNumThreads(pool.pointer, 1))
    logging = log_function(), base, severity(settings["log_level"]), encode(settings["name"])
    with _telemetry(settings["telemetry"]):
        if not settings["telemetry"]:  # Which would report two starts.
            # The first environment registers every operator. A pool would spin all that while,
            # on cores that have other work, so that one has none, and is released at once.
            create(lib.CreateEnvWithCustomLogger, *logging, error=LibraryError)
        creator = lib.CreateEnvWithCustomLoggerAndGlobalThreadPools
        env = fetch(creator, *logging, pool.pointer, error=LibraryError)
    if not settings["telemetry"]:
        check(lib.DisableTelemetryEvents(env))  # Windows' event tracing heeds only this.
    return Runtime(
        base=base,
        env=env,
        allocator=fetch(lib.GetAllocatorWithDefaultOptions),
        cpu=fetch(lib.CreateCpuMemoryInfo, lib.OrtDeviceAllocator, lib.OrtMemTypeDefault),
        library=library,
        version=decode(base.GetVersionString()),
        process=os.getpid(),
    )


@contextmanager
def _telemetry(wanted: bool) -> Iterator[None]:
    """The runtime's only switch is a variable, which it reads once, as it starts."""
    switch = "ORT_DISABLE_TELEMETRY"
    before = os.environ.get(switch)
    if not wanted:
        os.environ[switch] = "1"
    try:
        yield
    finally:
        os.environ.pop(switch, None)
        if before is not None:
            os.environ[switch] = before


@after_fork
def _replace_lock() -> None:
    global _lock
    _lock = threading.RLock()
