"""Checked calls into the runtime, and their arguments."""

import os
import struct
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, TypeAlias, TypeVar, TypeVarTuple

from ort_cffi.errors import InputError, OrtError, unknown
from ort_cffi.native import c, callbacks
from ort_cffi.native._ffi import ffi, lib
from ort_cffi.native.quirks import plain_cause
from ort_cffi.types.paths import StrPath

Function: TypeAlias = Callable[..., Any]
Key = TypeVar("Key")
T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_MOST_LAYOUTS = 256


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


def fetch(
    function: Callable[[*Arguments, c.Pointer[T]], c.OrtStatus],
    *arguments: *Arguments,
    error: type[OrtError] = OrtError,
) -> T:
    """Call a function whose last parameter receives its result."""
    result: c.Pointer[T] = ffi.new(parameter_type(function, -1))  # type: ignore[assignment]
    if status := function(*arguments, result):
        raise failure(status, error)
    return result[0]


def fetch_array(
    function: Callable[[*Arguments, c.Pointer[c.Pointer[T]], c.Pointer[int]], c.OrtStatus],
    *arguments: *Arguments,
) -> tuple[c.Pointer[T], int]:
    """Call a function whose last two parameters receive an array and its length."""
    array: c.Pointer[c.Pointer[T]] = ffi.new(parameter_type(function, -2))  # type: ignore[assignment]
    length = fetch(function, *arguments, array)
    return array[0], length


def decode(text: c.Pointer[bytes]) -> str:
    return ffi.string(text).decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    if isinstance(text, str) and "\0" not in text:
        try:
            return text.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            pass
    raise InputError(f"Expected text with no NUL or lone surrogate in it, but got {text!r:.80}.")


def encode_path(path: StrPath) -> str | bytes:
    """A path as the runtime takes it: wide characters on Windows, bytes elsewhere."""
    text = os.fsdecode(path)
    if "\0" in text:
        raise InputError(f"A path cannot hold a NUL character, but got {text!r}.")
    return text if sys.platform == "win32" else os.fsencode(text)


def text_array(texts: Iterable[str]) -> list[c.Pointer[bytes]]:
    """C strings, for a `char **` parameter. They live as long as the list."""
    return [ffi.new("char[]", encode(text)) for text in texts]


def whole_buffer(data: object) -> c.Pointer[bytes]:
    """A pointer to bytes, or to all that a memoryview's object holds.

    It never points to the view itself: before 3.12.7, collecting an exported one crashes Python.
    """
    return ffi.from_buffer(data.obj if isinstance(data, memoryview) else data)


class _Int64Layouts(dict[int, struct.Struct]):
    """In a small run, looking a layout up through `lru_cache` would cost 2% more."""

    def __missing__(self, count: int) -> struct.Struct:
        if len(self) >= _MOST_LAYOUTS:
            self.clear()
        layout = self[count] = struct.Struct(f"{count}q")
        return layout


# `int64s[n]` packs n words for the loops. cffi converts a list several times more slowly.
int64s = _Int64Layouts()


def choose(kind: str, name: object, choices: Mapping[Key, T]) -> T:
    """Look up a named constant that the user chose."""
    for key, constant in choices.items():
        if isinstance(name, str | int) and key == name:
            return constant
    raise InputError(unknown(kind, name, list(map(str, choices))))
