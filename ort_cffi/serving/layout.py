"""Where a model's inputs and outputs have their rows, and which axes may be padded."""

from collections.abc import Mapping
from numbers import Integral
from typing import NamedTuple

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.session import Session
from ort_cffi.types.dtypes import Array, DType
from ort_cffi.types.value_types import MapType, OptionalType, SequenceType, TensorType, ValueInfo
from ort_cffi.values.tensor import Tensor

# The outputs that a request asks for, or None for all of them.
type Wanted = tuple[str, ...] | None
# The batch axis of each output. One that has None goes whole to every request.
type OutputAxes = Mapping[str, int | None]


class Input(NamedTuple):
    """A dense input. `axis` is its batch axis, and `pad` the value that it may be padded with."""

    info: ValueInfo
    axis: int | None
    pad: Array | None
    dtype: DType | None  # Each request asks for it, and `info` takes a while to tell.

    def is_length(self, axis: int) -> bool:
        """Whether this axis may differ in size between the feeds of a batch."""
        return self.pad is not None and axis != self.axis and is_dynamic(self.info, axis)


class Layout:
    """What the declarations and the user say about a model's batch axes.

    The graph has the last word on the outputs, unless the user vouches for the model.
    """

    def __init__(self, session: Session, pad: object, axes: Mapping[str, int | None]) -> None:
        self.positions = [info.name for info in session.inputs]
        self.outputs = {info.name: info for info in session.outputs}
        feedable = [*session.inputs, *session.overridable_initializers]
        dense = {info.name: info for info in feedable if _is_dense(info)}
        given = _checked_axes(axes, {**self.outputs, **dense})

        candidates = [info for info in session.inputs if info.name in dense]
        batch_name = _batch_name(candidates, given)
        found = {info.name: _batch_axis(info, batch_name, given) for info in candidates}
        found |= {name: axis for name, axis in given.items() if name in dense}
        sizes = {name: _size(dense[name], axis) for name, axis in found.items() if axis is not None}
        # A model has a fixed batch only if no input's batch axis is dynamic.
        self.fixed_rows = None if None in sizes.values() else next(iter(sizes.values()), None)
        batched = {name: found[name] for name, size in sizes.items() if size == self.fixed_rows}

        self.inputs = {
            name: Input(info, batched.get(name), None, info.dtype) for name, info in dense.items()
        }
        for name, value in _pad_values(pad, self.inputs).items():
            self.inputs[name] = self.inputs[name]._replace(pad=value)
        self.first_batched = next(((name, axis or 0) for name, axis in batched.items()), None)

        # An output that is missing here cannot be divided.
        self.output_axes: dict[str, int | None] = {}
        for name, info in self.outputs.items():
            if _is_dense(info) and (name in given or info.shape != ()):
                self.output_axes[name] = _batch_axis(info, batch_name, given)
            elif type(info.type) is SequenceType and type(info.type.element) is MapType:
                self.output_axes[name] = 0  # A classifier's ZipMap gives a map for each row.
        self._divides_all = self.output_axes.keys() == self.outputs.keys()

    def can_divide(self, wanted: Wanted) -> bool:
        """Whether there are rows to merge, and each of these outputs can be divided by row."""
        if self.first_batched is None:
            return False
        if wanted is None:
            return self._divides_all
        return all(isinstance(name, str) and name in self.output_axes for name in wanted)


def is_dynamic(info: ValueInfo, axis: int) -> bool:
    return _size(info, axis) is None


def dim_name(info: ValueInfo, axis: int) -> str | None:
    names = info.dim_names or ()
    return names[axis] if axis < len(names) else None


def _size(info: ValueInfo, axis: int) -> int | None:
    shape = info.shape or ()
    return shape[axis] if axis < len(shape) else None


def _is_dense(info: ValueInfo) -> bool:
    declared = info.type.element if type(info.type) is OptionalType else info.type
    return type(declared) is TensorType and declared.dtype is not None


def _batch_name(inputs: list[ValueInfo], given: Mapping[str, int | None]) -> str | None:
    """The name of the batch dimension: as the user has it, or else as the model seems to."""
    names = [
        *(dim_name(info, axis) for info in inputs if (axis := given.get(info.name)) is not None),
        *(name for info in inputs for name in info.dim_names or () if "batch" in f"{name}".lower()),
        *(dim_name(info, 0) for info in inputs if info.name not in given),
    ]
    return next(filter(None, names), None)


def _batch_axis(
    info: ValueInfo, batch_name: str | None, given: Mapping[str, int | None]
) -> int | None:
    if info.name in given:
        return given[info.name]
    if batch_name and info.dim_names and batch_name in info.dim_names:
        return info.dim_names.index(batch_name)
    return None if info.shape == () else 0


def _checked_axes(
    axes: Mapping[str, int | None], infos: Mapping[str, ValueInfo]
) -> dict[str, int | None]:
    if not isinstance(axes, Mapping):
        raise InputError(f"axes must be a dict of batch axes by name, but got {axes!r:.40}.")
    checked: dict[str, int | None] = {}
    for name, axis in axes.items():
        if name not in infos:
            raise InputError(f"axes names {name!r}, but the model's tensors are {list(infos)}.")
        shape = infos[name].shape
        allowed = range(2**31) if shape is None else range(-len(shape), len(shape))
        if axis is None:
            checked[name] = None
        elif isinstance(axis, int | Integral) and int(axis) in allowed:
            checked[name] = int(axis) % allowed.stop
        else:
            raise InputError(f"{name!r} is {infos[name].type}, which has no axis {axis!r:.40}.")
    return checked


def _pad_values(pad: object, inputs: Mapping[str, Input]) -> dict[str, Array]:
    if pad is None:
        return {}
    if not isinstance(pad, Mapping):
        pad = {name: pad for name, each in inputs.items() if _has_length(each)}
    values = {}
    for name, value in pad.items():
        if name not in inputs:
            raise InputError(
                f"pad names {name!r}, but the model's input tensors are {list(inputs)}."
            )
        try:
            values[name] = np.array(Tensor(value, inputs[name].info.dtype).numpy())
        except InputError as error:
            raise InputError(f"Cannot pad input {name!r} with {value!r:.40}. {error}") from None
        if values[name].ndim:
            raise InputError(f"Input {name!r} is padded with one value, but got {value!r:.40}.")
    return values


def _has_length(each: Input) -> bool:
    shape = each.info.shape
    if each.axis is None or shape is None:
        return each.axis is not None
    return any(size is None and axis != each.axis for axis, size in enumerate(shape))
