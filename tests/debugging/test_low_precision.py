"""Traces of quantised and float16 models point at what went wrong, and at nothing else."""

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import f32

RANDOM = np.random.default_rng(0)
FEED = [RANDOM.standard_normal((1, 64), np.float32)]


def model(body, **weights):
    return models.build(f"(float[1,64] x) => (float[] y) {{ {body} }}", **weights)


def quantising(scale, name=""):
    return {f"{name}_scale": np.float32(scale), f"{name}_zero_point": np.uint8(0)}


PLAIN = "h = Neg(x)  k = Relu(h)  y = Sin(k)"
FOLDED = {
    # In each of the quantiser's formats, the range of the integers stands in for the Relu.
    "k": """k = Neg(x)  q = QuantizeLinear(k, h_scale, h_zero_point)
        d = DequantizeLinear(q, h_scale, h_zero_point)  y = Sin(d)""",
    "h_quantized": """n = Neg(x)  h_quantized = QuantizeLinear(n, h_scale, h_zero_point)
        d = DequantizeLinear(h_quantized, h_scale, h_zero_point)  y = Sin(d)""",
}


@pytest.mark.parametrize("name", FOLDED, ids=["QDQ", "QOperator"])
@pytest.mark.parametrize("max_bytes", [1, 2**20])
def test_a_folded_relu_is_not_blamed(name, max_bytes):
    plain, quantised = model(PLAIN), model(FOLDED[name], **quantising(0.02, "h"))
    forward = ort.trace(plain, FEED, against=quantised, max_bytes=max_bytes)
    backward = ort.trace(quantised, FEED, against=plain, max_bytes=max_bytes)
    for row in forward["k"], backward[name]:
        assert 0 < row.error <= 0.01 and row.cosine > 0.999 and row.note == "dequantised"
    assert forward.unmatched == ("h",) and forward.first_collapse is None


def test_models_that_are_quantised_alike_are_compared_as_they_are():
    ours, theirs = (model(FOLDED["k"], **quantising(scale, "h")) for scale in (0.02, 0.03))
    found = ort.trace(ours, FEED, against=theirs)
    assert found["k"].error == 0 and found.first_difference.name == "q"


def test_a_value_that_is_also_read_as_it_is_is_compared_as_it_is():
    body = FOLDED["k"].replace("Sin(d)", "Max(d, k)")
    found = ort.trace(model(PLAIN), FEED, against=model(body, **quantising(0.02, "h")))
    assert found["k"].cosine < 0.9


def rounded(body, step, **weights):
    """A model, and its twin whose output is rounded to this step."""
    last = (
        "q = QuantizeLinear(v, _scale, _zero_point)  y = DequantizeLinear(q, _scale, _zero_point)"
    )
    twin = model(f"{body.replace('y =', 'v =')}  {last}", **weights, **quantising(step))
    return model(body, **weights), twin


@pytest.mark.parametrize(
    ("body", "sizes", "part"),
    [
        ("s = Sigmoid(x)  b = Mul(s, w)  y = Concat<axis=1>(b, s)", [640], "part [:, 64:128] is"),
        (
            "s = Sigmoid(x)  b = Mul(s, w)  y = Concat<axis=0>(b, s)",
            [[640]] * 55,
            "part [55:56] is",
        ),
        ("s = Sigmoid(x)  y = Mul(s, w)", [[640]] * 4 + [[1]], "part [4:5] is"),
        ("s = Sigmoid(x)  y = Mul(s, w)", [1], "elements are"),
    ],
    ids=["joined", "a thin slice of a join", "scaled", "all"],
)
def test_scores_that_collapse_beside_boxes(body, sizes, part):
    plain, twin = rounded(body, 2.5, w=np.array(sizes, "f"))
    found = ort.trace(plain, FEED, against=twin, tolerance=1)
    assert found.first_collapse is found.first_difference is found["y"]
    assert f"has collapsed: the other's {part} all zero" in str(found)


def test_a_collapse_in_the_traced_model():
    plain, twin = rounded("s = Sigmoid(x)  y = Mul(s, w)", 2.5, w=f32([640], [1]))
    assert ort.trace(twin, FEED, against=plain).first_collapse.note.startswith("its part [1:2]")


@pytest.mark.parametrize(
    ("body", "step"),
    [("a = Mul(x, w)  y = Softmax(a)", 1 / 255), ("a = Mul(x, w)  y = Relu(a)", 1)],
)
def test_small_numbers_that_round_to_zero_are_no_collapse(body, step):
    plain, twin = rounded(body, step, w=f32(10))
    found = ort.trace(plain, FEED, against=twin)
    assert found.first_difference and found.first_collapse is None


NORM = """(T[N] x) => (T[N] y) {
    [before] a = Abs(x)  [square] b = Mul(a, a)  size = Shape(b)  [mean] c = ReduceMean(b)
    d = Sqrt(c)  [divide] y = Div(x, d)
}"""
WIDE, HALF = (models.build(NORM.replace("T[", f"{kind}[")) for kind in ("float", "float16"))


@pytest.mark.parametrize(("ours", "theirs"), [(WIDE, HALF), (HALF, WIDE), (HALF, None)], ids="123")
def test_an_overflow_is_named_with_the_nodes_to_keep(ours, theirs):
    found = ort.trace(ours, [[300, 400]], against=theirs)
    assert found.first_overflow is found["b"] and not found["a"].overflows
    assert found.keep_in_float32[:3] == ("square", "mean", "d")
    assert "float16 first overflows in 'b'" in str(found) and "up to inf" not in str(found)
    found = ort.trace(ours, [[3, 4]], against=theirs)
    assert (found.first_overflow, found.keep_in_float32) == (None, ())


def test_masks_and_divisions_by_zero_are_no_overflow():
    graph = "(T[2] x, T[2] mask) => (T[2] y) { a = Add(x, mask)  b = Div(a, x)  y = Abs(b) }"
    wide, half = (models.build(graph.replace("T[", f"{kind}[")) for kind in ("float", "float16"))
    feed = [f32(0, 1), f32(1, -1e9)]
    found = ort.trace(half, [[0, 20], [1, -65504]])
    assert found["y"].infinities and found.first_overflow is None
    assert not ort.trace(wide, feed, against=half)["a"].overflows


def test_what_only_the_other_model_holds_is_said():
    found = ort.trace(model("y = Abs(x)"), [[[-1] * 64]], against=model("y = Sqrt(x)"))
    assert "first differ in 'y' (Abs): the other has 64 NaN." in str(found)


@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_float32_output_of_a_float16_model_is_allowed_its_rounding(is_swapped):
    """Converters keep the inputs and outputs as float32, with casts of their own beside them."""
    wide = model("a = Mul(x, k)  y = Abs(a)  z = Mul(x, w)", k=f32(1.0004), w=f32(1))
    body = "h = Cast<to=10>(x)  a = Mul(h, k)  b = Abs(a)  y = Cast<to=1>(b)  z = Mul(x, w)"
    half = model(body, k=np.array([1.0004], "f2"), w=f32(1.001))
    ours, theirs = (half, wide) if is_swapped else (wide, half)
    found = ort.trace(ours, FEED, against=theirs)
    assert found.outputs[0].relative_error > 1e-4 and not found.outputs[0].differs
    assert [row.name for row in found if row.differs] == ["z"]
    assert ort.trace(ours, FEED, against=theirs, tolerance=1e-4).outputs[0].differs
