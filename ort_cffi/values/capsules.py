"""DLPack capsules, for memory on any device, where numpy's support ends at the host's.

numpy makes and consumes the capsules, and so keeps the memory alive without a Python callback.
It is told that the memory is on the CPU, and the true device is swapped in or out.
"""

import ctypes
from typing import Any

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.types.dtypes import Array

# These are DLPack's numbers. Host memory is ordinary, or pinned by CUDA or by ROCm.
CPU, CUDA = 1, 2
HOST_TYPES = (CPU, 3, 11)
# Signed and unsigned integers, floats, complex numbers and bools.
_NUMPY_TYPE_CODES = (0, 1, 2, 5, 6)
_IS_COPIED_FLAG = 2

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


class _Versioned(ctypes.Structure):
    """The first fields of a `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("head", _Head),
    )


class _Producer:
    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU, 0


def produce(
    array: Array, device: tuple[int, int], max_version: tuple[int, int] | None, is_copy: bool
) -> object:
    """A capsule over an array's memory, which is said to be on `device`."""
    capsule = array.__dlpack__(max_version=max_version)
    head = _head(capsule)
    head.device_type, head.device_id = device
    if is_copy and (versioned := _versioned(capsule)):
        versioned.flags |= _IS_COPIED_FLAG
    return capsule


def consume(source: Any) -> tuple[Array, int, int]:
    """An array over the source's memory, whichever device that is on, and the device."""
    try:
        try:
            capsule = source.__dlpack__(max_version=(1, 0))
        except TypeError:  # The protocol had no such keyword before version 1.0.
            capsule = source.__dlpack__()
        head = _head(capsule)
        device, head.device_type = (head.device_type, head.device_id), CPU
        if head.type_code not in _NUMPY_TYPE_CODES:
            import ml_dtypes  # noqa: F401  Importing it teaches numpy bfloat16 and float8.
        array = np.from_dlpack(_Producer(capsule))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"got a {type(source).__name__} that DLPack refused: {error}") from error
    return array, *device


def _versioned(capsule: object) -> _Versioned | None:
    name = _capsule_name(capsule)
    if name != b"dltensor_versioned":
        return None
    return _Versioned.from_address(_capsule_pointer(capsule, name))


def _head(capsule: object) -> _Head:
    if versioned := _versioned(capsule):
        head: _Head = versioned.head
        return head
    if _capsule_name(capsule) != b"dltensor":
        raise BufferError("this is not an unused DLPack capsule")
    return _Head.from_address(_capsule_pointer(capsule, b"dltensor"))
