"""What a decoder's cache stands for: how many positions, and which of them are padding."""

from typing import NamedTuple

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.types.dtypes import Array


class Context(NamedTuple):
    length: int = 0
    # For each row and position, whether it holds a token. It is None if they all do.
    mask: Array | None = None
    # The cache was assigned, so only the next feed can say what else is true of it.
    is_assigned: bool = False
    # The feeds number the tokens in a way of their own, which the stream cannot carry on.
    has_own_positions: bool = False
    # Where a later mask has hidden tokens, the length at which it did, and elsewhere -1.
    hidden_at: Array | None = None

    def with_mask(self, mask: Array) -> Context:
        """The context of as many positions as this mask has."""
        return Context(mask.shape[1], None if mask.all() else mask, False, self.has_own_positions)

    def extended(self, mask: Array, expected: Array) -> Context:
        """The context after a step with this mask, where the stream would have given `expected`."""
        hides = mask < expected
        # Zeros for new tokens are padding, and so are those that first describe an assigned cache.
        hides[:, 0 if self.is_assigned and self.mask is None else self.length :] = False
        if self.hidden_at is None and not hides.any():
            return self.with_mask(mask)
        hidden_at = np.where(hides, self.length, -1)
        if self.hidden_at is not None:
            hidden_at[:, : self.length] = np.maximum(hidden_at[:, : self.length], self.hidden_at)
        return self.with_mask(mask)._replace(hidden_at=None if mask.all() else hidden_at)

    def rewound(self, length: int) -> Context:
        if not length:
            return Context()
        if self.mask is None:
            return self._replace(length=length)
        mask, hidden_at = self.mask[:, :length], None
        if self.hidden_at is not None:
            is_back = self.hidden_at[:, :length] >= length
            mask, hidden_at = mask | is_back, np.where(is_back, -1, self.hidden_at[:, :length])
        after = self.with_mask(mask)._replace(is_assigned=self.is_assigned)
        return after if after.mask is None else after._replace(hidden_at=hidden_at)

    def reordered(self, rows: Array) -> Context:
        if self.mask is None:
            return self
        hidden_at = None if self.hidden_at is None else self.hidden_at[rows]
        return self._replace(mask=self.mask[rows], hidden_at=hidden_at)

    def next_mask(self, rows: int, count: int) -> Array:
        """The mask of all the positions so far, and of this many new tokens."""
        mask = np.ones((rows, self.length + count), bool)
        if self.mask is not None:
            if len(self.mask) != rows:
                raise InputError(f"The cache has {len(self.mask)} rows, but the feed has {rows}.")
            mask[:, : self.length] = self.mask
        return mask

    def checked_mask(self, name: str, fed: Array, expected: Array, is_counted: bool) -> Array:
        """A feed's mask, as bools. The model reads only its sums, if it `is_counted`."""
        if fed.shape != expected.shape:
            raise InputError(
                f"Input {name!r} must cover the {self.length} cached positions and the new ones, "
                f"with shape {list(expected.shape)}, but got {list(fed.shape)}. "
                "Leave it out, and the stream supplies it."
            )
        mask = fed == 1
        if not np.array_equal(mask, fed):
            raise InputError(f"Input {name!r} takes only 0 and 1.")
        if is_counted and np.array_equal(mask.sum(axis=1), expected.sum(axis=1)):
            return expected
        past, known = mask[:, : self.length], expected[:, : self.length]
        if self.is_assigned and self.mask is None:
            return mask
        if (past > known).any():
            raise InputError(
                f"Input {name!r} has 1 for cached positions that an earlier mask made padding. "
                "Leave it out, and the stream supplies it."
            )
        if is_counted and (past < known).any():
            raise InputError(
                f"Input {name!r} has 0 for cached tokens, but this model cannot skip any. "
                "Drop the last ones with rewind()."
            )
        return mask

    def is_free_to_number(self, mask: Array) -> bool:
        """Whether there is more than one right way to number the new tokens."""
        return self.is_assigned or self.has_own_positions or not (self.length and mask.all())


def counted_positions(mask: Array, start: int) -> Array:
    """The number of each token from this position on, not counting the padding before it."""
    before = mask[:, :start].sum(axis=1, keepdims=True)
    counts: Array = before + mask[:, start:].cumsum(axis=1)
    return (counts - 1).clip(0)


def contradiction(name: str, fed: Array, expected: Array, length: int) -> InputError:
    return InputError(
        f"The cache holds {length} positions, so input {name!r} should be "
        f"{expected.tolist()!r:.60}, but got {fed.tolist()!r:.60}. "
        "Leave it out, and the stream supplies it."
    )
