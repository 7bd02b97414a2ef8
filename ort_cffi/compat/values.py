"""`OrtValue`."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

import ort_cffi as ort
from ort_cffi.compat.descriptions import OrtMemoryInfo, type_text
from ort_cffi.compat.errors import as_runtime_error
from ort_cffi.hardware.devices import short_name
from ort_cffi.types.dtypes import Array, DType, canonical, element, from_onnx_code, is_plain
from ort_cffi.types.value_types import Type
from ort_cffi.values.arrays import why_not_borrowable

# A numpy type, or ONNX's number for one.
type ElementType = DTypeLike | int


class OrtValue:
    """A value that a session takes or gives. Make one with a class method.

    The official one wraps a value of the runtime. This one holds whatever a native session takes as
    it is: an array, a `Tensor`, a list, a dict or None.
    """

    __slots__ = ("__weakref__", "_content", "_declared")

    def __init__(self, content: object, declared: Type | None = None) -> None:
        self._content: Any = content
        self._declared = declared

    @property
    def content(self) -> object:
        """What it holds. The official class has no such attribute."""
        return self._content

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """Wrap an array, in place if that is possible, or copy it to a device.

        Here `vendor_id` is ignored.
        """
        with as_runtime_error():
            if device_type == "cpu" and _is_usable_as_it_is(numpy_obj):
                return cls(numpy_obj.view())
            return of_tensor(ort.Tensor(numpy_obj).to(device_name(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        """Wrap an array whose bits are those of another element type, given by ONNX's number."""
        with as_runtime_error():
            data, dtype = np.asarray(data, order="C"), as_dtype(onnx_element_type)
            if data.dtype == dtype:
                return of_tensor(ort.Tensor(data))
            if data.dtype.hasobject or data.itemsize != dtype.itemsize:
                raise ort.InputError(f"An array of {data.dtype} cannot hold the bits of {dtype}.")
            return of_tensor(
                ort.Tensor.from_address(data.ctypes.data, data.shape, dtype, owner=data)
            )

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        """Allocate a tensor, on the device of `memory_info` if that is given.

        Here `vendor_id` is ignored.
        """
        if memory_info:
            device = memory_info.native or device_name(memory_info.name, memory_info.device_id)
        else:
            device = device_name(device_type, device_id)
        with as_runtime_error():
            return of_tensor(ort.Tensor.empty(shape, as_dtype(element_type), device))

    @classmethod
    def from_dlpack(cls, data: object, /) -> OrtValue:
        """Share the memory of a DLPack capsule, or of an object that can give one."""
        with as_runtime_error():
            source = data if hasattr(data, "__dlpack__") else _Capsule(data)
            return of_tensor(ort.Tensor(source))

    def numpy(self) -> Array:
        """A tensor as an array: a view where that is possible, and else a copy.

        Here bfloat16, float8 and 4-bit tensors come as `ml_dtypes` arrays.
        """
        if type(self._content) is np.ndarray:
            return self._content.view()
        return cast(Array, self._tensor().to_python())

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Copy an array or another value into this tensor's memory."""
        with as_runtime_error():
            self._tensor().fill(data.content if isinstance(data, OrtValue) else data)

    def shape(self) -> list[int]:
        """The size of each of a tensor's dimensions."""
        return list(self._content.shape)

    def data_type(self) -> str:
        """The type as ONNX writes it, such as "tensor(float)"."""
        return type_text(self._declared or ort.tensor_type(self._content.dtype))

    def element_type(self) -> int:
        """ONNX's number for the type of the elements of a tensor, or of a sequence's tensors."""
        item = self._content[0] if isinstance(self._content, list) else self._content
        return element(canonical(item.dtype)).onnx_code

    def device_name(self) -> str:
        """Where the value is, such as "cpu" or "cuda"."""
        if isinstance(self._content, ort.Tensor):
            return short_name(self._content.device.provider)
        return "cpu"

    def data_ptr(self) -> int:
        """The address of a tensor's first element, or 0 if it has none."""
        return self._tensor().address if all(self.shape()) else 0

    def tensor_size_in_bytes(self) -> int:
        """How much memory a tensor's elements take."""
        return self._tensor().nbytes

    def has_value(self) -> bool:
        """Whether this is anything but an empty optional."""
        return self._content is not None

    def is_tensor(self) -> bool:
        """Whether this is a dense tensor."""
        return isinstance(self._content, np.ndarray | ort.Tensor)

    def is_tensor_sequence(self) -> bool:
        """Whether this is a sequence of tensors."""
        return isinstance(self._content, list) and "seq(tensor" in self.data_type()

    def is_sparse_tensor(self) -> bool:
        """Whether this is a sparse tensor."""
        return isinstance(self._declared, ort.SparseType)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()

    def _get_c_value(self) -> OrtValue:
        """PyTorch calls this, to take bfloat16 and float8 outputs through DLPack."""
        return self

    def _tensor(self) -> ort.Tensor[Any]:
        if not self.is_tensor():
            raise RuntimeError("This OrtValue is not a tensor.")
        if isinstance(self._content, ort.Tensor):
            return self._content
        tensor: ort.Tensor[Any] = ort.Tensor(self._content)
        if not is_plain(tensor.dtype):  # It is a copy, so it has to take the array's place.
            self._content = tensor
        return tensor


class _Capsule:
    """A bare DLPack capsule, from before the protocol had methods."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> object:
        return self._capsule


def _is_usable_as_it_is(source: object) -> bool:
    if type(source) is not np.ndarray or why_not_borrowable(source):
        return False
    return is_plain(canonical(source.dtype))


def of_tensor(tensor: ort.Tensor[Any]) -> OrtValue:
    """Wrap a tensor. It is held as an array where it can be, because those run fastest."""
    if tensor.on_host and is_plain(tensor.dtype):
        return OrtValue(tensor.numpy())
    return OrtValue(tensor)


def contents(feed: Mapping[str, object]) -> dict[str, object]:
    """The feed, with each `OrtValue` replaced by what it holds."""
    return {
        name: value.content if isinstance(value, OrtValue) else value
        for name, value in feed.items()
    }


def as_dtype(element_type: ElementType) -> DType:
    """The dtype for a numpy type, or for ONNX's number for one."""
    if not isinstance(element_type, int):
        return canonical(element_type)
    if (dtype := from_onnx_code(element_type)) is None:
        raise ort.InputError(f"ONNX element type {element_type} is not one that the runtime holds.")
    return dtype


def device_name(device_type: str, device_id: int | None) -> str:
    """The native name of a device, such as "cuda:0"."""
    kind = device_type.lower()
    if kind == "cpu":
        return "cpu"
    if kind == "gpu":
        kind = "cuda"
    return f"{kind}:{device_id or 0}"


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    """Copy each tensor in `src` into its partner in `dst`. Here `stream` is ignored."""
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
