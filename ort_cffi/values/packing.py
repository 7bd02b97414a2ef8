"""4-bit and 2-bit elements: one a byte in numpy, packed from the low bits up in the runtime."""

import numpy as np

from ort_cffi.dtypes import Array


def pack(array: Array, per_byte: int, packed: Array) -> None:
    bits = 8 // per_byte
    elements = array.reshape(-1).view(np.uint8)
    np.bitwise_and(elements[::per_byte], (1 << bits) - 1, out=packed)
    for place in range(1, per_byte):
        column = elements[place::per_byte]
        packed[: column.size] |= (column & (1 << bits) - 1) << bits * place


def unpack(packed: Array, per_byte: int, array: Array) -> None:
    bits = 8 // per_byte
    elements = array.reshape(-1).view(np.uint8)
    for place in range(per_byte):
        column = elements[place::per_byte]
        np.bitwise_and(packed[: column.size] >> bits * place, (1 << bits) - 1, out=column)
