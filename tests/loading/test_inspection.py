"""What a session and `inspect_model` say about a model."""

import dataclasses
import pickle

import numpy as np
import onnx
import pytest

import ort_cffi as ort
from ort_cffi.types import dtypes

import models
from support import f32, in_subprocess, runtime_is_at_least

ADD = "(float[N] x) => (float[N] y) { v = Neg(w)  y = Add(x, v) }"


loaders = pytest.mark.parametrize("load", [ort.Session, ort.inspect_model])


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    return models.save_with_external_data(models.proto(ADD, w=f32(1, 2)), tmp_path / "model/m.onnx")


@loaders
def test_description(load):
    model = models.proto(
        """(float[N,3,?] a, int64 b, string[] c, seq(map(string, float)) d,
            optional(seq(bfloat16[2])) e, float[2] w) => (float[N,3,?] y) { y = Relu(a) }""",
        w=f32(1, 2),
    )
    model.producer_name, model.domain, model.doc_string, model.model_version = "p", "d", "é", 7
    model.graph.doc_string = "g"
    onnx.helper.set_model_props(model, {"k": "v", "empty": ""})
    described = load(model.SerializeToString())
    a, b, c, d, e = described.inputs
    assert (a.name, a.dtype, a.shape, a.dim_names) == (
        "a",
        np.float32,
        (None, 3, None),
        ("N", None, None),
    )
    assert (b.shape, b.dim_names, c.shape, c.dtype) == ((), (), None, object)
    assert (d.type.kind, d.type.element.key, d.dtype, d.shape) == ("sequence", object, None, None)
    assert repr(a) == "ValueInfo('a', tensor(float32, [N, 3, ?]))"
    assert str(e.type) == "optional(sequence(tensor(bfloat16, [2])))"
    assert [info.name for info in described.overridable_initializers] == ["w"]
    assert described.metadata == ort.Metadata(
        "p", "main", "d", "é", "g", 7, {"k": "v", "empty": ""}
    )
    assert pickle.loads(pickle.dumps((a, e, described.metadata))) == (a, e, described.metadata)
    with pytest.raises(dataclasses.FrozenInstanceError):
        a.name = "b"
    with pytest.raises(TypeError):
        described.metadata.custom["k"] = "w"


def test_inspection_needs_no_kernels_or_weights(external):
    (external.parent / "weights.bin").unlink()
    assert ort.inspect_model(external).outputs[0].shape == (2,)
    graph = (
        "(float[N,2] x, seq(map(int64, float)) s, optional(bool) o, float[] u) => (float[N,2] y)"
    )
    known = ort.inspect_model(models.build(graph + "{ y = Relu(x) }"))
    custom = ort.inspect_model(models.build(graph + "{ y = test.Unknown(x) }"))
    assert (custom.inputs, custom.outputs) == (known.inputs, known.outputs)
    assert custom.opsets == {"ai.onnx": 21, "test": 1}
    with pytest.raises(ort.ModelError, match=r"Unknown.*operators="):
        ort.Session(models.build(graph + "{ y = test.Unknown(x) }"))


@pytest.mark.skipif(not runtime_is_at_least(32), reason="this runtime has no newer types")
@in_subprocess
def test_element_types_newer_than_ours():
    float6 = models.passthrough(onnx.helper.make_tensor_type_proto(27, [2]))
    assert ort.inspect_model(float6).inputs[0].dtype is None
    # The runtime loads no type that we lack, so forget one.
    del dtypes._BY_CODE[26]
    session = ort.Session(models.passthrough(onnx.helper.make_tensor_type_proto(24, [2])))
    assert (session.inputs[0].dtype, session.inputs[0].shape) == (None, (2,))
    with pytest.raises(ort.OrtError):
        session(np.ones(2, "u1"))


@loaders
def test_notebook_table_escapes_text(load):
    model = models.proto("(float[N] x) => (float[N] y) { y = Relu(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "<i>"
    onnx.helper.set_model_props(model, {"<script>": "<img src=x>"})
    page = load(model.SerializeToString())._repr_html_()
    assert "&lt;script&gt;" in page and "[&lt;i&gt;]" in page and "<table" in page
    assert "<script" not in page and "<img" not in page
