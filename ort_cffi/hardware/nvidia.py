"""NVIDIA's shared libraries: finding them in their wheels, and naming one that is missing."""

import ctypes
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from glob import escape, glob

# How each system's loader says that a library needs another that it cannot find.
_MISSING = (
    r"([^\s:]+): cannot open shared object file",
    r"depends on \"([^\"]+)\" which is missing",
    r"Library not loaded: (\S+)",
)
_NVIDIA = r"(lib)?(cudart|cublas|cublasLt|cufft|curand|cudnn|nvrtc|nvJitLink|nvinfer|nvonnxparser)"
_FIXES = {
    r"libcuda\.|nvcuda\.": "It comes with NVIDIA's driver.",
    "(lib)?(nvinfer|nvonnxparser)": "`pip install tensorrt` brings it.",
    _NVIDIA: "`pip install 'onnxruntime-gpu[cuda,cudnn]'` brings CUDA and cuDNN.",
}


def missing_library_hint(detail: str) -> str | None:
    for pattern in _MISSING:
        if found := re.search(pattern, detail):
            name = os.path.basename(found[1])
            fixes = (fix for start, fix in _FIXES.items() if re.match(start, name))
            fix = next(fixes, "Install it, or add its folder to the loader's path.")
            return f"it needs the library {name}, which was not found. {fix}"
    return None


@cache
def preload_nvidia_wheels() -> list[str]:
    """Load CUDA, cuDNN and TensorRT from their wheels, where the system's loader does not look."""
    layouts = ("nvidia/*/lib", "nvidia/*/bin", "nvidia/*/bin/*", "tensorrt_libs")
    patterns = [os.path.join(escape(root), layout) for root in sys.path for layout in layouts]
    return preload_nvidia(folder for pattern in patterns for folder in glob(pattern))


def preload_nvidia(folders: Iterable[str]) -> list[str]:
    """Load NVIDIA's libraries from these folders, and give the paths of those that loaded."""
    waiting = [
        os.path.join(folder, name)
        for folder in filter(os.path.isdir, folders)
        for name in sorted(os.listdir(folder))
        if re.fullmatch(_NVIDIA + r"(_\w+)?(64_[\d_]+\.dll|\.dll|\.so\.\d+)", name)
        and "builder_resource" not in name
    ]
    loaded: list[str] = []
    # They need each other, so go round until a pass loads nothing.
    while fresh := [path for path in waiting if path not in loaded and _loads(path)]:
        loaded += fresh
    return loaded


def _loads(path: str) -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL(path))
    return False
