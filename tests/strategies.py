import math

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from ort_cffi.types.dtypes import ELEMENTS, from_code

from support import runtime_is_at_least

HELD = [
    element
    for element in ELEMENTS
    if "complex" not in element.name and (element.code < 24 or runtime_is_at_least(32))
]
NATIVE = [element for element in HELD if element.code <= 13 and element.name != "object"]

shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)
texts = st.text(
    st.sampled_from("a\0é🙂") | st.characters(exclude_categories=["Cs"]), max_size=8
) | (st.binary(max_size=5).map(lambda data: data.decode(errors="surrogateescape")))


@st.composite
def arrays(draw, element, shapes=shapes, texts=texts):
    """Any bit pattern, so NaN payloads and -0.0 too."""
    shape, dtype = draw(shapes), from_code(element.code)
    size = math.prod(shape)
    if element.name == "object":
        return np.array(draw(st.lists(texts, min_size=size, max_size=size)), object).reshape(shape)
    data = draw(st.binary(min_size=size * dtype.itemsize, max_size=size * dtype.itemsize))
    bits = 1 if element.name == "bool" else 8 // element.per_byte
    return (np.frombuffer(data, np.uint8) & (1 << bits) - 1).view(dtype).reshape(shape)


def strided(array):
    wide = np.zeros((*array.shape, 2), array.dtype)
    wide[..., 0] = array
    return wide[..., 0]


def misaligned(array):
    if array.dtype == object:
        return array
    return np.ndarray(array.shape, array.dtype, bytearray(b"\0" + array.tobytes()), offset=1)


def swapped(array):
    is_numpys = array.dtype.type.__module__ == "numpy" and array.dtype != object
    return array.byteswap().view(array.dtype.newbyteorder()) if is_numpys else array


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def reversed_twice(array):
    return np.flip(np.flip(array).copy()) if array.ndim else array


LAYOUTS = [
    np.copy,
    lambda array: array.copy("F"),
    strided,
    misaligned,
    swapped,
    read_only,
    reversed_twice,
]
layouts = st.sampled_from(LAYOUTS)
