"""When merged results are compared with single runs, and what counts as a difference."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ort_cffi.running.outputs import Outputs
from ort_cffi.serving.feeds import Rows, fingerprint
from ort_cffi.serving.layout import Array, Layout, Wanted
from ort_cffi.serving.merging import Mismatch

# Every result is checked until this many batches, with this many feeds in all, have been right.
_FIRST_BATCHES = 3
_FIRST_FEEDS = 16
# From then on, one feed is checked in this many batches.
_INTERVAL = 32
_MOST_KINDS = 256
# A batch may fail by chance, as when memory is short. This many in a row are no chance.
_MOST_FAILURES = 3

_DEFAULT_TOLERANCE = 1e-4
_COARSE_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}


@dataclass
class Evidence:
    """What has been found right so far, for one kind of feed and one way of batching it."""

    batches: int = 0
    feeds: int = 0
    unchecked_batches: int = 0
    most_rows: int = 0
    most_padding: int = 0
    least_row_size: float = math.inf

    @property
    def is_enough(self) -> bool:
        return self.batches >= _FIRST_BATCHES and self.feeds >= _FIRST_FEEDS

    def is_due(self) -> bool:
        """Count a batch, and tell whether to check it."""
        self.unchecked_batches += 1
        return not self.is_enough or self.unchecked_batches >= _INTERVAL

    def choose(self, feeds: Sequence[Rows]) -> Sequence[int]:
        """Which feeds of a batch to run alone as well."""
        if not self.is_enough:
            return range(len(feeds))
        sizes = [feed.form.row_size for feed in feeds]
        least, padding = min(sizes), max(sizes) - min(sizes)
        if padding and (least < self.least_row_size or padding > 2 * self.most_padding):
            return [sizes.index(least)]
        if self.is_due() or sum(feed.form.rows for feed in feeds) > 2 * self.most_rows:
            # Counting from the end, since the first row is the one that most faults spare.
            return [len(feeds) - 1 - self.batches % (len(feeds) - 1)]
        return []

    def add_batch(self, feeds: Sequence[Rows], checked: Sequence[Rows]) -> None:
        """Note that the `checked` feeds were right in a batch of feeds that differ."""
        self.add(len(checked))
        least = min(feed.form.row_size for feed in checked)
        self.most_rows = max(self.most_rows, sum(feed.form.rows for feed in feeds))
        self.most_padding = max(self.most_padding, *(feed.form.row_size - least for feed in feeds))
        self.least_row_size = min(self.least_row_size, least)

    def add(self, feeds: int) -> None:
        self.batches += 1
        self.feeds += feeds
        self.unchecked_batches = 0


class Checker:
    """Keeps the evidence, and knows which ways of batching have been given up."""

    def __init__(self, tolerance: float | None) -> None:
        self._tolerance = tolerance
        self._evidence: dict[Hashable, Evidence] = {}
        self._failures: dict[tuple[Wanted, bool], int] = {}
        self.stopped: dict[tuple[Wanted, bool], str] = {}  # By outputs, and whether it was padding.

    def allows(self, wanted: Wanted, padding: bool = False) -> bool:
        stopped = self.stopped
        return not stopped or not ((wanted, False) in stopped or (wanted, padding) in stopped)

    def stop(self, wanted: Wanted, padding: bool, reason: object) -> None:
        import logging

        what = "padding feeds" if padding else "merging and splitting feeds"
        scope = "" if wanted is None else f" that ask for {list(wanted)}"
        message = f"The batcher has stopped {what}{scope}, because {reason}."
        if self.stopped.setdefault((wanted, padding), message) is message:
            logging.getLogger("ort_cffi").warning("%s", message)

    def note_success(self, wanted: Wanted, padding: bool) -> None:
        self._failures.pop((wanted, padding), None)

    def note_failure(self, wanted: Wanted, padding: bool, error: BaseException) -> None:
        """A batch or a piece has failed, though the feeds ran well as they were given."""
        count = self._failures[wanted, padding] = self._failures.get((wanted, padding), 0) + 1
        if count >= _MOST_FAILURES:
            self.stop(wanted, padding, f"that fails where single runs do not: {error!r}")

    def evidence(self, key: Hashable) -> Evidence:
        if len(self._evidence) > _MOST_KINDS:
            self._evidence = {}
        return self._evidence.setdefault(key, Evidence())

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
        if not _is_float(single):
            return None if np.array_equal(merged, single) else "differed from a single run's"
        tolerance = self._tolerance
        if tolerance is None:
            tolerance = _COARSE_TOLERANCES.get(single.dtype.name, _DEFAULT_TOLERANCE)
        scale = max(usual, _magnitude(single))
        merged, single = merged.astype(np.float64), single.astype(np.float64)
        with np.errstate(all="ignore"):
            errors = np.abs(merged - single) / (np.abs(single) + scale)
        same = (merged == single) | (np.isnan(merged) & np.isnan(single)) | (errors <= tolerance)
        if same.all():
            return None
        worst = np.max(errors[~same])
        return f"differed from a single run's by {worst:.2g}, with a tolerance of {tolerance:g}"


def contents(feed: Rows) -> Hashable:
    """Equal for feeds of one group that hold the same rows."""
    return tuple(fingerprint(feed.arrays[name]) for name in feed.form.names)


def telling_rows(layout: Layout, feed: Rows, count: int) -> list[int]:
    """Rows from all over a feed, out of order, with those of its most extreme values."""
    highest, lowest = [], []
    for name in feed.form.names:
        array, axis = feed.arrays[name], layout.inputs[name].axis or 0
        if array.dtype.kind in "biuf":
            highest.append(int(np.unravel_index(array.argmax(), array.shape)[axis]))
            lowest.append(int(np.unravel_index(array.argmin(), array.shape)[axis]))
    last = feed.form.rows - 1
    spread = np.linspace(last, 0, count).astype(int).tolist()
    return list(dict.fromkeys([*highest[:1], last, 0, *lowest, *highest, *spread]))[:count]


def _as_array(value: Any) -> Array:
    if isinstance(value, list):  # A map of scores for each row.
        return np.array([list(row.values()) for row in value])
    return np.asarray(value)


def _is_float(array: Array) -> bool:
    return array.dtype.kind == "f" or array.dtype.name == "bfloat16"


def _magnitude(array: Array) -> float:
    """The median size of the elements that are finite and not zero."""
    if not _is_float(array):
        return 0.0
    sizes = np.abs(array.ravel()[:: 1 + array.size // 1000].astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 0.0
