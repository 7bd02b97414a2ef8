"""What programs for the official package rely on, though the native interface is stricter."""

import copy
import json
import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import ort_cffi as ort
from ort_cffi import compat
from ort_cffi.compat.errors import Fail, InvalidArgument

import models
from support import WARM, assert_same, f32, in_subprocess, linux_only, need

ENCODER = models.build(
    """(string[N,1] x) => (int64[N,1] y) {
        y = ai.onnx.ml.LabelEncoder<keys_strings=["red", "nan", "None"], values_int64s=[0, 9, 5]>(x)
    }"""
)
EXTENSIONS = "ai.onnx.contrib"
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
def test_operators_of_the_extensions_package_take_vectors(extensions_library):
    """That package declares each input as a scalar, whatever it is given."""
    helper = onnx.helper
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.STRING, []) for name in "xy")
    node = helper.make_node("StringMapping", ["x"], ["y"], domain=EXTENSIONS, map="colour\tcolor")
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid(EXTENSIONS, 1)]
    graph = helper.make_graph([node], "rename", [x], [y])
    options = compat.SessionOptions()
    options.register_custom_ops_library(extensions_library)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()
    session = compat.InferenceSession(model, options)
    for words, renamed in (["colour", "size"], ["color", "size"]), (["colour"], ["color"]):
        assert session.run(None, {"x": np.array(words)})[0].tolist() == renamed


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
    need("onnxruntime")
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


def test_strings_as_raw_bytes(official):
    model = models.identity("string[N]")
    ours, theirs = compat.InferenceSession(model), official.InferenceSession(model)
    raw = np.array([b"ab", "é".encode(), b"c"], "V2")
    for x in raw, raw[::-1]:
        assert_same(ours.run(None, {"x": x}), theirs.run(None, {"x": x}))
    assert ours.run(None, {"x": raw})[0].tolist() == ["ab", "é", "c\0"]
    with pytest.raises(InvalidArgument):
        ours.run(None, {"x": np.zeros(2, [("field", "i2")])})


def test_nodes_are_grouped_as_the_runtime_assigned_them(official):
    def groups(package):
        options = package.SessionOptions()
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        model = models.build("(float[N] x) => (float[N] y) { a = Neg(x)  y = Exp(a) }")
        session = package.InferenceSession(model, options)
        parts = session.get_provider_graph_assignment_info()
        return [(part.ep_name, [node.op_type for node in part.get_nodes()]) for part in parts]

    assert groups(compat) == groups(official) and len(groups(compat)) == 2


@in_subprocess
def test_an_arenas_limit():
    model = models.build(
        "(float[N,1] x) => (float[1,1] y) { t = Transpose(x)  a = Add(x, t)  y = ReduceSum(a) }"
    )
    arena, default = compat.OrtAllocatorType.ORT_ARENA_ALLOCATOR, compat.OrtMemType.DEFAULT
    cpu, cuda = (compat.OrtMemoryInfo(name, arena, 0, default) for name in ("Cpu", "Cuda"))
    options, small = compat.SessionOptions(), {"x": np.ones((10, 1), "f")}
    options.add_session_config_entry("session.use_env_allocators", "1")
    large = {"x": np.ones((2000, 1), "f")}  # It needs 16 MB.
    earlier = compat.InferenceSession(model, options)
    for limit in compat.OrtArenaCfg({"max_mem": 4 << 20}), compat.OrtArenaCfg(4 << 20, -1, -1, -1):
        compat.create_and_register_allocator(cpu, limit)
        limited = compat.InferenceSession(model, options)
        with pytest.raises(ort.OrtError, match="memory"):
            limited.run(None, large)
        assert limited.run(None, small)[0] == 200
    compat.create_and_register_allocator_v2("CPUExecutionProvider", cpu, {}, None)
    for session in earlier, compat.InferenceSession(model, options):
        assert session.run(None, large)[0] > 0
    with pytest.raises(RuntimeError, match="Did you mean 'max_mem'"):
        compat.OrtArenaCfg({"max_memory": 1})
    with pytest.raises(RuntimeError, match="0 or 1"):
        compat.create_and_register_allocator(cpu, compat.OrtArenaCfg(0, 5, -1, -1))
    with pytest.warns(UserWarning, match="gpu_mem_limit"):
        compat.create_and_register_allocator(cuda, limit)


@in_subprocess(env={"ORT_LOAD_CONFIG_FROM_MODEL": "1"})
def test_options_from_the_model(tmp_path):
    def load(config):
        model = models.proto("(float[N] x) => (float[N] y) { y = Add(x, w) }", w=f32(1))
        onnx.helper.set_model_props(model, {"ort_config": config})
        return compat.InferenceSession(model.SerializeToString(), given)

    os.chdir(tmp_path)
    given = compat.SessionOptions()
    given.inter_op_num_threads = 2
    given.add_free_dimension_override_by_name("N", 1)
    settings = {"intra_op_num_threads": 3, "enable_profiling": 1, "graph_optimization_level": 1}
    session = load(json.dumps({"session_options": settings | {"unknown": 0}}))
    used = session.get_session_options()
    assert {name: getattr(used, name) for name in settings} == settings
    assert (used.inter_op_num_threads, given.intra_op_num_threads) == (0, 0)
    assert session.get_inputs()[0].shape == [1] and session.run(None, {"x": f32(1)})[0] == 2
    assert os.path.exists(session.end_profiling())
    for config in "{", "[]", '{"session_options": {"execution_mode": 7}}':
        with pytest.raises(InvalidArgument, match="ort_config"):
            load(config)


@linux_only
@pytest.mark.parametrize(
    ("variable", "entry", "is_mapped"),
    [(None, None, False), ("1", None, True), (None, "1", True), ("1", "0", False)],
)
def test_weights_can_be_shared_between_workers(tmp_path, monkeypatch, variable, entry, is_mapped):
    text = "(int64[N] x) => (float[N] y) { y = Gather(w, x) }"
    model = models.proto(text, w=np.arange(500_000, dtype="f"))
    path, options = (
        models.save_with_external_data(model, tmp_path / "m.onnx"),
        compat.SessionOptions(),
    )
    monkeypatch.setenv("ORT_CFFI_MAP_WEIGHTS", variable or "")
    if entry:
        options.add_session_config_entry("ort_cffi.map_weights", entry)
    session = compat.InferenceSession(path, options)
    assert session.run(None, {"x": [7]})[0] == 7
    assert (str(tmp_path / "weights.bin") in Path("/proc/self/maps").read_text()) == is_mapped


def test_past_and_present_may_be_one_buffer():
    session = compat.InferenceSession(
        models.build("""(float[1,1,16] q, float[1,1,8] k, float[1,1,8] v, float[1,1,P,8] past_k,
            float[1,1,P,8] past_v, int32[1] last, int32 total)
            => (float[1,1,16] y, float[1,1,T,8] present_k, float[1,1,T,8] present_v) {
            y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>
                (q, k, v, past_k, past_v, last, total) }""")
    )
    binding, random = session.io_binding(), np.random.default_rng(0)
    binding.bind_output("y")
    caches = {name: np.zeros((1, 1, 8, 8), "f") for name in "kv"}
    for name, array in caches.items():
        binding.bind_ortvalue_input(f"past_{name}", compat.OrtValue.ortvalue_from_numpy(array))
        binding.bind_output(f"present_{name}", "cpu", 0, np.float32, array.shape, array.ctypes.data)
    keys = values = np.zeros((1, 1, 0, 8), "f")
    for step in range(3):
        feed = {name: random.random((1, 1, 16 if name == "q" else 8), "f") for name in "qkv"}
        feed |= {"last": np.array([step], np.int32), "total": np.array(step + 1, np.int32)}
        expected, keys, values = session.run(None, feed | {"past_k": keys, "past_v": values})
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        session.run_with_iobinding(binding)
        np.testing.assert_allclose(binding.copy_outputs_to_cpu()[0], expected, atol=1e-6)
    assert_same(caches["k"][:, :, :3], keys)
