"""The elements of string tensors. They are bytes; those that are not UTF-8 become surrogates."""

from collections.abc import Iterable
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from ort_cffi.dtypes import STRING, Array
from ort_cffi.errors import InputError
from ort_cffi.native import Pointer, check, ffi, lib

# Strings are converted this many at a time, so that the intermediate forms stay in the cache.
_CHUNK = 1024
_USUAL_LENGTH = 32


def write_strings(tensor: Pointer, array: Array) -> None:
    flat = array if array.ndim == 1 else array.ravel()
    if len(flat) <= _CHUNK:
        _write_some(tensor, 0, flat.tolist())
        return
    for first in range(0, len(flat), _CHUNK):
        _write_some(tensor, first, flat[first : first + _CHUNK].tolist())


def _write_some(tensor: Pointer, first: int, items: list[Any]) -> None:
    try:
        text = "\0".join(items).encode()
        if not (status := lib.write_strings(tensor, first, len(items), text, len(text), ffi.NULL)):
            return
        lib.ReleaseStatus(status)
    except (TypeError, UnicodeEncodeError):
        pass
    # Some are not plain text, or hold NULs of their own.
    encoded = list(map(as_bytes, items))
    text, sizes = b"\0".join(encoded), list(map(len, encoded))
    check(lib.write_strings(tensor, first, len(items), text, len(text), sizes))


class StringReader:
    """Reads tensors of one shape, into buffers that it keeps."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._count = shape, prod(shape)
        # Where each string starts, were it not for the NUL that follows each earlier one.
        self._starts = ffi.new("size_t[]", self._count + 1)
        self._make_room(min(self._count, _CHUNK) * _USUAL_LENGTH)

    def read(self, tensor: Pointer) -> Array:
        count = self._count
        while True:
            check(lib.read_strings(tensor, count, self._room, len(self._text), self._starts))
            size = self._starts[count] + count
            if size <= len(self._text):
                break
            self._make_room(size)
        if count <= _CHUNK:
            items: Iterable[str] = self._decode(self._text[: size - 1], 0, count)
        else:
            items = chain.from_iterable(map(self._decode_chunk, range(0, count, _CHUNK)))
        array = np.fromiter(items, STRING, count)
        return array if len(self._shape) == 1 else array.reshape(self._shape)

    def _decode_chunk(self, first: int) -> list[str]:
        end = min(first + _CHUNK, self._count)
        return self._decode(self._span(first, end), first, end)

    def _decode(self, span: bytearray, first: int, end: int) -> list[str]:
        items = span.decode("utf-8", "surrogateescape").split("\0")
        if len(items) == end - first:
            return items
        # Some hold NULs of their own.
        spans = map(self._span, range(first, end), range(first + 1, end + 1))
        return [span.decode("utf-8", "surrogateescape") for span in spans]

    def _span(self, first: int, end: int) -> bytearray:
        return self._text[self._starts[first] + first : self._starts[end] + end - 1]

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
