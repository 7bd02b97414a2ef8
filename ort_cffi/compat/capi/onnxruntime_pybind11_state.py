"""What the official extension defines: its exceptions, and most public names besides."""

from typing import Any

from ort_cffi.compat import errors

globals().update({kind.__name__: kind for kind in errors.CODES})


def __getattr__(name: str) -> Any:
    from ort_cffi import compat

    if name not in compat.__all__:
        raise AttributeError(f"The C API does not offer the official extension's {name!r}.")
    return getattr(compat, name)
