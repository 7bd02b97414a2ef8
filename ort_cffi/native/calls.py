"""Checked calls into the runtime, and their arguments."""

import ctypes
import os
import struct
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

from ort_cffi.errors import InputError, OrtError, unknown
from ort_cffi.native import callbacks
from ort_cffi.native._ffi import ffi, lib
from ort_cffi.native.quirks import plain_cause
from ort_cffi.types.paths import StrPath

Pointer: TypeAlias = Any
Function: TypeAlias = Callable[..., Any]
T = TypeVar("T")


def failure(status: Pointer, error: type[OrtError] = OrtError) -> BaseException:
    """Consume a status, and give the exception that it stands for."""
    code, detail = lib.GetErrorCode(status), decode(lib.GetErrorMessage(status))
    lib.ReleaseStatus(status)
    return callbacks.redeem(detail) or error(plain_cause(detail), code, detail)


def check(status: Pointer, error: type[OrtError] = OrtError) -> None:
    if status:
        raise failure(status, error)


@cache
def result_type(function: Function, position: int = -1) -> Any:
    return ffi.typeof(function).args[position]


def fetch(function: Function, *arguments: object, error: type[OrtError] = OrtError) -> Any:
    """Call a function whose last parameter receives its result."""
    result = ffi.new(result_type(function))
    if status := function(*arguments, result):
        raise failure(status, error)
    return result[0]


def fetch_array(function: Function, *arguments: object) -> tuple[Pointer, int]:
    """Call a function whose last two parameters receive an array and its length."""
    array = ffi.new(result_type(function, -2))
    length = fetch(function, *arguments, array)
    return array[0], length


def decode(text: Pointer) -> str:
    data: bytes = ffi.string(text)
    return data.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    if not isinstance(text, str) or "\0" in text:
        raise InputError(f"Expected text with no NUL character in it, but got {text!r}.")
    return text.encode(errors="surrogateescape")


def encode_path(path: StrPath) -> str | bytes:
    """A path as the runtime takes it: wide characters on Windows, bytes elsewhere."""
    text = os.fsdecode(path)
    if "\0" in text:
        raise InputError(f"A path cannot hold a NUL character, but got {text!r}.")
    return text if sys.platform == "win32" else os.fsencode(text)


def text_array(texts: Iterable[str]) -> list[Pointer]:
    """C strings, for a `char **` parameter. They live as long as the list."""
    return [ffi.new("char[]", encode(text)) for text in texts]


def holding_the_gil(name: str, argument: Pointer) -> Callable[[], int]:
    """A call of a function from a pointer to an int. cffi always releases the GIL."""
    address, number = (
        int(ffi.cast("uintptr_t", each)) for each in (ffi.addressof(lib, name), argument)
    )
    function: Any = ctypes.PYFUNCTYPE(ctypes.c_int)(address)
    function.argtypes = None  # With its argument converted once, it is nearly as quick as cffi.
    return partial(function, ctypes.c_void_p.from_param(number))


def whole_buffer(data: Any) -> Pointer:
    """A pointer to bytes, or to all that a memoryview's object holds.

    Never to the view itself: before 3.12.7, collecting an exported memoryview crashes Python.
    """
    return ffi.from_buffer(data.obj if isinstance(data, memoryview) else data)


class _Int64Layouts(dict[int, struct.Struct]):
    """By count. In a small run, looking one up through `lru_cache` would cost 2% more."""

    def __missing__(self, count: int) -> struct.Struct:
        if len(self) >= 256:
            self.clear()
        layout = self[count] = struct.Struct(f"{count}q")
        return layout


# For a `void *` parameter. cffi converts a list several times more slowly.
int64s = _Int64Layouts()


def choose(kind: str, name: object, choices: Mapping[Any, T]) -> T:
    """Look up a named constant that the user chose."""
    if name not in list(choices):
        raise InputError(unknown(kind, name, list(map(str, choices))))
    return choices[name]
