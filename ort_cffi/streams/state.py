"""The values that a stream carries from one step to the next."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from ort_cffi.errors import InputError, unknown
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import Handle, c, ffi
from ort_cffi.running import feeds
from ort_cffi.running.outputs import Outputs
from ort_cffi.streams.claims import Claim
from ort_cffi.streams.context import Context
from ort_cffi.streams.encoder import Encoded
from ort_cffi.streams.tensors import checked_input, pick_rows, picked_shape
from ort_cffi.types.dtypes import Array, Shape
from ort_cffi.types.value_types import TensorType, present, without_shapes
from ort_cffi.values import dense
from ort_cffi.values.dense import ValueHandle
from ort_cffi.values.output_buffer import ValueArray, value_array
from ort_cffi.values.tensor import adopt_tensor
from ort_cffi.values.value import has_value, to_python

_NO_CONTEXT, _NOTHING_ENCODED = Context(), Encoded()


@dataclass(slots=True, eq=False)
class State:
    """A step leaves the state that it starts from as it was, so streams can share one."""

    # The dense tensors, which stay with the runtime, on whichever device uses them.
    tensors: ValueArray
    # The rest, by input name, in the form in which `run` gives and takes them.
    others: Mapping[str, object]
    # If nothing else refers to this state, a step that succeeds can reuse it for its results.
    is_shared: bool = True
    # Whether some values wait for a feed to show the batch size.
    lacks_rows: bool = False
    # The rest is for decoders. With a claim, only the start of each tensor is filled.
    context: Context = _NO_CONTEXT
    encoded: Encoded = _NOTHING_ENCODED
    claim: Claim | None = None


class StateLayout:
    """Which outputs feed which inputs, and which of those pairs stay with the runtime.

    By default all that can do, and otherwise the inputs that are named as `staying`.
    """

    def __init__(
        self, model: LoadedModel, pairs: Mapping[str, str], staying: Collection[str] | None = None
    ) -> None:
        self._model = model
        self.tensors: dict[str, str] = {}
        self.others: dict[str, str] = {}
        for output, name in pairs.items():
            is_dense = type(present(model.input_types[name])) is TensorType
            # An output that is also an input would go on pointing into the caller's array.
            is_own = output not in model.input_types and not model.may_empty(name)
            stays = is_dense and is_own if staying is None else name in staying
            (self.tensors if stays else self.others)[output] = name
        self._positions = {name: index for index, name in enumerate(self.tensors.values())}
        # A device's value crashes if it is released after its session.
        self._needs = None if model.cpu_only else model.handle

    def new_array(self) -> ValueArray:
        return value_array(len(self.tensors), self._needs)

    def array_of(self, tensors: Sequence[ValueHandle | None]) -> ValueArray:
        """An array that keeps these tensors alive. No step may put its results in it."""
        pointers = [tensor.pointer if tensor else ffi.NULL for tensor in tensors]
        return Handle(ffi.new("OrtValue *[]", pointers), None, tensors)

    def make(self, sources: Mapping[str, object]) -> State:
        """A state of copies of these values, by input name. One that is None may be left out."""
        tensors, others = [], {}
        for name in self.tensors.values():
            given = self._checked(name, sources.get(name))
            tensors.append(given and dense.transfer(given.pointer, dense.locate(given.pointer)))
        for name in self.others.values():
            if given := self._checked(name, sources.get(name)):
                others[name] = to_python(given, self._model.input_types[name], shared=True)
        return State(self.array_of(tensors), others)

    def others_in(self, results: Outputs) -> dict[str, object]:
        """The next state's `others`, from the outputs of a step."""
        values = {name: results[output] for output, name in self.others.items()}
        return {name: value for name, value in values.items() if value is not None}

    def changed(self, state: State, change: Callable[[str, c.OrtValue], ValueHandle]) -> ValueArray:
        """What a function makes of each of a state's tensors, given its input's name."""
        tensors = {name: self._tensor(state, name) for name in self._positions}
        return self.array_of(
            [change(name, each) if each else None for name, each in tensors.items()]
        )

    def picked(self, state: State, rows: Array, axes: Mapping[str, int]) -> State:
        """A state of these rows of each value. `axes` has the axis of the rows, by input name."""
        others = {}
        for name, value in state.others.items():
            if not isinstance(value, np.ndarray):
                raise InputError(f"State {name!r} is not a tensor, so it has no rows.")
            picked_shape(value.shape, rows, axes[name])
            others[name] = value.take(rows, axes[name])
        tensors = self.changed(state, lambda name, tensor: pick_rows(tensor, rows, axes[name]))
        return State(tensors, others)

    def read(self, state: State, name: str) -> object:
        """A copy of one input's value. On a device it is a `Tensor`."""
        if name not in self._positions:
            return deepcopy(state.others.get(name))
        if not (tensor := self._tensor(state, name)):
            return None
        memory = dense.locate(tensor)
        if memory.on_host:
            return dense.read(tensor)
        return adopt_tensor(dense.transfer(tensor, memory))

    def shape(self, state: State, name: str) -> Shape | None:
        """None unless the value is a tensor."""
        if name not in self._positions:
            return getattr(state.others.get(name), "shape", None)
        tensor = self._tensor(state, name)
        return dense.describe(tensor)[1] if tensor else None

    def _tensor(self, state: State, name: str) -> c.OrtValue | None:
        tensor = state.tensors.pointer[self._positions[name]]
        return tensor if tensor and has_value(tensor) else None

    def _checked(self, name: str, source: object) -> ValueHandle | None:
        if source is None and name in self._model.optional:
            return None
        return checked_input(self._model, name, source)


def checked_pairs(model: LoadedModel, pairs: Mapping[str, str]) -> dict[str, str]:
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
    return dict(pairs)
