"""`Session.release_memory`."""

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import UNPOISONED, WARM, assert_same, in_subprocess, linux_only, resident_bytes

MODEL = models.perceptron(4, 1024, 4).SerializeToString()


@linux_only
@pytest.mark.parametrize("arena", [True, "shared"])
@in_subprocess(quiet=True, env=UNPOISONED)
def test_a_large_first_run_is_handed_back(arena):
    session, x = ort.Session(MODEL, arena=arena), np.ones((30_000, 4), np.float32)
    before = resident_bytes()
    expected = session(x)[0].copy()
    kept = resident_bytes() - before
    session.release_memory()
    assert kept > 100e6 and resident_bytes() - before < kept / 5
    assert_same(session(x)[0], expected)


@in_subprocess(quiet=True)
def test_what_is_in_use_stays():
    for options in {}, {"arena": False}, {"execution_mode": "parallel"}:
        session, x = ort.Session(MODEL, **options), np.ones((5000, 4), np.float32)
        (large,), binding = session(x), session.bind(dims={"N": 1})
        expected = large.copy()
        for _ in range(WARM):
            session.release_memory()
            binding.inputs["h0"][...] = 1
            binding.run()
            assert_same(binding.outputs["h2"], session(x[:1])[0])
        assert_same(large, expected)
    session.close()
    with pytest.raises(ort.RunError, match="closed"):
        session.release_memory()


@in_subprocess(quiet=True)
def test_a_model_without_inputs_is_not_run():
    model = models.build("() => (float[4] y) { y = RandomUniform<shape=[4], seed=1.0>() }")
    session = ort.Session(model)
    session.release_memory()
    assert_same(session()[0], ort.Session(model)()[0])
