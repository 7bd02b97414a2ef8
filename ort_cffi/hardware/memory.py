"""Where the tensors of each device live."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ort_cffi.errors import ProviderError
from ort_cffi.hardware import cuda_driver
from ort_cffi.hardware.devices import (
    CUDA_PROVIDER,
    Device,
    DeviceType,
    device_pointer,
    devices,
    devices_of,
    load_bundled,
    loaded_devices,
    short_name,
)
from ort_cffi.native import (
    Handle,
    c,
    check,
    create,
    decode,
    environment,
    fetch,
    ffi,
    lib,
    runtime,
    text_array,
)


class Memory(NamedTuple):
    device: Device
    info: c.OrtMemoryInfo
    allocator: c.OrtAllocator
    on_host: bool


def memory_of(device: Device | str) -> Memory:
    """The memory of a device, or of one named like "cpu", "webgpu" or "cuda:1"."""
    found = device if isinstance(device, Device) else _named(str(device))
    with environment.lock:  # Two threads must not each make an allocator for the cache.
        if memory := _memory(found):
            return memory
    raise ProviderError(
        f"{found.provider} gives no access to the memory of its {found.type.upper()}. "
        "Keep the tensor on 'cpu', and each run will copy it there."
    )


@cache
def host() -> Memory:
    return memory_of("cpu")


def memory_at(info: c.OrtMemoryInfo) -> Memory:
    """The memory that one of the runtime's memory infos describes."""
    if _is_on_host(info):
        return host()
    return _owner(decode(fetch(lib.MemoryInfoGetName, info)), _identity(info))


@cache
def _owner(name: str, identity: tuple[int, int, int]) -> Memory:
    load_bundled(name)
    for device in loaded_devices():
        info = _info(device)
        if info and not _is_on_host(info) and _identity(info) == identity:
            return memory_of(device)
    raise ProviderError(f"No device in devices() owns the memory named {name!r}.")


def _named(name: str) -> Device:
    provider, _, index = name.partition(":")
    load_bundled(provider)
    for candidate in devices_of(provider):
        if str(candidate.index) == (index or "0"):
            return candidate
    names = ", ".join(f"{short_name(known.provider)}:{known.index}" for known in devices())
    raise ProviderError(f"There is no device {name!r}. The devices are: {names}.")


@cache
def _memory(device: Device) -> Memory | None:
    info = _info(device)
    if not info and device.type != DeviceType.CPU:
        return None
    if not info or _is_on_host(info):
        return Memory(device, runtime().cpu, runtime().allocator, on_host=True)
    if not device_pointer(device):
        return Memory(device, info, _cuda_allocator(info, device.index).pointer, on_host=False)
    allocator = fetch(lib.GetSharedAllocator, runtime().env, info, error=ProviderError)
    return Memory(device, info, allocator, on_host=False) if allocator else None


@cache
def _info(device: Device) -> c.OrtMemoryInfo | None:
    if pointer := device_pointer(device):
        return lib.EpDevice_MemoryInfo(pointer, lib.OrtDeviceMemoryType_DEFAULT) or None
    if device.provider != CUDA_PROVIDER:
        return None
    place = lib.OrtMemoryInfoDeviceType_GPU, cuda_driver.VENDOR_ID, device.index
    kind = lib.OrtDeviceMemoryType_DEFAULT, 0, lib.OrtArenaAllocator
    return fetch(lib.CreateMemoryInfo_V2, b"Cuda", *place, *kind)


@cache
def _cuda_allocator(info: c.OrtMemoryInfo, index: int) -> Handle[c.OrtAllocator]:
    """For a GPU that the runtime does not list, only a session has an allocator to lend."""
    from ort_cffi.model.building import one_node_model

    cuda, options = create(lib.CreateCUDAProviderOptions), create(lib.CreateSessionOptions)
    settings = text_array(["device_id"]), text_array([str(index)]), 1
    check(lib.UpdateCUDAProviderOptions(cuda.pointer, *settings), ProviderError)
    append = lib.SessionOptionsAppendExecutionProvider_CUDA_V2
    check(append(options.pointer, cuda.pointer), ProviderError)
    check(lib.SetIntraOpNumThreads(options.pointer, 1))
    model = one_node_model("Identity", {"x": np.dtype("f")})
    arguments = runtime().env, model, len(model), options.pointer
    session = create(lib.CreateSessionFromArray, *arguments, error=ProviderError)
    allocator = create(lib.CreateAllocator, session.pointer, info, needs=session)
    # Its arena would keep the memory of every tensor that has gone. Reserving goes past the arena.
    allocator.pointer.Alloc = allocator.pointer.Reserve  # type: ignore[method-assign]
    return allocator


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
