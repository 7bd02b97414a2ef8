"""How far one value is from its counterpart in another model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from ort_cffi.debugging.rows import Flat, TraceRow, blocks, is_float, is_text, measure, not_finite
from ort_cffi.types.dtypes import Array
from ort_cffi.types.tolerance import differences, relative_errors

# An attention mask adds this or less. Such elements would swamp a value's usual size and cosine.
_MASKED = -1e4
# This stands for infinity, as in the search for a minimum, and would swamp them too.
_NEARLY_INFINITE = 1e30
# A mask this low does not fit in float16, so a converted model has a higher one.
_MASKED_BEYOND_FLOAT16 = -1e8
_LARGEST_FLOAT16 = 65504
# A value that is nearly zero, as after subtracting like numbers, is all rounding error. So its usual
# size counts as at least this share of its node's largest input, or of 1 if that is less.
_LEAST_SHARE_OF_INPUTS = 0.1
# A stretch of zeros is a collapse if it spans this share of an axis, with this many elements.
_LEAST_STRETCH, _FEWEST_ZEROS = 1 / 8, 8


def compare(
    row: TraceRow, ours: Flat, theirs: Flat, tolerance: float, inputs: Sequence[TraceRow]
) -> TraceRow:
    """The row of `ours`, with the comparison. `inputs` are the rows that its node reads."""
    if ours.layout != theirs.layout:
        is_alike = (ours.type, ours.shape) == (theirs.type, theirs.shape)
        other = "holds other shapes or keys" if is_alike else f"is {theirs.type} {[*theirs.shape]}"
        return replace(row, differs=True, note=f"the other {other}")

    note = "" if ours.type == theirs.type else f"the other is {theirs.type}"
    pairs = list(zip(ours.arrays, theirs.arrays, strict=True))
    dtypes = {array.dtype for array in ours.arrays + theirs.arrays}
    if any(map(is_text, dtypes)):
        is_equal = all(a.tolist() == b.tolist() for a, b in pairs)
        return replace(row, differs=not is_equal, note=note)
    if all((a == b).all() for pair in pairs for a, b in zip(*map(blocks, pair), strict=True)):
        return replace(row, differs=False, error=0.0, relative_error=0.0, cosine=1.0, note=note)

    largest = max((_largest(each) for each in inputs), default=0)
    least_size = _LEAST_SHARE_OF_INPUTS * min(1, largest)
    with np.errstate(all="ignore"):
        error, relative_error, cosine = _errors(pairs, least_size)
    row = replace(row, error=error, relative_error=relative_error, cosine=cosine, note=note)
    if not any(map(is_float, dtypes)):  # Indices, sizes and flags have to be equal.
        return replace(row, differs=True)
    row = replace(row, differs=relative_error > tolerance)
    if error == math.inf or "float16" in (ours.type, theirs.type):
        row = _with_overflow(row, ours, theirs)
    if error < math.inf and len(pairs) == 1:
        row = _with_collapse(row, *pairs[0], inputs, noise=1e-4 * least_size)
    return row


def _errors(pairs: list[tuple[Array, Array]], least_size: float) -> tuple[float, float, float]:
    """The greatest absolute and relative errors, and the cosine similarity."""
    total, count = 0.0, 0
    for a, b in _float_blocks(pairs):
        sizes = np.maximum(*map(abs, _ordinary(a, b)))
        total, count = total + float(sizes.sum()), count + sizes.size
    usual_size = max(total / max(count, 1), least_size) or 1.0

    error = relative_error = 0.0
    products = np.zeros(3)
    for a, b in _float_blocks(pairs):
        error = max(error, float(differences(a, b).max()))
        relative_error = max(relative_error, float(relative_errors(a, b, usual_size).max()))
        a, b = (each / usual_size for each in _ordinary(a, b))
        products += [(a * b).sum(), (a * a).sum(), (b * b).sum()]
    return error, relative_error, _cosine(*products.tolist())


def _float_blocks(pairs: list[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    """Matching pieces of the wider and the narrower value, with their masks made equal."""
    for pair in pairs:
        wider, narrower = sorted(pair, key=lambda array: -array.itemsize)
        for wide, narrow in zip(blocks(wider), blocks(narrower), strict=True):
            a, b = wide.astype(float, copy=False), narrow.astype(float, copy=False)
            if wider.itemsize > narrower.itemsize:
                b = np.where((a <= _MASKED_BEYOND_FLOAT16) & (b <= _MASKED), a, b)
            yield a, b


def _ordinary(a: Array, b: Array) -> tuple[Array, Array]:
    """The elements that are finite and not masked."""
    keep = np.isfinite(a) & np.isfinite(b)
    if (is_masked := (a <= _MASKED) | (a >= _NEARLY_INFINITE)).any():
        keep &= ~(is_masked & np.isclose(a, b, rtol=1e-3))
    return (a, b) if keep.all() else (a[keep], b[keep])


def _cosine(product: float, square: float, other_square: float) -> float:
    if not square or not other_square:  # Zeros point nowhere, and are like nothing but zeros.
        return float(square == other_square)
    return max(-1.0, min(1.0, product / math.sqrt(square) / math.sqrt(other_square)))


def _largest(row: TraceRow) -> float:
    return max(abs(row.minimum or 0), abs(row.maximum or 0))


def _with_overflow(row: TraceRow, ours: Flat, theirs: Flat) -> TraceRow:
    """Say what the other side holds that is not finite, and whether float16 is to blame."""
    if ours.type != theirs.type and "float16" in (ours.type, theirs.type):
        for wide, narrow in _float_blocks([(ours.arrays[0], theirs.arrays[0])]):
            if (np.isfinite(wide) & (abs(wide) > _LARGEST_FLOAT16) & (wide != narrow)).any():
                whose = "it" if ours.type == "float16" else "the other"
                return replace(row, overflows=True, note=f"{whose} overflows float16")
    if row.error == math.inf and (counts := not_finite([measure("", "", "", theirs)])):
        return replace(row, note=f"the other has {counts}")
    return row


def _with_collapse(
    row: TraceRow, ours: Array, theirs: Array, inputs: Sequence[TraceRow], noise: float
) -> TraceRow:
    """Say which part only one side has lost. Beside large numbers, the errors would not show it."""
    ours, theirs = np.atleast_1d(ours, theirs)
    for whose, lost, kept in ("the other's", theirs, ours), ("its", ours, theirs):
        if np.count_nonzero(lost) >= np.count_nonzero(kept):
            continue
        for axis, start, stop in _parts(row, lost, inputs):
            part = (*[slice(None)] * axis, slice(start, stop))
            if lost[part].any() or np.count_nonzero(kept[part]) < 0.9 * kept[part].size:
                continue
            size = max(float(kept[part].max(initial=0)), -float(kept[part].min(initial=0)))
            if size > noise:
                place = ", ".join([*":" * axis, f"{start}:{stop}"])
                what = "elements are" if stop - start == lost.shape[axis] else f"part [{place}] is"
                note = f"{whose} {what} all zero, in place of numbers up to {size:.3g}"
                return replace(row, differs=True, collapsed=True, note=note)
    return row


def _parts(
    row: TraceRow, lost: Array, inputs: Sequence[TraceRow]
) -> Iterator[tuple[int, int, int]]:
    """The stretches, each an axis with a start and a stop, that would not be zero by chance."""
    if lost.size >= _FEWEST_ZEROS:
        yield 0, 0, len(lost)
    for axis, length in enumerate(lost.shape):
        sizes = [each.shape[axis] for each in inputs if len(each.shape) == lost.ndim]
        if row.operator == "Concat" and sum(sizes) == length:
            yield from ((axis, *ends) for ends in pairwise(accumulate(sizes, initial=0)))
        elif _largest(row) > 1:  # Among probabilities, long stretches rightly round to zero.
            others = tuple(each for each in range(lost.ndim) if each != axis)
            is_zero = ~lost.any(axis=others)
            ends = np.flatnonzero(np.diff(is_zero, prepend=False, append=False)).reshape(-1, 2)
            least = max(_LEAST_STRETCH * length, _FEWEST_ZEROS * length / lost.size)
            yield from ((axis, a, b) for a, b in ends.tolist() if b - a >= least)
