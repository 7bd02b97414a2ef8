"""What a loaded model tells the features that judge by its graph."""

import numpy as np
import pytest

import ort_cffi as ort
from ort_cffi.model.tensor_data import array_of
from ort_cffi.session import runner_of

import models
from support import f32

GRAPH = "(float[N] x) => (float[N] y, float[N] z) { v = Neg(k)  y = Add(x, v)  z = Mul(x, w) }"
MODEL = models.build(GRAPH, k=f32(1), w=np.ones(100_000, "f"))


def outline_of(session):
    return runner_of(session).model.outline


@pytest.mark.parametrize("loads", [1, 2])
def test_the_outline_is_that_of_the_model_as_it_was_loaded(tmp_path, loads):
    (path := tmp_path / "m.onnx").write_bytes(MODEL)
    for _ in range(loads):
        session = ort.Session(path, cache_dir=tmp_path / "cache", initializers={"k": [5]})
    path.write_bytes(models.relus(1))
    outline = outline_of(session)
    assert [node.op_type for node in outline.graph.node] == ["Neg", "Add", "Mul"]
    assert array_of(outline.graph.initializer[0]).tolist() == [5]
    assert outline.ByteSize() < 1000


def test_the_outline_lacks_what_outputs_dropped():
    assert len(outline_of(ort.Session(MODEL, outputs=["z"])).graph.node) == 1


def test_ort_format_has_no_outline(tmp_path):
    ort.Session(MODEL, save_optimized=tmp_path / "m.ort", optimization="basic")
    assert outline_of(ort.Session(tmp_path / "m.ort")) is None


def test_a_wrongly_declared_shape_is_warned_of_once_in_each_session(caplog):
    for count in 1, 2:
        session = ort.Session(models.build("(float[n] x) => (float[1] label) { label = Neg(x) }"))
        for size in range(2, 22):
            session([0] * size)
        assert len(caplog.records) == count and "label" in caplog.text
