"""The inputs that a stream works out for a decoder, and checks if a feed gives them."""

from collections.abc import Mapping, Sequence

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.streams.context import Context, contradiction, counted_positions
from ort_cffi.streams.tensors import host_array
from ort_cffi.types.dtypes import Array, DType
from ort_cffi.types.value_types import TensorType

MASK, POSITIONS = "attention_mask", "position_ids"
_CACHE_POSITION, _USE_CACHE = "cache_position", "use_cache_branch"
# An input of another rank, such as a mask for each pair of positions, is left to the feed.
RANKS = {MASK: 2, POSITIONS: 2, _CACHE_POSITION: 1, _USE_CACHE: 1}


class SuppliedInputs:
    def __init__(self, model: LoadedModel, fed: Sequence[str]) -> None:
        self._model = model
        self.dtypes: dict[str, DType | None] = {
            name: declared.dtype
            for name in fed
            if type(declared := model.input_types[name]) is TensorType
            and len(declared.shape or ()) == RANKS.get(name)
        }
        # Where the decoder's own mask has a longer name, this one is the encoder's.
        if f"decoder_{MASK}" in fed:
            self.dtypes.pop(MASK, None)
        self.without_rows = [name for name in self.dtypes if RANKS[name] == 1]
        # The inputs that choose a branch, with their values and shapes once there is a cache.
        self.switches = ((_USE_CACHE, True, (1,)),) if _USE_CACHE in self.dtypes else ()

    def values(
        self, rows: int, past: int, total: int, mask: Array | None, positions: Array | None
    ) -> dict[str, Array]:
        """The inputs for the tokens from `past` to `total`. By default none of them is padding."""
        values: dict[str, Array] = {}
        for name, dtype in self.dtypes.items():
            if name == MASK and mask is None:
                values[name] = np.ones((rows, total), dtype)
            elif name == POSITIONS and positions is None:
                values[name] = np.arange(past, total, dtype=dtype)[None].repeat(rows, axis=0)
            elif name in (MASK, POSITIONS):
                values[name] = np.asarray(mask if name == MASK else positions, dtype)
            else:
                value = [past > 0] if name == _USE_CACHE else range(past, total)
                values[name] = np.array(value, dtype)
        return values

    def resolve(
        self, context: Context, feed: Mapping[str, object], rows: int, count: int, is_counted: bool
    ) -> tuple[Context, Array | None]:
        """The context after so many more tokens, and their positions unless those just count on."""
        if (
            context.mask is None
            and not context.has_own_positions
            and self.dtypes.keys().isdisjoint(feed)
        ):
            return Context(context.length + count), None
        given = {
            name: host_array(self._model, name, feed[name]) for name in self.dtypes if name in feed
        }
        length = context.length
        mask = usual = context.next_mask(rows, count)
        if MASK in given:
            mask = context.checked_mask(MASK, given.pop(MASK), usual, is_counted)
        positions, after = counted_positions(mask, length), context.extended(mask, usual)
        if POSITIONS in given:
            fed = given.pop(POSITIONS)
            if fed.shape not in (positions.shape, (1, count)):
                raise contradiction(POSITIONS, fed, positions, length)
            differs = bool(((fed != positions) & mask[:, length:]).any())
            if differs and not context.is_free_to_number(mask):
                raise contradiction(POSITIONS, fed, positions, length)
            positions = np.broadcast_to(fed, positions.shape)
            after = after._replace(has_own_positions=differs)
        elif context.has_own_positions and POSITIONS in self.dtypes:
            raise InputError(
                f"Earlier feeds numbered the tokens in their own way, so this needs {POSITIONS!r}."
            )
        for name, fed in given.items():
            expected = self.values(rows, length, after.length, None, None)[name]
            if not np.array_equal(fed, expected):
                raise contradiction(name, fed, expected, length)
        return after, positions if after.mask is not None or after.has_own_positions else None
