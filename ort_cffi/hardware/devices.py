"""The devices that providers can run on, and the plugins that bring more of them."""

import os
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

from ort_cffi.errors import ProviderError
from ort_cffi.hardware.nvidia import missing_library_hint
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
from ort_cffi.types.metadata import FrozenDict
from ort_cffi.types.paths import StrPath

CPU_PROVIDER = "CPUExecutionProvider"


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


def devices() -> list[Device]:
    """List the devices of every built-in or registered provider that lists its own.

    Examples:
        >>> "cpu" in [device.type for device in ort.devices()]
        True
    """
    return list(_device_pointers())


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
    encoded_name = encode(name)
    if not isinstance(path, str | os.PathLike) or not os.path.isfile(path):
        raise ProviderError(f"Cannot register provider {name!r}: there is no file {path!r}.")
    path = os.path.abspath(path)
    with environment.lock:
        # After a second registration, the runtime crashes on the next session.
        if any(os.path.realpath(path) == os.path.realpath(known) for known in plugins.values()):
            return
        if name in plugins:
            raise ProviderError(f"The name {name!r} already stands for {plugins[name]!r}.")
        try:
            arguments = runtime().env, encoded_name, encode_path(path)
            check(lib.RegisterExecutionProviderLibrary(*arguments), ProviderError)
        except ProviderError as error:
            cause = missing_library_hint(error.detail) or error
            message = f"Cannot register provider {name!r}: {cause}"
            raise ProviderError(message, error.code, error.detail) from None
        plugins[name] = path
        _device_pointers.cache_clear()


@cache
def _device_pointers() -> dict[Device, c.OrtEpDevice]:
    with environment.lock:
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


def device_pointer(device: Device) -> c.OrtEpDevice:
    if device not in _device_pointers():
        raise ProviderError(f"This process has no such device; see devices(). Got {device}.")
    return _device_pointers()[device]


def short_name(provider: str) -> str:
    """What the spellings of a provider share: "cuda" for "CUDAExecutionProvider"."""
    return provider.casefold().removesuffix("executionprovider")


def devices_of(provider: str) -> list[Device]:
    return [device for device in devices() if short_name(device.provider) == short_name(provider)]


def _as_dict(pairs: c.OrtKeyValuePairs) -> dict[str, str]:
    keys, values, count = ffi.new("char ***"), ffi.new("char ***"), ffi.new("size_t *")
    lib.GetKeyValuePairs(pairs, keys, values, count)
    return {decode(keys[0][index]): decode(values[0][index]) for index in range(count[0])}
