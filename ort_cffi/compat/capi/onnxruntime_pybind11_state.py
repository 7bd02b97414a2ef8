"""What the official extension defines: its exceptions, and the names that `compat` adds here."""

from typing import Any

from ort_cffi.compat import errors

globals().update({kind.__name__: kind for kind in errors.CODES})


# It is `Any` so that type checkers accept the names that are added as the program runs.
def __getattr__(name: str) -> Any:
    raise AttributeError(f"The C API does not offer the official extension's {name!r}.")
