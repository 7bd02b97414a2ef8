"""What a model's operators let us assume. A wrong guess would show in its results."""

import pytest

import ort_cffi as ort

import models
from support import WARM, assert_same, f32

DRAW = "RandomUniformLike(x)"
IN_A_BRANCH = f"""If(c) <then_branch = t () => (float[N] a) {{ a = {DRAW} }},
    else_branch = e () => (float[N] b) {{ b = Neg(x) }}>"""


@pytest.mark.parametrize("draw", [DRAW, IN_A_BRANCH], ids=["plain", "in a branch"])
def test_a_run_that_draws_numbers_is_never_made_twice(draw):
    """The last output changes its shape, which makes a run into kept buffers start again."""
    model = models.build(f"""(float[N] x, bool c) => (float[N] r, int64[1,K] y) {{
        r = {draw}  kept = Mul(r, x)  y = NonZero(kept) }}""")
    steady, changing = (ort.Session(model, seed=1) for _ in range(2))
    for x in [f32(1, 1)] * WARM + [f32(1, 0), f32(1, 1)]:
        assert_same(changing(x, True)["r"], steady(f32(1, 1), True)["r"])


def test_a_loop_that_we_cannot_rewrite_does_not_empty_what_it_is_fed(official, tmp_path):
    model = models.build("""(seq(float[]) x, int64 n) => (seq(float[]) y) {
        y = Loop(n, , x) <body = b (int64 i, bool go, seq(float[]) p) => (bool go, seq(float[]) p) {}> }""")
    options = official.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    official.InferenceSession(model, options)
    session, value = ort.Session(tmp_path / "m.ort"), ort.Value([f32(1, 2)])
    for _ in range(2):
        assert_same(session(value, 2)["y"], [f32(1, 2)])
