"""The few calls of NVIDIA's driver that the runtime has no function for."""

import ctypes
import sys
from functools import cache

from ort_cffi.errors import ProviderError

VENDOR_ID = 0x10DE
_LONGEST_NAME = 256


def device_names() -> list[str]:
    """The name of each GPU that CUDA can use, in CUDA's order."""
    count, names = ctypes.c_int(), []
    _call("cuInit", 0)
    _call("cuDeviceGetCount", ctypes.byref(count))
    for index in range(count.value):
        name = ctypes.create_string_buffer(_LONGEST_NAME)
        _call("cuDeviceGetName", name, len(name), _device(index))
        names.append(name.value.decode(errors="replace"))
    return names


def synchronize(index: int) -> None:
    """Wait for all the work on a GPU, whichever GPU this thread has been using, if any."""
    _call("cuCtxPushCurrent_v2", _primary_context(index))
    try:
        _call("cuCtxSynchronize")
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


@cache
def _primary_context(index: int) -> ctypes.c_void_p:
    """The context that the provider, PyTorch, CuPy and JAX all share. It is never released."""
    context = ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), _device(index))
    return context


def _device(index: int) -> ctypes.c_int:
    device = ctypes.c_int()
    _call("cuDeviceGet", ctypes.byref(device), index)
    return device


@cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise ProviderError(f"Cannot open NVIDIA's driver: {error}") from None


def _call(name: str, *arguments: object) -> None:
    if code := getattr(_driver(), name)(*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(code, ctypes.byref(text))
        cause = (text.value or b"unknown").decode(errors="replace")
        raise ProviderError(f"NVIDIA's driver failed in {name} with error {code}: {cause}.")
