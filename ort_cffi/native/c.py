"""The C API's types, for annotations: `c.OrtValue` is a pointer to one, `c.Pointer[int]` to an int.

Only the extension's stub defines them, so at run time each name stands for a placeholder.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ort_cffi.native._ffi import *  # noqa: F403
else:

    class _Placeholder[Target]:
        pass

    def __getattr__(name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Placeholder
