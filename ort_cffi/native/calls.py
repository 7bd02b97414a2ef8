"""Checked calls into the runtime, and their arguments."""

import os
import sys
from array import array
from collections.abc import Callable, Iterable
from functools import cache

from ort_cffi.errors import OrtError
from ort_cffi.native import c, callbacks
from ort_cffi.native._ffi import ffi, lib
from ort_cffi.native.quirks import plain_cause
from ort_cffi.types.arguments import as_file_name, as_text
from ort_cffi.types.paths import StrPath


def failure(status: c.OrtStatus, error: type[OrtError] = OrtError) -> BaseException:
    """Consume a status, and give the exception that it stands for."""
    code, detail = lib.GetErrorCode(status), decode(lib.GetErrorMessage(status))
    lib.ReleaseStatus(status)
    return callbacks.take_exception(detail) or error(plain_cause(detail), code, detail)


def check(status: c.OrtStatus, error: type[OrtError] = OrtError) -> None:
    """Raise `error` with the runtime's message, unless the status is that of a success."""
    if status:
        raise failure(status, error)


@cache
def parameter_type(function: object, position: int) -> c.CType:
    return ffi.typeof(function).args[position]


def fetch[*Arguments, T](
    function: Callable[[*Arguments, c.Pointer[T]], c.OrtStatus],
    *arguments: *Arguments,
    error: type[OrtError] = OrtError,
) -> T:
    """Call a function whose last parameter receives its result."""
    result: c.Pointer[T] = ffi.new(parameter_type(function, -1))  # type: ignore[assignment]
    if status := function(*arguments, result):
        raise failure(status, error)
    return result[0]


def fetch_array[*Arguments, T](
    function: Callable[[*Arguments, c.Pointer[c.Pointer[T]], c.Pointer[int]], c.OrtStatus],
    *arguments: *Arguments,
) -> tuple[c.Pointer[T], int]:
    """Call a function whose last two parameters receive an array and its length."""
    items: c.Pointer[c.Pointer[T]] = ffi.new(parameter_type(function, -2))  # type: ignore[assignment]
    length = fetch(function, *arguments, items)
    return items[0], length


def decode(text: c.Pointer[bytes]) -> str:
    return ffi.string(text).decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return as_text("A name or a setting", text).encode(errors="surrogateescape")


def encode_path(path: StrPath) -> str | bytes:
    """A path as the runtime takes it: wide characters on Windows, bytes elsewhere."""
    name = as_file_name("A file's name", path)
    return name if sys.platform == "win32" else os.fsencode(name)


def text_array(texts: Iterable[str]) -> list[c.Pointer[bytes]]:
    """C strings, for a `char **` parameter. They live as long as the list."""
    return [ffi.new("char[]", encode(text)) for text in texts]


def int64s(numbers: list[int]) -> bytes:
    """Words for the loops. cffi converts a list several times more slowly."""
    return array("q", numbers).tobytes()
