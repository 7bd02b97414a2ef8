"""`Tensor`: a dense value of the runtime, on the CPU or on a device."""

import operator
from collections.abc import Iterable
from typing import Any, Generic, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ort_cffi.errors import InputError
from ort_cffi.hardware.devices import Device, Memory, host, memory_of, short_name
from ort_cffi.native import Handle, fetch, ffi, lib, runtime
from ort_cffi.types.dtypes import Array, DType, canonical, dtype_name, is_plain
from ort_cffi.types.value_types import (
    ANY_TENSOR,
    SequenceType,
    TensorType,
    Type,
    present,
    tensor_type,
)
from ort_cffi.values import containers, dense
from ort_cffi.values.arrays import as_array
from ort_cffi.values.value import Value, has_value, is_on_foreign_device, to_native, to_python

ElementT = TypeVar("ElementT", bound=np.generic, covariant=True)
OtherT = TypeVar("OtherT", bound=np.generic)


class Tensor(Value, Generic[ElementT]):
    """Borrows an array's memory, or another library's device buffer.

    What the runtime cannot read in place is copied: lists, strided or byte-swapped arrays,
    strings, and 4-bit or 2-bit elements. `dtype` is for lists; arrays are never cast.
    """

    __slots__ = ("_memory", "_view", "_writable")
    _type: TensorType
    _memory: Memory
    _view: Array | None  # Of the elements, if numpy can see them as they are.
    _writable: bool

    @overload
    def __init__(self, source: "NDArray[ElementT] | Tensor[ElementT]") -> None: ...
    @overload
    def __init__(self, source: object, dtype: type[ElementT] | np.dtype[ElementT]) -> None: ...
    @overload
    def __init__(self: "Tensor[Any]", source: object, dtype: DTypeLike | None = None) -> None: ...
    def __init__(self, source: object, dtype: DTypeLike | None = None) -> None:
        runtime()
        declared = ANY_TENSOR if dtype is None else tensor_type(dtype)
        try:
            if isinstance(source, Tensor) or is_on_foreign_device(source):
                self._hold(to_native(source, declared), getattr(source, "_writable", True))
            else:
                array = as_array(source, declared)
                view = array.view() if is_plain(array.dtype) else None
                layout = array.dtype, array.shape, host()
                self._hold(dense.from_array(array), array.flags.writeable, layout, view)
        except InputError as error:
            raise InputError(f"Cannot make a tensor: {error}.") from error.__cause__

    @overload
    @staticmethod
    def empty(
        shape: Iterable[int] | int,
        dtype: type[OtherT] | np.dtype[OtherT],
        device: Device | str = ...,
    ) -> "Tensor[OtherT]": ...
    @overload
    @staticmethod
    def empty(
        shape: Iterable[int] | int, dtype: DTypeLike, device: Device | str = ...
    ) -> "Tensor[Any]": ...
    @staticmethod
    def empty(
        shape: Iterable[int] | int, dtype: DTypeLike, device: Device | str = "cpu"
    ) -> "Tensor[Any]":
        """A tensor that owns its memory, with whatever happens to be in it."""
        allocator = memory_of(device).allocator
        return adopt_tensor(dense.allocate(canonical(dtype), _dimensions(shape), allocator))

    @staticmethod
    def from_address(
        address: int,
        shape: Iterable[int],
        dtype: DTypeLike,
        device: Device | str = "cpu",
        owner: object = None,
    ) -> "Tensor[Any]":
        """Borrow raw memory, which nothing can check. `owner` is kept alive with the tensor."""
        dtype, shape, info = canonical(dtype), _dimensions(shape), memory_of(device).info
        if dtype.hasobject or (not address and all(shape)):
            raise InputError("Raw memory needs an address, and cannot hold strings.")
        return adopt_tensor(dense.wrap(ffi.cast("void *", address), dtype, shape, info, owner))

    @property
    def dtype(self) -> np.dtype[ElementT]:
        return self._type.dtype  # type: ignore[return-value]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._type.shape  # type: ignore[return-value]

    @property
    def device(self) -> Device:
        return self._memory.device

    @property
    def on_host(self) -> bool:
        return self._memory.on_host

    @property
    def writable(self) -> bool:
        return self._writable

    @property
    def nbytes(self) -> int:
        """The size in the runtime's layout, where 4-bit and 2-bit elements are packed."""
        return dense.size_in_bytes(self._handle.pointer)

    @property
    def address(self) -> int:
        """Where the elements start, in the device's own address space."""
        return int(ffi.cast("uintptr_t", fetch(lib.GetTensorMutableData, self._handle.pointer)))

    def numpy(self) -> NDArray[ElementT]:
        """A view that keeps the memory alive. Strings and packed elements give a read-only copy."""
        if self._view is not None:
            return self._view.view()
        if not self._memory.on_host:
            raise InputError(f"{self!r} is not in host memory; copy it there with .to('cpu').")
        array = dense.read(self._handle.pointer)
        array.flags.writeable = False
        return array

    def to(self, device: Device | str) -> "Tensor[ElementT]":
        """This tensor if it is already there, or else a copy."""
        target = memory_of(device)
        if target is self._memory or (target.on_host and self._memory.on_host):
            return self
        return adopt_tensor(dense.transfer(self._handle.pointer, target))

    def fill(self, source: object) -> None:
        """Overwrite the elements, on any device, from a source of the same dtype and shape."""
        new: Tensor[Any] = Tensor(source, self.dtype)
        if new.shape != self.shape or not self._writable:
            raise InputError(
                f"Cannot fill {self!r} from {new!r}: it is read-only or shaped otherwise."
            )
        dense.copy_into(self._handle.pointer, new._handle.pointer)

    def softmax(self, axis: int = -1) -> "Tensor[ElementT]":
        """Probabilities along an axis, on the CPU. Large scores do not overflow."""
        if "float" not in self.dtype.name:
            raise InputError(
                f"softmax needs floats, but this tensor holds {dtype_name(self.dtype)}."
            )
        if not -len(self.shape) <= axis < len(self.shape):
            raise InputError(f"There is no axis {axis} in a tensor of shape {self.shape}.")
        scores = self.to("cpu").numpy().astype(np.float64)
        top = scores.max(axis, keepdims=True, initial=-np.inf)
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            weights = np.exp(np.where(np.isposinf(scores), 0, scores - top))
            return Tensor((weights / weights.sum(axis, keepdims=True)).astype(self.dtype))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False and not is_plain(self.dtype):
            raise ValueError(f"{self!r} cannot be viewed without a copy.")
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        from ort_cffi.values.dlpack import export

        return export(self._handle, self._memory, self._writable, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        from ort_cffi.values.dlpack import dlpack_device

        return dlpack_device(self._memory)

    def __repr__(self) -> str:
        place = short_name(self.device.provider)
        return f"<Tensor {dtype_name(self.dtype)} {self._type.shape_text()} on {place}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.to_python(),)

    def _hold(
        self,
        handle: Handle,
        writable: bool,
        layout: tuple[DType, tuple[int, ...], Memory] | None = None,
        view: Array | None = None,
    ) -> None:
        dtype, shape, self._memory = layout or dense.describe(handle.pointer)
        if view is None and self._memory.on_host and is_plain(dtype):
            view = dense.read(handle.pointer, handle)
            view.flags.writeable = writable
        self._view = view
        self._handle = handle
        self._type = TensorType(dtype, shape, (None,) * len(shape))
        self._writable = writable


def adopt_tensor(handle: Handle) -> Tensor[Any]:
    tensor: Tensor[Any] = Tensor.__new__(Tensor)
    tensor._hold(handle, writable=True)
    return tensor


def to_value(handle: Handle, declared: Type, shared: bool = False) -> Value | None:
    """A run's output as a value that depends on none of the inputs. See `to_python`."""
    if not has_value(handle):
        return None
    declared = present(declared)
    if type(declared) is TensorType:
        memory = dense.locate(handle.pointer)
        is_small = memory.on_host and dense.size_in_bytes(handle.pointer) <= dense.SMALL
        return adopt_tensor(
            dense.transfer(handle.pointer, memory) if shared or is_small else handle
        )
    if isinstance(declared, SequenceType):
        # A computed sequence still points into the tensors that it was made from.
        items = list(containers.copy_items(handle.pointer, declared.element))
        handle = containers.make_container(lib.ONNX_TYPE_SEQUENCE, items) if items else handle
    elif shared:
        return Value(to_python(handle, declared), declared)
    return Value.around(handle, declared)


def _dimensions(shape: Any) -> tuple[int, ...]:
    try:
        dims = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        dims = (-1,)
    if not all(0 <= dim < 2**63 for dim in dims):
        raise InputError(f"A shape is made of sizes from 0 up, but got {shape!r}.")
    return dims
