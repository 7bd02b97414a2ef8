"""The nodes and weights that `inspect_model` reads on demand."""

import pickle
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import ort_cffi as ort

import models
from support import TESTS, f32, runtime_is_at_least

BRANCHING = """(float[2] x, bool flag) => (float[2] y) {
    [first] sum = Add(x, w)
    [second] y = If(flag) <
        then_branch = yes () => (float[2] a) <float[2] inner = {1, 2}> { m = Mul(sum, inner)  a = Neg(m) },
        else_branch = no () => (float[2] b) { b = Neg(x) }
    >
}"""


@pytest.mark.parametrize("suffix", [".onnx", ".ort"])
@pytest.mark.parametrize("form", [Path, Path.read_bytes])
def test_nodes_and_totals_in_both_formats(tmp_path, suffix, form):
    path = tmp_path / f"m{suffix}"
    ort.Graph(models.build(BRANCHING, w=f32(1, 2))).save(path)
    info = ort.inspect_model(form(path))
    first, second = info.nodes
    assert first == ort.Node("first", "Add", ("x", "w"), ("sum",))
    assert (second.inputs, set(second.captured)) == (("flag",), {"sum", "x"})
    assert second.inner_operators == ("Mul", "Neg")
    assert [(each.name, each.dtype, each.shape) for each in info.weights] == [("w", "f4", (2,))]
    assert (info.parameters, info.weight_bytes, info.is_ort_format) == (4, 16, suffix == ".ort")
    assert info.operators == {"Neg": 2, "Add": 1, "If": 1, "Mul": 1}
    assert next(iter(info.operators)) == "Neg" and "2 Neg, 1 Add" in info._repr_html_()


def test_functions_constants_and_packed_or_absent_weights(tmp_path):
    model = models.proto(
        """(float[2] x) => (float[2] y) { h = test.Twice(x)  y = test.Twice(h) }
        <domain: "test", opset_import: ["": 21]>
        Twice (a) => (b) { two = Constant<value = float[2] {2, 2}>()  b = Mul(a, two) }""",
        packed=np.zeros(5, ml_dtypes.int4),
        large=np.zeros((100, 100), "f2"),
    )
    path = models.save_with_external_data(model, tmp_path / "m.onnx")
    (tmp_path / "weights.bin").unlink()
    info = ort.inspect_model(path)
    assert [(node.domain, node.inner_operators) for node in info.nodes] == [
        ("test", ("Constant", "Mul"))
    ] * 2
    assert (info.parameters, info.weight_bytes) == (2 + 5 + 10_000, 8 + 3 + 20_000)


def test_minilm_agrees_with_the_onnx_package(minilm):
    graph, info = onnx.load(minilm).graph, ort.inspect_model(minilm)
    assert [node[:4] for node in info.nodes] == [
        (node.name, node.op_type, tuple(node.input), tuple(node.output)) for node in graph.node
    ]
    tensors = [each.t for node in graph.node for each in node.attribute if each.HasField("t")]
    arrays = list(map(onnx.numpy_helper.to_array, [*graph.initializer, *tensors]))
    assert info.parameters == sum(array.size for array in arrays)
    assert info.weight_bytes == sum(array.nbytes for array in arrays)


def test_a_description_keeps_no_weights():
    model = models.perceptron(1000, 1000)
    ort.inspect_model(models.relus(1))
    tracemalloc.start()
    info = ort.inspect_model(model.SerializeToString())
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 100_000 and info.weight_bytes == 4_000_000


def test_a_pickle_needs_no_file_and_a_changed_file_is_refused(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(models.relus(1))
    stored, info = pickle.dumps(ort.inspect_model(path)), ort.inspect_model(path)
    path.write_bytes(models.relus(2))
    assert pickle.loads(stored) == info and len(pickle.loads(stored).nodes) == 1
    with pytest.raises(ort.ModelError, match="has changed"):
        _ = info.nodes
    assert "Inputs" in info._repr_html_() and pickle.loads(pickle.dumps(info)) == info


def test_a_description_from_the_first_release_has_no_nodes():
    info = pickle.loads((TESTS / "migration/version_0.1.0.pickle").read_bytes())["info"]
    assert "Inputs" in info._repr_html_() and "opsets=" in repr(info)
    with pytest.raises(ort.ModelError, match="Inspect the model again"):
        _ = info.nodes


def test_each_overload_of_a_function_has_its_own_operators():
    info = ort.inspect_model(models.build("""(float[2] x) => (float[2] y) { t = test.F:a(x)  y = test.F:b(t) }
        <domain: "test", overload: "a", opset_import: ["": 21]> F (x) => (y) { y = Neg(x) }
        <domain: "test", overload: "b", opset_import: ["": 21]> F (x) => (y) { y = Exp(x) }"""))  # fmt: skip
    assert [node.inner_operators for node in info.nodes] == [("Neg",), ("Exp",)]
    assert info.operators == {"F": 2, "Neg": 1, "Exp": 1}


@pytest.mark.parametrize("suffix", [".onnx", ".ort"])
@pytest.mark.parametrize(("bits", "depth"), [(4, 64), (4, 50), (8, 64)])
def test_weights_that_are_packed_into_bytes_each_count(bits, depth, suffix, tmp_path):
    packed, scales = np.zeros((8, 2, 4 * bits), "u1"), np.ones(16, "f")
    product = f"com.microsoft.MatMulNBits<K={depth}, N=8, bits={bits}, block_size=32>(x, w, s)"
    model = models.build(
        f"(float[1,{depth}] x) => (float[1,8] y) {{ y = {product} }}", w=packed, s=scales
    )
    ort.Graph(model).save(path := tmp_path / f"m{suffix}")
    info = ort.inspect_model(path)
    assert (info.parameters, info.weight_bytes) == (depth * 8 + 16, packed.nbytes + scales.nbytes)


def test_a_packed_table_of_embeddings():
    graph = "(int64[1] x) => (float[1,32] y) { y = com.microsoft.GatherBlockQuantized<block_size=32>(w, x, s) }"
    model = models.build(graph, w=np.zeros((5, 16), "u1"), s=np.ones((5, 1), "f"))
    assert ort.inspect_model(model).parameters == 5 * 32 + 5


@pytest.mark.skipif(not runtime_is_at_least(32), reason="this runtime has no six-bit floats")
def test_six_bit_floats_and_sparse_weights_take_room():
    model = models.proto("(float[9] x) => (float[9] y) { y = Add(x, sparse) }")
    model.graph.initializer.add(name="six", dims=[5], data_type=27, raw_data=bytes(4))
    values, indices = (onnx.numpy_helper.from_array(a, "sparse") for a in (f32(3), np.int64([1])))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [9]))
    info = ort.inspect_model(model)
    assert (info.parameters, info.weight_bytes) == (5 + 1, 4 + 4)
