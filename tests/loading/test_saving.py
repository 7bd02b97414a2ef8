"""Every way of writing a model leaves the old files whole until the new ones are."""

import os

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import isolated, linux_only

pytestmark = linux_only
WAYS = {
    "session": "ort.Session(source, save_optimized='out.onnx')",
    "graph": "ort.Graph(source).save('out.onnx')",
    "compiler": "ort.compile_model(source, 'out.onnx', weights_file='out.onnx.data')",
}


@pytest.fixture
def folder(tmp_path):
    for name, size in ("one", 4096), ("two", 8192), ("short", 300):
        (tmp_path / name).mkdir()
        model = models.proto(
            "(float[1] x) => (float[N] y) { y = Mul(x, w) }", w=np.full(size, size, "f")
        )
        models.save_with_external_data(model, tmp_path / name / "m.onnx")
    return tmp_path


@pytest.mark.parametrize("save", WAYS.values(), ids=WAYS)
def test_saving_over_a_model_that_is_in_use(folder, save):
    isolated(f"""
        sessions = {{}}
        for name, size in ("one", 4096), ("two", 8192), ("short", 300):
            source = name + "/m.onnx"
            {save}
            sessions[size] = ort.Session("out.onnx")
            assert all(session([1])[0][-1] == size for size, session in sessions.items())
    """, cwd=folder)  # fmt: skip
    assert set(os.listdir(folder)) == {"one", "two", "short", "out.onnx", "out.onnx.data"}


@pytest.mark.parametrize("save", WAYS.values(), ids=WAYS)
def test_a_save_that_fails_loses_nothing(folder, save):
    isolated(f"""
        import resource
        source = "one/m.onnx"
        {save}
        source = "two/m.onnx"
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))
        with pytest.raises(ort.ModelError, match="Cannot write"):
            {save}
        assert ort.Session("out.onnx")([1])[0][-1] == 4096
    """, cwd=folder)  # fmt: skip
    assert set(os.listdir(folder)) == {"one", "two", "short", "out.onnx", "out.onnx.data"}


def test_what_cannot_be_compiled(tmp_path):
    model = models.relus(1)
    ort.Session(model, save_optimized=tmp_path / "m.ort", optimization="basic")
    with pytest.raises(ort.ModelError, match="ORT format"):
        ort.compile_model(tmp_path / "m.ort")
    for name in "m.onnx", "../m.bin":
        with pytest.raises(ort.InputError, match="file of their own"):
            ort.compile_model(model, tmp_path / "m.onnx", weights_file=name)
