"""Models that come as objects, and the causes of a missing kernel and of damaged weights."""

import io
import pickle

import numpy as np
import onnx
import pytest

import ort_cffi as ort

import models
from support import f32

NEGATE = "(float[N] x) => (float[N] y) { y = Neg(x) }"


def test_a_proto_and_open_files(tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(models.build(NEGATE))
    with open(path, "rb") as file, open(path, "rb") as second, open(path, "rb") as third:
        proto = models.proto(NEGATE)
        sessions = [ort.Session(each) for each in (proto, file, io.BytesIO(third.read()))]
        assert ort.inspect_model(proto) == ort.inspect_model(second) == ort.inspect_model(path)
        assert not file.closed
    proto.graph.node[0].op_type = "Abs"
    for session in sessions:
        assert session(f32(1))[0] == pickle.loads(pickle.dumps(session))(f32(1))[0] == -1


@pytest.mark.parametrize("load", [ort.Session, ort.inspect_model])
def test_files_that_cannot_be_read(load, tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(models.build(NEGATE))
    with open(path) as text, pytest.raises(ort.ModelError, match='"rb"'):
        load(text)
    with open(path, "rb") as file:
        load(file)
        with pytest.raises(ort.ModelError, match=r"seek\(0\)"):
            load(file)
        file.seek(0)
        load(file)
    with pytest.raises(ort.ModelError, match="closed file"):
        load(file)


def test_a_proto_finds_external_data_only_where_it_is_told(tmp_path, monkeypatch):
    path = models.save_with_external_data(models.perceptron(4, 4), tmp_path / "m.onnx")
    proto, x = onnx.load(path, load_external_data=False), np.ones((1, 4), np.float32)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ort.ModelError, match="data_dir="):
        ort.Session(proto)
    assert (ort.Session(proto, data_dir=tmp_path)(x)[0] == ort.Session(path)(x)[0]).all()


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("a = Cast<to=TYPE>(x)  b = Conv(a, a)", "no Conv kernel for float64. "),
        ("c = Conv(x, x)  a = Cast<to=TYPE>(c)  [two] b = Conv(a, a)", "kernel for float64. "),
        ("c = Conv(x, x)  a = Cast<to=TYPE>(c)  b = Conv(a, a)", "float32, or else float64. "),
    ],
)
def test_a_missing_kernel_names_the_type(nodes, words, capfd):
    graph = f"(float[1,1,3] x) => (float[1,1,1] y) {{ {nodes}  y = Cast<to=1>(b) }}"
    with pytest.raises(ort.ModelError, match=words + ".* float32"):
        ort.Session(models.build(graph.replace("TYPE", str(onnx.TensorProto.DOUBLE))))
    ort.Session(models.build(graph.replace("TYPE", str(onnx.TensorProto.FLOAT))))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("map_weights", [False, True])
@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (bytes(5000), "is cut short: it has 5,000 bytes of 8,192"),
        (b"", "is cut short: it has 0 bytes"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
    ],
    ids=["cut", "empty", "pointer"],
)
def test_damaged_external_data(tmp_path, map_weights, contents, cause):
    path = models.save_with_external_data(models.perceptron(32, 32, 32), tmp_path / "m.onnx")
    (tmp_path / "weights.bin").write_bytes(contents)
    with pytest.raises(ort.ModelError, match=f"'weights.bin' {cause}"):
        ort.Session(path, map_weights=map_weights)
    with pytest.raises(ort.ModelError, match=f"'weights.bin' {cause}"):
        ort.Session(path.read_bytes(), external_data={"weights.bin": contents})
