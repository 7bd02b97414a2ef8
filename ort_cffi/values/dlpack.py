"""DLPack, for the dtypes and devices that numpy's support leaves out.

numpy makes and consumes the capsules, and so keeps the memory alive without a Python callback.
It is shown unsigned integers on the CPU, and the true dtype and device are swapped in or out.
"""

import ctypes
import sys
from typing import Any

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.hardware.devices import Memory, memory_of, short_name
from ort_cffi.native import Handle, fetch, ffi, lib
from ort_cffi.types.dtypes import Array, DType, canonical, dtype_name, is_plain
from ort_cffi.values import dense

_CPU, _CUDA, _UNSIGNED = 1, 2, 1
_DEVICE_CODES = {"cuda": _CUDA, "migraphx": 10, "rocm": 10, "webgpu": 15}
_TYPE_CODES = {
    "bfloat16": 4,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
_VERSIONED_HEADER_SIZE = 16 + 2 * ctypes.sizeof(ctypes.c_void_p)

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Head(ctypes.Structure):
    """The first fields of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _Producer:
    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU, 0


def dlpack_device(memory: Memory) -> tuple[int, int]:
    if memory.on_host:
        return _CPU, 0
    provider = short_name(memory.device.provider)
    if provider not in _DEVICE_CODES:
        raise BufferError(f"DLPack has no name for the memory of {memory.device.provider}.")
    return _DEVICE_CODES[provider], memory.device.index


def export(tensor: Handle, memory: Memory, writable: bool, options: dict[str, Any]) -> object:
    dtype, shape, _ = dense.describe(tensor.pointer)
    if not is_plain(dtype):
        raise BufferError(f"DLPack cannot carry {dtype_name(dtype)}.")
    asked = options.get("dl_device")
    target = memory_of("cpu") if asked and tuple(asked) == (_CPU, 0) else memory
    moves = target.on_host != memory.on_host
    if (asked and tuple(asked) != dlpack_device(target)) or (
        moves and options.get("copy") is False
    ):
        raise BufferError(f"Cannot export this tensor to DLPack device {asked}.")
    if moves or options.get("copy"):
        tensor, writable = dense.transfer(tensor.pointer, target), True

    # On a device, this array is only a carrier: it is never read.
    shown = np.dtype(f"u{dtype.itemsize}") if dtype.name in _TYPE_CODES else dtype
    array = dense.view_memory(fetch(lib.GetTensorMutableData, tensor.pointer), shown, shape, tensor)
    array.flags.writeable = writable
    capsule = array.__dlpack__(max_version=options.get("max_version"))
    head = _head(capsule)
    head.type_code = _TYPE_CODES.get(dtype.name, head.type_code)
    head.device_type, head.device_id = dlpack_device(target)
    return capsule


def import_device_tensor(source: Any) -> Handle:
    carrier, device_type, device_id = consume(source)
    names = [name for name, code in _DEVICE_CODES.items() if code == device_type]
    if not names:
        raise InputError(f"got memory of DLPack device type {device_type}, which no provider reads")
    if not carrier.flags.c_contiguous:
        raise InputError("got a device tensor that is not contiguous")
    memory = memory_of(f"{names[0]}:{device_id}")
    if device_type == _CUDA:
        # The provider's stream is its own, so the producer cannot make it wait.
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuCtxSynchronize()
    address = ffi.cast("void *", carrier.ctypes.data)
    return dense.wrap(address, canonical(carrier.dtype), carrier.shape, memory.info, carrier)


def consume(source: Any) -> tuple[Array, int, int]:
    """An array over the source's memory, whichever device that is on, and the device."""
    try:
        try:
            capsule = source.__dlpack__(max_version=(1, 0))
        except TypeError:  # The protocol before 1.0.
            capsule = source.__dlpack__()
        head = _head(capsule)
        device, head.device_type = (head.device_type, head.device_id), _CPU
        dtype: DType | None = None
        for name, code in _TYPE_CODES.items():
            if head.type_code == code:
                dtype, head.type_code = canonical(name), _UNSIGNED
        array = np.from_dlpack(_Producer(capsule))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"got a {type(source).__name__} that DLPack refused: {error}") from error
    return array if dtype is None else array.view(dtype), *device


def _head(capsule: object) -> _Head:
    name = _capsule_name(capsule)
    if name not in (b"dltensor", b"dltensor_versioned"):
        raise BufferError("this is not an unused DLPack capsule")
    offset = _VERSIONED_HEADER_SIZE if name == b"dltensor_versioned" else 0
    return _Head.from_address(_capsule_pointer(capsule, name) + offset)
