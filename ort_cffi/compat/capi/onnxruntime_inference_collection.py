"""Where the official package defines its Python classes."""

from ort_cffi.compat.compiler import ModelCompiler
from ort_cffi.compat.io_binding import IOBinding
from ort_cffi.compat.session import InferenceSession
from ort_cffi.compat.values import OrtValue

__all__ = ["IOBinding", "InferenceSession", "ModelCompiler", "OrtValue", "Session"]

Session = InferenceSession
