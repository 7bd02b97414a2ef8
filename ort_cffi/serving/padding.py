"""When padded results are compared with single runs, and what counts as a difference.

No graph shows that a model ignores padding, since that depends on the values of its masks.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from ort_cffi.running.outputs import Outputs
from ort_cffi.serving.feeds import Rows
from ort_cffi.serving.merging import Mismatch, common_shapes
from ort_cffi.types.dtypes import Array
from ort_cffi.types.tolerance import default_tolerance, relative_errors

# Every padded result is checked until this many batches, with this many in all, have been right.
_FIRST_BATCHES = 3
_FIRST_FEEDS = 16
# From then on, one is checked in this many batches.
_INTERVAL = 32
_MOST_KINDS = 256


@dataclass
class Evidence:
    """What has been found right so far, for one kind of feed and one way of trimming results."""

    batches: int = 0
    feeds: int = 0
    unchecked_batches: int = 0
    most_padding: int = 0
    least_row_size: float = math.inf

    @property
    def is_enough(self) -> bool:
        return self.batches >= _FIRST_BATCHES and self.feeds >= _FIRST_FEEDS

    def choose(self, feeds: Sequence[Rows]) -> Sequence[int]:
        """Count a batch, and tell which of its padded feeds to run alone as well."""
        shapes = reduce(common_shapes, (feed.form.row_shapes for feed in feeds))
        padded = [index for index, feed in enumerate(feeds) if feed.form.row_shapes != shapes]
        if not self.is_enough:
            return padded
        self.unchecked_batches += 1
        sizes = [feed.form.row_size for feed in feeds]
        if min(sizes) < self.least_row_size or max(sizes) - min(sizes) > 2 * self.most_padding:
            return [sizes.index(min(sizes))]
        return [padded[self.batches % len(padded)]] if self.unchecked_batches >= _INTERVAL else []

    def add(self, feeds: Sequence[Rows], checked: Sequence[Rows]) -> None:
        """Note that the `checked` feeds were right in a batch."""
        self.batches += 1
        self.feeds += len(checked)
        self.unchecked_batches = 0
        least = min(feed.form.row_size for feed in checked)
        self.most_padding = max(self.most_padding, *(feed.form.row_size - least for feed in feeds))
        self.least_row_size = min(self.least_row_size, least)


class PaddingChecker:
    def __init__(self, tolerance: float | None) -> None:
        self._tolerance = tolerance
        self.evidence = lru_cache(_MOST_KINDS)(_new_evidence)
        # In a padded batch. They stay small at first, when each padded feed runs twice.
        self.most_feeds: float = _FIRST_FEEDS // _FIRST_BATCHES + 2

    def compare(self, merged: Sequence[Outputs], singles: Mapping[int, Outputs]) -> None:
        """Raise `Mismatch` unless the merged results agree with those of the same index."""
        for position, name in enumerate(merged[0].keys()):
            values = [_as_array(outputs[position]) for outputs in merged]
            # Rounding errors follow the size of the usual result, even where one is near zero.
            usual = float(np.median([_magnitude(value) for value in values]))
            for index, single in singles.items():
                if how := self._difference(values[index], _as_array(single[position]), usual):
                    raise Mismatch(f"output {name!r} {how}")

    def _difference(self, merged: Array, single: Array, usual: float) -> str | None:
        if merged.shape != single.shape:
            return f"had shape {list(merged.shape)}, but {list(single.shape)} in a single run"
        if not (tolerance := default_tolerance(single.dtype)):
            return None if np.array_equal(merged, single) else "differed from a single run's"
        if self._tolerance is not None:
            tolerance = self._tolerance
        worst = relative_errors(merged, single, max(usual, _magnitude(single))).max(initial=0)
        if worst <= tolerance:
            return None
        return f"differed from a single run's by {worst:.2g}, with a tolerance of {tolerance:g}"


def _new_evidence(kind: Hashable, trimming: Hashable) -> Evidence:
    return Evidence()


def _as_array(value: Any) -> Array:
    if isinstance(value, list):  # A map of scores for each row.
        return np.array([list(row.values()) for row in value])
    return np.asarray(value)


def _magnitude(array: Array) -> float:
    """The median size of the floats that are finite and not zero."""
    if not default_tolerance(array.dtype):
        return 0.0
    sizes = np.abs(array.ravel()[:: 1 + array.size // 1000].astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 0.0
