"""A model's tensors: where each keeps its data, and how to give it other data."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from ort_cffi.model import walk
from ort_cffi.model.names import encoded, text
from ort_cffi.model.packing import pack
from ort_cffi.model.proto import TensorProto
from ort_cffi.types.dtypes import STRING, Array, element, from_onnx_code, is_plain, packed_bytes
from ort_cffi.types.value_types import TensorType

# The file that a replaced initializer names. The runtime gets the array instead of opening it.
REPLACED = "(replaced)"


class Extent(NamedTuple):
    """The part of a file that holds an external tensor's data."""

    location: str
    offset: int
    length: int


def type_of(tensor: TensorProto) -> TensorType:
    return TensorType(from_onnx_code(tensor.data_type), tuple(tensor.dims))


def array_of(tensor: TensorProto) -> Array | None:
    """A small tensor of ordinary numbers. None if it is another, or its data is elsewhere."""
    dtype = from_onnx_code(tensor.data_type)
    if dtype is None or not is_plain(dtype) or tensor.omitted or location_of(tensor) is not None:
        return None
    try:
        if tensor.raw_data:
            return np.frombuffer(tensor.raw_data, dtype).reshape(tensor.dims)
        if dtype.kind in "biu" or dtype == np.float32:
            listed = [*tensor.int64_data, *tensor.int32_data, *tensor.float_data]
            return np.array(listed, dtype).reshape(tensor.dims)
    except ValueError, OverflowError:  # The data does not fit the type or the shape.
        pass
    return None


def location_of(tensor: TensorProto) -> str | None:
    """The name of the file that holds a tensor's data, if it is external."""
    location = _stated(tensor).get(b"location") if tensor.data_location else None
    return None if location is None else text(location)


def extent_of(tensor: TensorProto) -> Extent:
    """Where an external tensor's data is. A model need not state the offset or the length."""
    stated = _stated(tensor)
    offset, length = int(stated.get(b"offset", 0)), int(stated.get(b"length", 0))
    dtype = from_onnx_code(tensor.data_type)
    needed = length if dtype is None else packed_bytes(dtype, prod(tensor.dims))
    if offset < 0 or needed < 0 or length not in (0, needed):
        raise ValueError(f"{text(tensor.name)!r} has a wrong offset or length")
    return Extent(text(stated[b"location"]), offset, needed)


def external_tensors(root: walk.Root) -> Iterator[TensorProto]:
    return (tensor for tensor in walk.tensors(root) if location_of(tensor) is not None)


def set_external(tensor: TensorProto, location: str, offset: int = 0) -> None:
    """Have a tensor take its data from a file."""
    _clear_data(tensor)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key=b"location", value=encoded(location))
    if offset:
        tensor.external_data.add(key=b"offset", value=b"%d" % offset)


def set_raw_data(tensor: TensorProto, data: bytes) -> None:
    """Have a tensor hold its data itself."""
    _clear_data(tensor)
    tensor.raw_data = data


def make_header(name: str, array: Array) -> TensorProto:
    """A tensor of an array's type and shape, without its data."""
    code = element(array.dtype).onnx_code
    return TensorProto(name=encoded(name), dims=array.shape, data_type=code)


def make_tensor(name: str, array: Array, location: str | None = None) -> TensorProto:
    """A tensor that holds an array, or else refers to the file where its data is to be found."""
    tensor = make_header(name, array)
    if location is not None:
        set_external(tensor, location)
    elif array.dtype == STRING:
        tensor.string_data.extend(map(encoded, array.flat))
    else:
        tensor.raw_data = raw_data(array)
    return tensor


def raw_data(array: Array) -> bytes:
    """An array of numbers, as a model stores it."""
    per_byte = element(array.dtype).per_byte
    return (array if per_byte == 1 else pack(array, per_byte)).tobytes()


def _stated(tensor: TensorProto) -> dict[bytes, bytes]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _clear_data(tensor: TensorProto) -> None:
    tensor.CopyFrom(TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type))
