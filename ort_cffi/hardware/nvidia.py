"""NVIDIA's shared libraries: finding them in their wheels, and naming one that is missing."""

import ctypes
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from glob import escape, glob

from ort_cffi.native import runtime
from ort_cffi.native.wheels import build_notes

# How each system's loader says that a library needs another that it cannot find.
_MISSING = (
    r"([^\s:]+): cannot open shared object file",
    r"depends on \"([^\"]+)\" which is missing",
    r"Library not loaded: (\S+)",
)
_NVIDIA = r"(lib)?(cudart|cublas|cublasLt|cufft|curand|cudnn|nvrtc|nvJitLink|nvinfer|nvonnxparser)"


def missing_library_hint(detail: str) -> str | None:
    """If a loader's error says that a library is missing, a sentence on how to get it."""
    for pattern in _MISSING:
        if found := re.search(pattern, detail):
            name = os.path.basename(found[1])
            return f"it needs the library {name}, which was not found. {_how_to_get(name)}"
    return None


def _how_to_get(library: str) -> str:
    if re.match(r"libcuda\.|libnvidia-ml\.|nvcuda\.|nvml\.", library):
        return "It comes with NVIDIA's driver."
    if not re.match(_NVIDIA, library):
        return "Install it, or add its folder to the loader's path."
    # NVIDIA's wheels suit any Python, but their latest releases may be too new for the runtime.
    notes = build_notes(os.path.dirname(runtime().library))
    cuda = notes.get("cuda_version", "13").partition(".")[0]
    if tensorrt := re.match(r"(?:lib)?(?:nvinfer|nvonnxparser)\D*(\d+)", library):
        return f'`pip install "tensorrt-cu{cuda}-libs=={tensorrt[1]}.*"` brings it.'
    toolkit = f"cuda-toolkit[cublas,cudart,cufft,curand,nvrtc]=={cuda}.*"
    return f'`pip install "{toolkit}" "nvidia-cudnn-cu{cuda}==9.*"` brings CUDA and cuDNN.'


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
