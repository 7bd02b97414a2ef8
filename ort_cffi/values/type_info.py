"""The runtime's descriptions of types, as our plain data."""

from ort_cffi.native import Handle, c, check, create, decode, fetch, ffi, lib
from ort_cffi.types.dtypes import from_code
from ort_cffi.types.value_types import (
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    SparseType,
    TensorType,
    Type,
    split_dims,
)


def type_from_info(info: Handle[c.OrtTypeInfo]) -> Type:
    match fetch(lib.GetOnnxTypeFromTypeInfo, info.pointer):
        case lib.ONNX_TYPE_TENSOR:
            return _tensor(TensorType, fetch(lib.CastTypeInfoToTensorInfo, info.pointer))
        case lib.ONNX_TYPE_SPARSETENSOR:
            return _tensor(SparseType, fetch(lib.CastTypeInfoToTensorInfo, info.pointer))
        case lib.ONNX_TYPE_SEQUENCE:
            sequence = fetch(lib.CastTypeInfoToSequenceTypeInfo, info.pointer)
            return SequenceType(type_from_info(create(lib.GetSequenceElementType, sequence)))
        case lib.ONNX_TYPE_OPTIONAL:
            optional = fetch(lib.CastTypeInfoToOptionalTypeInfo, info.pointer)
            return OptionalType(type_from_info(create(lib.GetOptionalContainedTypeInfo, optional)))
        case lib.ONNX_TYPE_MAP:
            mapping = fetch(lib.CastTypeInfoToMapTypeInfo, info.pointer)
            value = type_from_info(create(lib.GetMapValueType, mapping))
            return MapType(from_code(fetch(lib.GetMapKeyType, mapping)), value)
    return OpaqueType()


def tensor_from_info(info: Handle[c.OrtTensorTypeAndShapeInfo]) -> TensorType:
    return _tensor(TensorType, info.pointer)


def _tensor(kind: type[TensorType], info: c.OrtTensorTypeAndShapeInfo) -> TensorType:
    dtype = from_code(fetch(lib.GetTensorElementType, info))
    if not lib.TensorTypeAndShape_HasShape(info):
        return kind(dtype)
    rank = fetch(lib.GetDimensionsCount, info)
    sizes, names = ffi.new("int64_t[]", rank), ffi.new("char *[]", rank)
    check(lib.GetDimensions(info, sizes, rank))
    check(lib.GetSymbolicDimensions(info, names, rank))
    dims = [size if size >= 0 else decode(name) for size, name in zip(sizes, names, strict=True)]
    return kind(dtype, *split_dims(dims))
