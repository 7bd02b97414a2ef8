"""The elements of string tensors. They are bytes; those that are not UTF-8 become surrogates."""

from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from ort_cffi.dtypes import STRING, Array
from ort_cffi.errors import InputError
from ort_cffi.native import Pointer, check, ffi, lib


def write_strings(tensor: Pointer, array: Array) -> None:
    items: list[Any] = array.tolist() if array.ndim == 1 else array.ravel().tolist()
    try:
        text = "\0".join(items).encode()
    except (TypeError, UnicodeEncodeError):
        text = None
    if text is not None and text.count(0) < len(items):
        sizes = ffi.NULL
    else:
        encoded = list(map(as_bytes, items))
        text, sizes = b"\0".join(encoded), list(map(len, encoded))
    check(lib.write_strings(tensor, len(items), text, sizes))


class StringReader:
    """Reads tensors of one shape, into buffers that it keeps."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._count = shape, prod(shape)
        self._starts = ffi.new("size_t[]", self._count + 1)
        self._make_room(0)

    def read(self, tensor: Pointer) -> Array:
        count = self._count
        while True:
            check(lib.read_strings(tensor, count, self._room, len(self._text), self._starts))
            size = self._starts[count] + count
            if size <= len(self._text):
                break
            self._make_room(size)
        items = self._text[: size - 1].decode(errors="surrogateescape").split("\0")
        if len(items) != count:  # Some hold NULs of their own. Each earlier string added one more.
            items = [
                self._text[start + index : end + index].decode(errors="surrogateescape")
                for index, (start, end) in enumerate(pairwise(self._starts))
            ]
        array = np.fromiter(items, STRING, count)
        return array if len(self._shape) == 1 else array.reshape(self._shape)

    def _make_room(self, size: int) -> None:
        self._text = bytearray(size + 256)
        self._room = ffi.from_buffer(self._text)


def as_bytes(item: object) -> bytes:
    if isinstance(item, bytes):
        return item
    if not isinstance(item, str):
        raise InputError(f"got {item!r:.40}, which is not a str or bytes")
    try:
        return item.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise InputError(f"got {item!r:.40}, which has a lone surrogate") from None
