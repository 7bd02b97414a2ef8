"""Every way of running takes an array just as the one input rule does."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import ort_cffi as ort
from ort_cffi.types.value_types import tensor_type
from ort_cffi.values.arrays import as_array, is_ready

import models
from entry_points import every_way
from strategies import layouts
from support import WARM, assert_same

KINDS = {"float": "f4", "int64": "i8", "bool": "?", "uint8": "u1"}
SUBCLASS = type("Subclass", (np.ndarray,), {})


@functools.cache
def warm_session(kind, size):
    session = ort.Session(models.identity(f"{kind}[]"))
    for _ in range(WARM):
        session(np.zeros((size, 2), KINDS[kind]))
    return session


@given(
    kind=st.sampled_from(list(KINDS)),
    dtype=st.sampled_from([None, None, None, "f4", "i4", "q", "?", "i1"]),
    size=st.sampled_from([0, 1, 3, 3000, 20_000]),
    layout=layouts,
    array_class=st.sampled_from([np.ndarray, np.ndarray, SUBCLASS]),
    byte=st.sampled_from([1, 7]),
)
@settings(max_examples=400)
def test_cold_and_warm_runs_agree_with_the_rule(kind, dtype, size, layout, array_class, byte):
    dtype, declared = np.dtype(dtype or KINDS[kind]), tensor_type(KINDS[kind])
    data = (np.arange(size * 2 * dtype.itemsize) % 3 > 0).astype("u1") * np.uint8(byte)
    array = layout(data.view(dtype).reshape(size, 2)).view(array_class)
    try:
        expected = as_array(array, declared)
    except ort.InputError:
        expected = None
    assert (expected is array) == is_ready(array, declared.dtype)

    for session in ort.Session(models.identity(f"{kind}[]")), warm_session(kind, size):
        if expected is None:
            with pytest.raises(ort.InputError):
                session(array)
        else:
            assert_same(session(array)[0], expected)


def at_offset(array, offset):
    """A copy that starts this many elements past a multiple of 64 bytes."""
    room = np.empty(array.size + 32, array.dtype)
    start = -room.ctypes.data % 64 // array.itemsize + offset
    room[start : start + array.size] = array
    return room[start : start + array.size]


@pytest.mark.parametrize("size", [1001, 3001, 50_001])
def test_one_feed_gives_one_result_wherever_it_lies(size):
    model = models.build("(float[N] x) => (float[1] y) { y = ReduceSum(x) }")
    for seed in range(3):
        x = np.random.default_rng(seed).random(size, "f")
        results = [
            result.tobytes()
            for offset in (0, 1, 2, 3, 4, 8)
            for source in (at_offset(x, offset), ort.Tensor(at_offset(x, offset)))
            for result in every_way(model, source)
        ]
        assert len(set(results)) == 1


def test_an_input_that_follows_one_of_an_odd_size():
    model = models.build("(float[K] a, float[N] x) => (y, b) { y = ReduceSum(x)  b = Neg(a) }")
    for seed in range(10):
        session, x = ort.Session(model), np.random.default_rng(seed).random(1001, "f")
        assert len({session(np.ones(3, "f"), x)[0].item() for _ in range(WARM)}) == 1


def test_a_bound_array_at_any_address_is_still_live():
    x, y = at_offset(np.zeros(9, "f"), 1), at_offset(np.zeros(9, "f"), 3)
    binding = ort.Session(models.identity("float[N]")).bind({"x": x}, {"y": y})
    for step in 1, 2:
        x[:] = step
        binding.run()
        assert (y == step).all()
