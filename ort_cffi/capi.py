"""The whole C API, for what the layer above lacks. Nothing here protects you from a crash.

Importing this module opens the runtime.
"""

from ort_cffi.native import check, ffi, lib, runtime

__all__ = ["api", "base", "check", "compiler", "editor", "env", "ffi", "interop", "lib"]

base = runtime().base
env = runtime().env
api = lib.main_table
editor = lib.editor_table
compiler = lib.compile_table
interop = lib.interop_table
