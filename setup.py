"""What pyproject.toml cannot express: cffi's hook, the wheel's tags, and our copy of the runtime."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.tags import platform_tags
from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import SetupError

RUNTIME = Requirement("onnxruntime>=1.24.2")
# What is taken from its wheel: the C library, and the terms that go with it.
RUNTIME_FILES = (
    "onnxruntime/capi/libonnxruntime*",
    "onnxruntime/capi/onnxruntime*.dll",
    "onnxruntime/LICENSE",
    "onnxruntime/Privacy.md",
    "onnxruntime/ThirdPartyNotices.txt",
)
# The runtime has no wheel for a later Python, but its C library works under any.
FOR_PYTHON_3_14 = ["--python-version", "3.14", "--only-binary", ":all:", "--no-deps"]
WHEEL_VARIABLE = "ORT_CFFI_RUNTIME_WHEEL"
ADVICE = (
    "ort_cffi takes ONNX Runtime's C library from the official wheel. Get that with\n"
    f"    pip download {' '.join(FOR_PYTHON_3_14)} {RUNTIME.name}\n"
    f"and install again with {WHEEL_VARIABLE} set to the file's absolute path."
)


def find_runtime(folder: str) -> Distribution:
    """The wheel that the user names, or the installed one, or one that is fetched into `folder`."""
    if named := os.environ.get(WHEEL_VARIABLE):
        if zipfile.is_zipfile(named) and (runtime := usable_runtime([named])):
            return runtime
        problem = f"{WHEEL_VARIABLE}={named} is not a wheel of {RUNTIME} for this platform."
    elif runtime := usable_runtime(sys.path) or fetch_runtime(folder):
        return runtime
    else:
        problem = (
            f"Cannot fetch {RUNTIME}; the installer's own error is above. It reads its settings "
            "from files and variables, but flags such as --index-url do not reach it."
        )
    raise SetupError(f"{problem}\n{ADVICE}")


def usable_runtime(path: list[str]) -> Distribution | None:
    for runtime in distributions(name=RUNTIME.name, path=path):
        tags = re.findall(r"^Tag: .*-(\S+)", runtime.read_text("WHEEL") or "", re.MULTILINE)
        platforms = {platform for tag in tags for platform in tag.split(".")}
        if runtime.version in RUNTIME.specifier and platforms.intersection(platform_tags()):
            return runtime
    return None


def fetch_runtime(folder: str) -> Distribution | None:
    """Ask the installer that runs this build, since it knows the user's index and credentials."""
    if uv := os.environ.get("UV"):  # uv tells the programs that it starts where it is.
        install = [uv, "pip", "install", "--python", sys.executable]
    else:
        install = [sys.executable, "-m", "pip", "install", "--no-user", "--no-compile"]
    subprocess.run([*install, *FOR_PYTHON_3_14, "--target", folder, str(RUNTIME)], check=False)
    return usable_runtime([folder])


class BuildWithRuntime(build_ext):
    """Puts the runtime beside the extension, be that in a wheel or in an editable checkout."""

    def run(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            runtime = find_runtime(folder)
            super().run()
            bundled = Path(self.get_ext_fullpath("ort_cffi.native._ffi")).with_name("bundled")
            shutil.rmtree(bundled, ignore_errors=True)
            bundled.mkdir()
            for file in runtime.files:
                if any(map(file.match, RUNTIME_FILES)):
                    (bundled / file.name).write_bytes(file.read_binary())

    def get_ext_filename(self, fullname: str) -> str:
        # Python 3.15 adds the platform to the name, and 3.14 would not find such a file.
        return re.sub(r"\.abi3-[^.]+", ".abi3", super().get_ext_filename(fullname))


def wheel_options() -> dict[str, str]:
    """One wheel serves every Python from 3.14. Without the GIL, the stable ABI starts at 3.15."""
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):
        return {"py_limited_api": "cp314"}
    return {"py_limited_api": "cp315"} if sys.version_info >= (3, 15) else {}


setup(
    cffi_modules=["build_ffi.py:ffibuilder"],
    cmdclass={"build_ext": BuildWithRuntime},
    options={"bdist_wheel": wheel_options()},
)
