"""Where the tensors of each device live."""

import os
import sys
from functools import cache
from typing import NamedTuple

from ort_cffi.errors import ProviderError
from ort_cffi.hardware.devices import (
    Device,
    device_pointer,
    devices,
    devices_of,
    register_provider,
    short_name,
)
from ort_cffi.hardware.nvidia import preload_nvidia_wheels
from ort_cffi.native import c, decode, fetch, ffi, lib, runtime


class Memory(NamedTuple):
    device: Device
    info: c.OrtMemoryInfo
    allocator: c.OrtAllocator
    on_host: bool


def memory_of(device: Device | str) -> Memory:
    """The memory of a device, or of one named like "cpu", "webgpu" or "cuda:1"."""
    if isinstance(device, Device):
        return _memory(device)
    provider, _, index = str(device).partition(":")
    _offer_devices(provider)
    for candidate in devices_of(provider):
        if str(candidate.index) == (index or "0"):
            return _memory(candidate)
    names = ", ".join(f"{short_name(known.provider)}:{known.index}" for known in devices())
    raise ProviderError(f"There is no device {device!r}. The devices are: {names}.")


@cache
def host() -> Memory:
    return memory_of("cpu")


def memory_at(info: c.OrtMemoryInfo) -> Memory:
    """The memory that one of the runtime's memory infos describes."""
    if _is_on_host(info):
        return host()
    name = decode(fetch(lib.MemoryInfoGetName, info))
    _offer_devices(name)
    for memory in map(_memory, devices()):
        if not memory.on_host and _identity(memory.info) == _identity(info):
            return memory
    raise ProviderError(f"No device in devices() owns the memory named {name!r}.")


@cache
def _memory(device: Device) -> Memory:
    info = lib.EpDevice_MemoryInfo(device_pointer(device), lib.OrtDeviceMemoryType_DEFAULT)
    if not info or _is_on_host(info):
        return Memory(device, runtime().cpu, runtime().allocator, on_host=True)
    allocator = fetch(lib.GetSharedAllocator, runtime().env, info, error=ProviderError)
    if not allocator:
        raise ProviderError(f"{device.provider} does not let us allocate its memory.")
    return Memory(device, info, allocator, on_host=False)


def _device_type(info: c.OrtMemoryInfo) -> int:
    kind = ffi.new("OrtMemoryInfoDeviceType *")
    lib.MemoryInfoGetDeviceType(info, kind)
    return kind[0]


def _is_on_host(info: c.OrtMemoryInfo) -> bool:
    return (
        _device_type(info) == lib.OrtMemoryInfoDeviceType_CPU
        or lib.MemoryInfoGetDeviceMemType(info) == lib.OrtDeviceMemoryType_HOST_ACCESSIBLE
    )


def _identity(info: c.OrtMemoryInfo) -> tuple[int, int, int]:
    return _device_type(info), lib.MemoryInfoGetVendorId(info), fetch(lib.MemoryInfoGetId, info)


def _offer_devices(provider: str) -> None:
    """CUDA lists its devices, and offers its allocator, only once loaded as a plugin."""
    if short_name(provider) != "cuda" or devices_of("cuda"):
        return
    name = "onnxruntime_providers_cuda"
    file = f"{name}.dll" if sys.platform == "win32" else f"lib{name}.so"
    path = os.path.join(os.path.dirname(runtime().library), file)
    if os.path.exists(path):
        preload_nvidia_wheels()
        register_provider("CUDAExecutionProvider", path)
