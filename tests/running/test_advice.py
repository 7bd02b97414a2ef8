"""The advice in a failed run's error works when it is followed."""

import numpy as np
import pytest
import scipy.sparse

import ort_cffi as ort

import models
from signatures import taking
from support import assert_same, f32


def refusal(session, feed):
    with pytest.raises(ort.InputError) as caught:
        session.run(feed)
    return str(caught.value)


def test_a_name_that_is_fed_is_never_suggested():
    session, ids = taking("int64[B,T] input_ids, int64[B,T] mask"), np.ones((1, 3), np.int64)
    tokens = {"input_ids": ids, "mask": ids, "token_type_ids": ids}
    message = refusal(session, tokens)
    assert "Did you mean" not in message and "leave it out" in message
    assert "session.run(session.prepare(data))" in message
    assert_same(session.run(session.prepare(tokens))[0], ids)
    message = refusal(session, {"input_ids": ids, "input_id": ids})
    assert "Did you mean" not in message and "The choices are: 'input_ids', 'mask'." in message


@pytest.mark.parametrize(
    "data",
    [
        {"a": np.ones((1, 1)), "b": f32([2])},
        {"a": 1, "b": 2},
        {"a": [1], "b": [2], "id": ["x"]},
        [{"a": 1, "b": 2}],
    ],
)
def test_prepare_is_named_where_it_would_help(data):
    session = taking("float[N,1] a, float[N,1] b")
    assert "session.run(session.prepare(data))" in refusal(session, data)
    assert_same(list(session.run(session.prepare(data))), [f32([1]), f32([2])])


@pytest.mark.parametrize("feed", [{"a": 1}, {"a": 1, "b": "x"}, {"a": np.ones((2, 1)), "b": 1}])
def test_prepare_is_not_named_where_it_would_not(feed):
    assert "prepare" not in refusal(taking("float[1,1] a, float[1,1] b"), feed)


@pytest.mark.parametrize(
    ("declared", "shape", "advice", "order"),
    [
        ("N,3,8,6", (2, 8, 6, 3), "first, so give x", (0, 3, 1, 2)),
        ("N,3,H,W", (2, 8, 6, 3), "first, so give x", (0, 3, 1, 2)),
        ("1,3,8,6", (8, 6, 3), "first, so give x[None]", (0, 3, 1, 2)),
        ("N,8,6,3", (2, 3, 8, 6), "last, so give x", (0, 2, 3, 1)),
        ("N,1,5,8,6", (2, 5, 8, 6, 1), "first, so give x", (0, 4, 1, 2, 3)),
    ],
)
def test_channels_in_the_wrong_place(declared, shape, advice, order):
    session, x = taking(f"float[{declared}] x"), np.ones(shape, np.float32)
    assert f"channels {advice}.transpose{order}" in refusal(session, [x])
    x = x[None] if "None" in advice else x
    assert_same(session(x.transpose(order))[0], x.transpose(order))


def test_a_wrong_dtype_does_not_hide_a_wrong_shape():
    session, image = taking("float[N,3,8,6] x"), np.ones((1, 8, 6, 3), np.uint8)
    message = refusal(session, [image])
    assert "astype('float32')" in message and "x.transpose(0, 3, 1, 2)" in message
    assert "got shape" not in refusal(session, [image.transpose(0, 3, 1, 2)])


def test_no_transpose_for_an_image_of_another_size():
    session = taking("float[N,3,8,8] x")
    assert "transpose" not in refusal(session, [np.ones((1, 9, 9, 3), np.float32)])


def test_a_batch_for_a_model_fixed_at_one():
    session = ort.Session(models.relus(1, "1,3,2,2"))
    x = np.arange(60, dtype=np.float32).reshape(5, 3, 2, 2)
    assert "run 1 at a time, or let a Batcher split" in refusal(session, [x])
    assert_same(np.concatenate([session(x[row : row + 1])[0] for row in range(5)]), x)
    with ort.Batcher(session) as batcher:
        assert_same(batcher.run([x])[0], x)
    both = refusal(session, [x.transpose(0, 2, 3, 1)])
    assert "transpose" in both and "at a time" in both


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.dok_array])
def test_a_sparse_matrix_for_a_dense_input(kind):
    session, matrix = taking("float[N,2] x"), kind(np.eye(2))
    assert "with .astype('float32').toarray()" in refusal(session, [matrix])
    assert "with .toarray()" in refusal(session, [matrix.astype("float32")])
    assert_same(session(matrix.astype("float32").toarray())[0], np.eye(2, dtype=np.float32))
    for data in matrix, {"x": matrix}:
        with pytest.raises(ort.InputError, match="toarray"):
            session.prepare(data)


def test_the_parts_of_a_sparse_tensor_are_not_taken_for_rows():
    parts = ort.Csr(f32(1, 2), np.array([0, 1]), np.array([0, 2]), (1, 2))
    assert "sparse" in refusal(taking("float[N,2] x"), [parts])
