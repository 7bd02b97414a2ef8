"""Which wheel has each provider, for the error that says how to get one."""

import os
import re
import sysconfig
from typing import NamedTuple

from ort_cffi.hardware.devices import plugins, short_name
from ort_cffi.native.wheels import install_command


class _Package(NamedTuple):
    name: str
    platforms: str  # A pattern for the start of `sysconfig.get_platform()`.
    is_plugin: bool = False  # The others are builds of the whole runtime.


_NVIDIA = _Package("onnxruntime-gpu", "linux|win-amd64")
# ROCm's wheel is left out, because it ended before the oldest runtime that we can use.
_PACKAGES = {
    "cuda": _NVIDIA,
    "tensorrt": _NVIDIA,
    "migraphx": _Package("onnxruntime-migraphx", "linux-x86_64"),
    "cann": _Package("onnxruntime-cann", "linux"),
    "dml": _Package("onnxruntime-directml", "win-amd64"),
    "nvtensorrtrtx": _Package("onnxruntime-ep-nv-tensorrt-rtx", "linux|win", is_plugin=True),
    "openvino": _Package("onnxruntime-ep-openvino", "linux-x86_64|win-amd64", is_plugin=True),
    "qnn": _Package("onnxruntime-qnn", "linux|win", is_plugin=True),
    "webgpu": _Package("onnxruntime-ep-webgpu", "linux|win|macosx", is_plugin=True),
}


def has_plugin(key: str) -> bool:
    """Whether a provider's plugin is registered. Until it finds a device, only names tell."""
    return any(
        short_name(name) == key or f"providers{key}" in os.path.basename(path).replace("_", "")
        for name, path in plugins.items()
    )


def how_to_get(key: str) -> str:
    """A sentence on getting the provider that has this short name."""
    package = _PACKAGES.get(key)
    if package is None or not re.match(package.platforms, sysconfig.get_platform()):
        return "No wheel has it for this platform, so it needs a build of the runtime that does."
    command = install_command(package.name)
    if package.is_plugin:
        library = f"{package.name.replace('-', '_')}.get_library_path()"
        return f"It is a plugin: run `{command}`, and call register_provider({key!r}, {library})."
    return f"To get it, uninstall any other wheel of the runtime, and run `{command}`."
