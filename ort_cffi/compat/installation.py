"""Making `import onnxruntime` give this package."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress

import ort_cffi as ort
from ort_cffi.native.wheels import wheel_folder

# The official modules that would load the official extension, by what follows "onnxruntime".
_REPLACED = (
    "",
    ".capi",
    ".capi._pybind_state",
    ".capi.onnxruntime_inference_collection",
    ".capi.onnxruntime_pybind11_state",
)


def install() -> None:
    """Make `import onnxruntime` give `ort_cffi.compat`, here and in spawned worker processes.

    The official package has no such function. A second call does nothing.

    Raises:
        LibraryError: The official package has been imported already.
    """
    modules = {f"onnxruntime{name}": sys.modules[f"ort_cffi.compat{name}"] for name in _REPLACED}
    if sys.modules.get("onnxruntime") is modules["onnxruntime"]:
        return
    if sys.modules.get("onnxruntime"):
        raise ort.LibraryError(
            "The official onnxruntime package is already imported, and code may hold on to it. "
            "Call ort_cffi.compat.install() before anything imports it, or start the program "
            "with `python -m ort_cffi.compat`."
        )
    # The official wheel still supplies its pure-Python parts, such as `quantization`.
    if wheel := wheel_folder():
        modules["onnxruntime"].__path__.append(wheel)
        modules["onnxruntime.capi"].__path__.append(os.path.join(wheel, "capi"))
        # onnxruntime_genai asks the spec for the package's folder, to find the library there.
        spec = modules["onnxruntime"].__spec__
        assert spec is not None
        spec.submodule_search_locations = [wheel, *modules["onnxruntime"].__path__]
    sys.modules.update(modules)
    _install_in_spawned_children()


class _InstallsWhenUnpickled:
    """Calls `install` in the process that unpickles it."""

    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return _install_if_possible, ()


def _install_if_possible() -> None:
    with suppress(ort.LibraryError):  # A fork server may have imported the official package.
        install()


def _install_in_spawned_children() -> None:
    """A spawned child unpickles its preparation data before it imports the main module."""
    from multiprocessing import spawn

    prepare = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: prepare(name) | {"ort_cffi": _InstallsWhenUnpickled()}
