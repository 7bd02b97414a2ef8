"""Faults of the runtime's `Loop` and `If` that must not reach the caller."""

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import WARM, assert_same, f32, runtime_is_at_least


@pytest.mark.parametrize("kind", ["seq(float[])", "optional(seq(float[]))"])
def test_a_loop_does_not_empty_the_sequence_that_it_is_fed(kind):
    session = ort.Session(models.build(f"""({kind} x) => ({kind} y) <int64 two = {{2}}> {{
        y = Loop(two, , x) <body = body (int64 i, bool go, {kind} same) => (bool again, {kind} same) {{
            again = Identity(go) }}> }}"""))  # fmt: skip
    items = [f32(1, 2), f32(3)]
    value = ort.Value(items)
    binding, stream = session.bind({"x": items}), session.stream({"y": "x"}, {"x": items})
    for _ in range(3):
        binding.run()
        stream.reset()
        for result in session(items)[0], session(value)[0], binding.outputs["y"], stream.run()[0]:
            assert_same(result, items)


collects_strings = pytest.mark.skipif(
    not runtime_is_at_least(28), reason="this runtime's Loop cannot"
)


def collecting_loop(scanned):
    return models.build(f"""(string x) => (string y, string[3] z) <int64 three = {{3}}> {{
        y, z = Loop(three, , x) <body = body (int64 i, bool go, string old)
            => (bool again, string new, string {scanned}) {{
            again = Identity(go)  new = Identity(old)  outer = Identity(x)
            fixed = Constant<value_string = "{'a' * 40}">() }}> }}""")  # fmt: skip


@collects_strings
@pytest.mark.parametrize("scanned", ["old", "new", "outer", "fixed"])
def test_a_loop_collects_whole_strings(scanned, tmp_path):
    for options in {}, {"cache_dir": tmp_path}, {"cache_dir": tmp_path}:
        session = ort.Session(collecting_loop(scanned), **options)
        for _ in range(WARM):
            assert [each.tolist() for each in session("a" * 40)] == ["a" * 40, ["a" * 40] * 3]


@pytest.mark.skipif(runtime_is_at_least(28), reason="this runtime's Loop can collect strings")
def test_a_loop_that_would_crash_is_refused():
    with pytest.raises(ort.ModelError, match="Upgrade onnxruntime"):
        ort.Session(collecting_loop("old"))


@collects_strings
def test_a_loop_does_not_empty_the_strings_that_it_is_fed():
    # With no type declared, the scan output is not copied.
    session = ort.Session(models.build("""(string[1] x) => (string[1] y, string[1,1] z) <int64 one = {1}> {
        y, z = Loop(one, , x) <body = body (int64 i, bool go, string[1] old)
            => (bool again, string[1] new, old) {
            again = Identity(go)  new = Identity(old) }> }"""))  # fmt: skip
    tensor = ort.Tensor(["a" * 40])
    binding = session.bind({"x": tensor})
    for _ in range(WARM):
        binding.run()
        assert session(tensor)["z"].item() == binding.outputs["z"].item() == "a" * 40


TWICE = """If(flag) <then_branch = yes () => (float[3] a, float[3] a) { a = Neg(x) },
    else_branch = no () => (float[3] b, float[3] c) { b = Abs(x)  c = Identity(b) }>"""
NESTED = f"""If(flag) <then_branch = p () => (float[3] d, float[3] e) {{ d, e = {TWICE} }},
    else_branch = q () => (float[3] f, float[3] f) {{ f = Abs(x) }}>"""


IN_A_FUNCTION = f"""{{ y, z = test.Choose(flag, x) }}
    <domain: "test", opset_import: ["": 21]> Choose (flag, x) => (y, z) {{ y, z = {TWICE} }}"""


@pytest.mark.parametrize(
    "body",
    [f"{{ y, z = {TWICE} }}", f"{{ y, z = {NESTED} }}", IN_A_FUNCTION],
    ids=["plain", "nested", "in a function"],
)
def test_a_branch_that_gives_one_value_twice(body, tmp_path):
    model = models.build(f"(bool flag, float[3] x) => (float[3] y, float[3] z) {body}")
    for options in {}, {"cache_dir": tmp_path}, {"cache_dir": tmp_path}:
        session = ort.Session(model, **options)
        binding = session.bind()
        for step, flag in enumerate([True, *[False] * WARM, True]):
            x = np.full(3, step + 1, "f")
            binding.inputs["flag"][...], binding.inputs["x"][...] = flag, x
            binding.run()
            for outputs in session(flag, x), binding.outputs:
                assert_same(list(outputs.values()), [-x if flag else x] * 2)
