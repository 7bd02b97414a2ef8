"""Comparing two models, value by value."""

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import f32

INF, NAN = np.inf, np.nan


def compared(ours, theirs, **keywords):
    """The row of a value that is one array in one model, and another in the other."""
    first, second = (
        models.build("(float x) => (float z) { z = Identity(x)  y = Identity(w) }", w=np.asarray(w))
        for w in (ours, theirs)
    )
    return ort.trace(first, [1], against=second, **keywords)["y"]


def test_the_figures():
    row = compared(f32(3, 4), f32(4, 3))
    assert (row.differs, row.error, row.cosine) == (True, 1, pytest.approx(24 / 25))
    assert row.relative_error == 1 / (4 + 4)
    assert not compared(f32(3, 4), f32(4, 3), tolerance=0.125).differs
    assert compared(f32(1), f32(1 + 1e-7), tolerance=0).differs


@pytest.mark.parametrize(
    ("ours", "theirs", "differs"),
    [
        (f32(1, 0), f32(1 + 1e-5, 1e-6), False),
        (f32(1e-20, 0), f32(1.01e-20, 0), True),
        (np.array([1e300, 1e300]), np.array([1e300, 2e300]), True),
        (f32(NAN, INF, 1), f32(NAN, INF, 1), False),
        (f32(NAN, 1), f32(0, 1), True),
        (f32(INF), f32(-INF), True),
        (f32(-3e38, 1), f32(-3e38, 1.01), True),
        (f32(3e38, 1), f32(3e38, 2), True),
        (f32(1.001, -3e38), np.array([1, -65504], "f2"), False),
        (np.array([1, -65504], "f2"), f32(1, -INF), False),
        (f32(1, -70_000), np.array([1, -INF], "f2"), True),
        (f32(1.1), np.ones(1, "f2"), True),
        (np.array([2**62]), np.array([2**62 + 1]), True),
        (np.array([5]), np.array([5], "i4"), False),
        (np.array([True]), np.array([False]), True),
        (np.array(["a"], object), np.array(["b"], object), True),
        (np.array(["1"], object), f32(1), True),
        (f32(0, 0), f32(0, 1), True),
    ],
    ids=str,
)
def test_what_counts_as_a_difference(ours, theirs, differs):
    row = compared(ours, theirs)
    assert row.differs is differs
    assert row.cosine is None or -1 <= row.cosine <= 1


def test_a_mask_does_not_hide_the_angle():
    assert compared(f32(-3e38, 1, 0), f32(-3e38, 0, 1)).cosine == 0


def test_other_shapes_and_types_are_named():
    row = compared(f32(1, 1), f32([1, 1]))
    assert (row.differs, row.error, row.note) == (True, None, "the other is float32 [1, 2]")
    assert compared(f32(1), np.ones(1)).note == "the other is float64"


def test_rounding_that_is_left_after_a_subtraction_is_no_difference():
    graph = "(float[1] x) => (float[1] y) { y = Sub(x, w) }"
    ours, theirs = (models.build(graph, w=f32(w)) for w in (1, 1 + 1e-7))
    row = ort.trace(ours, [[1]], against=theirs)["y"]
    assert row.error > 0 and row.differs is False


def test_an_export_with_other_inputs_names_and_precision():
    ours = models.build(
        "(float[N] x, int64 unused) => (float[N] y) { a = Sin(x)  b = Neg(a)  y = Exp(b) }"
    )
    theirs = models.build(
        "(float16[N] x, float16 k) => (float16[N] out) { a = Sin(x)  c = Mul(a, k)  out = Exp(c) }"
    )
    feed = {"x": f32(0.1, 2), "unused": 0}
    found = ort.trace(ours, feed | {"k": -1}, against=theirs)
    assert found.first_difference is None and 0 < found["a"].error < 1e-3
    assert (found.unmatched, found.unmatched_in_other) == (("b", "y"), ("c", "out"))
    assert "no match by name: 2 in this model, 2 in the other" in str(found)

    found = ort.trace(ours, feed | {"k": 1}, against=theirs)
    assert found.first_difference is found.outputs[0]
    assert "differ in output 'y' of the optimised session" in str(found)


def test_the_same_model_with_other_options():
    model, feed = models.perceptron(4, 4, 4).SerializeToString(), [np.ones((1, 4), "f")]
    changed = {"initializers": {"w1": np.eye(4, dtype="f")}}
    for against in changed, (model, changed):
        assert ort.trace(model, feed, against=against).first_difference.name == "m1"
    assert ort.trace(model, feed, against={}, **changed).first_difference is None


def test_a_difference_that_only_the_optimised_session_has():
    """This setting swaps a fused Gelu for an approximation, so exposing values hides it."""
    model = models.build(
        """(float[1,1,N] x) => (float[1,1,N] y) {
            product = MatMul(x, w)  biased = Add(product, b)  y = com.microsoft.Gelu(biased)
        }""",
        w=np.eye(2, dtype="f"),
        b=f32(0, 0),
    )
    rough = {"config": {"optimization.enable_gelu_approximation": "1"}}
    found = ort.trace(model, [[[[-2.7, -2]]]], against=rough)
    assert found["y"].differs is False and found.first_difference is found.outputs[0]


def test_the_worst_value_is_named_as_well_as_the_first():
    graph = "(float[2] x) => (float[2] y) { a = Add(x, w)  b = Floor(a)  y = Add(b, x) }"
    ours, theirs = (models.build(graph, w=f32(w, 1)) for w in (0, -0.01))
    text = str(ort.trace(ours, [[1, 0]], against=theirs))
    assert "first differ in 'a'" in text and "least alike in 'b'" in text


@pytest.mark.parametrize(("factor", "is_gradual"), [(1 + 1e-5, True), (1 + 1e-2, False)])
def test_rounding_that_builds_up_is_told_from_a_step(factor, is_gradual):
    squares = " ".join(f"v{at + 1} = Mul(v{at}, v{at})" for at in range(8))
    graph = f"(float x) => (float y) {{ v0 = Mul(x, w)  {squares}  y = Sign(v8) }}"
    ours, theirs = (models.build(graph, w=np.float32(w)) for w in (1, factor))
    found = ort.trace(ours, [1], against=theirs)
    assert found.first_difference and ("grew gradually" in str(found)) is is_gradual


def test_a_step_after_rounding_is_not_called_rounding():
    squares = " ".join(f"v{at + 1} = Mul(v{at}, v{at})" for at in range(8))
    graph = f"(float x) => (float y) {{ v0 = Mul(x, w)  {squares}  z = Mul(v8, k)  y = Sign(z) }}"
    ours, theirs = (models.build(graph, w=f32(w), k=f32(k)) for w, k in [(1, 1), (1 + 1e-5, 2)])
    assert "grew gradually" not in str(ort.trace(ours, [1], against=theirs))


def test_models_with_nothing_in_common():
    with pytest.raises(ort.InputError, match="nothing was compared"):
        other = models.build(
            "(float[N,16] x0) => (float[N,16] a, float[N,16] b) { a = Neg(x0)  b = Neg(a) }"
        )
        ort.trace(models.relus(1), [[[1] * 16]], against=other)


NOISY = """(float[64] x) => (float[64] y, float[64] z) {{
    noise = RandomNormalLike{seed}(x)  y = Add(x, noise)  z = {last}(x)
}}"""


def test_random_numbers_that_differ_are_not_blamed():
    ours = models.build(NOISY.format(seed="<seed=1.0>", last="Sin"))
    theirs = models.build(NOISY.format(seed="<seed=2.0>", last="Cos"))
    found = ort.trace(ours, [np.ones(64, "f")], against=theirs)
    assert [row.note for row in found] == ["", "random", "random", ""]
    assert found.first_difference.name == "z" and "random: 2" in str(found)


def test_portions_draw_the_same_random_numbers():
    model = models.build(
        """(float[64] x) => (float[64] y) <float ratio = {0.5}, bool training = {1}> {
            noise = RandomNormalLike(x)  kept = Dropout(noise, ratio, training)  y = Identity(kept)
        }"""
    )
    found = ort.trace(model, [np.ones(64, "f")], against={}, max_bytes=1)
    assert (found["y"].minimum, found["y"].maximum) == (
        found["kept"].minimum,
        found["kept"].maximum,
    )
    assert found["y"].differs is False and found.first_difference is None
