"""Weights that replace a model's own, or that sessions share."""

import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest

import ort_cffi as ort

import models
from support import assert_same, f32, in_subprocess, linux_only, run_scenario

ADD = "(float[N] x) => (float[N] y) { v = Neg(w)  y = Add(x, v) }"


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    return models.save_with_external_data(models.proto(ADD, w=f32(1, 2)), tmp_path / "model/m.onnx")


@pytest.mark.parametrize(
    "override", [[5, 6], np.array([5, 6], ">f4"), f32(5, 0, 6)[::2], f32(5, 6)]
)
def test_initializer_override_reaches_folded_constants(external, override):
    for model in models.build(ADD, w=f32(1, 2)), external:
        given = override.copy() if isinstance(override, list) else override.view()
        session = ort.Session(model, initializers={"w": given})
        assert session([0, 0])[0].tolist() == [-5, -6]


@in_subprocess
def test_initializer_override_is_the_sessions_own():
    model = models.build("(float[N] x) => (float[N] y) { y = Add(x, w) }", w=np.zeros(9999, "f"))
    weights = np.ones(9999, "f")
    session = ort.Session(model, initializers={"w": weights})
    weights[:] = 7
    del weights
    assert (session([1])[0] == 2).all()


def test_packed_initializer_override():
    model = models.build(
        "() => (float[3] y) { y = DequantizeLinear(w, s) }",
        w=np.zeros(3, ml_dtypes.int4),
        s=np.float32(1),
    )
    assert ort.Session(model, initializers={"w": [1, -8, 7]})()[0].tolist() == [1, -8, 7]


def test_replacing_an_initializer_that_shapes_depend_on():
    model = models.build("(float[6] x) => (float[A,B] y) { y = Reshape(x, s) }", s=np.array([2, 3]))
    new = {"s": np.array([3, 2])}
    for options in {"initializers": new}, {"weights": ort.SharedWeights(new)}:
        assert ort.Session(model, **options)(np.zeros(6, "f"))[0].shape == (3, 2)


def test_shared_weights_survive_every_optimisation():
    weights = np.arange(1600, dtype="f").reshape(40, 40)
    graph = """(float[40,40] x) => (float[40,40] y, float[40,40] z) {
        a = Transpose<perm=[1,0]>(x)  b = Add(a, w)  y = Transpose<perm=[1,0]>(b)  z = Neg(v) }"""
    model = models.build(graph, w=weights * 0, v=weights * 0)
    session = ort.Session(model, weights=ort.SharedWeights({"w": weights, "v": weights}))
    y, z = session(weights * 0)
    assert np.array_equal(y, weights.T) and np.array_equal(z, -weights)


@linux_only
def test_shared_weights_from_a_snapshot_with_external_data(tmp_path):
    models.save_with_external_data(models.perceptron(64, 64, 2), tmp_path / "m.onnx")
    (tmp_path / "snapshot").mkdir()
    for name in "m.onnx", "weights.bin":
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / name)
    path = tmp_path / "snapshot/m.onnx"
    x, shared = np.ones((1, 64), "f"), ort.SharedWeights(path)
    assert list(shared.arrays) == ["w0"]
    assert_same(ort.Session(path, weights=shared)(x)[0], ort.Session(path)(x)[0])
    with pytest.raises(ort.ModelError, match="data_dir"):
        ort.SharedWeights(path.read_bytes())
    with pytest.raises(ort.InputError, match="'w0' wants"):
        ort.Session(models.build("() => (float[1] y) { y = Neg(w0) }", w0=f32(1)), weights=shared)


def test_shared_weights_refuse_another_version_of_their_model():
    old, new = (
        models.build("(float[1] x) => (float[N] y) { y = Mul(x, w) }", w=np.full(2000, value, "f"))
        for value in (1, 2)
    )
    shared = pickle.loads(pickle.dumps(ort.SharedWeights(old)))
    with pytest.raises(ort.InputError, match="another model"):
        ort.Session(new, weights=shared)
    assert ort.Session(new, weights=ort.SharedWeights(shared.arrays))([1])[0][0] == 1


def test_a_large_packed_override():
    graph = "() => (float[2001] y) { y = DequantizeLinear(w, s) }"
    model = models.build(graph, w=np.zeros(2001, ml_dtypes.int4), s=np.float32(1))
    override = (np.arange(2001) % 7).tolist()
    assert ort.Session(model, initializers={"w": override})()[0].tolist() == override


@linux_only
def test_sharing_weights_saves_memory(tmp_path):
    (tmp_path / "m.onnx").write_bytes(models.perceptron(2048, 2048, 2048).SerializeToString())
    plain, shared = (
        run_scenario("shared_weights", tmp_path / "m.onnx", kind).stdout.split()
        for kind in ("own", "shared")
    )
    assert float(plain[0]) > 5 and float(shared[0]) < 1.5
    assert plain[1:] == shared[1:]


@pytest.mark.parametrize("size", [2, 2000])
def test_a_sparse_initializer_can_be_replaced(size):
    model = models.proto(f"(float[{size}] x) => (float[{size}] y) {{ y = Add(x, w) }}")
    parts = (onnx.numpy_helper.from_array(each, "w") for each in (np.float32([3]), np.int64([1])))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [size]))
    new = np.arange(size, dtype="f")
    for options in {"initializers": {"w": new}}, {"weights": ort.SharedWeights({"w": new})}:
        assert ort.Session(model, **options)(np.ones(size, "f"))[0].tolist() == (new + 1).tolist()
    with pytest.raises(ort.InputError, match="got shape"):
        ort.Session(model, initializers={"w": new[1:]})


@pytest.mark.parametrize(("is_input", "ir_version"), [(False, 10), (True, 10), (True, 3)])
def test_replacing_a_large_initializer_that_nothing_reads(is_input, ir_version):
    inputs = "float[1] x, float[2000] idle" if is_input else "float[1] x"
    model = models.proto(f"({inputs}) => (float[1] y) {{ y = Neg(x) }}", idle=np.ones(2000, "f"))
    model.ir_version = ir_version
    session = ort.Session(model, initializers={"idle": np.zeros(2000, "f")}, log_level="error")
    assert session([1])["y"].tolist() == [-1]
