"""`Tensor`: a dense value of the runtime, on the CPU or on a device."""

__lazy_modules__ = ["numpy.typing"]  # Only annotations use it.

import operator
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ort_cffi.errors import InputError
from ort_cffi.hardware.devices import Device, short_name
from ort_cffi.hardware.memory import Memory, host, memory_of
from ort_cffi.native import fetch, ffi, lib, runtime
from ort_cffi.types.dtypes import Array, DType, canonical, dtype_name, is_plain
from ort_cffi.types.value_types import (
    ANY_TENSOR,
    SequenceType,
    TensorType,
    Type,
    present,
    tensor_type,
)
from ort_cffi.values import containers, dense, dlpack
from ort_cffi.values.arrays import as_array
from ort_cffi.values.dense import ValueHandle
from ort_cffi.values.value import Value, has_value, is_on_foreign_device, to_native, to_python


class Tensor[ElementT: np.generic](Value):
    """A dense tensor of the runtime, which borrows an array's memory or a device's buffer.

    What the runtime cannot read in place is copied: lists, strings, 4-bit and 2-bit elements, and
    arrays that are strided, misaligned or byte-swapped. `Tensor[np.float32]` is a type.

    Args:
        source: An array, anything with the array, buffer or DLPack protocol, a list or a number.
        dtype: The element type for a list or a number. An array must have it already.

    Raises:
        InputError: The source is none of those, or does not fit the dtype.

    Examples:
        >>> array = np.zeros(2, np.float32)
        >>> ort.Tensor(array).numpy()[0] = 7
        >>> array
        array([7., 0.], dtype=float32)
    """

    __slots__ = ("_memory", "_view", "_writable")
    _type: TensorType
    _memory: Memory
    _view: Array | None  # The elements, if numpy can see them as they are.
    _writable: bool

    @overload
    def __init__(self, source: NDArray[ElementT] | Tensor[ElementT]) -> None: ...
    @overload
    def __init__(self, source: object, dtype: type[ElementT] | np.dtype[ElementT]) -> None: ...
    @overload
    def __init__(self: Tensor[Any], source: object, dtype: DTypeLike | None = None) -> None: ...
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
    def empty[OtherT: np.generic](
        shape: Iterable[int] | int,
        dtype: type[OtherT] | np.dtype[OtherT],
        device: Device | str = ...,
    ) -> Tensor[OtherT]: ...
    @overload
    @staticmethod
    def empty(
        shape: Iterable[int] | int, dtype: DTypeLike, device: Device | str = ...
    ) -> Tensor[Any]: ...
    @staticmethod
    def empty(
        shape: Iterable[int] | int, dtype: DTypeLike, device: Device | str = "cpu"
    ) -> Tensor[Any]:
        """Make a tensor that owns its memory, which holds whatever happened to be there.

        Args:
            shape: Its dimensions.
            dtype: Its element type.
            device: A `Device`, or a name such as "cpu" or "cuda:1".

        Raises:
            InputError: The shape or the dtype is not valid, or there is too little memory.
            ProviderError: There is no such device.
        """
        allocator = memory_of(device).allocator
        return adopt_tensor(dense.allocate(canonical(dtype), _dimensions(shape), allocator))

    @staticmethod
    def from_address(
        address: int,
        shape: Iterable[int],
        dtype: DTypeLike,
        device: Device | str = "cpu",
        owner: object = None,
    ) -> Tensor[Any]:
        """Make a tensor over raw memory. Nothing can check the address, so a wrong one crashes.

        Args:
            address: Where the elements start, in the device's own address space.
            shape: Their dimensions, in C order.
            dtype: Their type, which cannot be a string.
            device: Whose memory it is.
            owner: Something to keep alive for as long as the tensor or any view of it.

        Raises:
            InputError: The address is null, or the shape or the dtype is not valid.
            ProviderError: There is no such device.
        """
        dtype, shape, info = canonical(dtype), _dimensions(shape), memory_of(device).info
        is_address = hasattr(address, "__index__") and (address > 0 or not all(shape))
        if dtype.hasobject or not is_address:
            raise InputError("Raw memory needs an address, and cannot hold strings.")
        handle = dense.wrap(ffi.cast("void *", int(address)), dtype, shape, info, None)
        handle.owner = owner
        return adopt_tensor(handle)

    @property
    def dtype(self) -> np.dtype[ElementT]:
        """The element type, which is `object` for strings."""
        return self._type.dtype  # type: ignore[return-value]

    @property
    def shape(self) -> tuple[int, ...]:
        """The dimensions."""
        return self._type.shape  # type: ignore[return-value]

    @property
    def device(self) -> Device:
        """The device whose memory it is in."""
        return self._memory.device

    @property
    def on_host(self) -> bool:
        """Whether the CPU can read its memory."""
        return self._memory.on_host

    @property
    def writable(self) -> bool:
        """False if it borrows a read-only array."""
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
        """Give a view that keeps the memory alive, or a read-only copy of strings or packed bits.

        Raises:
            InputError: The tensor is not in host memory.
        """
        if self._view is not None:
            return self._view.view()
        if not self._memory.on_host:
            raise InputError(f"{self!r} is not in host memory; copy it there with .to('cpu').")
        array = dense.read(self._handle.pointer, self._handle)
        array.flags.writeable = self._writable and is_plain(self.dtype)
        return array

    def to(self, device: Device | str) -> Tensor[ElementT]:
        """Give this tensor if it is on a device already, or else a copy that is.

        Args:
            device: A `Device`, or a name such as "cpu" or "cuda:1".

        Raises:
            InputError: It holds strings, which can live only on the CPU.
            ProviderError: There is no such device, or the copy fails.
        """
        target = memory_of(device)
        if target is self._memory or (target.on_host and self._memory.on_host):
            return self
        return adopt_tensor(dense.transfer(self._handle.pointer, target))

    def fill(self, source: object) -> None:
        """Overwrite the elements, on any device.

        Args:
            source: Anything that `Tensor` takes, of the same dtype and shape.

        Raises:
            InputError: The source does not fit, or this tensor is read-only.
        """
        new: Tensor[Any] = Tensor(source, self.dtype)
        if new.shape != self.shape or not self._writable:
            raise InputError(
                f"Cannot fill {self!r} from {new!r}: it is read-only or shaped otherwise."
            )
        dense.copy_into(self._handle.pointer, new._handle.pointer)

    def softmax(self, axis: int = -1) -> Tensor[ElementT]:
        """Give the probabilities for these scores, on the CPU. Large scores do not overflow.

        Args:
            axis: The axis along which they add up to 1.

        Raises:
            InputError: The elements are not floats, or there is no such axis.
        """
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

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return dlpack.export(self._handle, self._writable, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.dlpack_device(self._memory)

    def __repr__(self) -> str:
        place = short_name(self.device.provider)
        return f"<Tensor {dtype_name(self.dtype)} {self._type.shape_text()} on {place}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.to_python(),)

    def _hold(
        self,
        handle: ValueHandle,
        writable: bool,
        layout: tuple[DType, tuple[int, ...], Memory] | None = None,
        view: Array | None = None,
    ) -> None:
        dtype, shape, self._memory = layout or dense.describe(handle.pointer)
        # A kept view would hide the handle's owner from the cycle collector.
        if view is None and self._memory.on_host and is_plain(dtype) and handle.owner is None:
            view = dense.read(handle.pointer, handle)
            view.flags.writeable = writable
        self._view = view
        self._handle = handle
        self._type = TensorType(dtype, shape, (None,) * len(shape))
        self._writable = writable


def is_viewable(tensor: Tensor[Any]) -> bool:
    """Whether `tensor.numpy()` gives a view."""
    return tensor._view is not None or (tensor.on_host and is_plain(tensor.dtype))


def memory_of_tensor(tensor: Tensor[Any]) -> Memory:
    return tensor._memory


def adopt_tensor(handle: ValueHandle) -> Tensor[Any]:
    tensor: Tensor[Any] = Tensor.__new__(Tensor)
    tensor._hold(handle, writable=True)
    return tensor


def to_value(handle: ValueHandle, declared: Type, shared: bool = False) -> Value | None:
    """A run's output as a value that depends on none of the inputs. See `to_python`."""
    if not has_value(handle.pointer):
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


def _dimensions(shape: Iterable[int] | int) -> tuple[int, ...]:
    with suppress(TypeError):
        dims = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        if all(0 <= dim < 2**63 for dim in dims):
            return dims
    raise InputError(f"A shape is made of sizes from 0 up, but got {shape!r}.")
