"""Whether two results agree within rounding, which the batcher's checks and `trace` both ask."""

import numpy as np

from ort_cffi.types.dtypes import Array, DType

_TOLERANCES = {"float64": 1e-4, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


def default_tolerance(dtype: DType) -> float:
    """The relative error that rounding explains. It is 0 for integers, and for 8 bits or fewer."""
    return _TOLERANCES.get(dtype.name, 0.0)


def differences(first: Array, second: Array) -> Array:
    """How far apart each pair of elements is, as float64.

    Two NaNs agree, as do equal infinities. Any other pair with one of them is infinitely far apart.
    """
    first, second = np.asarray(first, np.float64), np.asarray(second, np.float64)
    with np.errstate(all="ignore"):
        gaps = np.abs(first - second)
    if np.isfinite(gaps).all():
        return np.asarray(gaps)
    agree = (first == second) | (np.isnan(first) & np.isnan(second))
    return np.asarray(np.where(agree, 0.0, np.where(np.isnan(gaps), np.inf, gaps)))


def relative_errors(first: Array, second: Array, usual_size: float) -> Array:
    """Each pair's difference, as a share of its size plus `usual_size`. A tolerance limits this.

    Rounding errors follow the size of the numbers that a result was made of, even where it is near
    zero. `usual_size` stands for those, and the caller knows best how to estimate it.
    """
    first, second = np.asarray(first, np.float64), np.asarray(second, np.float64)
    gaps = differences(first, second)
    sizes = np.maximum(np.abs(first), np.abs(second)) + usual_size
    return np.asarray(np.divide(gaps, sizes, out=gaps, where=(gaps > 0) & (gaps < np.inf)))
