"""Takes bfloat16 through DLPack from a library that, like PyTorch, does not use ml_dtypes."""

import ctypes
import sys

import numpy as np

import ort_cffi as ort

signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
pointer_of = signature(("PyCapsule_GetPointer", ctypes.pythonapi))


class Foreign:
    def __dlpack__(self):
        capsule = np.array([0x3FC0], np.uint16).__dlpack__()
        # The type's code follows a pointer and three integers, and bfloat's is 4.
        ctypes.c_uint8.from_address(pointer_of(capsule, b"dltensor") + 20).value = 4
        return capsule

    def __dlpack_device__(self):
        return 1, 0


assert "ml_dtypes" not in sys.modules
tensor = ort.Tensor(Foreign())
print(tensor.dtype.name, tensor.numpy().tolist())
