"""Checking, picking from and resizing the tensors of a stream, on whichever device they are."""

from functools import lru_cache

import numpy as np

from ort_cffi.binding.binding import Binding
from ort_cffi.errors import InputError
from ort_cffi.hardware.devices import Device
from ort_cffi.hardware.memory import Memory
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.loading.recipe import Recipe
from ort_cffi.native import Handle, c
from ort_cffi.running import feeds
from ort_cffi.types.dtypes import Array, DType, Shape, is_plain
from ort_cffi.types.value_types import TensorType, present, tensor_type
from ort_cffi.values import dense
from ort_cffi.values.arrays import as_array
from ort_cffi.values.dense import ValueHandle
from ort_cffi.values.tensor import adopt_tensor

_INDEX = np.dtype(np.int32)


def checked_input(model: LoadedModel, name: str, source: object) -> ValueHandle:
    """A value that fits an input. It may borrow the source's memory."""
    declared = present(model.input_types[name])
    try:
        value = feeds.to_input(model, name, source)
        if type(declared) is TensorType:
            feeds.check_shape(declared, dense.describe(value.pointer)[1])
    except InputError as cause:
        raise InputError(feeds.input_problem(name, declared, cause)) from None
    return value


def host_array(model: LoadedModel, name: str, source: object) -> Array:
    """The elements of a tensor that fits an input. They may be the source's own."""
    declared = model.input_types[name]
    if (
        type(source) is np.ndarray
        and isinstance(declared, TensorType)
        and source.dtype == declared.dtype
        and declared.admits(source.shape)
    ):
        return source
    return adopt_tensor(checked_input(model, name, source)).to("cpu").numpy()


def as_rows(rows: object) -> Array:
    try:
        listed = rows.tolist() if hasattr(rows, "tolist") else rows
        indices = as_array(listed, tensor_type(_INDEX))
        if indices.ndim == 1 and np.asarray(listed).dtype != bool:
            return indices
    except InputError:
        pass
    raise InputError(f"The rows to keep are a list of their numbers, but got {rows!r:.60}.")


def picked_shape(shape: Shape, rows: Array, axis: int) -> Shape:
    if not 0 <= axis < len(shape):
        raise InputError(f"There is no axis {axis} in a state of shape {list(shape)}.")
    if rows.size and not (rows.min() >= 0 and rows.max() < shape[axis]):
        raise InputError(f"The state has {shape[axis]} rows, but got {rows.tolist()!r:.60}.")
    return (*shape[:axis], len(rows), *shape[axis + 1 :])


def pick_rows(tensor: c.OrtValue, rows: Array, axis: int) -> ValueHandle:
    """A new tensor, in the same memory, of these rows in this order."""
    dtype, shape, memory = dense.describe(tensor)
    new_shape = picked_shape(shape, rows, axis)
    if memory.on_host and not is_plain(dtype):
        return dense.copy_of(dense.read(tensor).take(rows, axis))
    picked = dense.allocate(dtype, new_shape, memory.allocator)
    if 0 in new_shape:
        return picked
    if memory.on_host:
        # In its default mode, `take` would write to a buffer first.
        dense.read(tensor, tensor).take(rows, axis, dense.read(picked.pointer, picked), mode="clip")
        return picked
    borrowed = adopt_tensor(Handle(tensor, release=None))
    inputs, outputs = {"data": borrowed, "rows": rows}, {"result": adopt_tensor(picked)}
    binding = Binding(_gather_model(memory.device, dtype, axis), inputs, outputs, None)
    binding.run()
    binding.synchronize()
    return picked


def resized(tensor: c.OrtValue, axis: int, kept: int, size: int, memory: Memory) -> ValueHandle:
    """A new tensor of this size along an axis, which starts with the old one's first `kept` rows."""
    dtype, shape, source = dense.describe(tensor)
    if kept and not source.on_host:
        return pick_rows(tensor, np.minimum(np.arange(size, dtype=_INDEX), kept - 1), axis)
    array = np.zeros((*shape[:axis], size, *shape[axis + 1 :]), dtype)
    if kept:
        array[along(axis, 0, kept)] = dense.read(tensor, tensor)[along(axis, 0, kept)]
    made = dense.from_array(array)
    return made if memory.on_host else dense.transfer(made.pointer, memory)


def along(axis: int, start: int, stop: int | None) -> tuple[slice, ...]:
    """The index of a range along one axis."""
    return (*[slice(None)] * axis, slice(start, stop))


@lru_cache(maxsize=16)
def _gather_model(device: Device, dtype: DType, axis: int) -> LoadedModel:
    from ort_cffi.model.building import one_node_model

    model = one_node_model("Gather", {"data": dtype, "rows": _INDEX}, axis=axis)
    return Recipe(model, {"providers": [device], "threads": 1}).load()
