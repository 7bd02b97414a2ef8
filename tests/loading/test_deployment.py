"""Compiling, adapters, and sharing among sessions."""

import pickle

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import WARM, assert_same, f32, isolated, linux_only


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


def test_adapters_are_chosen_for_each_run(tmp_path, official):
    for scale in 1, 2:
        models.save_adapter(
            tmp_path / f"{scale}.onnx_adapter",
            a=np.full((4, 1), scale, "f"),
            b=np.ones((1, 4), "f"),
        )
    one = ort.RunOptions(adapters=[ort.Adapter(tmp_path / "1.onnx_adapter")])
    two = ort.RunOptions(adapters=[ort.Adapter((tmp_path / "2.onnx_adapter").read_bytes())])
    (tmp_path / "1.onnx_adapter").write_bytes(b"damaged")
    session, feed = ort.Session(models.low_rank_adaptable()), {"x": np.ones((1, 4), "f")}
    for _ in range(WARM):
        assert [session.run(feed, options=options)[0][0, 0] for options in (None, one, two)] == [
            1,
            5,
            9,
        ]
    with pytest.raises(ort.InputError, match="do not apply to a binding"):
        session.bind(feed).run(options=two)
    for bad in tmp_path / "1.onnx_adapter", tmp_path / "absent", b"":
        with pytest.raises(ort.ModelError, match="adapter"):
            ort.Adapter(bad)


@linux_only
def test_sharing_weights_saves_memory(tmp_path):
    (tmp_path / "m.onnx").write_bytes(models.perceptron(2048, 2048, 2048).SerializeToString())
    code = """
        x = np.ones((1, 2048), "f")
        sessions = [ort.Session(path, weights=shared)]
        before = resident_bytes()
        sessions += [ort.Session(path, weights=shared) for _ in range(6)]
        del shared
        print((resident_bytes() - before) / 2**25, {session(x)[0].sum().item() for session in sessions})
    """
    start = f"\n        path = {str(tmp_path / 'm.onnx')!r}; shared = "
    plain, shared = (
        isolated(start + made + code).stdout.split() for made in ("None", "ort.SharedWeights(path)")
    )
    assert float(plain[0]) > 5 and float(shared[0]) < 1.5
    assert plain[1:] == shared[1:]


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


@linux_only
def test_sharing_an_arena_saves_memory():
    code = """
        model = models.build("(int64[1] n) => (float y) { a = ConstantOfShape(n)  y = ReduceSum<keepdims=0>(a) }")
        sessions = [ort.Session(model, arena=ARENA) for _ in range(4)]
        before = resident_bytes()
        assert all(session([2**23])[0] == 0 for session in sessions)
        print((resident_bytes() - before) / 2**25)
    """
    own, shared = (
        float(isolated(code.replace("ARENA", arena), env={"MALLOC_PERTURB_": None}).stdout)
        for arena in ("True", "'shared'")
    )
    assert own > 3.5 and shared < 2.5


def test_shared_weights_refuse_another_version_of_their_model():
    old, new = (
        models.build("(float[1] x) => (float[N] y) { y = Mul(x, w) }", w=np.full(2000, value, "f"))
        for value in (1, 2)
    )
    shared = pickle.loads(pickle.dumps(ort.SharedWeights(old)))
    with pytest.raises(ort.InputError, match="another model"):
        ort.Session(new, weights=shared)
    assert ort.Session(new, weights=ort.SharedWeights(shared.arrays))([1])[0][0] == 1
