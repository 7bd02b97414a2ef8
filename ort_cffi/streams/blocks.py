"""The caches of several streams, as the rows of arrays that one run can take."""

import os
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from ort_cffi.running.workers import JobQueue
from ort_cffi.streams.claims import Claim, capacity_for
from ort_cffi.streams.tensors import along
from ort_cffi.types.dtypes import Array

# When streams move on together, all have let go of their old block by this time.
_SETTLING_SECONDS = 0.05
_tidying = JobQueue()


class Place(NamedTuple):
    block: Block
    row: int
    start: int  # The positions before it are padding.


class Slot:
    """Where one stream's caches are now. Its row is free once no state refers to it."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self._claims = Claim(0)
        place.block.admit(self)

    def claim(self, length: int) -> Claim:
        return self._claims.shortened(length)

    @property
    def length(self) -> int:
        """The most positions that any state still needs."""
        return self._claims.longest()

    def copy_to(self, targets: Sequence[Array], length: int) -> None:
        """Fill the start of each of these arrays of one row. Any thread may, with no lock."""
        while True:
            block, row, start = place = self.place
            for array, target, axis in zip(block.arrays, targets, block.axes, strict=True):
                source = array[row : row + 1][along(axis, start, start + length)]
                target[along(axis, 0, source.shape[axis])] = source
            # A row is reused only after its slot has moved.
            if self.place is place:
                return


class Block:
    """An array for each cache, with a row for each stream. `axes` are those of the positions.

    Whoever moves its rows, or runs on them, holds its lock.
    """

    def __init__(self, like: Sequence[Array], axes: Sequence[int], rows: int, width: int) -> None:
        self.arrays = zeros_like(like, axes, rows, width)
        self.axes, self.rows, self.width = axes, rows, width
        self.lock = threading.Lock()
        # In a forked child the lock may be held for ever, so the block is only read there.
        self.process = os.getpid()
        self._slots: weakref.WeakSet[Slot] = weakref.WeakSet()
        self._longest = self._most_held = 0
        self._will_tidy = False

    @property
    def is_new(self) -> bool:
        return not self._longest

    def admit(self, slot: Slot) -> None:
        self._slots.add(slot)
        if self.rows > 1:
            weakref.finalize(slot, _tidy_later, weakref.ref(self)).atexit = False

    def clear_rows(self, slots: Sequence[Slot], count: int) -> list[int]:
        """Bring these slots into `count` adjacent rows, and give those of them that are still free.

        Other streams in the way move out. The rows are those that need the fewest copies.
        """
        occupants, staying = self._occupants(), set(slots)
        gains = np.zeros(self.rows)
        for row, slot in occupants.items():
            gains[row] = 1 if slot in staying else -1
        first = int(np.convolve(gains, np.ones(count), "valid").argmax())
        rows = range(first, first + count)
        free = [row for row in rows if occupants.get(row) not in staying]
        for row in free:
            if row in occupants:
                self._evict(occupants[row])
        for slot in slots:
            if slot.place.row not in rows:
                row = free.pop()
                slot.copy_to(self.blank_row(row, slot.length), slot.length)
                slot.place = Place(self, row, 0)
        return free

    def blank_row(self, row: int, length: int, start: int = 0) -> list[Array]:
        """A row to copy this many positions to, with nothing left in it of an earlier stream."""
        views = []
        for array, axis in zip(self.arrays, self.axes, strict=True):
            views.append(view := array[row : row + 1][along(axis, start, None)])
            view[along(axis, length, self._longest)] = 0
        return views

    def note_run(self, longest: int) -> None:
        self._longest = max(self._longest, longest)
        self._most_held = max(self._most_held, self._held())

    def tidy_later(self) -> None:
        """A finaliser calls this, so it leaves the work to another thread."""
        if not self._will_tidy and self.process == os.getpid():
            self._will_tidy = True
            with suppress(RuntimeError):  # No thread starts while Python exits.
                _tidying.submit(partial(_tidy, weakref.ref(self), time.monotonic()))

    def tidy(self) -> None:
        """Once half of what it held has gone, give each stream that is left memory of its own."""
        self._will_tidy = False
        with self.lock:
            if 2 * self._held() <= self._most_held:
                for slot in self._occupants().values():
                    self._evict(slot)

    def _occupants(self) -> dict[int, Slot]:
        return {slot.place.row: slot for slot in self._slots if slot.place.block is self}

    def _held(self) -> int:
        return sum(slot.length for slot in self._occupants().values())

    def _evict(self, slot: Slot) -> None:
        length = slot.length
        own = Block(self.arrays, self.axes, 1, capacity_for(length))
        own.admit(slot)
        own.note_run(length)
        slot.copy_to(own.arrays, length)
        slot.place = Place(own, 0, 0)
        self.tidy_later()


def zeros_like(like: Sequence[Array], axes: Sequence[int], rows: int, width: int) -> list[Array]:
    """Caches like these, with so many rows and positions."""
    return [
        np.zeros((rows, *array.shape[1:axis], width, *array.shape[axis + 1 :]), array.dtype)
        for array, axis in zip(like, axes, strict=True)
    ]


def _tidy_later(reference: weakref.ref[Block]) -> None:
    if block := reference():
        block.tidy_later()


def _tidy(reference: weakref.ref[Block], asked: float) -> None:
    time.sleep(max(0, asked + _SETTLING_SECONDS - time.monotonic()))
    if block := reference():
        block.tidy()
