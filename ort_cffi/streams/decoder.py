"""The state of a decoder: a cache that may grow in place, its context, and what an encoder gave."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.hardware.memory import memory_of
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import c
from ort_cffi.running.runner import Runner
from ort_cffi.streams import names
from ort_cffi.streams.claims import Claim, capacity_for
from ort_cffi.streams.context import Context
from ort_cffi.streams.encoder import Encoded, EncoderInputs
from ort_cffi.streams.state import State, StateLayout
from ort_cffi.streams.stepper import Stepper
from ort_cffi.streams.supplied import MASK, SuppliedInputs
from ort_cffi.streams.tensors import along, host_array, resized
from ort_cffi.types.dtypes import Array
from ort_cffi.types.value_types import TensorType
from ort_cffi.values.dense import ValueHandle
from ort_cffi.values.tensor import Tensor

# A buffer that is this many times the size of a new one is given up after a rewind.
_TOO_ROOMY = 3


def token_input(model: LoadedModel, state_inputs: Collection[str]) -> str | None:
    """The input that has a decoder's new tokens, unless there is nothing to do but carry its cache."""
    fed = [name for name in model.input_names if name not in state_inputs]
    supplied = SuppliedInputs(model, fed).dtypes
    own = [name for name in fed if name not in supplied and not names.is_encoders(name)]
    if len(own) == len(fed) and not model.last_position:
        return None
    for name in sorted(own, key=lambda name: not name.endswith(("input_ids", "inputs_embeds"))):
        declared = model.input_types[name]
        if type(declared) is TensorType and len(declared.shape or ()) > 1:
            return name
    return None


class Decoder(Stepper):
    """Its `step` is one run on a whole feed. `pieces.decode` makes a stream's step of those."""

    def __init__(
        self, runner: Runner, pairs: Mapping[str, str], dims: Mapping[str, int], tokens: str
    ) -> None:
        from ort_cffi.running.sharing import shared_caches
        from ort_cffi.streams.attention import attention_of

        super().__init__(runner, pairs, dims)
        model = self.model
        self.tokens = tokens
        self.supplied = SuppliedInputs(model, self.fed)
        self.encoder = EncoderInputs(model, self.fed)
        self.attention = attention_of(model)
        self.is_counted = MASK in self.supplied.dtypes and MASK in self.attention.counted
        self.has_only_caches = len(self.caches) == len(pairs)
        usual = [name for name in self.usual_outputs if name not in self.encoder.outputs]
        self.usual_outputs = usual or self.usual_outputs
        # The mask is how the operator learns how much of a buffer is filled. Any other state
        # then passes through Python, which would take it off a device.
        if self.is_counted and self.caches and (model.cpu_only or self.has_only_caches):
            self.is_in_place = self.caches.keys() <= {
                cache.past
                for output, cache in shared_caches(model).items()
                if pairs.get(output) == cache.past
                and not cache.is_read_again
                and cache.node.op_type == "GroupQueryAttention"
            }
        if self.is_in_place:
            self.layout = StateLayout(model, pairs, staying=self.caches)

    def make(self, values: Mapping[str, object], previous: State | None = None) -> State:
        mask = [MASK] if MASK in self.supplied.dtypes else []
        self._check_names(values, [*self.inputs, *self.encoder.names, *mask])
        state = super().make({name: values[name] for name in self.inputs})
        lengths = set(self.lengths(state))
        if len(lengths) > 1 and self.is_in_place:
            raise InputError(f"The caches differ in length: {sorted(lengths)}.")
        length = max(lengths)
        context = Context(length)
        if MASK in values:
            context = context.with_mask(self._assigned_mask(values[MASK], state, length))
        state.context = context._replace(is_assigned=length > 0)
        state.encoded = self.encoder.with_copies(
            previous.encoded if previous else Encoded(), values
        )
        state.claim = Claim(length) if self.is_in_place else None
        return state

    def read(self, state: State, wanted: Collection[str] | None = None) -> dict[str, object]:
        values = super().read(state, wanted)
        if self.is_in_place:
            values |= {
                name: self._filled(value, self.caches[name], state.context)
                for name, value in values.items()
                if name in self.caches
            }
        if wanted is not None:
            return values
        for name, tensor in state.encoded.tensors.items():
            values[name] = self.encoder.copy(name, tensor)
        if (mask := state.context.mask) is not None:
            values[MASK] = self._like_a_cache(mask, state).astype(self.supplied.dtypes[MASK])
        return values

    def reordered(self, state: State, rows: Array, axis: int | None) -> State:
        if axis in self.caches.values():
            raise InputError(f"Axis {axis} has the cache's positions. Drop some with rewind().")
        picked = super().reordered(state, rows, axis)
        picked.context = state.context.reordered(rows)
        count = self._rows(state, axis)
        picked.encoded = self.encoder.reordered(state.encoded, rows, axis, count)
        picked.claim = state.claim and Claim(state.context.length)
        if not rows.size:  # A cache of no rows holds no text, so the next feed starts afresh.
            picked = self._shortened(picked, 0)
            picked.lacks_rows = True
        return picked

    def length(self, state: State) -> int:
        return state.context.length

    def has_one_row(self, state: State) -> bool:
        return (self.layout.shape(state, next(iter(self.caches))) or ())[:1] == (1,)

    def _rows(self, state: State, axis: int | None = None) -> int:
        name = next(iter(self.caches))
        return (self.layout.shape(state, name) or ())[self._batch_axes(axis)[name]]

    def with_room(self, state: State, length: int) -> State:
        """The state in buffers that a step may fill up to this length, with its claim to them."""
        claim = state.claim.extended(length) if state.claim else None
        if claim and next(self.lengths(state)) >= length:
            return replace(state, claim=claim)
        return replace(self._copied(state, length), claim=Claim(length))

    def _shortened(self, state: State, length: int) -> State:
        context = state.context.rewound(length)
        if not state.claim:
            shorter = super()._shortened(state, length)
            return replace(shorter, context=context, encoded=state.encoded)
        state = replace(state, context=context, claim=state.claim.shortened(length))
        if next(self.lengths(state)) > _TOO_ROOMY * capacity_for(length):
            return replace(self._copied(state, length), claim=Claim(length))
        return state

    def _copied(self, state: State, length: int) -> State:
        """The state in new buffers, which have room for this many positions and more."""
        devices = self.model.devices("Inputs")

        def copy(name: str, tensor: c.OrtValue) -> ValueHandle:
            sizes = state.context.length, capacity_for(length)
            return resized(tensor, self.caches[name], *sizes, memory_of(devices[name]))

        return replace(state, tensors=self.layout.changed(state, copy))

    def _filled(self, buffer: object, axis: int, context: Context) -> object:
        """The start of a buffer, with zeros wherever a row has no token."""
        array = buffer.to("cpu").numpy() if isinstance(buffer, Tensor) else np.asarray(buffer)
        filled = array[along(axis, 0, context.length)].copy()
        for row, count in enumerate(() if context.mask is None else context.mask.sum(axis=1)):
            filled[row][along(axis - 1, count, None)] = 0
        return Tensor(filled).to(buffer.device) if isinstance(buffer, Tensor) else filled

    def _first_sizes(self, name: str) -> dict[int, int]:
        head_size = self.attention.head_sizes.get(name)
        return super()._first_sizes(name) | ({3: head_size} if head_size else {})

    def _like_a_cache(self, mask: Array, state: State) -> Array:
        name, axis = next(iter(self.caches.items()))
        shape = [1] * len(self.layout.shape(state, name) or ())
        shape[self.batches[name].axis if name in self.batches else 0], shape[axis] = mask.shape
        return mask.reshape(shape)

    def _assigned_mask(self, source: object, state: State, length: int) -> Array:
        mask: Array = Tensor(source, self.supplied.dtypes[MASK]).to("cpu").numpy() != 0
        rows = self._rows(state)
        if mask.size != rows * length:
            raise InputError(
                f"State {MASK!r} has shape {list(mask.shape)}, but the cache has {rows} rows of "
                f"{length} positions."
            )
        mask = mask.reshape(rows, length)
        if self.is_in_place:
            # `read` gives zeros after a row's last token, so a slice that has lost some ends in them.
            name, axis = next(iter(self.caches.items()))
            cache = np.moveaxis(
                host_array(self.model, name, self.layout.read(state, name)), axis, 1
            )
            if not all(cache[row, n - 1].any() for row, n in enumerate(mask.sum(axis=1)) if n):
                raise InputError(
                    f"State {MASK!r} has more tokens than {name!r}. This model keeps each row's "
                    "tokens at the start of its cache, so cut positions only from the end."
                )
        return mask
