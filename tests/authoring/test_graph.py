"""Building and extending models."""

import pickle

import numpy as np
import onnx
import pytest

import ort_cffi as ort

import models
from support import assert_same, f32, isolated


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
    code = """
        import sys; sys.modules["onnx"] = None
        import numpy as np, ort_cffi as ort
        graph = ort.Graph(domains={"ai.onnx.ml": 2})
        text = graph.node("StringConcat", graph.input("x", str, [1]), np.array([["!", "?"]]))
        codes = graph.node("LabelEncoder", text, domain="ai.onnx.ml",
                           keys_strings=["a?"], values_floats=[2.5], default_float=1.0)
        sevens = graph.node("ConstantOfShape", graph.node("Shape", codes), value=np.float32([7]))
        total = graph.node("Sum", codes, sevens, graph.node("Constant", value=np.float32(10)))
        graph.output(total, np.float32)
        assert ort.Session(graph)(["a"])[0].tolist() == [[18, 19.5]]
    """
    isolated(code, prelude="")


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


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("graph.output(graph.node('Relu', 'z'), 'f')", "nothing defines 'z'"),
        ("graph.output('z', 'f')", "nothing defines 'z'"),
        ("graph.node('Relu', x)", "no output"),
        ("graph.node('Relu', x, outputs='x')", "name of its own"),
        ("graph.output(graph.node('Nope', x), 'f')", "Nope"),
        ("graph.output(graph.node('Relu', x, x), 'f')", "input size"),
        ("graph.output(graph.node('Relu', x, k=1), 'f')", "attribute"),
        ("graph.output(graph.node('Relu', x), 'i')", "does not match"),
        ("graph.output(graph.node('Add', x, np.int64(1)), 'f')", "different types"),
        ("graph.output(graph.node('Add', x, 1.0), 'f')", "a dtype"),
        (
            "graph.node('Relu', 'b', outputs='a'); graph.output(graph.node('Relu', 'a', outputs='b'), 'f')",
            "acyclic",
        ),
    ],
)
def test_invalid_graph(mistake, words):
    isolated(f"""
        graph = ort.Graph()
        x = graph.input("x", "f", [2])
        with pytest.raises(ort.OrtError, match={words!r}):
            {mistake}
            ort.Session(graph)
    """)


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
