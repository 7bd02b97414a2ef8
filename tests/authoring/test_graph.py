"""Building and extending models."""

import contextlib
import copy
import io
import pickle
import tempfile

import numpy as np
import onnx
import pytest
from hypothesis import given, settings, strategies as st

import ort_cffi as ort
from ort_cffi.authoring import graph_builder

import models
from support import assert_same, f32, in_subprocess, run_scenario


def test_build_save_and_pickle(tmp_path):
    weights = np.arange(600, dtype="f").reshape(3, 200)
    graph = ort.Graph()
    product = graph.node("Gemm", graph.input("x", np.float32, ["N", 3]), weights, None, alpha=0.5)
    top, where = graph.node("TopK", product, np.array([2]), outputs=["top", "where"], largest=1)
    graph.output(graph.node("Transpose", top, perm=[1, 0], outputs="y"), np.float32, [2, "N"])
    graph.output(where, np.int64, ["N", 2])
    weights[:] = 0
    session = ort.Session(graph)
    graph.save(tmp_path / "m.onnx")
    graph.output(product, np.float32)
    onnx.checker.check_model(tmp_path / "m.onnx")
    for each in session, ort.Session(tmp_path / "m.onnx"), pickle.loads(pickle.dumps(session)):
        assert [part.tolist() for part in each([[1, 0, 0]])] == [[[99.5], [99]], [[199, 198]]]
        assert each.inputs[0].dim_names == ("N", None)


def test_text_and_tensor_attributes_without_the_onnx_package():
    assert run_scenario("graph_without_onnx").stdout == "[[18.0, 19.5]]\n"


def test_around_a_model(tmp_path):
    base = models.proto(
        "(float[N] x, float[N] k) => (float[N] y) { a = Mul(x, w)  y = Add(a, k) }", 17, w=f32(2)
    )
    graph = ort.Graph(models.save_with_external_data(base, tmp_path / "m.onnx"))
    graph.node("Cast", graph.input("raw", np.uint8, ["N"]), to=1, outputs="x")
    assert ort.Session(graph)(raw=[1, 2], k=[1, 1])["y"].tolist() == [3, 5]
    graph.initializer([10], name="k", dtype=np.float32)
    graph.output(graph.node("ReduceSum", "y", keepdims=0, outputs="total"), np.float32, [])
    graph.output("a", np.float32, ["N"])
    session = ort.Session(graph)
    assert [info.name for info in session.inputs] == ["raw"]
    assert {name: value.tolist() for name, value in session([1, 2]).items()} == {
        "total": 26,
        "a": [2, 4],
    }


def test_extending_a_graph_that_was_saved(tmp_path):
    graph, value = ort.Graph(), "x"
    graph.input(value, "f", [1])
    for step in range(4):
        value = graph.output(graph.node("Add", value, f32(10**step)), "f", [1])
        graph.save(tmp_path / f"{step}.onnx")
        graph = ort.Graph(tmp_path / f"{step}.onnx")
    assert ort.Session(graph)([0])[0] == 1111


def test_a_name_that_the_base_has_for_a_constant():
    base = models.build("(float[1] x) => (float[1] y) { y = Mul(x, w) }", w=f32(2))
    by_constant, by_node = ort.Graph(base), ort.Graph(base)
    by_constant.initializer(f32(5), "w")
    by_node.node("Neg", "x", outputs="w")
    for graph in by_constant, by_node:
        with pytest.raises(ort.ModelError, match=r"its own 'w'.*initializers="):
            ort.Session(graph)
    assert ort.Session(ort.Graph(base), initializers={"w": f32(5)})([1])[0] == 5


def test_before_a_model_whose_outputs_are_not_tensors():
    graph = ort.Graph(models.zip_map())
    graph.node("Neg", graph.input("raw", np.float32, ["N", 3]), outputs="x")
    assert ort.Session(graph)([[-1, -2, -3]])[0] == [{0: 1, 1: 2, 2: 3}]


MISTAKES = [
    (lambda graph: graph.output(graph.node("Relu", "z"), "f"), "nothing defines 'z'"),
    (lambda graph: graph.output("z", "f"), "nothing defines 'z'"),
    (lambda graph: graph.node("Relu", "x"), "no output"),
    (lambda graph: graph.node("Relu", "x", outputs="x"), "name of its own"),
    (lambda graph: graph.output(graph.node("Nope", "x"), "f"), "Nope"),
    (lambda graph: graph.output(graph.node("Relu", "x", "x"), "f"), "input size"),
    (lambda graph: graph.output(graph.node("Relu", "x", k=1), "f"), "attribute"),
    (lambda graph: graph.output(graph.node("Relu", "x"), "i"), "does not match"),
    (lambda graph: graph.output(graph.node("Add", "x", np.int64(1)), "f"), "different types"),
    (lambda graph: graph.output(graph.node("Add", "x", 1.0), "f"), "a dtype"),
    (
        lambda graph: graph.output(
            graph.node("Relu", graph.node("Relu", "b", outputs="a"), outputs="b"), "f"
        ),
        "acyclic",
    ),
]


@in_subprocess
def test_invalid_graph():
    for mistake, words in MISTAKES:
        graph = ort.Graph()
        graph.input("x", "f", [2])
        with pytest.raises(ort.OrtError, match=words):
            mistake(graph)
            ort.Session(graph)


ODD_CALLS = [
    lambda graph, odd: ort.Session(ort.Graph(odd)),
    lambda graph, odd: ort.Session(ort.Graph(opset=odd)),
    lambda graph, odd: ort.Session(ort.Graph(domains=odd)),
    lambda graph, odd: graph.input(odd, "f"),
    lambda graph, odd: graph.input("a", odd),
    lambda graph, odd: graph.input("a", "f", odd),
    lambda graph, odd: graph.input("a", "f", [odd]),
    lambda graph, odd: graph.output(odd, "f"),
    lambda graph, odd: graph.initializer(odd),
    lambda graph, odd: graph.initializer([1], odd),
    lambda graph, odd: graph.initializer([1], dtype=odd),
    lambda graph, odd: graph.node(odd, "x0"),
    lambda graph, odd: graph.node("Neg", odd),
    lambda graph, odd: graph.node("Neg", "x0", outputs=odd),
    lambda graph, odd: graph.node("Neg", "x0", domain=odd),
    lambda graph, odd: graph.node("Neg", "x0", name=odd),
    lambda graph, odd: graph.node("Neg", "x0", k=odd),
    lambda graph, odd: graph.save(odd),
]


@in_subprocess
def test_an_odd_argument_works_or_gets_our_own_error(tmp_path):
    with contextlib.chdir(tmp_path):
        for odd in None, "a\0", "\ud800", -1, 2**70, 1e99, object(), np.ones(2), [[]], {1: 1}:
            for call in ODD_CALLS:
                graph = ort.Graph(models.relus(1))
                with contextlib.suppress(ort.OrtError):
                    call(graph, odd)
                    assert ort.Session(graph).outputs


@settings(max_examples=40)
@given(st.lists(st.sampled_from(["batch", "seq", "é ?", None, 0, 2]), max_size=4), st.booleans())
def test_declared_shapes_come_back(dims, has_base):
    graph = ort.Graph(models.relus(1, "1") if has_base else None)
    graph.output(graph.node("Neg", graph.input("x", "f", dims), outputs="y"), "f", dims)
    sizes = {"batch": 3, "seq": 5, "é ?": 1}
    with tempfile.TemporaryDirectory() as folder:
        graph.save(f"{folder}/m.onnx")
        sessions = ort.Session(graph), ort.Session(f"{folder}/m.onnx")
    for session in sessions:
        for info in session.inputs[0], session.outputs[0]:
            pairs = zip(info.dim_names, info.shape, strict=True)
            assert [name or size for name, size in pairs] == dims
        if None not in dims:
            binding = session.bind(dims=sizes)
            binding.run()
            expected = tuple(sizes.get(dim, dim) for dim in dims)
            assert binding.inputs["x"].shape == binding.outputs["y"].shape == expected


def test_a_copy_is_independent():
    graph = ort.Graph(models.relus(1))
    twin = copy.copy(graph)
    twin.output(twin.node("Neg", "y0", outputs="z"), "f")
    assert [ort.Session(each).outputs[0].name for each in (graph, twin)] == ["y0", "z"]


def test_constants_beyond_the_formats_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(graph_builder, "_MOST_EMBEDDED_BYTES", 100)
    graph, weights = ort.Graph(), np.arange(999, dtype="f")
    graph.output(graph.node("Add", graph.input("x", "f"), weights), "f")
    graph.save(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx.data").exists()
    for model in graph, tmp_path / "m.onnx":
        assert_same(ort.Session(model)([1])[0], weights + 1)


def test_replacing_every_input_of_a_base():
    graph = ort.Graph(models.relus(1, "2"))
    graph.initializer(f32(-1, 2), "x0")
    assert ort.Session(graph)()[0].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda graph: graph.initializer(f32(1), "m"), "its own 'm'"),
        (lambda graph: graph.input("x", "f", ["N"]), "cannot become"),
        (lambda graph: graph.output("y", np.int32), "cannot become"),
    ],
)
def test_changes_to_a_base_that_the_runtime_would_ignore(mistake, words):
    graph = ort.Graph(models.build("(float[1] x) => (float[1] y) { m = Neg(x)  y = Abs(m) }"))
    mistake(graph)
    with pytest.raises(ort.ModelError, match=words):
        ort.Session(graph)


@pytest.mark.parametrize("texts", [np.empty((2, 0), object), np.array(["\udcff"], object)])
def test_odd_text_constants(texts):
    graph = ort.Graph()
    graph.output(graph.node("Identity", texts), str)
    assert_same(ort.Session(graph)()[0], texts)


def test_a_base_from_an_open_file():
    graph = ort.Graph(io.BytesIO(models.relus(1, "2")))
    graph.output(graph.node("Neg", "y0"), "f")
    assert [ort.Session(graph)([-1, 2])[0].tolist() for _ in range(2)] == [[0, -2]] * 2
