"""Choosing and opening the runtime's shared library."""

import ctypes
import os
import warnings
from typing import NamedTuple

from ort_cffi.errors import LibraryError
from ort_cffi.native import c, quirks
from ort_cffi.native._ffi import ffi, lib
from ort_cffi.native.calls import decode
from ort_cffi.native.wheels import (
    Wheel,
    install_command,
    installed_wheels,
    libraries_in,
    overwriter,
)

# setup.py fills this folder from the `onnxruntime` wheel.
BUNDLED = os.path.join(os.path.dirname(__file__), "bundled")

_OLDEST = f"1.{lib.ORT_API_VERSION}"


class Library(NamedTuple):
    """A library, and why it was chosen."""

    path: str
    reason: str
    passed_over: tuple[str, ...] = ()  # A sentence on each installed wheel that could not be used.


def choose_library(configured: str | None) -> Library:
    """The library that the user names, or else the best of those installed."""
    if configured:
        return Library(configured, "configure(library=...) names it.")
    if named := os.environ.get("ORT_CFFI_LIBRARY"):
        return Library(named, "ORT_CFFI_LIBRARY names it.")
    return installed_library()


def installed_library() -> Library:
    """That of an installed wheel of the runtime, or else our own. It warns of a lost accelerator."""
    wheels = installed_wheels()
    passed_over: tuple[str, ...] = ()
    for wheel in wheels:
        fault = _fault(wheel, wheels)
        if wheel.library and not fault:
            return Library(wheel.library, f"It belongs to the installed {wheel}.", passed_over)
        passed_over += (f"{wheel} {fault}.",)
        if wheel.is_accelerated:
            warnings.warn(
                f"ort_cffi cannot use the providers of {wheel}, which {fault}. Uninstall every "
                f"wheel of the runtime, and then run `{install_command(wheel.name)}`.",
                RuntimeWarning,
                stacklevel=1,
            )
    if bundled := libraries_in(BUNDLED):
        return Library(bundled[0], "It comes with ort_cffi.", passed_over)
    raise _unusable(" ".join(["This copy of ort_cffi has no runtime.", *passed_over]))


def _fault(wheel: Wheel, wheels: list[Wheel]) -> str | None:
    if not quirks.is_at_least(wheel.version, lib.ORT_API_VERSION):
        return f"is too old: the oldest that works is {_OLDEST}"
    if wheel.library is None:
        return "lacks the runtime's library"
    if other := overwriter(wheel, wheels):
        return f"was overwritten by {other}"
    return None


def _unusable(problem: str) -> LibraryError:
    return LibraryError(
        f"{problem} Run `{install_command('onnxruntime')}`, or name the shared library of ONNX "
        f"Runtime {_OLDEST} or later with configure(library=...) or ORT_CFFI_LIBRARY."
    )


def open_library(path: str) -> c.OrtApiBase:
    """Point the forwarders at the library's tables, and give its `OrtApiBase`."""
    # The system's loader looks for a bare name only in its own folders.
    path = os.path.abspath(path) if os.path.isfile(path) else path
    try:
        get_base = ctypes.CDLL(path).OrtGetApiBase
    except (OSError, ValueError) as error:
        raise _unusable(f"Cannot open the library {path!r}: {error}.") from None
    except AttributeError:
        raise _unusable(f"{path!r} is not ONNX Runtime: no OrtGetApiBase.") from None
    get_base.restype = ctypes.c_void_p
    base = ffi.cast("OrtApiBase *", get_base())

    # Asked for a newer API than it has, a library prints to stderr.
    version = decode(base.GetVersionString())
    if not quirks.is_at_least(version, lib.ORT_API_VERSION):
        raise _unusable(f"{path!r} is ONNX Runtime {version}, which is too old.")
    lib.main_table = base.GetApi(lib.ORT_API_VERSION)
    lib.editor_table = lib.GetModelEditorApi()
    lib.compile_table = lib.GetCompileApi()
    lib.interop_table = lib.GetInteropApi()
    if not (lib.editor_table and lib.compile_table):
        raise _unusable(f"{path!r} is a minimal build of ONNX Runtime.")
    return base
