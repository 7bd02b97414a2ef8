"""What earlier releases pickled still loads. make_pickles.py says how the files were made."""

import pickle
import shutil
import sys

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import TESTS, assert_same, f32, linux_only

SESSIONS = "bytes path data_dir policy device options initializers shared graph around operators"


@pytest.fixture(params=["version_1", "version_2"])
def stored(request):
    return TESTS / "migration" / request.param


@pytest.fixture
def unpickle(stored):
    return lambda name: pickle.loads((stored / f"{name}.pickle").read_bytes())


@pytest.fixture
def model_files(stored, tmp_path, monkeypatch):
    for name in "m.onnx", "weights.bin":
        shutil.copy(stored / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@linux_only
@pytest.mark.parametrize("name", SESSIONS.split())
def test_sessions(unpickle, model_files, name):
    session = unpickle(f"session_{name}")
    for each in session, pickle.loads(pickle.dumps(session)):
        assert_same(each([10, 20])["y"], f32(11, 22))


@linux_only
def test_options_and_digests_still_count(unpickle, model_files):
    session = unpickle("session_options")
    assert (session.threads, session.inputs[0].shape) == (3, (2,))
    assert session.end_profiling().events
    (model_files / "weights.bin").write_bytes(bytes(8))
    for name in "path", "data_dir", "around":
        with pytest.raises(ort.ModelError, match="not the files"):
            unpickle(f"session_{name}")


def test_outputs(unpickle):
    outputs = unpickle("outputs")
    expected = {
        "tensor": f32(1, 2),
        "strings": np.array(["a", "é"], object),
        "sequence": [f32(1, 2)],
        "optional": [f32(1, 2)],
        "maps": [{0: 1.0, 1: 2.0, 2: 3.0}],
    }
    for name, result in expected.items():
        plain, values = outputs[name]
        assert_same(plain["y"], result)
        assert_same(values["y"].to_python(), result)
    plain, values = outputs["sparse"]
    for sparse in plain["x"], values["x"].to_python():
        assert sparse.toarray().tolist() == [[1, 0], [0, 2]]


def test_descriptions(unpickle):
    info, placement, costs, profile, device = unpickle("descriptions")
    assert info == ort.inspect_model(models.zip_map())
    assert placement["CPUExecutionProvider"][0].operator == "Relu"
    assert "Relu" in [cost.operator for cost in costs] and profile.events == []
    assert device.type is ort.DeviceType.CPU


def test_only_the_stored_names_are_resolved():
    assert not hasattr(sys.modules["ort_cffi.editor"], "Session")
