"""The installed wheels of the runtime, and the library that belongs to each.

`onnxruntime`, `onnxruntime-gpu`, `onnxruntime-openvino` and others all unpack into one folder, so it
can hold the files of several. Their records are read here directly, because importing
`importlib.metadata` takes longer than loading a small model.
"""

import os
import re
from importlib.machinery import PathFinder
from typing import NamedTuple

from ort_cffi.types.paths import text_of

# The library's name on Linux, macOS and Windows.
LIBRARY_NAME = r"libonnxruntime\.so[.\d]*|libonnxruntime[.\d]*\.dylib|onnxruntime\.dll"


class Wheel(NamedTuple):
    name: str
    version: str
    library: str | None  # An old wheel has none, and another wheel may have removed it.
    recorded_size: int | None = None

    @property
    def is_accelerated(self) -> bool:
        return self.name != "onnxruntime"

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def wheel_folder() -> str | None:
    """The installed `onnxruntime` package. Importing it would start a second runtime."""
    spec = PathFinder.find_spec("onnxruntime")
    return spec.submodule_search_locations[0] if spec and spec.submodule_search_locations else None


def installed_wheels() -> list[Wheel]:
    """Those that share the `onnxruntime` package's folder, with accelerated ones first."""
    folder = wheel_folder()
    if folder is None or not os.path.isdir(folder):
        return []
    wheels = _recorded(os.path.dirname(folder)) or _unrecorded(os.path.join(folder, "capi"))
    return sorted(wheels, key=lambda wheel: not wheel.is_accelerated)


def overwriter(wheel: Wheel, wheels: list[Wheel]) -> Wheel | None:
    """The other wheel that has put its library in the place of this one's, if any has."""
    if wheel.library is None or (size := os.path.getsize(wheel.library)) == wheel.recorded_size:
        return None
    for other in wheels:
        if (other.library, other.recorded_size) == (wheel.library, size):
            return other
    return None  # Some package managers patch a library after its size has been recorded.


def libraries_in(folder: str) -> list[str]:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return [os.path.join(folder, name) for name in names if re.fullmatch(LIBRARY_NAME, name)]


def _recorded(site: str) -> list[Wheel]:
    wheels = []
    for entry in sorted(os.listdir(site)):
        named = re.fullmatch(r"(onnxruntime\w*)-(.+)\.dist-info", entry)
        record = text_of(os.path.join(site, entry, "RECORD")) if named else ""
        # Plugins and extensions have such names too, but folders of their own.
        if not named or "onnxruntime/capi/" not in record:
            continue
        wheel = Wheel(named[1].replace("_", "-"), named[2], None)
        for name, size in re.findall(rf"onnxruntime/capi/({LIBRARY_NAME}),[^,]*,(\d*)", record):
            path = os.path.join(site, "onnxruntime", "capi", name)
            if os.path.isfile(path):
                wheel = wheel._replace(library=path, recorded_size=int(size) if size else None)
        wheels.append(wheel)
    return wheels


def _unrecorded(capi: str) -> list[Wheel]:
    """Slim deployments strip the records. The wheel that came last has also left its name here."""
    text = text_of(os.path.join(capi, "build_and_package_info.py"))
    named = re.search(r"package_name = '([\w-]+)'\s+__version__ = '(\d+\.\d+\.\d+)", text)
    if not named:
        return []
    name, version = named.groups()
    endings = f".so.{version}", f".{version}.dylib", ".dll"
    own = [path for path in libraries_in(capi) if path.endswith(endings)]
    return [Wheel(name, version, own[0] if own else None)]
