"""The installed wheels of the runtime, and the library that belongs to each.

`onnxruntime`, `onnxruntime-gpu`, `onnxruntime-openvino` and others all unpack into one folder, so it
can hold the files of several. Their records are read here directly, because importing
`importlib.metadata` takes longer than loading a small model.
"""

import os
import re
import sys
from importlib.machinery import PathFinder
from typing import NamedTuple

from ort_cffi.types.paths import text_of

# The library's name on Linux, macOS and Windows.
LIBRARY_NAME = r"libonnxruntime\.so[.\d]*|libonnxruntime[.\d]*\.dylib|onnxruntime\.dll"
# The last Python for which each of these has wheels. Their libraries work under any.
_LAST_PYTHON = {
    "onnxruntime": (3, 14),
    "onnxruntime-cann": (3, 13),
    "onnxruntime-directml": (3, 14),
    "onnxruntime-gpu": (3, 14),
    "onnxruntime-migraphx": (3, 14),
    "onnxruntime-openvino": (3, 13),
    "onnxruntime-qnn": (3, 14),
}


class Wheel(NamedTuple):
    name: str
    version: str
    library: str | None  # An old wheel has none, and another wheel may have removed it.
    recorded_size: int | None = None

    @property
    def is_accelerated(self) -> bool:
        return self.name != "onnxruntime"

    @property
    def is_intact(self) -> bool:
        return self.library is not None and os.path.getsize(self.library) == self.recorded_size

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


def install_command(name: str) -> str:
    """The command that installs a wheel for us, even if it has no build for this Python."""
    import sysconfig

    last = _LAST_PYTHON.get(name)
    if last is None or sys.version_info[:2] <= last:
        return f"pip install --upgrade {name}"
    flags = f"--python-version {last[0]}.{last[1]} --only-binary :all: --no-deps"
    return f'pip install --upgrade {flags} --target "{sysconfig.get_path("platlib")}" {name}'


def build_notes(capi: str) -> dict[str, str]:
    """What the wheel that came last has left in its folder: `package_name`, `cuda_version`..."""
    text = text_of(os.path.join(capi, "build_and_package_info.py"))
    return dict(re.findall(r"(\w+) = '(.*)'", text))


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
    # `pip install --upgrade --target` leaves the record of the version that it replaces.
    intact = {wheel.name for wheel in wheels if wheel.is_intact}
    return [wheel for wheel in wheels if wheel.is_intact or wheel.name not in intact]


def _unrecorded(capi: str) -> list[Wheel]:
    """Slim deployments strip the records. The wheel that came last has also left its name here."""
    notes = build_notes(capi)
    name, numbers = notes.get("package_name"), re.match(r"[\d.]*\d", notes.get("__version__", ""))
    if not (name and numbers):
        return []
    version = numbers[0]
    endings = f".so.{version}", f".{version}.dylib", ".dll"
    own = [path for path in libraries_in(capi) if path.endswith(endings)]
    return [Wheel(name, version, own[0] if own else None)]
