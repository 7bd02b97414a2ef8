"""Picking rows of a stream's state, on whichever device it is."""

from functools import lru_cache

import numpy as np

from ort_cffi.binding.binding import Binding
from ort_cffi.errors import InputError
from ort_cffi.hardware.devices import Device
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.loading.recipe import Recipe
from ort_cffi.model import fields
from ort_cffi.model.declarations import encode_value
from ort_cffi.model.wire import field, repeated
from ort_cffi.native import Handle, c
from ort_cffi.types.dtypes import Array, DType, is_plain
from ort_cffi.types.value_types import tensor_type
from ort_cffi.values import dense
from ort_cffi.values.arrays import as_array
from ort_cffi.values.dense import ValueHandle
from ort_cffi.values.tensor import adopt_tensor

_INDEX = np.dtype(np.int32)


def as_rows(rows: object) -> Array:
    try:
        listed = rows.tolist() if hasattr(rows, "tolist") else rows
        indices = as_array(listed, tensor_type(_INDEX))
        if indices.ndim == 1 and np.asarray(listed).dtype != bool:
            return indices
    except InputError:
        pass
    raise InputError(f"The rows to keep are a list of their numbers, but got {rows!r:.60}.")


def picked_shape(shape: tuple[int, ...], rows: Array, axis: int) -> tuple[int, ...]:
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
    inputs, outputs = {"data": borrowed, "rows": rows}, {"picked": adopt_tensor(picked)}
    binding = Binding(_gather_model(memory.device, dtype, axis), inputs, outputs, None)
    binding.run()
    binding.synchronize()
    return picked


@lru_cache(maxsize=16)
def _gather_model(device: Device, dtype: DType, axis: int) -> LoadedModel:
    along = fields.encode_attribute(
        "axis", fields.Kind.INTEGER, field(fields.Attribute.INTEGER, axis)
    )
    model = fields.encode_model(
        {"": 18},
        field(fields.Graph.NODES, fields.encode_node("Gather", ["data", "rows"], "picked", along)),
        repeated(fields.Graph.INPUTS, [encode_value("data", dtype), encode_value("rows", _INDEX)]),
        field(fields.Graph.OUTPUTS, encode_value("picked", dtype)),
    )
    return Recipe(model, {"providers": [device], "threads": 1, "memory_pattern": False}).load()
