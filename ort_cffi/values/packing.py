"""4-bit and 2-bit elements: one a byte in numpy, packed from the low bits up in the runtime."""

import numpy as np

from ort_cffi.dtypes import Array

# By elements a byte: the word that holds that many unpacked, the bits that count in it, and the
# shifts that bring them together.
_LAYOUTS = {2: ("<u2", 0x0F0F, (4,)), 4: ("<u4", 0x03030303, (6, 12))}


def pack(array: Array, per_byte: int) -> Array:
    word, mask, shifts = _LAYOUTS[per_byte]
    words: Array = np.frombuffer(array.tobytes() + bytes(-array.size % per_byte), word) & mask
    for shift in shifts:
        words |= words >> shift
    return words.astype(np.uint8)


def unpack(packed: Array, per_byte: int, count: int) -> Array:
    word, mask, shifts = _LAYOUTS[per_byte]
    words = packed.astype(word)
    for shift in shifts:
        words |= words << shift
    words &= mask
    return words.view(np.uint8)[:count]
