"""The elements of string tensors. They are bytes; those that are not UTF-8 become surrogates."""

from collections.abc import Iterable
from itertools import chain, pairwise
from math import prod
from sys import getsizeof
from typing import Any

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.native import c, check, ffi, lib
from ort_cffi.types.dtypes import STRING, Array

# Strings are converted about this many bytes at a time, so that each form stays in the cache.
_CHUNK = 64 * 1024
_FEW = 128
# From this length, taking each string by its offsets is quicker than searching for its end.
_LONG = 400
_USUAL_LENGTH = 32


def write_strings(tensor: c.OrtValue, array: Array) -> int:
    """Fill a tensor from an array of the same shape, and give the strings' size in bytes."""
    flat = array if array.ndim == 1 else array.ravel()
    if len(flat) <= _FEW:
        return _write_chunk(tensor, 0, flat.tolist())
    step = max(_FEW // 4, _CHUNK // getsizeof(flat[0]))
    firsts = range(0, len(flat), step)
    return sum(_write_chunk(tensor, first, flat[first : first + step].tolist()) for first in firsts)


def _write_chunk(tensor: c.OrtValue, first: int, items: list[Any]) -> int:
    try:
        text = "\0".join(items).encode()
        if not (status := lib.write_strings(tensor, first, len(items), text, len(text), ffi.NULL)):
            return len(text)
        lib.ReleaseStatus(status)
    except TypeError, UnicodeEncodeError:
        pass
    # Some are not plain text, or hold NULs of their own.
    encoded = list(map(as_bytes, items))
    text, sizes = b"\0".join(encoded), list(map(len, encoded))
    check(lib.write_strings(tensor, first, len(items), text, len(text), sizes))
    return len(text)


class StringReader:
    """Reads tensors of one shape, into a buffer that it keeps, with a NUL after each string."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._count = shape, prod(shape)
        self._starts = ffi.new("size_t[]", self._count + 1)  # These leave out the NULs.
        self._make_room(min(self._count * _USUAL_LENGTH, _CHUNK))

    def read(self, tensor: c.OrtValue) -> Array:
        count = self._count
        while True:
            check(lib.read_strings(tensor, count, self._pointer, self._room, self._starts))
            self.size = size = self._starts[count] + count
            if size <= self._room:
                break
            self._make_room(size)
        if size >= _LONG * count:
            items = self._one_by_one(0, count)
        elif size <= _CHUNK:
            items = self._split(self._text[: size - 1], 0, count)
        else:
            chunks = pairwise([*range(0, count, _CHUNK * count // size), count])
            items = chain.from_iterable(self._split(self._span(*ends), *ends) for ends in chunks)
        array = np.fromiter(items, STRING, count)
        return array if len(self._shape) == 1 else array.reshape(self._shape)

    def _split(self, span: bytearray, first: int, end: int) -> Iterable[str]:
        items = span.decode("utf-8", "surrogateescape").split("\0")
        # There are too many if some hold NULs of their own.
        return items if len(items) == end - first else self._one_by_one(first, end)

    def _one_by_one(self, first: int, end: int) -> Iterable[str]:
        bounds = enumerate(pairwise(ffi.unpack(self._starts + first, end - first + 1)), first)
        return [
            self._text[start + index : stop + index].decode("utf-8", "surrogateescape")
            for index, (start, stop) in bounds
        ]

    def _span(self, first: int, end: int) -> bytearray:
        return self._text[self._starts[first] + first : self._starts[end] + end - 1]

    def _make_room(self, size: int) -> None:
        self._room = size + 256
        self._text = bytearray(self._room)
        self._pointer = ffi.from_buffer(self._text)


def as_bytes(item: object) -> bytes:
    if isinstance(item, bytes):
        return item
    if not isinstance(item, str):
        raise InputError(f"got {item!r:.40}, which is not a str or bytes")
    try:
        return item.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise InputError(f"got {item!r:.40}, which has a lone surrogate") from None
