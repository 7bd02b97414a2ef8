"""Dense tensors of the runtime, made from and read into clean numpy arrays."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ort_cffi.dtypes import STRING, Array, DType, element, from_code, is_plain
from ort_cffi.errors import InputError, OrtError, ProviderError
from ort_cffi.hardware import Memory, memory_at
from ort_cffi.native import Handle, Pointer, check, create, fetch, ffi, lib, runtime
from ort_cffi.values.packing import pack, unpack
from ort_cffi.values.strings import read_strings, write_strings

# Up to this many bytes, a copy is cheaper than a view, and does not pin the session's arena.
SMALL = 64 * 1024


def view_memory(data: Pointer, dtype: DType, shape: Sequence[int], owner: object) -> Array:
    """An array over host memory, which keeps `owner` alive."""
    size = prod(shape) * dtype.itemsize
    if not size:  # Empty tensors have no address.
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, ffi.buffer(ffi.gc(data, lambda _: owner), size))


def wrap(data: Pointer, dtype: DType, shape: Sequence[int], info: Pointer, owner: object) -> Handle:
    """A tensor over memory that belongs to `owner`."""
    layout = prod(shape) * dtype.itemsize, shape, len(shape), element(dtype).code
    return create(
        lib.CreateTensorWithDataAsOrtValue, info, data, *layout, needs=owner, error=InputError
    )


def allocate(dtype: DType, shape: Sequence[int], allocator: Pointer) -> Handle:
    arguments = allocator, shape, len(shape), element(dtype).code
    return create(lib.CreateTensorAsOrtValue, *arguments, error=InputError)


def from_array(array: Array) -> Handle:
    """A tensor that borrows the array, or copies it if the runtime's layout differs."""
    if not is_plain(array.dtype):
        return copy_of(array)
    data = ffi.from_buffer(array)
    return wrap(data, array.dtype, array.shape, runtime().cpu, data)


def copy_of(array: Array) -> Handle:
    """A tensor whose memory the runtime owns, and so may share with other values."""
    tensor = allocate(array.dtype, array.shape, runtime().allocator)
    write(tensor.pointer, array)
    return tensor


def write(tensor: Pointer, array: Array) -> None:
    """Fill a host tensor from an array of the same dtype and shape."""
    if array.dtype == STRING:
        write_strings(tensor, array.ravel().tolist())
    elif is_plain(array.dtype):
        if array.size:
            ffi.memmove(fetch(lib.GetTensorMutableData, tensor), array, array.nbytes)
    else:
        pack(array, element(array.dtype).per_byte, _packed_bytes(tensor))


def read(tensor: Pointer, owner: object = None) -> Array:
    """A host tensor's elements. With an `owner` to keep alive, a view where the layout allows."""
    dtype, shape = describe(tensor)
    if dtype == STRING:
        count = prod(shape)
        return np.fromiter(read_strings(tensor, count), STRING, count).reshape(shape)
    if is_plain(dtype):
        view = view_memory(fetch(lib.GetTensorMutableData, tensor), dtype, shape, owner)
        return view.copy() if owner is None else view
    array = np.empty(shape, dtype)
    unpack(_packed_bytes(tensor), element(dtype).per_byte, array)
    return array


def describe(tensor: Pointer) -> tuple[DType, tuple[int, ...]]:
    code, dims = ffi.new("ONNXTensorElementDataType *"), ffi.new("int64_t **")
    rank = fetch(lib.GetTensorElementTypeAndShapeDataReference, tensor, code, dims)
    return known_dtype(code[0]), tuple(ffi.unpack(dims[0], rank)) if rank else ()


def known_dtype(code: int) -> DType:
    dtype = from_code(code)
    if dtype is None:
        raise OrtError(f"Element type {code} is newer than this version of ort_cffi.")
    return dtype


def size_in_bytes(tensor: Pointer) -> int:
    is_text = describe(tensor)[0] == STRING
    size: int = fetch(
        lib.GetStringTensorDataLength if is_text else lib.GetTensorSizeInBytes, tensor
    )
    return size


def locate(tensor: Pointer) -> Memory:
    return memory_at(fetch(lib.GetTensorMemoryInfo, tensor))


def transfer(tensor: Pointer, target: Memory) -> Handle:
    """A copy of a tensor, in any memory."""
    dtype, shape = describe(tensor)
    if dtype == STRING and not target.on_host:
        raise InputError("Strings can live only on the CPU.")
    copy = allocate(dtype, shape, target.allocator)
    copy_into(copy.pointer, tensor)
    return copy


def copy_into(target: Pointer, source: Pointer) -> None:
    """Copy between tensors of one dtype and shape, in any memory."""
    if locate(target).on_host and locate(source).on_host:  # CopyTensors refuses this pair.
        write(target, read(source, owner=source))
    elif size_in_bytes(source):
        check(lib.CopyTensors(runtime().env, [source], [target], ffi.NULL, 1), ProviderError)


def _packed_bytes(tensor: Pointer) -> Array:
    data = fetch(lib.GetTensorMutableData, tensor)
    return view_memory(data, np.dtype(np.uint8), [size_in_bytes(tensor)], None)
