"""Sequences and maps."""

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import f32, in_subprocess


def test_containers_refuse_other_things():
    sequences = ort.Session(models.identity("seq(float[])"))
    for source, words in (
        (f32(1), "give a list"),
        ([np.ones(1)], "never cast"),
        (ort.Tensor(f32(1)), "got tensor"),
    ):
        with pytest.raises(ort.InputError, match=words):
            sequences(source)
    with pytest.raises(ort.InputError, match="same text"):
        ort.Value({"a": 1.0, b"a": 2.0})
    with pytest.raises(ort.InputError, match="type must be given"):
        ort.Value([])


@in_subprocess
def test_values_pass_between_sessions_and_own_their_memory():
    insert = ort.Session(
        models.build("(seq(float[]) s, float[] x) => (seq(float[]) y) { y = SequenceInsert(s, x) }")
    )
    value = []
    for step in range(3):
        x = np.full(40_000, step, "f")
        (value,) = insert.run_values([value, x])
        x[:] = -1
    del insert, x
    assert isinstance(value, ort.Value) and value.type.kind == "sequence"
    (items,) = ort.Session(models.identity("seq(float[])"))(value)
    assert [item[-1] for item in items] == [0, 1, 2]
