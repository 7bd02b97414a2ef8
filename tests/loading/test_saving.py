"""Every way of writing a model leaves the old files whole until the new ones are."""

import os
import signal
import sys

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import in_subprocess, linux_only

WAYS = {
    "session": lambda source: ort.Session(source, save_optimized="out.onnx"),
    "graph": lambda source: ort.Graph(source).save("out.onnx"),
    "compiler": lambda source: ort.compile_model(source, "out.onnx", weights_file="out.onnx.data"),
}
FILES = {"one", "two", "short", "out.onnx", "out.onnx.data"}


@pytest.fixture
def folder(tmp_path):
    for name, size in ("one", 4096), ("two", 8192), ("short", 300):
        (tmp_path / name).mkdir()
        model = models.proto(
            "(float[1] x) => (float[N] y) { y = Mul(x, w) }", w=np.full(size, size, "f")
        )
        models.save_with_external_data(model, tmp_path / name / "m.onnx")
    return tmp_path


@linux_only
@pytest.mark.parametrize("way", WAYS)
@in_subprocess
def test_saving_over_a_model_that_is_mapped(folder, way):
    os.chdir(folder)
    sessions = {}
    for name, size in ("one", 4096), ("two", 8192), ("short", 300):
        WAYS[way](f"{name}/m.onnx")
        sessions[size] = ort.Session("out.onnx", map_weights=True)
        assert all(session([1])[0][-1] == size for size, session in sessions.items())
    assert set(os.listdir()) == FILES


@linux_only
@pytest.mark.parametrize("way", WAYS)
@in_subprocess
def test_a_save_that_fails_loses_nothing(folder, way):
    import resource

    os.chdir(folder)
    WAYS[way]("one/m.onnx")
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))
    with pytest.raises(ort.ModelError, match="Cannot write"):
        WAYS[way]("two/m.onnx")
    assert ort.Session("out.onnx")([1])[0][-1] == 4096
    assert set(os.listdir()) == FILES


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows locks a file that is mapped")
@pytest.mark.parametrize("way", WAYS)
def test_saving_over_a_locked_model_loses_nothing(folder, way, monkeypatch):
    monkeypatch.chdir(folder)
    WAYS[way]("one/m.onnx")
    with ort.Session("out.onnx", map_weights=True):
        with pytest.raises(ort.ModelError, match="Cannot write"):
            WAYS[way]("two/m.onnx")
        assert ort.Session("out.onnx")([1])[0][-1] == 4096
    WAYS[way]("two/m.onnx")
    assert ort.Session("out.onnx")([1])[0][-1] == 8192
    assert set(os.listdir()) == FILES
