"""Reading a model's file without the runtime."""

import tracemalloc
from contextlib import suppress
from itertools import product

import numpy as np
import onnx
import pytest
from onnx import helper

import ort_cffi as ort
from ort_cffi.model.model_file import ModelFile

import models
from support import in_subprocess, runtime_is_at_least


def with_mark_of_ort_format():
    model = models.proto("(float[1] x) => (float[1] y) { y = Neg(x) }")
    model.producer_name = "ORTModule"
    assert model.SerializeToString()[4:8] == b"ORTM"
    return model.SerializeToString()


def with_unknown_groups():
    """Field 100 is a group that holds another, and what would be a graph outside it."""
    start, end = b"\xa3\x06", b"\xa4\x06"
    group = start + start + end + b"\x3a\x01\xff" + end
    model = models.build("(float[1] x) => (float[1] y) { y = Neg(x) }")
    return model + group + bytes([0x3A, len(group)]) + group


@pytest.mark.parametrize("make", [with_mark_of_ort_format, with_unknown_groups])
def test_a_valid_model_in_an_unusual_form(make, tmp_path):
    (tmp_path / "m.onnx").write_bytes(make())
    for model in make(), tmp_path / "m.onnx":
        assert ort.inspect_model(model).opsets == {"ai.onnx": 21}
        assert ort.SharedWeights(model).arrays == {}
        for each in model, ort.Graph(model), ort.compile_model(model):
            for options in {}, {"expose": "all"}, {"cache_dir": tmp_path}, {"cache_dir": tmp_path}:
                assert ort.Session(each, **options)([1])[0] == -1


def with_large_tensors_everywhere():
    """Each is stored in a different way, and the model has fields that we know nothing of."""
    numbers = np.arange(5000, dtype="f")
    raw = onnx.numpy_helper.from_array(numbers, "raw")
    listed = helper.make_tensor("listed", onnx.TensorProto.FLOAT, [5000], numbers.tolist())
    strings = [b"%d" % n * (9000 if n in (3, 90) else 1) for n in range(100)]
    texts = helper.make_tensor("texts", onnx.TensorProto.STRING, [100], strings)
    sparse = helper.make_sparse_tensor(raw, onnx.numpy_helper.from_array(np.arange(5000)), [5000])
    inner = helper.make_graph([], "inner", [], [], [raw, texts])
    node = helper.make_node("Op", [], [], t=raw, g=inner, graphs=[inner], s=sparse, i=range(9999))
    model = models.proto("(float[1] x) => (float[1] y) { y = Neg(x) }")
    model.graph.initializer.extend([raw, listed, texts])
    model.graph.node.append(node)
    model.functions.add(name="F", node=[node], attribute_proto=node.attribute)
    for message in model, model.graph, model.graph.node[-1], model.graph.initializer[0]:
        message.doc_string = "kept"
        message.MergeFromString(b"\xa2\x06\x03new")
    return model


def test_an_edit_changes_nothing_else(tmp_path):
    model = with_large_tensors_everywhere()
    onnx.save(model, tmp_path / "m.onnx")
    sources = ModelFile(tmp_path / "m.onnx"), ModelFile(model)
    model.graph.name = "edited"
    for source in sources:
        outline = source.copy_outline()
        assert np.arange(5000, dtype="f").tobytes() not in outline.SerializeToString()
        outline.graph.name = b"edited"
        edited = onnx.load_from_string(source.with_outline(outline).contents())
        assert edited.SerializeToString() == model.SerializeToString()


def test_several_edits_copy_the_weights_once(tmp_path):
    graph = """(float[1,1000] x) => (float[1,1000] y) {
        h = MatMul(x, w)  r = RandomUniformLike(h)  s = Add(h, r)  y = Add(s, b) }"""
    model = models.build(graph, w=np.ones((1000, 1000), "f"), b=np.float32(0))
    (path := tmp_path / "m.onnx").write_bytes(model)
    options = {"expose": ["h"], "seed": 1, "initializers": {"b": np.float32(1)}}
    ort.Session(path, **options)
    tracemalloc.start()
    session = ort.Session(path, **options)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.2 * len(model) and session(np.ones((1, 1000), "f"))["h"].min() == 1000


def test_names_that_are_not_utf8_survive_edits():
    model = models.build("""(float[DIMS] x, bool c) => (float[DIMS] y, float[DIMS] z) {
        [NODE] HALF = Add(x, BIAS)
        y, z = If(c) <then_branch = t () => (HALF, HALF) {}, else_branch = e () => (x, x) {}> }""",
        BIAS=np.float32(1))  # fmt: skip
    for name in b"DIMS", b"NODE", b"HALF", b"BIAS":
        model = model.replace(name, name[:3] + b"\xff")
    session = ort.Session(ort.Graph(model), expose="all", initializers={"BIA\udcff": np.float32(5)})
    outputs = session([1], True)
    assert outputs["HAL\udcff"] == outputs["y"] == outputs["z"] == 6
    assert ort.inspect_model(model).nodes[0][:3] == ("NOD\udcff", "Add", ("x", "BIA\udcff"))


def nested(depth):
    """Protobuf's own classes would refuse to copy a graph so deep, so each is made in place."""
    model = models.proto("(float[1] x, bool c) => (float[1] y0) {}")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[f"y{level}"])
        other, graph = (
            node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            for name in ("else_branch", "then_branch")
        )
        for branch, output in (other, "x"), (graph, f"y{level + 1}"):
            branch.name = "branch"
            branch.output.add(name=output)
    graph.node.add(op_type="Neg", input=["x"], output=[f"y{depth}"])
    return model.SerializeToString()


@pytest.mark.skipif(not runtime_is_at_least(32), reason="each level doubles this runtime's load")
def test_subgraphs_nest_as_deep_as_the_runtime_allows():
    assert ort.Session(nested(31), optimization="none")([1], True)[0] == -1
    assert ort.inspect_model(nested(31)).operators == {"If": 31, "Neg": 1}
    for depth, cause in (40, "nested too deeply"), (2000, "damaged"):
        with pytest.raises(ort.ModelError, match=cause):
            ort.Session(nested(depth))


@pytest.mark.parametrize(
    "load", [ort.Session, ort.inspect_model, ort.compile_model, ort.SharedWeights]
)
def test_a_file_that_changes_while_it_is_read_is_refused(load, tmp_path, monkeypatch):
    path, original = tmp_path / "m.onnx", ModelFile.__init__
    path.write_bytes(models.relus(1))

    def open_and_then_overwrite(self, *arguments):
        original(self, *arguments)
        path.write_bytes(models.relus(1).replace(b"Relu", b"Tanh"))

    monkeypatch.setattr(ModelFile, "__init__", open_and_then_overwrite)
    with pytest.raises(ort.ModelError, match="changed while"):
        load(path)


@in_subprocess
def test_a_flipped_bit_in_subgraphs_or_functions_is_an_error_or_a_model():
    model = models.build("""(bool c, seq(float[]) s) => (float[1] y, float[1] z) {
        r = Loop(, c, s) <body = b (int64 i, bool go, seq(float[]) p) => (bool go, q) { q = Identity(p) }>
        y, z = test.F <way = t () => (float[1] a, float[1] a) { a = RandomNormal<shape = [1]>() }> (c) }
        <domain: "test", opset_import: ["": 21]>
        F <way> (c) => (y, z) { y, z = If(c) <then_branch: graph = @way, else_branch: graph = @way> }""")
    ort.Session(model, seed=1)
    for at, bits in product(range(len(model)), [0x01, 0x80]):
        damaged = model[:at] + bytes([model[at] ^ bits]) + model[at + 1 :]
        with suppress(ort.ModelError):
            ort.Session(damaged, seed=1, expose="all", log_level="fatal")
        with suppress(ort.ModelError):
            _ = ort.inspect_model(damaged).nodes
