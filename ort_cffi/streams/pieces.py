"""One step of a decoder, which may take its tokens in several runs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.running import feeds
from ort_cffi.running.outputs import Outputs, make_outputs
from ort_cffi.streams.context import Context
from ort_cffi.streams.decoder import Decoder
from ort_cffi.streams.state import State
from ort_cffi.streams.supplied import MASK
from ort_cffi.streams.tensors import host_array
from ort_cffi.types.dtypes import Array
from ort_cffi.types.value_types import TensorType

_LOGITS = "logits"
# The tokens in a piece. Attention that is spelt out in plain operators needs far more memory.
_FUSED_PIECE, _PLAIN_PIECE = 256, 128


def decode(
    decoder: Decoder,
    state: State,
    feed: Mapping[str, object],
    wanted: list[str],
    call: CancellableRun | None,
) -> tuple[Outputs, State]:
    """Make a step, and give its outputs and the next state."""
    step = DecoderStep(decoder, state, feed, wanted)
    while not (outcome := step.advance(call, step.piece if decoder.model.last_position else None)):
        pass
    return outcome


class DecoderStep:
    """Making one checks the feed. The state that it starts from is never changed."""

    def __init__(
        self, decoder: Decoder, state: State, feed: Mapping[str, object], wanted: list[str]
    ) -> None:
        self.decoder, self.state, self.wanted = decoder, state, wanted
        model, encoder, length = decoder.model, decoder.encoder, state.context.length
        self.tokens = _tokens(decoder, feed)
        self.count: int = self.tokens.shape[1]
        self.after, self.positions = decoder.supplied.resolve(
            state.context, feed, len(self.tokens), self.count, decoder.is_counted
        )
        self.piece = _FUSED_PIECE if decoder.is_counted else _PLAIN_PIECE

        # A feed that gives the cache of attention over the encoder carries all of that itself.
        self._encoded, self._filled = state.encoded, []
        if encoder.caches.isdisjoint(feed):
            self._encoded = encoder.with_feed(state.encoded, feed, length)
            self._filled = [] if length else list(encoder.outputs)
            feed = {name: value for name, value in feed.items() if name not in encoder.names}
        elif wanted is decoder.usual_outputs:
            self.wanted = [name for name in model.output_types if name not in decoder.pairs]
        self._fetched = [name for name in self.wanted if name not in decoder.pairs]
        self.rest = {
            name: value
            for name, value in feed.items()
            if name != decoder.tokens and name not in decoder.supplied.dtypes
        }
        self.done = 0
        self._parts: list[list[Array]] = []
        self._check()

    def advance(
        self, call: CancellableRun | None, most: int | None
    ) -> tuple[Outputs, State] | None:
        """Run at most this many tokens, if the step can be divided. The last run gives its outcome."""
        decoder, start = self.decoder, self.done
        stop = self._end_of_piece(most)
        feed, order = self._piece(start, stop)
        filled = [] if start else self._filled
        if filled:
            feed |= decoder.encoder.empty_caches(len(self.tokens))
        if not start:
            self._prepare_state(feed)
        results, made = decoder.step(self.state, feed, [*self._fetched, *filled], call)
        parts = list(results)
        if filled:
            self._encoded = decoder.encoder.with_results(self._encoded, parts[-len(filled) :])
            del parts[-len(filled) :]
        if order is not None:
            parts = [_in_order(part, order.argsort(axis=1)) for part in parts]
        self._parts.append(parts)
        self.state = State(made.tensors, made.others, claim=self.state.claim)
        self.done = stop
        return self._outcome() if stop == self.count else None

    def _check(self) -> None:
        decoder, most = self.decoder, self.decoder.attention.most_positions
        if most is not None and self.after.length > most:
            raise InputError(
                f"The model takes at most {most} positions, but the cache holds "
                f"{self.state.context.length} and the feed adds {self.count}. "
                "Make room with rewind() or reset()."
            )
        if self.after.mask is None or (new := self.after.mask[:, -self.count :]).all():
            return
        if decoder.model.last_position and (new.any(axis=1) & ~new[:, -1]).any():
            raise InputError(
                f"With last_position=True, a row's last position must not be padding, but {MASK!r} "
                "ends in 0. Pad on the left."
            )
        is_on_the_left = (new[:, 1:] > new[:, :-1]).any()
        can_move = decoder.has_only_caches and self._is_divisible()
        if decoder.is_counted and is_on_the_left and not can_move:
            raise InputError(f"This model would ignore where {MASK!r} is 0. Pad on the right.")

    def _is_divisible(self) -> bool:
        """Whether every input and output that goes with the tokens has them along its axis 1."""
        decoder = self.decoder
        types = decoder.model.output_types
        token_dim = _second_dim(decoder.model.input_types[decoder.tokens])
        return self.rest.keys() <= set(decoder.encoder.names) - decoder.encoder.caches and all(
            (name == _LOGITS and decoder.model.last_position)
            or (token_dim and _second_dim(types[name]) == token_dim)
            for name in self._fetched
        )

    def _end_of_piece(self, most: int | None) -> int:
        start, count = self.done, self.count
        if count == 1 or not self._is_divisible():
            return count
        if self.decoder.attention.minds_length:
            most = None
        if self.decoder.is_counted:
            past = self.after.length - count + start
            # GroupQueryAttention takes several tokens after a past only if there is one row.
            if len(self.tokens) > 1:
                most = 1 if past else None
            # Padding is moved to the right of a piece, so the last tokens need one of their own.
            is_padded = self.after.mask is not None and not self.after.mask[:, past:].all()
            if self.decoder.model.last_position and is_padded and start < count - 1:
                count -= 1
        return min(count, start + (most or count))

    def _piece(self, start: int, stop: int) -> tuple[dict[str, object], Array | None]:
        """The feed for these tokens, and the order that they were put in, if it is another."""
        decoder, past = self.decoder, self.after.length - self.count + start
        tokens, total, order = self.tokens[:, start:stop], past + stop - start, None
        mask = None if self.after.mask is None else self.after.mask[:, :total]
        positions = None if self.positions is None else self.positions[:, start:stop]
        if decoder.is_counted and mask is not None and positions is not None:
            # The operator puts a row's new tokens after its old ones, and finds that place from
            # the sum. So padding comes last, is counted for now, and is written over later.
            if (mask[:, past + 1 :] > mask[:, past:-1]).any():
                order = (~mask[:, past:]).argsort(axis=1, stable=True)
                tokens, positions = _in_order(tokens, order), _in_order(positions, order)
            ends = mask[:, :past].sum(axis=1, keepdims=True) + stop - start
            mask = np.arange(total) < ends
        supplied = decoder.supplied.values(len(tokens), past, total, mask, positions)
        return {**self._encoded.tensors, **self.rest, decoder.tokens: tokens, **supplied}, order

    def _prepare_state(self, feed: Mapping[str, object]) -> None:
        decoder, state = self.decoder, self.state
        if state.lacks_rows:
            state = replace(decoder.with_rows(state, feed), context=state.context)
        self.state = decoder.with_room(state, self.after.length) if decoder.is_in_place else state

    def _outcome(self) -> tuple[Outputs, State]:
        decoder, state, context = self.decoder, self.state, self.after
        if not decoder.is_in_place and context.length not in decoder.lengths(state):
            # The model keeps a window of its past, or adds positions of its own.
            context = Context(max(decoder.lengths(state)), is_assigned=True, has_own_positions=True)
        state.context, state.encoded = context, self._encoded
        results = self._parts[-1]
        if len(self._parts) > 1:
            last_only = _LOGITS if decoder.model.last_position else None
            results = [
                parts[-1] if name == last_only else np.concatenate(parts, axis=1)
                for name, *parts in zip(self._fetched, *self._parts, strict=True)
            ]
        if len(results) == len(self.wanted):
            return make_outputs(tuple(self.wanted), results), state
        return decoder.with_state_outputs(self.wanted, results, state), state


def _tokens(decoder: Decoder, feed: Mapping[str, object]) -> Array:
    model, name = decoder.model, decoder.tokens
    if name not in feed:
        given = [*decoder.inputs, *decoder.supplied.dtypes, *decoder.encoder.names]
        raise feeds.explain(model, feed, InputError(f"Missing input: {name!r}."), given)
    tokens = host_array(model, name, feed[name])
    if 0 in tokens.shape[:2]:
        raise InputError(f"Input {name!r} needs a token, but got shape {list(tokens.shape)}.")
    return tokens


def _second_dim(declared: object) -> str | None:
    dims = declared.dim_names or () if isinstance(declared, TensorType) else ()
    return dims[1] if len(dims) > 1 else None


def _in_order(array: Array, order: Array) -> Array:
    """Each row's positions in its own order. An array of only the last position stays as it is."""
    if array.shape[:2] != order.shape:
        return array
    return array[np.arange(len(order))[:, None], order]
