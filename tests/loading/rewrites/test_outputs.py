"""`outputs=` keeps some outputs, and drops whatever they do not need."""

import pickle

import numpy as np
import onnx
import pytest

import ort_cffi as ort

import models
from support import f32

TWO_HEADS = """(float[N] x, float[N] z) => (float[N] a, float[N] b, float[N] c)
    { h = Neg(x)  a = Add(h, u)  k = Mul(h, v)  b = Add(k, z)  c = Abs(a) }"""
WEIGHTS = {"u": np.full(2000, 1, "f"), "v": np.full(2000, 2, "f")}
X = np.arange(2000, dtype="f")


def names(values):
    return [value.name for value in values]


def operators(session):
    return sorted(node.operator for nodes in session.placement.values() for node in nodes)


def test_the_outputs_come_in_the_order_given_and_need_only_their_inputs(caplog):
    model = models.build(TWO_HEADS, **WEIGHTS)
    whole = ort.Session(model)(X, X)
    session = ort.Session(model, outputs=["c", "a"], optimization="none")
    assert (names(session.inputs), names(session.outputs)) == (["x"], ["c", "a"])
    assert operators(session) == ["Abs", "Add", "Neg"]
    np.testing.assert_array_equal(list(session(X)), [whole["c"], whole["a"]])
    assert not caplog.records


def test_an_inner_value_can_end_the_model():
    session = ort.Session(models.build(TWO_HEADS, **WEIGHTS), outputs="k")
    np.testing.assert_array_equal(session(X)["k"], -2 * X)


def test_dropped_weights_are_not_read(tmp_path):
    model = models.proto(TWO_HEADS, **WEIGHTS)
    path = tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, all_tensors_to_one_file=False)
    (tmp_path / "v").unlink()
    np.testing.assert_array_equal(ort.Session(path, outputs=["a"])(X)["a"], 1 - X)
    with pytest.raises(ort.ModelError, match="'v' is not in"):
        ort.Session(path, outputs=["b"])


def test_nodes_in_any_order():
    model = models.proto(TWO_HEADS, **WEIGHTS)
    model.graph.node.reverse()
    np.testing.assert_array_equal(ort.Session(model, outputs=["c"])(X)["c"], abs(1 - X))


def test_branches_keep_what_they_capture_and_lose_the_rest():
    model = models.build("""(bool flag, float[1] x, float[1] z) => (float[1] a, float[1] b) {
        h = Neg(x)  g = Exp(z)  b, a = If(flag) <
        then_branch = t () => (float[1] p, float[1] q) { p = Sin(g)  q = Abs(h) },
        else_branch = e () => (float[1] r, float[1] s) { r = Cos(g)  s = Add(h, h) }> }""")
    session = ort.Session(model, outputs=["a"])
    assert names(session.inputs) == ["flag", "x"]
    assert [session(flag, [3])["a"].item() for flag in (True, False)] == [3, -6]


def test_only_functions_that_are_called_stay():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "f": 1, "absent": 1]>
        main (float[1] x) => (float[1] a, float[1] b) { a = f.Outer(x)  b = f.Broken(x) }
        <domain: "f", opset_import: ["f": 1]> Outer (x) => (y) { y = f.Inner(x) }
        <domain: "f", opset_import: ["": 21]> Inner (x) => (y) { y = Neg(x) }
        <domain: "f", opset_import: ["absent": 1]> Broken (x) => (y) { y = absent.Op(x) }""")
    with pytest.raises(ort.ModelError):
        ort.Session(model)
    assert ort.Session(model, outputs=["a"])([2])["a"].item() == -2


@pytest.mark.parametrize(
    ("expose", "expected"), [(["k"], ["a", "k"]), ("b", ["a", "b"]), ("all", ["a", "h"])]
)
def test_with_expose(expose, expected):
    session = ort.Session(models.build(TWO_HEADS, **WEIGHTS), outputs=["a"], expose=expose)
    assert names(session.outputs) == expected


def test_with_replaced_and_shared_weights():
    model = models.build(TWO_HEADS, **WEIGHTS)
    arrays = {"u": X, "v": X}
    for options in {"initializers": arrays}, {"weights": ort.SharedWeights(arrays)}:
        session = ort.Session(model, outputs=["a"], **options)
        assert names(session.outputs) == ["a"] and not session(X)["a"].any()


@pytest.mark.parametrize(("output", "expected"), [("y", [{0: 1, 1: 2}]), ("top", [[1]])])
def test_zip_map_kept_or_dropped(tmp_path, output, expected):
    model = models.build("""(float[N,2] x) => (int64[N,1] top, seq(map(int64, float)) y)
        { top = ArgMax<axis = 1>(x)  y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x) }""")
    for cache in None, tmp_path, tmp_path:
        [result] = ort.Session(model, outputs=[output], cache_dir=cache)([f32(1, 2)])
        assert list(result) == expected


def test_the_cache_and_a_pickle_remember_the_choice(tmp_path, caplog):
    model = models.build(TWO_HEADS, **WEIGHTS)
    for outputs in ["a"], ["c"], ["a"], ["a", "b", "c"]:
        session = ort.Session(model, outputs=outputs, cache_dir=tmp_path)
        assert (
            names(session.outputs) == names(pickle.loads(pickle.dumps(session)).outputs) == outputs
        )
    assert not caplog.records


def test_refusals(tmp_path):
    model = models.build(TWO_HEADS, **WEIGHTS)
    with pytest.raises(ort.InputError, match=r"no output 'A'\. Did you mean 'a'"):
        ort.Session(model, outputs=["A"])
    with pytest.raises(ort.InputError, match="at least one"):
        ort.Session(model, outputs=[])
    ort.Session(model, save_optimized=tmp_path / "m.ort", optimization="basic")
    with pytest.raises(ort.ModelError, match="outputs= needs the ONNX form"):
        ort.Session(tmp_path / "m.ort", outputs=["a"])
    cyclic = models.build("(float[1] x) => (float[1] y) { h = Add(x, y)  y = Neg(h) }")
    with pytest.raises(ort.ModelError, match="cycle"):
        ort.Session(cyclic, outputs=["y"])
