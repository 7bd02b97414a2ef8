"""The C boundary: the library, its environment, checked calls, handles, and stopping a call.

`lib` calls through tables that `runtime()` fills, so every entry point reaches that first.
"""

from ort_cffi.native import c, lifecycle
from ort_cffi.native._ffi import ffi, lib
from ort_cffi.native.calls import (
    check,
    decode,
    encode,
    encode_path,
    failure,
    fetch,
    fetch_array,
    text_array,
)
from ort_cffi.native.environment import fetch_text, runtime
from ort_cffi.native.handle import Handle, create
