"""One run for the next token of each of several decoder streams.

Their caches become rows of a `Block`, and stay there for as long as they step in company. A cache
that is extended in place starts at the left of its row. One that the model joins to each new token
ends at the right, and the model's output takes the place of the block's arrays.
"""

import os
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ort_cffi.errors import RunError
from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.running.outputs import Outputs
from ort_cffi.streams.blocks import Block, Place, Slot, zeros_like
from ort_cffi.streams.claims import Claim, capacity_for
from ort_cffi.streams.decoder import Decoder
from ort_cffi.streams.pieces import DecoderStep
from ort_cffi.streams.state import State
from ort_cffi.streams.supplied import MASK, POSITIONS
from ort_cffi.streams.tensors import along
from ort_cffi.types.dtypes import Array, is_plain
from ort_cffi.types.value_types import TensorType
from ort_cffi.values import dense

# The rows of a block are all as long as the longest. So only caches share one whose lengths differ
# by this factor at most, or by so few positions that it does not matter.
_SPREAD, _FEW_POSITIONS = 4, 64

type _Held = tuple[Slot, Claim]
type _Run = Callable[[CancellableRun | None], list[tuple[Outputs, State]]]


@dataclass(slots=True, eq=False, kw_only=True)
class SlottedState(State):
    """A state whose caches are in a block, and not in `tensors`."""

    slot: Slot


def obstacle(decoder: Decoder) -> str | None:
    """Why a decoder's caches cannot be rows of a block, if they cannot."""
    model = decoder.model
    if not model.cpu_only:
        return "the decoder's cache stays on a device"
    if decoder.encoder.names or not decoder.has_only_caches:
        return "the decoder has other state besides its cache"
    for name in decoder.caches:
        declared, batch = model.input_types[name], decoder.batches.get(name)
        if not (type(declared) is TensorType and is_plain(declared.dtype) and batch) or batch.axis:
            return f"the cache {name!r} does not have its rows first"
    return None


def may_join(step: DecoderStep) -> bool:
    """Whether a step is just one more token of one text."""
    state = step.state
    return (
        step.tokens.shape[:2] == (1, 1)
        and state.context.length > 0
        and step.positions is None
        and not step.rest
        and step.decoder.pairs.keys().isdisjoint(step.wanted)
        and (isinstance(state, SlottedState) or step.decoder.has_one_row(state))
    )


def may_share(decoder: Decoder, shortest: int, longest: int) -> bool:
    """Whether caches of these lengths can be rows of one run."""
    is_masked = not decoder.is_counted and decoder.supplied.dtypes.keys() >= {MASK, POSITIONS}
    if decoder.attention.minds_padding or not (decoder.is_in_place or is_masked):
        return shortest == longest
    return longest + _FEW_POSITIONS <= _SPREAD * (shortest + _FEW_POSITIONS)


def by_itself(decoder: Decoder, state: State, room: int = 0) -> State:
    """The state with tensors of its own, which have room for so many more positions."""
    if not isinstance(state, SlottedState):
        return state
    length, block = state.context.length, state.slot.place.block
    width = capacity_for(length + room) if decoder.is_in_place else length
    arrays = zeros_like(block.arrays, block.axes, 1, width)
    state.slot.copy_to(arrays, length)
    claim = Claim(length) if decoder.is_in_place else None
    return State(_over(decoder, arrays).tensors, {}, context=state.context, claim=claim)


def is_in_company(state: State) -> bool:
    return isinstance(state, SlottedState) and state.slot.place.block.rows > 1


@contextmanager
def arranged(steps: Sequence[DecoderStep]) -> Generator[_Run]:
    """A run that is ready to make steps that `may_join`, of one decoder and for the same outputs."""
    arrange = _arrange_in_place if steps[0].decoder.is_in_place else _arrange_padded
    if block := _present_block(steps):
        with block.lock:
            if held := arrange(block, steps):
                yield _prepared(block, steps, held)
                return
    block = _new_block(steps)
    with block.lock:
        yield _prepared(block, steps, arrange(block, steps))


def _present_block(steps: Sequence[DecoderStep]) -> Block | None:
    """The block that holds most of these caches, among those that are large enough for all."""
    states = [step.state for step in steps if isinstance(step.state, SlottedState)]
    width = max(step.after.length for step in steps) if steps[0].decoder.is_in_place else 0
    for block, _ in Counter(state.slot.place.block for state in states).most_common():
        if block.rows >= len(steps) and block.width >= width and block.process == os.getpid():
            return block
    return None


def _new_block(steps: Sequence[DecoderStep]) -> Block:
    decoder, rows, longest = steps[0].decoder, len(steps), max(s.after.length for s in steps)
    like, axes = _arrays(decoder, steps[0].state), list(decoder.caches.values())
    if decoder.is_in_place:
        return Block(like, axes, rows + rows // 2, capacity_for(longest))
    return Block(like, axes, rows, longest - 1)


def _arrange_in_place(block: Block, steps: Sequence[DecoderStep]) -> list[_Held]:
    """Give each step a row to extend, with no other rows between."""
    kept = [_extended(block, step) for step in steps]
    free = block.clear_rows([held[0] for held in kept if held], len(steps))
    return [
        held or _copy_in(step, Place(block, free.pop(), 0))
        for step, held in zip(steps, kept, strict=True)
    ]


def _arrange_padded(block: Block, steps: Sequence[DecoderStep]) -> list[_Held]:
    """Give each step a row that ends with its cache. A used block must be just that already."""
    starts = [block.width - step.state.context.length for step in steps]
    if block.is_new:
        return [_copy_in(steps[row], Place(block, row, start)) for row, start in enumerate(starts)]
    kept = [
        held
        for step, start in zip(steps, starts, strict=True)
        if (held := _extended(block, step)) and held[0].place.start == start
    ]
    return kept if len(kept) == len(steps) == block.rows and min(starts) == 0 else []


def _extended(block: Block, step: DecoderStep) -> _Held | None:
    """A step's slot in this block, unless a branch has gone on in it."""
    state = step.state
    if isinstance(state, SlottedState) and state.slot.place.block is block and state.claim:
        claim = state.claim.extended(step.after.length)
        return (state.slot, claim) if claim else None
    return None


def _copy_in(step: DecoderStep, place: Place) -> _Held:
    state, length, block = step.state, step.state.context.length, place.block
    targets = block.blank_row(place.row, length, place.start)
    if isinstance(state, SlottedState):
        state.slot.copy_to(targets, length)
    else:
        sources = _arrays(step.decoder, state)
        for target, source, axis in zip(targets, sources, block.axes, strict=True):
            target[along(axis, 0, length)] = source[along(axis, 0, length)]
    slot = Slot(place)
    return slot, slot.claim(step.after.length)


def _prepared(block: Block, steps: Sequence[DecoderStep], held: Sequence[_Held]) -> _Run:
    decoder, first = steps[0].decoder, min(slot.place.row for slot, _ in held)
    rows = [slot.place.row - first for slot, _ in held]
    ordered = [steps[index] for index in np.argsort(rows).tolist()]
    totals = np.array([[step.after.length] for step in ordered])
    width = int(totals.max())
    block.note_run(width)
    mask = np.arange(width) < totals if decoder.is_in_place else np.arange(width) >= width - totals
    feed = decoder.supplied.values(len(steps), width - 1, width, mask, totals - 1)
    feed[decoder.tokens] = np.concatenate([step.tokens for step in ordered])
    caches = _over(decoder, [array[first : first + len(steps)] for array in block.arrays])

    def run(call: CancellableRun | None) -> list[tuple[Outputs, State]]:
        results, made = decoder.step(caches, feed, steps[0].wanted, call)
        is_alone = len(steps) == 1
        if not is_alone and any(np.shape(value)[:1] != (len(steps),) for value in results):
            raise RunError("An output does not have a row for each stream.")
        if not decoder.is_in_place:
            if set(decoder.lengths(made)) != {width}:
                raise RunError("The cache did not grow by one position.")
            block.arrays, block.width = _arrays(decoder, made), width
        nothing = decoder.layout.array_of([None] * len(decoder.caches))
        return [
            (
                results
                if is_alone
                else type(results)(each[row : row + 1].copy() for each in results),
                SlottedState(nothing, {}, context=step.after, claim=claim, slot=slot),
            )
            for step, row, (slot, claim) in zip(steps, rows, held, strict=True)
        ]

    return run


def _arrays(decoder: Decoder, state: State) -> list[Array]:
    """The arrays in which a state's caches are."""
    if isinstance(state, SlottedState):
        return state.slot.place.block.arrays
    tensors = state.tensors
    return [dense.read(tensors.pointer[index], tensors) for index in range(len(decoder.caches))]


def _over(decoder: Decoder, arrays: Sequence[Array]) -> State:
    return State(decoder.layout.array_of([dense.from_array(array) for array in arrays]), {})
