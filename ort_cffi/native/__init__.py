"""The only importer of the extension: the library, the environment, checked calls and handles.

`lib` calls through tables that `runtime()` fills, so every entry point reaches that first.
"""

from ort_cffi.native._ffi import ffi, lib
from ort_cffi.native.calls import (
    Pointer,
    check,
    choose,
    decode,
    encode,
    encode_path,
    failure,
    fetch,
    fetch_array,
    int64s,
    text_array,
)
from ort_cffi.native.environment import fetch_text, runtime
from ort_cffi.native.handle import Handle, create

__all__ = [
    "Handle",
    "Pointer",
    "check",
    "choose",
    "create",
    "decode",
    "encode",
    "encode_path",
    "failure",
    "fetch",
    "fetch_array",
    "fetch_text",
    "ffi",
    "int64s",
    "lib",
    "runtime",
    "text_array",
]
