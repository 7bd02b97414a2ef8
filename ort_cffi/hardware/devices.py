"""The devices that providers can run on, and their memory."""

import os
import sys
import threading
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import NamedTuple

from ort_cffi.errors import ProviderError
from ort_cffi.hardware.nvidia import missing_library_hint, preload_nvidia_wheels
from ort_cffi.native import (
    Pointer,
    check,
    decode,
    encode,
    encode_path,
    fetch,
    fetch_array,
    ffi,
    lib,
    runtime,
)
from ort_cffi.types.metadata import FrozenDict
from ort_cffi.types.paths import StrPath

CPU_PROVIDER = "CPUExecutionProvider"


class DeviceType(StrEnum):
    CPU = "cpu"
    GPU = "gpu"
    NPU = "npu"


@dataclass(frozen=True)
class Device:
    """A piece of hardware, as one provider sees it.

    `id` is the vendor's number for the product, and `index` tells the provider's devices apart.
    """

    provider: str
    provider_vendor: str
    type: DeviceType
    id: int
    vendor: str
    metadata: FrozenDict[str, str]
    vendor_id: int = 0
    index: int = 0


class Memory(NamedTuple):
    """Where tensors on a device live."""

    device: Device
    info: Pointer
    allocator: Pointer
    on_host: bool


# The path of each registered plugin, by name. None is unregistered: its tensors would dangle.
plugins: dict[str, str] = {}
_lock = threading.RLock()


def devices() -> list[Device]:
    """Every device of every built-in or registered provider that lists its devices."""
    return list(device_pointers())


def register_provider(name: str, path: StrPath) -> None:
    """Load a plugin provider, whose devices then appear in `devices()`. Repeating is harmless."""
    path = os.path.abspath(path)
    with _lock:
        # After a second registration, the runtime crashes on the next session.
        if any(os.path.realpath(path) == os.path.realpath(known) for known in plugins.values()):
            return
        if name in plugins:
            raise ProviderError(f"The name {name!r} already stands for {plugins[name]!r}.")
        if not os.path.isfile(path):
            raise ProviderError(f"Cannot register provider {name!r}: there is no file {path!r}.")
        try:
            arguments = runtime().env, encode(name), encode_path(path)
            check(lib.RegisterExecutionProviderLibrary(*arguments), ProviderError)
        except ProviderError as error:
            cause = missing_library_hint(error.detail) or error
            message = f"Cannot register provider {name!r}: {cause}"
            raise ProviderError(message, error.code, error.detail) from None
        plugins[name] = path
        device_pointers.cache_clear()


@cache
def device_pointers() -> dict[Device, Pointer]:
    with _lock:
        pointers, count = fetch_array(lib.GetEpDevices, runtime().env)
        found: dict[Device, Pointer] = {}
        for pointer in ffi.unpack(pointers, count):
            hardware, provider = lib.EpDevice_Device(pointer), decode(lib.EpDevice_EpName(pointer))
            device = Device(
                provider=provider,
                provider_vendor=decode(lib.EpDevice_EpVendor(pointer)),
                type=list(DeviceType)[lib.HardwareDevice_Type(hardware)],
                id=lib.HardwareDevice_DeviceId(hardware),
                vendor=decode(lib.HardwareDevice_Vendor(hardware)),
                metadata=FrozenDict(
                    _pairs(lib.HardwareDevice_Metadata(hardware))
                    | _pairs(lib.EpDevice_EpMetadata(pointer))
                ),
                vendor_id=lib.HardwareDevice_VendorId(hardware),
                index=sum(other.provider == provider for other in found),
            )
            found[device] = pointer
        return found


def device_pointer(device: Device) -> Pointer:
    if device not in device_pointers():
        raise ProviderError(f"This process has no such device; see devices(). Got {device}.")
    return device_pointers()[device]


def short_name(provider: str) -> str:
    """What the spellings of a provider share: "cuda" for "CUDAExecutionProvider"."""
    return provider.casefold().removesuffix("executionprovider")


def devices_of(provider: str) -> list[Device]:
    return [device for device in devices() if short_name(device.provider) == short_name(provider)]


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


def memory_at(info: Pointer) -> Memory:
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


def _is_on_host(info: Pointer) -> bool:
    return bool(
        fetch(lib.MemoryInfoGetDeviceType, info) == lib.OrtMemoryInfoDeviceType_CPU
        or lib.MemoryInfoGetDeviceMemType(info) == lib.OrtDeviceMemoryType_HOST_ACCESSIBLE
    )


def _identity(info: Pointer) -> tuple[int, int, int]:
    kind, number = fetch(lib.MemoryInfoGetDeviceType, info), fetch(lib.MemoryInfoGetId, info)
    return kind, lib.MemoryInfoGetVendorId(info), number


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


def _pairs(pairs: Pointer) -> dict[str, str]:
    keys = ffi.new("char ***")
    values, count = fetch_array(lib.GetKeyValuePairs, pairs, keys)
    return {decode(keys[0][index]): decode(values[index]) for index in range(count)}
