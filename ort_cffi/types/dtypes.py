"""The runtime's element types, and the numpy dtypes that stand for them."""

__lazy_modules__ = ["numpy.typing"]  # Only annotations use it.

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ort_cffi.errors import InputError

type Array = np.ndarray[Any, np.dtype[Any]]
type DType = np.dtype[Any]
type Shape = tuple[int, ...]

# Strings come back as arrays of `str` objects, which hold any text at any length.
STRING = np.dtype(object)
BOOL = np.dtype(bool)


class Element(NamedTuple):
    """One element type, as numpy, ONNX and the runtime know it.

    Attributes:
        name: Its name in numpy or ml_dtypes.
        onnx_name: Its name in ONNX's text syntax.
        code: Its number in the C API.
        onnx_code: Its number in model files.
        per_byte: How many the runtime packs into a byte. In ml_dtypes, each has a byte to itself.
    """

    name: str
    onnx_name: str
    code: int
    onnx_code: int
    per_byte: int = 1


ELEMENTS = (
    Element("float32", "float", 1, 1),
    Element("uint8", "uint8", 2, 2),
    Element("int8", "int8", 3, 3),
    Element("uint16", "uint16", 4, 4),
    Element("int16", "int16", 5, 5),
    Element("int32", "int32", 6, 6),
    Element("int64", "int64", 7, 7),
    Element("object", "string", 8, 8),
    Element("bool", "bool", 9, 9),
    Element("float16", "float16", 10, 10),
    Element("float64", "double", 11, 11),
    Element("uint32", "uint32", 12, 12),
    Element("uint64", "uint64", 13, 13),
    Element("complex64", "complex64", 14, 14),
    Element("complex128", "complex128", 15, 15),
    Element("bfloat16", "bfloat16", 16, 16),
    Element("float8_e4m3fn", "float8e4m3fn", 17, 17),
    Element("float8_e4m3fnuz", "float8e4m3fnuz", 18, 18),
    Element("float8_e5m2", "float8e5m2", 19, 19),
    Element("float8_e5m2fnuz", "float8e5m2fnuz", 20, 20),
    Element("uint4", "uint4", 21, 21, per_byte=2),
    Element("int4", "int4", 22, 22, per_byte=2),
    Element("float4_e2m1fn", "float4e2m1", 23, 23, per_byte=2),
    Element("uint2", "uint2", 24, 25, per_byte=4),
    Element("int2", "int2", 25, 26, per_byte=4),
    Element("float8_e8m0fnu", "float8e8m0", 26, 24),
)
_BY_NAME = {element.name: element for element in ELEMENTS}
_BY_CODE = {element.code: element for element in ELEMENTS}
_BY_ONNX_CODE = {element.onnx_code: element for element in ELEMENTS}
# This type and the later ones come from ml_dtypes.
_FIRST_BEYOND_NUMPY = _BY_NAME["bfloat16"].code
# The values of `dtype.kind` for objects, bytes, fixed-width strings and variable-width strings.
_TEXT_KINDS = "OSUT"


@cache
def from_code(code: int) -> DType | None:
    """The dtype of a C API type code; None for one that a newer runtime added."""
    if code not in _BY_CODE:
        return None
    if code >= _FIRST_BEYOND_NUMPY:
        import ml_dtypes  # noqa: F401  Importing it teaches numpy these names.
    return np.dtype(_BY_CODE[code].name)


def from_onnx_code(code: int) -> DType | None:
    """The dtype of a model file's type code; None for one that a newer ONNX added."""
    return from_code(_BY_ONNX_CODE[code].code) if code in _BY_ONNX_CODE else None


def canonical(dtype: DTypeLike) -> DType:
    """The dtype that the runtime's side has for this one: native byte order, strings as objects."""
    if not isinstance(dtype, np.dtype):
        dtype = _as_dtype(dtype)
    return STRING if dtype.kind in _TEXT_KINDS else _canonical_number(dtype)


def _as_dtype(dtype: DTypeLike) -> DType:
    if isinstance(dtype, str):
        if dtype == "string":
            return STRING
        if dtype in _BY_NAME:
            from_code(_BY_NAME[dtype].code)  # This imports ml_dtypes if the name is one of its own.
    try:
        return np.dtype(dtype)
    except TypeError, ValueError, SyntaxError:
        raise InputError(f"{dtype!r:.60} is not a dtype.") from None


@cache
def _canonical_number(dtype: DType) -> DType:
    return np.dtype(element(dtype).name)


@cache
def element(dtype: DType) -> Element:
    """The element type of a canonical dtype. Raises `InputError` if the runtime has none."""
    if dtype.name not in _BY_NAME or dtype.kind == "c":
        raise InputError(f"the runtime has no tensors of {dtype}")
    return _BY_NAME[dtype.name]


@cache
def is_plain(dtype: DType | None) -> bool:
    """Whether numpy and the runtime lay these elements out alike."""
    return dtype is not None and dtype.kind not in "Oc" and element(dtype).per_byte == 1


def packed_bytes(dtype: DType | None, count: int) -> int:
    """The room that so many elements take in a model. Strings and unknown types count as none."""
    if dtype is None or dtype.hasobject:
        return 0
    per_byte = _BY_NAME[dtype.name].per_byte
    return (count * dtype.itemsize + per_byte - 1) // per_byte


def dtype_name(dtype: DType | None) -> str:
    """A dtype's name for messages, in which every kind of text is "string"."""
    if dtype is None:
        return "unknown"
    return "string" if dtype.kind in _TEXT_KINDS else dtype.name
