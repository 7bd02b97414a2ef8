"""What pyproject.toml cannot express: cffi's hook, the abi3 tag, and our copy of the runtime."""

import shutil
import sysconfig
from importlib.metadata import distribution
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext

# What is taken from the `onnxruntime` wheel: its C library, and the terms that go with it.
RUNTIME_FILES = (
    "onnxruntime/capi/libonnxruntime*",
    "onnxruntime/capi/onnxruntime*.dll",
    "onnxruntime/LICENSE",
    "onnxruntime/Privacy.md",
    "onnxruntime/ThirdPartyNotices.txt",
)


class BuildWithRuntime(build_ext):
    """Puts the runtime beside the extension, be that in a wheel or in an editable checkout."""

    def run(self) -> None:
        super().run()
        bundled = Path(self.get_ext_fullpath("ort_cffi.native._ffi")).with_name("bundled")
        shutil.rmtree(bundled, ignore_errors=True)
        bundled.mkdir()
        for file in distribution("onnxruntime").files:
            if any(map(file.match, RUNTIME_FILES)):
                shutil.copy(file.locate(), bundled)


is_free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
setup(
    cffi_modules=["build_ffi.py:ffibuilder"],
    cmdclass={"build_ext": BuildWithRuntime},
    # Free-threaded Python has no stable ABI.
    options={} if is_free_threaded else {"bdist_wheel": {"py_limited_api": "cp311"}},
)
