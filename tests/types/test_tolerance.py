"""The one judgement of whether two results agree within rounding."""

import ml_dtypes
import numpy as np
import pytest

from ort_cffi.types.tolerance import default_tolerance, relative_errors


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (3.0, 2.0, 0.25),
        (0.0, 0.0, 0.0),
        (np.nan, np.nan, 0.0),
        (np.inf, np.inf, 0.0),
        (np.inf, -np.inf, np.inf),
        (np.inf, 1.0, np.inf),
        (np.nan, 1.0, np.inf),
    ],
)
@pytest.mark.parametrize("shape", [(), (2, 1)])
def test_an_error_is_relative_and_the_same_both_ways(first, second, expected, shape):
    pair = np.full(shape, first, np.float16), np.full(shape, second, ml_dtypes.bfloat16)
    for a, b in pair, pair[::-1]:
        np.testing.assert_array_equal(
            relative_errors(a, b, 1), np.full(shape, expected), strict=True
        )


def test_coarser_floats_get_more_room_and_other_types_none():
    dtypes = [np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, np.int32]
    assert [default_tolerance(np.dtype(each)) for each in dtypes] == [1e-4, 1e-2, 5e-2, 0, 0]
