"""The runtime's tensors, to and from other libraries through DLPack."""

from ort_cffi.errors import InputError
from ort_cffi.hardware import cuda_driver
from ort_cffi.hardware.devices import short_name
from ort_cffi.hardware.memory import Memory, host, memory_of
from ort_cffi.native import fetch, ffi, lib
from ort_cffi.types.dtypes import canonical, dtype_name, is_plain
from ort_cffi.values import capsules, dense
from ort_cffi.values.dense import ValueHandle

_HOST = capsules.CPU, 0
_DEVICE_CODES = {"cuda": capsules.CUDA, "migraphx": 10, "rocm": 10, "webgpu": 15}


def dlpack_device(memory: Memory) -> tuple[int, int]:
    if memory.on_host:
        return _HOST
    provider = short_name(memory.device.provider)
    if provider not in _DEVICE_CODES:
        raise BufferError(f"DLPack has no name for the memory of {memory.device.provider}.")
    return _DEVICE_CODES[provider], memory.device.index


def export(
    tensor: ValueHandle,
    writable: bool,
    max_version: tuple[int, int] | None,
    device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    """A capsule, as `__dlpack__` gives it for those arguments."""
    dtype, shape, memory = dense.describe(tensor.pointer)
    if not is_plain(dtype):
        raise BufferError(f"DLPack cannot carry {dtype_name(dtype)}.")
    target = host() if device and tuple(device) == _HOST else memory
    must_move = target.on_host != memory.on_host
    if (device and tuple(device) != dlpack_device(target)) or (must_move and copy is False):
        raise BufferError(f"Cannot export this tensor to DLPack device {device}.")
    is_copy = bool(must_move or copy)
    if is_copy:
        tensor, writable = dense.transfer(tensor.pointer, target), True

    # On a device, this array only carries the address. It is never read.
    array = dense.view_memory(fetch(lib.GetTensorMutableData, tensor.pointer), dtype, shape, tensor)
    array.flags.writeable = writable
    return capsules.produce(array, dlpack_device(target), max_version, is_copy)


def import_device_tensor(source: object) -> ValueHandle:
    carrier, device_type, device_id = capsules.consume(source)
    names = [name for name, code in _DEVICE_CODES.items() if code == device_type]
    if not names:
        raise InputError(f"got memory of DLPack device type {device_type}, which no provider reads")
    if not carrier.flags.c_contiguous:
        raise InputError("got a device tensor that is not contiguous")
    memory = memory_of(f"{names[0]}:{device_id}")
    if device_type == capsules.CUDA:
        # The provider's stream is its own, so the producer cannot make it wait.
        cuda_driver.synchronize(device_id)
    address = ffi.cast("void *", carrier.ctypes.data)
    return dense.wrap(address, canonical(carrier.dtype), carrier.shape, memory.info, carrier)
