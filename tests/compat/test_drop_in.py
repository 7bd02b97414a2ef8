"""What programs for the official package rely on, though the native interface is stricter."""

import copy
import pickle

import numpy as np
import onnx
import pytest

import ort_cffi as ort
from ort_cffi import compat
from ort_cffi.compat.errors import Fail, InvalidArgument

import models
from support import WARM, assert_same, f32, in_subprocess, need

ENCODER = models.build(
    """(string[N,1] x) => (int64[N,1] y) {
        y = ai.onnx.ml.LabelEncoder<keys_strings=["red", "nan", "None"], values_int64s=[0, 9, 5]>(x)
    }"""
)
NOISE = models.build("(float[4] x) => (float[4] y) { y = RandomNormalLike(x) }")


@pytest.mark.parametrize("nan", [float("nan"), np.float32("nan")], ids=type)
def test_nan_among_strings(official, nan):
    ours, theirs = compat.InferenceSession(ENCODER), official.InferenceSession(ENCODER)
    wide = np.array([["red", "blue"], [nan, "red"]], object)
    for column in [wide[:, :1], wide[:, 1:], [["red"], [nan]], wide[::-1, :1]] * WARM:
        assert_same(ours.run(None, {"x": column}), theirs.run(None, {"x": column}))
    assert ours.run(None, {"x": wide[:, :1]})[0].tolist() == [[0], [9]]
    assert wide[1, 0] is nan


@pytest.mark.parametrize(
    "column",
    [[[np.nan], [["a"]]], [[np.nan], [1]], [[np.nan], ["a", "b"]], [np.nan], np.array([[np.nan]])],
    ids=str,
)
def test_nan_excuses_nothing_else(column):
    with pytest.raises(InvalidArgument):
        compat.InferenceSession(ENCODER).run(None, {"x": column})


def test_none_is_a_category_but_never_a_word():
    column = np.array([["red"], [None], [np.nan]], object)
    assert compat.InferenceSession(ENCODER).run(None, {"x": column})[0].tolist() == [[0], [5], [9]]
    encodes_joined_text = models.build(
        """(string[N,1] x) => (int64[N,1] y) {
            twice = StringConcat(x, x)
            y = ai.onnx.ml.LabelEncoder<keys_strings=["redred"], values_int64s=[0]>(twice)
        }"""
    )
    for model in models.identity("string[N,1]"), encodes_joined_text:
        with pytest.raises(InvalidArgument, match="None"):
            compat.InferenceSession(model).run(None, {"x": column})


def test_the_native_session_refuses_both():
    with pytest.raises(ort.InputError, match="nan"):
        ort.Session(ENCODER)([["red"], [np.nan]])
    with pytest.raises(ort.InputError, match="scalar"):
        ort.Session(models.identity("float"))(f32(1, 2))


@pytest.mark.parametrize(("kind", "dtype"), [("float", "f"), ("string", str), ("bool", bool)])
def test_an_input_declared_as_a_scalar_takes_any_shape(official, kind, dtype):
    model = models.identity(kind)
    ours, theirs = compat.InferenceSession(model), official.InferenceSession(model)
    for session in ours, pickle.loads(pickle.dumps(ours)):
        assert session.get_inputs()[0].shape == []
        for shape in (), (1,), (3,), (2, 2), (0,), ():
            feed = {"x": np.ones(shape).astype(dtype)}
            for _ in range(WARM):
                assert_same(session.run(None, feed), theirs.run(None, feed))


def test_any_shape_in_sequences_and_bindings(official):
    def use(package):
        items = package.InferenceSession(models.identity("seq(float)"))
        session = package.InferenceSession(
            models.build("(float x) => (float[N] y, float z) { y = Neg(x)  z = Abs(x) }")
        )
        binding, y = session.io_binding(), f32(0, 0)
        binding.bind_cpu_input("x", x := f32(1, -2))
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        binding.bind_output("z")
        session.run_with_iobinding(binding)
        return [items.run(None, {"x": [x, f32(3)]}), binding.copy_outputs_to_cpu()]

    assert_same(use(compat), use(official))


@in_subprocess
def test_operators_of_the_extensions_package_take_vectors():
    need("onnxruntime_extensions")
    compat.install()
    from onnxruntime_extensions import PyOrtFunction, StringMapping, VectorToString

    rename = PyOrtFunction.from_customop(StringMapping, map={"colour": "color"})
    assert rename(np.array(["colour", "size"])).tolist() == ["color", "size"]
    assert rename(np.array(["colour"])).tolist() == ["color"]
    decode = PyOrtFunction.from_customop(VectorToString, map={"up": [0, 1]}, unk="?")
    assert decode(np.array([[0, 1], [1, 0]])).tolist() == ["up", "?"]


@in_subprocess
def test_set_seed(tmp_path):
    def draw(model=NOISE, options=None):
        return compat.InferenceSession(model, options).run(None, {"x": [0] * 4})[0].tolist()

    compat.set_seed(7)
    assert draw() == ort.Session(NOISE, seed=7)([0] * 4)[0].tolist()
    seven = draw()
    compat.set_seed(np.int64(8))
    assert draw() != seven

    options = compat.SessionOptions()
    options.optimized_model_filepath = saved = str(tmp_path / "saved.onnx")
    assert draw(options=options) == draw()
    assert "seed" not in [each.name for each in onnx.load(saved).graph.node[0].attribute]

    ort.Session(NOISE, save_optimized=tmp_path / "saved.ort")
    with pytest.warns(UserWarning, match="no effect.*ORT format"):
        assert len(draw(tmp_path / "saved.ort")) == 4


@in_subprocess
def test_a_block_quantizer_says_what_it_needs():
    compat.install()
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(models.perceptron(64, 64), MatMulBnb4Quantizer.NF4, 32)
    with pytest.raises(ort.LibraryError, match="official onnxruntime extension"):
        quantizer.process()


def test_copied_session_options_are_independent():
    model = models.build("(float[N] x) => (float[N] y) { y = Mul(x, k) }", k=f32(2))
    first = compat.SessionOptions()
    first.logid = "kept"
    first.add_session_config_entry("a", "1")
    second = copy.copy(first)
    second.add_session_config_entry("a", "2")
    second.add_initializer("k", compat.OrtValue.ortvalue_from_numpy(f32(5)))
    seen = [
        (each.logid, each.get_session_config_entry("a"), session.run(None, {"x": [1]})[0].item())
        for each in (first, second)
        for session in [compat.InferenceSession(model, each)]
    ]
    assert seen == [("kept", "1", 2), ("kept", "2", 5)]


def test_copied_run_options_are_independent():
    session, feed = compat.InferenceSession(NOISE), {"x": [0] * 4}
    first = compat.RunOptions()
    first.add_run_config_entry("a", "1")
    session.run(None, feed, first)
    second = copy.copy(first)
    second.terminate = True
    with pytest.raises(Fail, match="cancelled"):
        session.run(None, feed, second)
    assert len(session.run(None, feed, first)) == 1
    assert second.get_run_config_entry("a") == "1"


def test_copied_bindings_are_independent():
    session = compat.InferenceSession(models.relus(2, "1"))
    first, buffer = session.io_binding(), f32(0)
    first.bind_cpu_input("x0", f32(1))
    first.bind_cpu_input("x1", f32(2))
    first.bind_output("y0")
    session.run_with_iobinding(first)
    second = copy.copy(first)
    second.bind_cpu_input("x0", f32(3))
    second.bind_output("y1", "cpu", 0, np.float32, [1], buffer.ctypes.data)
    for binding in second, first:
        session.run_with_iobinding(binding)
    assert_same(first.copy_outputs_to_cpu(), [f32(1)])
    assert_same(second.copy_outputs_to_cpu(), [f32(3), f32(2)])
