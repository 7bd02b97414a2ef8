"""What each input and output of a binding is bound to."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.hardware.devices import Device, Memory, host, memory_of
from ort_cffi.native import Handle, ffi
from ort_cffi.running.feeds import check_shape
from ort_cffi.types.dtypes import BOOL, STRING, Array, canonical, dtype_name, is_plain
from ort_cffi.types.value_types import TensorType, Type, present
from ort_cffi.values import dense
from ort_cffi.values.arrays import as_array, foreign_array, why_not_borrowable
from ort_cffi.values.scalars import SCALARS
from ort_cffi.values.tensor import Tensor
from ort_cffi.values.value import Value, is_on_foreign_device, to_native

_MISSED = "a refill would be missed"


class BoundValue(NamedTuple):
    shown: Any = None  # What the caller sees in `binding.inputs` or `binding.outputs`.
    value: Handle | None = None  # None for an input that is the array shown.
    memory: Memory | None = None  # Where the runtime is to allocate an output that has no value.
    # For memory that the runtime cannot use in place: copies it in before a run, or out after.
    refresh: Callable[[], None] | None = None
    deliver: Callable[[Any], None] | None = None
    # An array of strings gets a new tensor for each run, since old ones never give memory back.
    is_text: bool = False

    def location(self) -> Memory:
        is_elsewhere = isinstance(self.shown, Tensor) and self.value
        return dense.locate(self.value.pointer) if is_elsewhere else self.memory or host()  # type: ignore[union-attr]


def fixed_shape(declared: Type, dims: Mapping[str, int]) -> tuple[int, ...] | None:
    """The shape of a dense tensor, if it is all known."""
    if type(declared) is not TensorType or declared.dtype is None:
        return None
    shape: Any = declared.resolve(dims)
    return None if shape is None or None in shape else shape


def zeros(declared: Any, shape: tuple[int, ...]) -> Array:
    return (
        np.full(shape, "", STRING) if declared.dtype == STRING else np.zeros(shape, declared.dtype)
    )


def input_slot(source: Any, declared: Type, dims: Mapping[str, int]) -> BoundValue:
    declared = present(declared)
    if type(source) is np.ndarray and type(declared) is TensorType:
        return _array_slot(_borrowed(source, _MISSED), declared)
    if isinstance(source, Device):
        if (shape := fixed_shape(declared, dims)) is None:
            raise InputError("its shape is not fixed; give dims=, or bind an array")
        source = Tensor(zeros(declared, shape)).to(source)
    elif is_on_foreign_device(source):
        source = Tensor(source)
    if type(declared) is not TensorType:
        value = to_native(source, declared)
        return BoundValue(
            source if isinstance(source, Value) else Value.around(value, declared), value
        )
    if isinstance(source, Value):
        value = to_native(source, declared)
        shape = dense.describe(value.pointer)[1]
        check_shape(declared, shape)
        if shape != getattr(source, "shape", shape):  # It was copied, to make it a scalar.
            raise InputError(f"got {source}; bind a tensor with no dimensions")
        return BoundValue(_shown(source), value)

    is_literal = isinstance(source, (list, tuple, range, bytes, SCALARS))
    return _array_slot(
        as_array(source, declared) if is_literal else _borrowed(source, _MISSED), declared
    )


def _array_slot(array: Array, declared: TensorType) -> BoundValue:
    clean = as_array(array, declared)
    check_shape(declared, clean.shape)
    if is_plain(clean.dtype) and clean.dtype is not BOOL:
        return BoundValue(clean)
    staged = dense.copy_of(clean)
    if clean.dtype is STRING:
        return BoundValue(array, staged, is_text=True)
    return BoundValue(array, staged, refresh=partial(_refresh, staged, array, declared))


def output_slot(target: Any, declared: Type, is_an_input: bool) -> BoundValue:
    declared = present(declared)
    if isinstance(target, Device | str):
        memory = memory_of(target)
        stays_on_host = type(declared) is not TensorType or declared.dtype == STRING
        return BoundValue(memory=host() if stays_on_host else memory)
    if type(declared) is not TensorType or isinstance(target, list | tuple):
        raise InputError(f"got a {type(target).__name__}; bind it to an array or a device")

    if isinstance(target, Tensor) or is_on_foreign_device(target):
        target = Tensor(target)
        writable, deliver = target.writable, target.fill
    else:
        target = _borrowed(target, "the result would not reach it")
        writable, deliver = target.flags.writeable, partial(_deliver, target)
    if not writable:
        raise InputError("it is read-only")
    if canonical(target.dtype) != declared.dtype or target.dtype.kind in "SU":
        fixed_width = "; its strings would be cut short" * (target.dtype.kind in "SU")
        raise InputError(f"got {dtype_name(target.dtype)}{fixed_width}")
    check_shape(declared, target.shape)
    # The runtime would leave the buffer of an output that is also an input unwritten.
    if is_an_input or not (isinstance(target, Tensor) or is_plain(target.dtype)):
        return BoundValue(_shown(target), memory=host(), deliver=deliver)
    return BoundValue(_shown(target), to_native(target, TensorType(declared.dtype)))


def check_overlap(inputs: Mapping[str, BoundValue], outputs: Mapping[str, BoundValue]) -> None:
    """Kernels assume that no output shares memory with anything else."""
    spans = sorted(
        (*span, is_output, name)
        for is_output, slots in enumerate([inputs, outputs])
        for name, slot in slots.items()
        if (span := _span(slot.shown))
    )
    # For inputs and for outputs: the device, end and name of the one that reaches furthest.
    furthest = [("", 0, ""), ("", 0, "")]
    for device, start, end, is_output, name in spans:
        for other_device, other_end, other in furthest if is_output else furthest[1:]:
            if other_device == device and start < other_end:
                raise InputError(f"Cannot bind {name!r} and {other!r} to overlapping memory.")
        furthest[is_output] = max(furthest[is_output], (device, end, name))


def _span(shown: Any) -> tuple[str, int, int] | None:
    if isinstance(shown, np.ndarray) and shown.size:
        start = int(ffi.cast("uintptr_t", ffi.from_buffer(shown)))
        return "host", start, start + shown.nbytes
    if isinstance(shown, Tensor) and all(shown.shape):
        # A WebGPU address names a buffer, not a range of bytes.
        size = 1 if shown.device.provider.startswith("WebGpu") else shown.nbytes
        return repr(shown.device), shown.address, shown.address + size
    return None


def _shown(bound: Any) -> Any:
    viewable = isinstance(bound, Tensor) and bound.on_host and is_plain(bound.dtype)
    return bound.numpy() if viewable else bound


def _borrowed(source: object, consequence: str) -> Array:
    array = foreign_array(source)
    if reason := why_not_borrowable(array):
        raise InputError(f"{reason}, so {consequence}; bind a .copy() in native byte order")
    return array.view()  # Our own, which the caller cannot reshape or resize.


def _refresh(staged: Handle, array: Array, declared: TensorType) -> None:
    dense.write(staged.pointer, as_array(array, declared))


def _deliver(target: Array, result: Array) -> None:
    if result.shape != target.shape:
        raise InputError(f"An output of shape {result.shape} is bound to one of {target.shape}.")
    target[...] = result
