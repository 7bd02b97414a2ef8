"""Pickled sessions, and the other processes that they are sent to."""

import multiprocessing
import pickle
import sys
import time
from functools import partial

import pytest

import ort_cffi as ort

import models
from support import ROOT, f32, in_subprocess, linux_only, need, run_process, run_scenario

NEGATE = models.build("(float[N] x) => (float[N] y) { y = Neg(x) }")


@pytest.mark.parametrize("method", ["spawn", pytest.param("fork", marks=linux_only)])
@in_subprocess
def test_multiprocessing(method):
    session = ort.Session(NEGATE)
    session([0])
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert [out["y"][0] for out in pool.map(session, [[n] for n in range(8)])] == [
            -n for n in range(8)
        ]


def test_pickle_is_the_recipe(tmp_path, monkeypatch):
    model = models.build("(float[N] x) => (float[N] y) { y = Add(x, w) }", w=f32(1))
    (tmp_path / "m.onnx").write_bytes(model)
    monkeypatch.chdir(tmp_path)
    session = ort.Session(
        "m.onnx", dims={"N": 1}, initializers={"w": [5]}, providers=[ort.devices()[0]]
    )
    data = pickle.dumps(session)
    monkeypatch.chdir(ROOT)
    twin = pickle.loads(data)
    assert twin([1])[0] == 6 and twin.inputs[0].shape == (1,)

    late = ort.Session(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").write_bytes(NEGATE)
    with pytest.raises(ort.ModelError, match="not the file"):
        pickle.loads(data)
    with pytest.raises(ort.ModelError, match="has changed"):
        pickle.dumps(late)


def test_pickle_notices_other_external_data(tmp_path):
    session = ort.Session(
        models.save_with_external_data(models.perceptron(8, 8), tmp_path / "m.onnx")
    )
    data, late = pickle.dumps(session), ort.Session(tmp_path / "m.onnx")
    assert pickle.loads(data).outputs == session.outputs
    time.sleep(0.05)  # File times are coarse.
    (tmp_path / "weights.bin").unlink()
    (tmp_path / "weights.bin").write_bytes(bytes(256))
    for action in partial(pickle.loads, data), partial(pickle.dumps, late):
        with pytest.raises(ort.ModelError, match=r"not the files|has changed"):
            action()


def test_dask_loads_once_in_each_worker_without_the_file():
    need("distributed")
    run_scenario("dask_cluster", timeout=600)


def test_the_dask_example(tmp_path):
    need("distributed")
    (tmp_path / "m.onnx").write_bytes(models.relus(1))
    command = [sys.executable, ROOT / "examples/dask_scoring.py", tmp_path / "m.onnx"]
    assert run_process(command, timeout=600).stdout == "Scored 1600 rows in 16 partitions.\n"


@linux_only
@pytest.mark.parametrize("link", ["folder", "file"])
def test_pickling_notices_a_link_that_leads_to_other_weights(tmp_path, link):
    for value in 1, 2:
        (tmp_path / str(value)).mkdir()
        model = models.proto("(float[1] x) => (float[1] y) { y = Mul(x, w) }", w=f32(value))
        path = models.save_with_external_data(model, tmp_path / str(value) / "m.onnx")
    name, inside = ("current", "") if link == "folder" else ("weights.bin", "weights.bin")
    (tmp_path / name).symlink_to(tmp_path / "1" / inside)
    session = ort.Session(
        path.read_bytes(), data_dir=tmp_path / "current" if link == "folder" else tmp_path
    )
    time.sleep(0.02)  # A tick of the file system's clock.
    (tmp_path / name).unlink()
    (tmp_path / name).symlink_to(tmp_path / "2" / inside)
    with pytest.raises(ort.ModelError, match="changed on disk"):
        pickle.dumps(session)
