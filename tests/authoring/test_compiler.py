"""Compiling ahead of time."""

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import assert_same


def test_compile_to_bytes_and_to_a_file(tmp_path):
    model, x = models.perceptron(32, 32).SerializeToString(), np.ones((1, 32), "f")
    ort.compile_model(model, tmp_path / "m.onnx", weights_file="m.bin")
    assert (tmp_path / "m.bin").stat().st_size >= 4096
    for compiled in ort.compile_model(model), tmp_path / "m.onnx":
        assert_same(ort.Session(compiled)(x)[0], ort.Session(model)(x)[0])
    with pytest.raises(ort.ModelError, match="Unable to compile any nodes"):
        ort.compile_model(model, require_compiled=True)
    with pytest.raises(ort.InputError, match="being read"):
        ort.compile_model(tmp_path / "m.onnx", tmp_path / "m.onnx")
    with pytest.raises(ort.ModelError, match="cut short"):
        ort.compile_model(model[:99])


def test_what_cannot_be_compiled(tmp_path):
    model = models.relus(1)
    ort.Session(model, save_optimized=tmp_path / "m.ort", optimization="basic")
    with pytest.raises(ort.ModelError, match="ORT format"):
        ort.compile_model(tmp_path / "m.ort")
    for name in "m.onnx", "../m.bin":
        with pytest.raises(ort.InputError, match="file of their own"):
            ort.compile_model(model, tmp_path / "m.onnx", weights_file=name)


def test_compiling_a_graph():
    graph = ort.Graph(models.relus(1, "2"))
    graph.output(graph.node("Neg", "y0"), "f")
    assert ort.Session(ort.compile_model(graph))([-1, 2])[0].tolist() == [0, -2]


@pytest.mark.parametrize("value", [1.5, "a\0", "\ud800", np.ones(2)], ids=ascii)
@pytest.mark.parametrize("argument", ["output", "weights_file", "embed", "require_compiled"])
def test_an_odd_argument_is_named(tmp_path, argument, value):
    with pytest.raises(ort.InputError, match=f"{argument}= takes"):
        ort.compile_model(models.relus(1), **{"output": tmp_path / "m.onnx", argument: value})
