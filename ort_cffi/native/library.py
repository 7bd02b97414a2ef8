"""Finding and opening the runtime's shared library."""

import ctypes
import fnmatch
import os
import sys
from importlib.machinery import PathFinder

from ort_cffi.errors import LibraryError
from ort_cffi.native import c, quirks
from ort_cffi.native._ffi import ffi, lib
from ort_cffi.native.calls import decode

_FILE_PATTERNS = {"win32": "onnxruntime.dll", "darwin": "libonnxruntime.*dylib"}
_FIX = (
    f"Run `pip install --upgrade 'onnxruntime>=1.{lib.ORT_API_VERSION}'`, or name the runtime's "
    "shared library with configure(library=...) or ORT_CFFI_LIBRARY."
)


def wheel_folder() -> str | None:
    """The installed `onnxruntime` package. Importing it would start a second runtime."""
    spec = PathFinder.find_spec("onnxruntime")
    return spec.submodule_search_locations[0] if spec and spec.submodule_search_locations else None


def library_in(folder: str, platform: str = sys.platform) -> str | None:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    found = fnmatch.filter(names, _FILE_PATTERNS.get(platform, "libonnxruntime.so*"))
    return os.path.join(folder, max(found)) if found else None


def default_library() -> str:
    if named := os.environ.get("ORT_CFFI_LIBRARY"):
        return named
    wheel = wheel_folder()
    if wheel and (found := library_in(os.path.join(wheel, "capi"))):
        return found
    raise LibraryError(f"No installed onnxruntime wheel holds the runtime's library. {_FIX}")


def open_library(path: str) -> c.OrtApiBase:
    """Point the forwarders at the library's tables, and give its `OrtApiBase`."""
    # The system's loader looks for a bare name only in its own folders.
    path = os.path.abspath(path) if os.path.isfile(path) else path
    try:
        get_base = ctypes.CDLL(path).OrtGetApiBase
    except (OSError, ValueError) as error:
        raise LibraryError(f"Cannot open the library {path!r}: {error}. {_FIX}") from None
    except AttributeError:
        raise LibraryError(f"{path!r} is not ONNX Runtime: no OrtGetApiBase. {_FIX}") from None
    get_base.restype = ctypes.c_void_p
    base = ffi.cast("OrtApiBase *", get_base())

    # Asked for a newer API than it has, a library prints to stderr.
    version = decode(base.GetVersionString())
    if not quirks.is_at_least(version, lib.ORT_API_VERSION):
        raise LibraryError(f"{path!r} is ONNX Runtime {version}, which is too old. {_FIX}")
    lib.main_table = base.GetApi(lib.ORT_API_VERSION)
    lib.editor_table = lib.GetModelEditorApi()
    lib.compile_table = lib.GetCompileApi()
    lib.interop_table = lib.GetInteropApi()
    if not (lib.editor_table and lib.compile_table):
        raise LibraryError(f"{path!r} is a minimal build of ONNX Runtime. {_FIX}")
    return base
