"""The process's one runtime environment, which starts at first use and is never released."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypedDict

from ort_cffi.errors import LibraryError
from ort_cffi.native import c, log
from ort_cffi.native._ffi import lib
from ort_cffi.native.calls import check, decode, encode, fetch
from ort_cffi.native.cores import default_threads
from ort_cffi.native.handle import create
from ort_cffi.native.library import Library, choose_library, open_library
from ort_cffi.native.log import LogLevel, severity
from ort_cffi.native.threads import real
from ort_cffi.types.arguments import as_file_name, as_flag, as_text, as_thread_count
from ort_cffi.types.paths import StrPath

_TELEMETRY_SWITCH = "ORT_DISABLE_TELEMETRY"


class Runtime(NamedTuple):
    base: c.OrtApiBase
    env: c.OrtEnv
    allocator: c.OrtAllocator
    cpu: c.OrtMemoryInfo  # It describes ordinary host memory.
    choice: Library
    version: str
    configured_threads: int | None
    shared_threads: int  # Zero stands for the runtime's own count.
    process: int  # The one in which the shared thread pool has workers.

    @property
    def library(self) -> str:
        return self.choice.path


class Settings(TypedDict, total=False):
    library: str
    name: str
    log_level: LogLevel
    threads: int
    telemetry: bool


# What `configure` was given. Starting the runtime fills in the rest.
settings: Settings = {}
# It guards whatever is set up once for the process. A forked child gets a new one.
lock = real.RLock()
_runtime: Runtime | None = None


def configure(
    *,
    library: StrPath | None = None,
    name: str | None = None,
    log_level: LogLevel | None = None,
    threads: int | None = None,
    telemetry: bool | None = None,
) -> None:
    """Set up the process's runtime. This is optional, and has to come before its first use.

    Args:
        library: The runtime's shared library. The default is the one that the variable
            `ORT_CFFI_LIBRARY` names, then that of an installed wheel of the runtime, and then the
            one that comes with this package.
        name: A tag for the runtime's log.
        log_level: The least severe message that the runtime logs; "warning" by default.
        threads: The size of one pool of workers, which sessions then share unless they are given
            `threads=` of their own. Its idle workers sleep at once.
        telemetry: Whether the runtime may collect and upload telemetry. By default it may not.

    Raises:
        InputError: A value is not valid.
        LibraryError: A value conflicts with an earlier call, or with a runtime that has started.

    Examples:
        >>> ort.configure(telemetry=False)
    """
    given: Settings = {}
    if library is not None:
        given["library"] = as_file_name("library=", library)
    if name is not None:
        given["name"] = as_text("name=", name)
    if log_level is not None:
        severity(log_level)
        given["log_level"] = log_level
    if threads is not None:
        given["threads"] = as_thread_count("threads=", threads)
    if telemetry is not None:
        given["telemetry"] = as_flag("telemetry=", telemetry)
    with lock:
        for key, value in given.items():
            if settings.get(key, value) != value:
                raise LibraryError(
                    f"Cannot configure {key}={value!r}: it is already {settings.get(key)!r}. "
                    "Call configure() once, before anything else uses the runtime."
                )
        settings.update(given)


def set_log_level(level: LogLevel) -> None:
    """Change the least severe message that the runtime logs, for sessions made from now on.

    Args:
        level: One of "verbose", "info", "warning", "error" and "fatal".

    Raises:
        InputError: There is no such level.

    Examples:
        >>> ort.set_log_level("warning")
    """
    number = severity(level)
    with lock:
        settings["log_level"] = level
        if _runtime:
            check(lib.UpdateEnvWithCustomLogLevel(_runtime.env, number))


def runtime() -> Runtime:
    global _runtime
    if _runtime is None:
        with lock:
            _runtime = _runtime or _start()
    return _runtime


def runtime_version() -> str:
    """Give the version of the ONNX Runtime library in use, such as "1.24.4".

    Raises:
        LibraryError: The library is missing or unusable.

    Examples:
        >>> ort.runtime_version().startswith("1.")
        True
    """
    return runtime().version


def build_info() -> str:
    runtime()
    return decode(lib.GetBuildInfoString())


def fetch_text[*Arguments](
    function: Callable[[*Arguments, c.OrtAllocator, c.Pointer[c.Pointer[bytes]]], c.OrtStatus],
    *arguments: *Arguments,
) -> str:
    """Call a function that allocates a string for us."""
    return take_text(fetch(function, *arguments, runtime().allocator))


def take_text(text: c.Pointer[bytes]) -> str:
    try:
        return decode(text)
    finally:
        free(text)


def free(memory: c.CData) -> None:
    check(lib.AllocatorFree(runtime().allocator, memory))


def _start() -> Runtime:
    # The name is taken out first, so that another can be configured if this one fails to open.
    library = choose_library(settings.pop("library", None))
    base = open_library(library.path)
    settings["library"] = library.path
    name = encode(settings.setdefault("name", "ort_cffi"))
    level = severity(settings.setdefault("log_level", "warning"))
    wants_telemetry = settings.setdefault("telemetry", False)

    pool = create(lib.CreateThreadingOptions)
    configured = settings.get("threads")
    threads = settings.setdefault(
        "threads", configured or default_threads("ORT_INTRA_OP_NUM_THREADS")
    )
    check(lib.SetGlobalSpinControl(pool.pointer, False))
    check(lib.SetGlobalIntraOpNumThreads(pool.pointer, threads))
    check(lib.SetGlobalInterOpNumThreads(pool.pointer, 1))
    with _telemetry(wants_telemetry):
        creator = lib.CreateEnvWithCustomLoggerAndGlobalThreadPools
        env = fetch(creator, log.connect(), base, level, name, pool.pointer, error=LibraryError)
    if not wants_telemetry:
        check(lib.DisableTelemetryEvents(env))  # Windows' event tracing heeds only this.

    lib.host_allocator = fetch(lib.GetAllocatorWithDefaultOptions)
    lib.host_memory = fetch(lib.CreateCpuMemoryInfo, lib.OrtDeviceAllocator, lib.OrtMemTypeDefault)
    version = decode(base.GetVersionString())
    return Runtime(
        base,
        env,
        lib.host_allocator,
        lib.host_memory,
        library,
        version,
        configured,
        threads,
        os.getpid(),
    )


@contextmanager
def _telemetry(wanted: bool) -> Iterator[None]:
    """The runtime's only switch is a variable, which it reads once, as it starts."""
    before = os.environ.get(_TELEMETRY_SWITCH)
    if not wanted:
        os.environ[_TELEMETRY_SWITCH] = "1"
    try:
        yield
    finally:
        os.environ.pop(_TELEMETRY_SWITCH, None)
        if before is not None:
            os.environ[_TELEMETRY_SWITCH] = before
