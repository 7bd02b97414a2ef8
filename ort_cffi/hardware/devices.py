"""The devices that providers can run on, and the plugins that bring more of them."""

import os
import sys
from dataclasses import dataclass, replace
from enum import StrEnum

from ort_cffi.errors import ProviderError
from ort_cffi.hardware import cuda_driver
from ort_cffi.hardware.nvidia import missing_library_hint, preload_nvidia_wheels
from ort_cffi.native import (
    c,
    check,
    decode,
    encode,
    encode_path,
    environment,
    fetch_array,
    ffi,
    lib,
    runtime,
)
from ort_cffi.native.log import logger
from ort_cffi.types.metadata import FrozenDict
from ort_cffi.types.paths import StrPath

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
OPENVINO_PROVIDER = "OpenVINOExecutionProvider"
# These come as libraries beside the runtime's, and list no device until loaded as plugins.
_BUNDLED = {"cuda": CUDA_PROVIDER, "openvino": OPENVINO_PROVIDER}


class DeviceType(StrEnum):
    """The kind of a device. Each member equals its text: "cpu", "gpu" or "npu".

    Examples:
        >>> ort.DeviceType.GPU == "gpu"
        True
    """

    CPU = "cpu"
    GPU = "gpu"
    NPU = "npu"


_DEVICE_TYPES = {
    lib.OrtHardwareDeviceType_CPU: DeviceType.CPU,
    lib.OrtHardwareDeviceType_GPU: DeviceType.GPU,
    lib.OrtHardwareDeviceType_NPU: DeviceType.NPU,
}


@dataclass(frozen=True)
class Device:
    """A piece of hardware, as one provider sees it. It can be given wherever a provider can.

    Attributes:
        provider: The provider's full name, such as "CUDAExecutionProvider".
        provider_vendor: Who makes the provider.
        type: Whether this is a CPU, a GPU or an NPU.
        id: The vendor's number for the product.
        vendor: Who makes the hardware.
        metadata: What else the system and the provider say about it.
        vendor_id: The vendor's PCI number.
        index: Its place among its provider's devices, as in "cuda:1".

    Examples:
        >>> ort.Tensor([1.0]).device.provider
        'CPUExecutionProvider'
    """

    provider: str
    provider_vendor: str
    type: DeviceType
    id: int
    vendor: str
    metadata: FrozenDict[str, str]
    vendor_id: int = 0
    index: int = 0


# The path of each registered plugin, by name. No plugin is ever unregistered, since its tensors
# would be left dangling.
plugins: dict[str, str] = {}
# The same for the bundled providers that have been loaded.
_bundled_plugins: dict[str, str] = {}
# Every device so far. One that the runtime does not list has no pointer.
_devices: dict[Device, c.OrtEpDevice | None] = {}


def devices() -> list[Device]:
    """List the devices of the CPU's provider, CUDA, OpenVINO and any other that lists its own.

    If the runtime has CUDA or OpenVINO but cannot load it, a warning says why.

    Examples:
        >>> "cpu" in [device.type for device in ort.devices()]
        True
    """
    for provider in _BUNDLED:
        try:
            load_bundled(provider)
        except ProviderError as error:
            logger().warning("Some devices cannot be listed. %s", error)
    return loaded_devices()


def register_provider(name: str, path: StrPath) -> None:
    """Load a plugin provider, whose devices then appear in `devices()`. Repeating is harmless.

    Args:
        name: A name of your choice for the plugin.
        path: Its shared library.

    Raises:
        ProviderError: The library cannot be loaded, or the name stands for another one.

    Examples:
        >>> ort.register_provider("mine", "mine.so")
        Traceback (most recent call last):
        ort_cffi.errors.ProviderError: Cannot register provider 'mine': there is no file 'mine.so'.
    """
    encode(name)
    if not isinstance(path, str | os.PathLike) or not os.path.isfile(path):
        raise ProviderError(f"Cannot register provider {name!r}: there is no file {path!r}.")
    with environment.lock:
        _register(name, os.path.abspath(path), plugins)


def load_bundled(provider: str) -> None:
    """Have a provider list its devices, if it is one that comes beside the runtime."""
    key = short_name(provider)
    if key not in _BUNDLED or devices_of(key):
        return
    stem = f"onnxruntime_providers_{key}"
    file = f"{stem}.dll" if sys.platform == "win32" else f"lib{stem}.so"
    path = os.path.join(os.path.dirname(runtime().library), file)
    if not os.path.isfile(path):
        return
    if key == "cuda":
        preload_nvidia_wheels()
    with environment.lock:
        _register(_BUNDLED[key], os.path.abspath(path), _bundled_plugins)


def loaded_devices() -> list[Device]:
    """The devices of the providers that are loaded already. Loading CUDA takes a while."""
    with environment.lock:
        if not _devices:
            _devices.update(_listed_devices())
        return list(_devices)


def device_pointer(device: Device) -> c.OrtEpDevice | None:
    """The runtime's object for a device, or None if the runtime does not list it."""
    load_bundled(device.provider)
    if device not in loaded_devices():
        raise ProviderError(f"This process has no such device; see devices(). Got {device}.")
    return _devices[device]


def _register(name: str, path: str, record: dict[str, str]) -> None:
    # After a second registration, the runtime crashes on the next session.
    known = plugins | _bundled_plugins
    if os.path.realpath(path) not in map(os.path.realpath, known.values()):
        if name in known:
            raise ProviderError(f"The name {name!r} already stands for {known[name]!r}.")
        try:
            arguments = runtime().env, encode(name), encode_path(path)
            check(lib.RegisterExecutionProviderLibrary(*arguments), ProviderError)
        except ProviderError as error:
            cause = missing_library_hint(error.detail) or error
            message = f"Cannot register provider {name!r}: {cause}"
            raise ProviderError(message, error.code, error.detail) from None
        record[name] = path
    _devices.update(_listed_devices())
    for key, provider in _BUNDLED.items():
        if f"onnxruntime_providers_{key}." in os.path.basename(path):
            _devices.update(dict.fromkeys(_overlooked_devices(provider)))


def _listed_devices() -> dict[Device, c.OrtEpDevice]:
    pointers, count = fetch_array(lib.GetEpDevices, runtime().env)
    found: dict[Device, c.OrtEpDevice] = {}
    for pointer in ffi.unpack(pointers, count):
        hardware, provider = lib.EpDevice_Device(pointer), decode(lib.EpDevice_EpName(pointer))
        device = Device(
            provider=provider,
            provider_vendor=decode(lib.EpDevice_EpVendor(pointer)),
            type=_DEVICE_TYPES[lib.HardwareDevice_Type(hardware)],
            id=lib.HardwareDevice_DeviceId(hardware),
            vendor=decode(lib.HardwareDevice_Vendor(hardware)),
            metadata=FrozenDict(
                _as_dict(lib.HardwareDevice_Metadata(hardware))
                | _as_dict(lib.EpDevice_EpMetadata(pointer))
            ),
            vendor_id=lib.HardwareDevice_VendorId(hardware),
            index=sum(other.provider == provider for other in found),
        )
        found[device] = pointer
    return found


def _overlooked_devices(provider: str) -> list[Device]:
    """The devices that a bundled provider can run on, but does not list."""
    listed = devices_of(provider)
    if provider == OPENVINO_PROVIDER:
        # It lists only Intel's hardware, but runs on any x86 processor.
        if any(device.type == DeviceType.CPU for device in listed):
            return []
        cpu, metadata = devices_of(CPU_PROVIDER)[0], FrozenDict(ov_device="CPU")
        return [
            replace(
                cpu,
                provider=provider,
                provider_vendor="Intel",
                metadata=metadata,
                index=len(listed),
            )
        ]
    # CUDA lists only the cards that sysfs shows, which in WSL and some containers is none.
    return [
        Device(
            provider=provider,
            provider_vendor="Microsoft",
            type=DeviceType.GPU,
            id=0,
            vendor="NVIDIA",
            metadata=FrozenDict(Description=name),
            vendor_id=cuda_driver.VENDOR_ID,
            index=index,
        )
        for index, name in enumerate(cuda_driver.device_names())
        if index >= len(listed)
    ]


def short_name(provider: str) -> str:
    """What the spellings of a provider share: "cuda" for "CUDAExecutionProvider"."""
    return provider.casefold().removesuffix("executionprovider")


def devices_of(provider: str) -> list[Device]:
    key = short_name(provider)
    return [device for device in loaded_devices() if short_name(device.provider) == key]


def _as_dict(pairs: c.OrtKeyValuePairs) -> dict[str, str]:
    keys, values, count = ffi.new("char ***"), ffi.new("char ***"), ffi.new("size_t *")
    lib.GetKeyValuePairs(pairs, keys, values, count)
    return {decode(keys[0][index]): decode(values[0][index]) for index in range(count[0])}
