"""What the official extension defines: its exceptions, and the names that `compat` adds here."""

from functools import partial
from typing import Any, NoReturn

from ort_cffi.compat import errors
from ort_cffi.errors import LibraryError

_BLOCK_QUANTIZERS = (
    "quantize_matmul_2bits",
    "quantize_matmul_4bits",
    "quantize_matmul_8bits",
    "quantize_matmul_bnb4",
    "quantize_qdq_matmul_4bits",
)


def _refuse_to_quantize(name: str, *_: object) -> NoReturn:
    raise LibraryError(
        f"The block quantizer {name} is part of the official onnxruntime extension, which "
        "ort_cffi.compat replaces. Quantize in a process that does not install ort_cffi.compat. "
        "The quantized model then runs here."
    )


globals().update({kind.__name__: kind for kind in errors.CODES})
# These fail only when called, because the modules that import them have other uses.
globals().update({name: partial(_refuse_to_quantize, name) for name in _BLOCK_QUANTIZERS})


# It is `Any` so that type checkers accept the names that are added as the program runs.
def __getattr__(name: str) -> Any:
    raise AttributeError(f"The C API does not offer the official extension's {name!r}.")
