"""The elements of string tensors. They are bytes; those that are not UTF-8 become surrogates."""

from itertools import pairwise
from typing import Any

from ort_cffi.errors import InputError
from ort_cffi.native import Pointer, check, fetch, ffi, lib


def write_strings(tensor: Pointer, items: list[Any]) -> None:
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


def read_strings(tensor: Pointer, count: int) -> list[str]:
    if not count:
        return []
    size = fetch(lib.GetStringTensorDataLength, tensor)
    text, starts = ffi.new("char[]", size + count), ffi.new("size_t[]", count)
    check(lib.read_strings(tensor, count, text, size, starts))
    joined = ffi.buffer(text, size + count - 1)
    items = str(joined, "utf-8", "surrogateescape").split("\0")
    if len(items) == count:
        return items
    # Some hold NULs of their own. Each earlier string added one more.
    return [
        str(joined[start + index : end + index], "utf-8", "surrogateescape")
        for index, (start, end) in enumerate(pairwise([*starts, size]))
    ]


def as_bytes(item: object) -> bytes:
    if isinstance(item, bytes):
        return item
    if not isinstance(item, str):
        raise InputError(f"got {item!r:.40}, which is not a str or bytes")
    try:
        return item.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise InputError(f"got {item!r:.40}, which has a lone surrogate") from None
