"""Dense tensors of the runtime, made from and read into clean numpy arrays."""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np

from ort_cffi.errors import InputError, OrtError, ProviderError
from ort_cffi.hardware.memory import Memory, host, memory_at
from ort_cffi.model.packing import pack, unpack
from ort_cffi.native import Handle, c, check, create, fetch, ffi, lib, runtime
from ort_cffi.types.dtypes import STRING, Array, DType, element, from_code, is_plain
from ort_cffi.values.strings import StringReader, write_strings

type ValueHandle = Handle[c.OrtValue]

# Up to this many bytes, a copy is cheaper than a view, and does not pin the session's arena.
SMALL = 64 * 1024
_CPU = lib.OrtMemoryInfoDeviceType_CPU


def view_memory(data: c.CData, dtype: DType, shape: Sequence[int], owner: object) -> Array:
    """An array over host memory, which keeps `owner` alive."""
    size = prod(shape) * dtype.itemsize
    if not size:  # Empty tensors have no address.
        return np.empty(shape, dtype)
    # The destructor does nothing, but it refers to the owner for as long as the array lives.
    return np.ndarray(shape, dtype, ffi.buffer(ffi.gc(data, lambda _: owner), size))


def wrap(
    data: c.CData, dtype: DType, shape: Sequence[int], info: c.OrtMemoryInfo, owner: object
) -> ValueHandle:
    """A tensor over memory that belongs to `owner`."""
    layout = prod(shape) * dtype.itemsize, shape, len(shape), element(dtype).code
    return create(
        lib.CreateTensorWithDataAsOrtValue, info, data, *layout, needs=owner, error=InputError
    )


def allocate(dtype: DType, shape: Sequence[int], allocator: c.OrtAllocator) -> ValueHandle:
    arguments = allocator, shape, len(shape), element(dtype).code
    return create(lib.CreateTensorAsOrtValue, *arguments, error=InputError)


def from_array(array: Array) -> ValueHandle:
    """A tensor that borrows the array, or copies it if the runtime's layout differs."""
    if not is_plain(array.dtype):
        return copy_of(array)
    data = ffi.from_buffer(array)
    return wrap(data, array.dtype, array.shape, runtime().cpu, data)


def copy_of(array: Array) -> ValueHandle:
    """A tensor whose memory the runtime owns, and so may share with other values."""
    tensor = allocate(array.dtype, array.shape, runtime().allocator)
    write(tensor.pointer, array)
    return tensor


def write(tensor: c.OrtValue, array: Array) -> None:
    """Fill a host tensor from an array of the same dtype and shape."""
    if array.dtype.hasobject:
        write_strings(tensor, array)
    elif array.size:
        data = array if is_plain(array.dtype) else pack(array, element(array.dtype).per_byte)
        ffi.memmove(fetch(lib.GetTensorMutableData, tensor), data, data.nbytes)


def read(tensor: c.OrtValue, owner: object = None) -> Array:
    """A host tensor's elements. With an `owner` to keep alive, a view where the layout allows."""
    dtype, shape, facts = _look_at(tensor)
    return read_described(tensor, dtype, shape, facts.data, owner)


def read_described(
    tensor: c.OrtValue, dtype: DType, shape: tuple[int, ...], data: c.CData, owner: object = None
) -> Array:
    if dtype is STRING:
        return StringReader(shape).read(tensor)
    if not is_plain(dtype):
        count, per_byte = prod(shape), element(dtype).per_byte
        packed = np.frombuffer(ffi.buffer(data, ceil(count / per_byte)), np.uint8)
        return unpack(packed, per_byte, count).view(dtype).reshape(shape)
    if owner is not None:
        return view_memory(data, dtype, shape, owner)
    array = np.empty(shape, dtype)
    ffi.memmove(array, data, array.nbytes)
    return array


def describe(tensor: c.OrtValue) -> tuple[DType, tuple[int, ...], Memory]:
    dtype, shape, facts = _look_at(tensor)
    return dtype, shape, host() if facts.device_type == _CPU else memory_at(facts.memory)


def _look_at(tensor: c.OrtValue) -> tuple[DType, tuple[int, ...], c.TensorFacts]:
    facts = ffi.new("TensorFacts *")
    check(lib.describe_tensor(tensor, facts))
    dtype, rank = from_code(facts.type), facts.rank
    if dtype is None:
        raise OrtError(f"Element type {facts.type} is newer than this version of ort_cffi.")
    return dtype, tuple(ffi.unpack(facts.shape, rank)) if rank else (), facts


def size_in_bytes(tensor: c.OrtValue) -> int:
    is_text = describe(tensor)[0] == STRING
    return fetch(lib.GetStringTensorDataLength if is_text else lib.GetTensorSizeInBytes, tensor)


def locate(tensor: c.OrtValue) -> Memory:
    return describe(tensor)[2]


def transfer(tensor: c.OrtValue, target: Memory) -> ValueHandle:
    """A copy of a tensor, in any memory."""
    dtype, shape, _ = describe(tensor)
    if dtype == STRING and not target.on_host:
        raise InputError("Strings can live only on the CPU.")
    copy = allocate(dtype, shape, target.allocator)
    copy_into(copy.pointer, tensor)
    return copy


def copy_into(target: c.OrtValue, source: c.OrtValue) -> None:
    """Copy between tensors of one dtype and shape, in any memory."""
    if locate(target).on_host and locate(source).on_host:  # CopyTensors refuses this pair.
        write(target, read(source, owner=source))
    elif size_in_bytes(source):
        check(lib.CopyTensors(runtime().env, [source], [target], ffi.NULL, 1), ProviderError)
