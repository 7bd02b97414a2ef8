"""The values that a stream carries from one step to the next."""

from collections.abc import Mapping
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from ort_cffi.errors import InputError, unknown
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import c
from ort_cffi.running import feeds
from ort_cffi.streams.rows import pick_rows, picked_shape
from ort_cffi.types.dtypes import Array
from ort_cffi.types.value_types import TensorType, present, without_shapes
from ort_cffi.values import dense
from ort_cffi.values.dense import ValueHandle
from ort_cffi.values.output_buffer import ValueArray, value_array
from ort_cffi.values.tensor import adopt_tensor
from ort_cffi.values.value import has_value, to_python


class State(NamedTuple):
    """No run changes its inputs, so streams can share a state for as long as none reuses its array."""

    # The dense tensors, which stay with the runtime, on whichever device uses them.
    tensors: ValueArray
    # The rest, by input name, in the form in which `run` gives and takes them.
    others: Mapping[str, object]


class StateLayout:
    """Which outputs feed which inputs, and which of those pairs can stay with the runtime."""

    def __init__(self, model: LoadedModel, pairs: Mapping[str, str]) -> None:
        _check_pairs(model, pairs)
        self._model = model
        self.inputs = dict.fromkeys(pairs.values()).keys()
        self.tensors: dict[str, str] = {}
        self.others: dict[str, str] = {}
        for output, name in pairs.items():
            is_dense = type(present(model.input_types[name])) is TensorType
            # An output that is also an input would go on pointing into the caller's array.
            is_own = output not in model.input_types and not model.may_empty(name)
            (self.tensors if is_dense and is_own else self.others)[output] = name
        self._positions = {name: index for index, name in enumerate(self.tensors.values())}

    def new_array(self) -> ValueArray:
        # A device's value crashes if it is released after its session.
        return value_array(len(self.tensors), None if self._model.cpu_only else self._model.handle)

    def make(self, sources: Mapping[str, object]) -> State:
        """A state of copies of these values, by input name. One that is None may be left out."""
        tensors, others = self.new_array(), {}
        for index, name in enumerate(self.tensors.values()):
            if given := self._checked(name, sources.get(name)):
                _put(tensors, index, dense.transfer(given.pointer, dense.locate(given.pointer)))
        for name in self.others.values():
            if given := self._checked(name, sources.get(name)):
                others[name] = to_python(given, self._model.input_types[name], shared=True)
        return State(tensors, others)

    def reordered(self, state: State, rows: Array, axes: Mapping[str, int]) -> State:
        """A state of these rows of each value. `axes` has the axis of the rows, by input name."""
        tensors, others = self.new_array(), {}
        for index, name in enumerate(self.tensors.values()):
            if (tensor := state.tensors.pointer[index]) and has_value(tensor):
                _put(tensors, index, pick_rows(tensor, rows, axes[name]))
        for name, value in state.others.items():
            if not isinstance(value, np.ndarray):
                raise InputError(f"State {name!r} is not a tensor, so it has no rows.")
            picked_shape(value.shape, rows, axes[name])
            others[name] = value.take(rows, axes[name])
        return State(tensors, others)

    def read(self, state: State, name: str, to_host: bool = False) -> object:
        """A copy of one input's value. On a device it is a `Tensor`, unless it is wanted `to_host`."""
        if name not in self._positions:
            return deepcopy(state.others.get(name))
        tensor = self._tensor(state, name)
        if not tensor or not has_value(tensor):
            return None
        memory = dense.locate(tensor)
        if memory.on_host:
            return dense.read(tensor)
        copy = adopt_tensor(dense.transfer(tensor, memory))
        return copy.to_python() if to_host else copy

    def shape(self, state: State, name: str) -> tuple[int, ...]:
        """Of a value that is a tensor."""
        if name in state.others:
            return np.shape(np.asarray(state.others[name]))
        return dense.describe(self._tensor(state, name))[1]

    def _tensor(self, state: State, name: str) -> c.OrtValue:
        return state.tensors.pointer[self._positions[name]]

    def _checked(self, name: str, source: object) -> ValueHandle | None:
        if source is None and name in self._model.optional:
            return None
        declared = present(self._model.input_types[name])
        try:
            value = feeds.to_input(self._model, name, source)
            if type(declared) is TensorType:
                feeds.check_shape(declared, dense.describe(value.pointer)[1])
        except InputError as cause:
            raise InputError(feeds.input_problem(name, declared, cause)) from None
        return value


def _put(tensors: ValueArray, index: int, tensor: ValueHandle) -> None:
    tensor.surrender()
    tensors.pointer[index] = tensor.pointer


def _check_pairs(model: LoadedModel, pairs: Mapping[str, str]) -> None:
    names = feeds.name_list(pairs.values()) if isinstance(pairs, Mapping) else None
    if not names or len(set(names)) < len(names):
        raise InputError("A stream needs state, as {output: input}, with each input named once.")
    feeds.check_output_names(model, pairs)
    for output, name in pairs.items():
        if name not in model.input_types:
            raise InputError(unknown("input", name, model.input_types))
        gives, takes = model.output_types[output], model.input_types[name]
        if without_shapes(present(gives)) != without_shapes(present(takes)):
            raise InputError(f"Output {output!r} is {gives}, but input {name!r} wants {takes}.")
