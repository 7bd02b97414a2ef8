"""4-bit and 2-bit elements: one a byte in numpy, packed from the low bits up in the runtime."""

import numpy as np

from ort_cffi.types.dtypes import Array

# By elements a byte: the word that holds that many unpacked, the bits that count in it, the factor
# that brings them together in its top byte, and the shifts that spread them again.
_LAYOUTS = {
    2: ("<u2", 0x0F0F, 0x0110, (4,)),
    4: ("<u4", 0x03030303, 0x01041040, (6, 12)),
}


def pack(array: Array, per_byte: int) -> Array:
    word, mask, factor, _ = _LAYOUTS[per_byte]
    flat = array.ravel().view(np.uint8)
    if padding := -flat.size % per_byte:
        flat = np.append(flat, np.zeros(padding, np.uint8))
    words: Array = flat.view(word) & mask
    words *= factor
    words >>= 8 * (per_byte - 1)
    return words.astype(np.uint8)


def unpack(packed: Array, per_byte: int, count: int) -> Array:
    word, mask, _, shifts = _LAYOUTS[per_byte]
    words = packed.astype(word)
    for shift in shifts:
        words |= words << shift
    words &= mask
    return words.view(np.uint8)[:count]
