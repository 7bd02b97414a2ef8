"""Sequences and maps."""

import pickle

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import assert_same, f32, in_subprocess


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
def test_the_first_item_gives_a_sequence_its_unknown_dtype():
    any_tensors = ort.SequenceType(ort.TensorType(None))
    _, second = ort.Value([f32(1), [2, 3]], any_tensors).to_python()
    assert_same(second, f32(2, 3))
    with pytest.raises(ort.InputError, match="never cast"):
        ort.Value([np.ones(1), np.ones(10**7, np.int8)], any_tensors)


@pytest.mark.parametrize("key", [object, np.int64])
def test_an_empty_sequence_of_maps_keeps_its_type_through_a_pickle(key):
    rows = ort.SequenceType(ort.MapType(np.dtype(key), ort.tensor_type(np.float32)))
    assert pickle.loads(pickle.dumps(ort.Value([], rows))).type.element.key == key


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
