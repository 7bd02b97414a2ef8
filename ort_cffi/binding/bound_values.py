"""What each input and output of a binding is bound to."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from ort_cffi.errors import InputError
from ort_cffi.hardware.devices import Device
from ort_cffi.hardware.memory import Memory, host, memory_of
from ort_cffi.running.feeds import check_shape, zeros
from ort_cffi.types.dtypes import STRING, Array, canonical, dtype_name
from ort_cffi.types.value_types import TensorType, Type, present
from ort_cffi.values import dense
from ort_cffi.values.arrays import as_array, can_stay_bound, foreign_array, why_not_borrowable
from ort_cffi.values.dense import ValueHandle
from ort_cffi.values.scalars import SCALARS
from ort_cffi.values.tensor import Tensor, is_viewable, memory_of_tensor
from ort_cffi.values.value import Value, is_on_foreign_device, to_native


class BoundValue(NamedTuple):
    """One input or output. An input that has only a `target` is an array that is used in place."""

    # What the caller sees. It is None for an output that is a new value after each run.
    target: Array | Value | None = None
    # What the runtime is given, if that is not the array itself.
    value: ValueHandle | None = None
    # Where the runtime is to allocate an output that has no value.
    memory: Memory | None = None
    # For a target that the runtime cannot use in place, these copy it in before a run, or out after.
    refresh: Callable[[], None] | None = None
    deliver: Callable[[Any], None] | None = None

    def location(self) -> Memory:
        if isinstance(self.target, Tensor):
            return memory_of_tensor(self.target)
        return self.memory or host()


def bound_input(source: object, declared: Type, dims: Mapping[str, int]) -> BoundValue:
    declared = present(declared)
    if isinstance(source, Device):
        if (blank := zeros(declared, dims)) is None:
            raise InputError("its shape is not fixed; give dims=, or bind an array")
        source = Tensor(blank).to(source)
    elif is_on_foreign_device(source):
        source = Tensor(source)
    if type(declared) is not TensorType:
        value = to_native(source, declared)
        target = source if isinstance(source, Value) else Value.around(value, declared)
        return BoundValue(target, value)
    if not isinstance(source, Value):
        is_literal = isinstance(source, (list, tuple, range, bytes, SCALARS))
        source = as_array(source, declared) if is_literal else source
        array = _borrowed(source, "a refill would be missed")
        ready = as_array(array, declared)
        check_shape(declared, ready.shape)
        return BoundValue(ready) if can_stay_bound(ready) else _staged_input(array, declared)

    value = to_native(source, declared)
    _, shape, _ = dense.describe(value.pointer)
    check_shape(declared, shape)
    if isinstance(source, Tensor):
        if shape != source.shape:  # It was copied, to make it a scalar.
            raise InputError(f"got {source}; bind a tensor with no dimensions")
        if is_viewable(source) and not can_stay_bound(source.numpy()):
            return _staged_input(source, declared)
    return BoundValue(source, value)


def _staged_input(source: Array | Tensor[Any], declared: TensorType) -> BoundValue:
    staged = dense.copy_of(as_array(source, declared))
    return BoundValue(source, staged, refresh=partial(_refresh, staged, source, declared))


def bound_output(target: object, declared: Type, is_an_input: bool) -> BoundValue:
    declared = present(declared)
    if isinstance(target, Device | str):
        memory = memory_of(target)
        stays_on_host = type(declared) is not TensorType or declared.dtype == STRING
        return BoundValue(memory=host() if stays_on_host else memory)
    if type(declared) is not TensorType or isinstance(target, list | tuple):
        raise InputError(f"got a {type(target).__name__}; bind it to an array or a device")

    buffer: Array | Tensor[Any]
    deliver: Callable[[Array], None]
    if isinstance(target, Tensor) or is_on_foreign_device(target):
        buffer = Tensor(target)
        is_writable, deliver = buffer.writable, buffer.fill
        is_usable = not is_viewable(buffer) or can_stay_bound(buffer.numpy())
    else:
        buffer = _borrowed(target, "the result would not reach it")
        is_writable, deliver = buffer.flags.writeable, partial(_deliver, buffer)
        is_usable = can_stay_bound(buffer)
    if not is_writable:
        raise InputError("it is read-only")
    if buffer.dtype.kind in "SU":
        raise InputError(f"got {dtype_name(buffer.dtype)}; its strings would be cut short")
    if canonical(buffer.dtype) != declared.dtype:
        raise InputError(f"got {dtype_name(buffer.dtype)}")
    check_shape(declared, buffer.shape)
    # The runtime would leave the buffer of an output that is also an input unwritten.
    if is_an_input or not is_usable:
        return BoundValue(buffer, memory=host(), deliver=deliver)
    return BoundValue(buffer, to_native(buffer, TensorType(declared.dtype)))


def _borrowed(source: object, consequence: str) -> Array:
    array = foreign_array(source)
    if reason := why_not_borrowable(array):
        raise InputError(f"{reason}, so {consequence}; bind a .copy() in native byte order")
    return array.view()  # This view is ours, so the caller cannot reshape or resize it.


def _refresh(staged: ValueHandle, source: object, declared: TensorType) -> None:
    dense.write(staged.pointer, as_array(source, declared))


def _deliver(target: Array, result: Array) -> None:
    if result.shape != target.shape:
        raise InputError(f"An output of shape {result.shape} is bound to one of {target.shape}.")
    target[...] = result
