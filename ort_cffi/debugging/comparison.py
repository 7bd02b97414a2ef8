"""How far one value is from its counterpart in another model."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ort_cffi.debugging.measures import Array, Flat, blocks, is_float, is_text
from ort_cffi.debugging.rows import TraceRow

_TOLERANCES = {"float64": 1e-4, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_TOLERANCE_OF_NARROWER_FLOATS = 0.25
# An attention mask adds this or less. Such elements would swamp a value's usual size and cosine.
_MASKED = -1e4
# A mask this low does not fit in float16, so a converted model has a higher one.
_MASKED_BEYOND_FLOAT16 = -1e30


def compare(
    row: TraceRow, ours: Flat, theirs: Flat, tolerance: float | None, least_size: float
) -> TraceRow:
    """The row of `ours`, with the comparison. Its usual size counts as at least `least_size`."""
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
    if all(map(_is_identical, pairs)):
        return replace(row, differs=False, error=0.0, relative_error=0.0, cosine=1.0, note=note)

    with np.errstate(all="ignore"):
        error, relative_error, cosine = _errors(pairs, least_size)
    if floats := [dtype.name for dtype in dtypes if is_float(dtype)]:
        if tolerance is None:
            tolerance = max(_TOLERANCES.get(name, _TOLERANCE_OF_NARROWER_FLOATS) for name in floats)
        differs = relative_error > tolerance
    else:
        differs = True  # Indices, sizes and flags have to be equal.
    return replace(
        row, differs=differs, error=error, relative_error=relative_error, cosine=cosine, note=note
    )


def _is_identical(pair: tuple[Array, Array]) -> bool:
    return all((a == b).all() for a, b in zip(*map(blocks, pair), strict=True))


def _errors(pairs: list[tuple[Array, Array]], least_size: float) -> tuple[float, float, float]:
    """The greatest absolute and relative errors, and the cosine similarity."""
    total, count = 0.0, 0
    for a, b in _float_blocks(pairs):
        sizes = np.maximum(abs(a), abs(b))[_is_ordinary(a, b)]
        total, count = total + float(sizes.sum()), count + sizes.size
    usual_size = max(total / max(count, 1), least_size) or 1.0

    error = relative_error = 0.0
    products = np.zeros(3)
    for a, b in _float_blocks(pairs):
        differences = abs(a - b)
        differences[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
        if np.isfinite(differences).all():
            shares = differences / (np.maximum(abs(a), abs(b)) + usual_size)
            error = max(error, float(differences.max()))
            relative_error = max(relative_error, float(shares.max(where=shares > 0, initial=0)))
        else:
            error = relative_error = math.inf
        is_ordinary = _is_ordinary(a, b)
        a, b = a[is_ordinary] / usual_size, b[is_ordinary] / usual_size
        products += [(a * b).sum(), (a * a).sum(), (b * b).sum()]
    return error, relative_error, _cosine(*products.tolist())


def _float_blocks(pairs: list[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    """Matching pieces of the two values, in which masks of different precisions are made equal."""
    for pair in pairs:
        wider, narrower = sorted(pair, key=lambda array: -array.itemsize)
        for wide, narrow in zip(blocks(wider), blocks(narrower), strict=True):
            a, b = wide.astype(float, copy=False), narrow.astype(float, copy=False)
            if wider.itemsize > narrower.itemsize:
                b = np.where((a <= _MASKED_BEYOND_FLOAT16) & (b <= _MASKED), a, b)
            yield a, b


def _is_ordinary(a: Array, b: Array) -> Array:
    is_masked = (a <= _MASKED) & np.isclose(a, b, rtol=1e-3)
    return np.asarray(np.isfinite(a) & np.isfinite(b) & ~is_masked)


def _cosine(product: float, square: float, other_square: float) -> float:
    if not square or not other_square:  # Zeros point nowhere, and are like nothing but zeros.
        return float(square == other_square)
    return max(-1.0, min(1.0, product / math.sqrt(square) / math.sqrt(other_square)))
