"""`OrtValue`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import ort_cffi as ort
from ort_cffi.compat.descriptions import OrtMemoryInfo, type_text
from ort_cffi.compat.errors import as_runtime_error
from ort_cffi.hardware.devices import short_name
from ort_cffi.types.dtypes import Array, DType, canonical, element, from_onnx_code, is_plain
from ort_cffi.types.value_types import Type


class OrtValue:
    """Holds what a session takes as it is: an array, a `Tensor`, a list, a dict or None."""

    __slots__ = ("__weakref__", "_content", "_declared")

    def __init__(self, content: Any, declared: Type | None = None) -> None:
        self._content = content
        self._declared = declared

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        is_ready = type(numpy_obj) is np.ndarray and numpy_obj.flags.carray
        if (
            device_type == "cpu"
            and is_ready
            and numpy_obj.dtype.isbuiltin
            and numpy_obj.dtype.kind in "fiub"
        ):
            return cls(numpy_obj.view())
        with as_runtime_error():
            return of_tensor(ort.Tensor(numpy_obj).to(device_name(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: Array, /, onnx_element_type: int
    ) -> "OrtValue":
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
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> "OrtValue":
        if memory_info:
            device = memory_info._device or device_name(memory_info.name, memory_info.device_id)
        else:
            device = device_name(device_type, device_id)
        with as_runtime_error():
            return of_tensor(ort.Tensor.empty(shape, as_dtype(element_type), device))

    @classmethod
    def from_dlpack(cls, data: object, /) -> "OrtValue":
        with as_runtime_error():
            return of_tensor(ort.Tensor(data if hasattr(data, "__dlpack__") else _Capsule(data)))

    def numpy(self) -> Array:
        content = self._content
        return content.view() if type(content) is np.ndarray else self._tensor().to_python()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        with as_runtime_error():
            self._tensor().fill(data._content if isinstance(data, OrtValue) else data)

    def shape(self) -> list[int]:
        return list(self._content.shape)

    def data_type(self) -> str:
        return type_text(self._declared or ort.tensor_type(self._content.dtype))

    def element_type(self) -> int:
        item = self._content[0] if isinstance(self._content, list) else self._content
        return element(canonical(item.dtype)).onnx_code

    def device_name(self) -> str:
        is_tensor = isinstance(self._content, ort.Tensor)
        return short_name(self._content.device.provider) if is_tensor else "cpu"

    def data_ptr(self) -> int:
        return self._tensor().address if all(self._content.shape) else 0

    def tensor_size_in_bytes(self) -> int:
        return self._tensor().nbytes

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray | ort.Tensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list) and "seq(tensor" in self.data_type()

    def is_sparse_tensor(self) -> bool:
        return isinstance(self._declared, ort.SparseType)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()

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


def of_tensor(tensor: ort.Tensor[Any]) -> OrtValue:
    return OrtValue(tensor.numpy() if tensor.on_host and is_plain(tensor.dtype) else tensor)


def contents(feed: Any) -> dict[str, Any]:
    return {
        name: value._content if isinstance(value, OrtValue) else value
        for name, value in feed.items()
    }


def as_dtype(element_type: Any) -> DType:
    """From a numpy type, or from ONNX's number for one."""
    if not isinstance(element_type, int):
        return canonical(element_type)
    if (dtype := from_onnx_code(element_type)) is None:
        raise ort.InputError(f"ONNX element type {element_type} is not one that the runtime holds.")
    return dtype


def device_name(device_type: str, device_id: int | None) -> str:
    kind = device_type.lower()
    return "cpu" if kind == "cpu" else f"{'cuda' if kind == 'gpu' else kind}:{device_id or 0}"


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
