"""The C boundary: the library, its environment, checked calls, handles, and stopping a call.

`lib` calls through tables that `runtime()` fills, so every entry point reaches that first.
"""

from typing import Any, TypeAlias

from ort_cffi.native import c as c, lifecycle as lifecycle
from ort_cffi.native._ffi import ffi as ffi, lib as lib
from ort_cffi.native.calls import (
    check as check,
    choose as choose,
    decode as decode,
    encode as encode,
    encode_path as encode_path,
    failure as failure,
    fetch as fetch,
    fetch_array as fetch_array,
    text_array as text_array,
)
from ort_cffi.native.environment import fetch_text as fetch_text, runtime as runtime
from ort_cffi.native.handle import Handle as Handle, create as create

Pointer: TypeAlias = Any
