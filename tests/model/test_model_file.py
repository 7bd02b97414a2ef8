"""Reading a model's file without the runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper

import ort_cffi as ort
from ort_cffi.model import walk
from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.wire import field

import models


def with_mark_of_ort_format():
    model = models.proto("(float[1] x) => (float[1] y) { y = Neg(x) }")
    model.producer_name = "ORTModule"
    assert model.SerializeToString()[4:8] == b"ORTM"
    return model.SerializeToString()


def with_unknown_groups():
    """Field 100 is a group that holds another, and what would be a graph outside it."""
    start, end = b"\xa3\x06", b"\xa4\x06"
    group = start + start + end + field(7, b"\xff") + end
    model = models.build("(float[1] x) => (float[1] y) { y = Neg(x) }")
    return model + group + field(7, group)


@pytest.mark.parametrize("make", [with_mark_of_ort_format, with_unknown_groups])
def test_a_valid_model_in_an_unusual_form(make, tmp_path):
    (tmp_path / "m.onnx").write_bytes(make())
    for model in make(), tmp_path / "m.onnx":
        assert ort.inspect_model(model).opsets == {"ai.onnx": 21}
        assert ort.SharedWeights(model).arrays == {}
        for each in model, ort.Graph(model), ort.compile_model(model):
            for options in {}, {"cache_dir": tmp_path}, {"cache_dir": tmp_path}:
                assert ort.Session(each, **options)([1])[0] == -1


def test_the_outline_has_all_but_the_large_weights(tmp_path):
    model = models.perceptron(512, 512, 2)
    constant = onnx.numpy_helper.from_array(np.ones(99999, "f"))
    model.graph.node.append(helper.make_node("Constant", [], ["a"], value=constant))
    model.graph.node.append(helper.make_node("Constant", [], ["b"], value_ints=range(9999)))
    onnx.save(model, tmp_path / "m.onnx")
    source = ModelFile(tmp_path / "m.onnx")
    assert source.contents() == model.SerializeToString()
    model.graph.initializer[0].ClearField("raw_data")
    model.graph.node[-2].attribute[0].t.ClearField("raw_data")
    outline = source.copy_outline()
    assert onnx.load_from_string(source.with_outline(outline).contents()) == onnx.load(source.path)
    for tensor in walk.tensors(outline):
        tensor.ClearField("omitted")
    assert outline.SerializeToString() == model.SerializeToString()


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
