"""`last_position=True` gives the last row of a decoder's logits, and never computes the others."""

import pickle

import numpy as np
import pytest

import ort_cffi as ort

import models

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "w": RANDOM.random((32, 8), "f"),
    "tied": RANDOM.random((8, 32), "f"),
    "bias": RANDOM.random((1, 8), "f"),
    "by_position": RANDOM.random((5, 8), "f"),
    "cap": np.float32(30),
    "w8": RANDOM.integers(0, 9, (32, 8), np.uint8),
    "zero": np.uint8(3),
    "w4": RANDOM.integers(0, 255, (8, 1, 16), np.uint8),
    "scales": RANDOM.random((8, 1), "f"),
}
X = RANDOM.random((2, 5, 32), "f")
HEADS = {
    "a product": "logits = MatMul(h, w)",
    "tied": "t = Transpose(tied)  logits = MatMul(h, t)",
    "a bias": "p = MatMul(h, w)  logits = Add(bias, p)",
    "capped": "p = MatMul(h, w)  d = Div(p, cap)  t = Tanh(d)  logits = Mul(t, cap)",
    "int4": "logits = com.microsoft.MatMulNBits<K=32, N=8, bits=4, block_size=32>(h, w4, scales)",
    "int8": """q, s, z = DynamicQuantizeLinear(h)  p = MatMulInteger(q, w8, z, zero)
        f = Cast<to = 1>(p)  both = Mul(s, cap)  logits = Mul(f, both)""",
    "branches": """m = ReduceMin<keepdims = 0>(x)  c = Cast<to = 9>(m)  logits = If(c) <
        then_branch = a () => (float[B,S,8] p) { p = MatMul(h, w) },
        else_branch = b () => (float[B,S,8] q) { t = Transpose(tied)  q = MatMul(h, t) }>""",
}


def decoder(head, more="", opset=21):
    text = f"""(float[B,S,32] x) => (float[B,S,8] logits, float[B,S,32] h {more})
        {{ h = Softmax<axis = 1>(x)  {head} }}"""
    used = {
        name: array for name, array in WEIGHTS.items() if f"{name})" in head or f"{name}," in head
    }
    return models.build(text, opset, **used)


@pytest.mark.parametrize("head", HEADS)
def test_it_gives_the_last_row_and_leaves_other_outputs_whole(head, caplog):
    model = decoder(HEADS[head])
    whole, session = ort.Session(model), ort.Session(model, last_position=True)
    assert session.outputs[0].shape == (None, 1, 8)
    for x in X, X[:, :1], np.floor(4 * X):
        expected, outputs = whole(x), session(x)
        np.testing.assert_allclose(outputs["logits"], expected["logits"][:, -1:], rtol=1e-5)
        np.testing.assert_array_equal(outputs["h"], expected["h"])
    assert not caplog.records


def test_the_product_has_only_one_position():
    session = ort.Session(decoder(HEADS["capped"]), last_position=True, expose=["p"])
    assert session(X)["p"].shape == (2, 1, 8)


def test_an_old_opset():
    model = decoder(HEADS["a product"], opset=9)
    expected = ort.Session(model)(X)["logits"][:, -1:]
    np.testing.assert_allclose(ort.Session(model, last_position=True)(X)[0], expected, rtol=1e-5)


def test_the_cache_and_a_pickle_remember_it(tmp_path):
    model = decoder(HEADS["tied"])
    for is_last in True, False, True:
        session = ort.Session(model, last_position=is_last, cache_dir=tmp_path)
        for each in session, pickle.loads(pickle.dumps(session)):
            assert each(X)["logits"].shape == (2, 1 if is_last else 5, 8)


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        ("p = MatMul(h, w)  logits = Softmax<axis = 1>(p)", "Softmax node that gives 'logits'"),
        ("p = MatMul(h, w)  logits = Add(p, by_position)", "Add node"),
        ("p = MatMul(h, w)  m = ReduceMax(x)  logits = Sub(p, m)", "Sub node"),
        ("p = MatMul(h, w)  t = Transpose<perm=[0,2,1]>(h)  logits = MatMul(t, p)", "MatMul node"),
    ],
)
def test_a_head_that_may_mix_positions_is_refused(head, cause):
    with pytest.raises(ort.ModelError, match=cause):
        ort.Session(decoder(head), last_position=True)


def test_logits_that_another_output_needs():
    model = decoder("logits = MatMul(h, w)  total = ReduceSum(logits)", ", float[1,1,1] total")
    with pytest.raises(ort.ModelError, match="more than the logits need it"):
        ort.Session(model, last_position=True)
    assert ort.Session(model, last_position=True, outputs=["logits"])(X)[0].shape == (2, 1, 8)


def test_a_model_that_is_no_decoder():
    classifier = models.build("(float[N,2] x) => (float[N,2] logits) { logits = Neg(x) }")
    for model in models.relus(1), classifier:
        with pytest.raises(ort.ModelError, match=r"needs an output 'logits' of shape \[batch"):
            ort.Session(model, last_position=True)
