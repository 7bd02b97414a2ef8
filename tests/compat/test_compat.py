"""The same calls through the official package and through `compat`."""

import queue
import threading

import numpy as np
import onnx
import pytest
from hypothesis import given, settings, strategies as st
from onnx import helper

import ort_cffi as ort
from ort_cffi import compat

import models
import pretrained
from strategies import NATIVE, arrays
from support import assert_same, f32

MODEL = models.build(
    "(float[N,2] x, int64[?] i, float[1] w) => (float[N,2] y, float[M,2] z) { y = Add(x, w)  z = Gather(x, i) }",
    w=f32(1),
)


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except Exception as error:
        return type(error).__name__


def plain_run(package, session, names, feed):
    return session.run(names, feed)


def list_run(package, session, names, feed):
    lists = {name: feed[name].tolist() for name in "xi" if name in feed and feed[name].size}
    return session.run(names, feed | lists, package.RunOptions())


def value_run(package, session, names, feed):
    values = {name: package.OrtValue.ortvalue_from_numpy(array) for name, array in feed.items()}
    results = session.run_with_ort_values(names, values)
    return [
        [value.numpy(), value.shape(), value.data_type(), value.element_type(), value.device_name()]
        for value in results
    ] + session.run(names, values)


def bound_run(package, session, names, feed):
    feed = {name: array for name, array in feed.items() if name != "w"}  # Only we can bind that.
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for name in dict.fromkeys(names or ["y", "z"]):
        binding.bind_output(name)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu() + [value.numpy().copy() for value in binding.get_outputs()]


@st.composite
def calls(draw):
    rows = draw(st.sampled_from([1, 1, 2, 0]))
    feed = {
        "x": draw(arrays(NATIVE[0], st.just((rows, 2)))),
        "i": np.array(draw(st.lists(st.integers(-1, 1), max_size=2)), np.int64),
    }
    feed["x"] = np.nan_to_num(feed["x"])
    mistakes = [{}] * 6 + [{"w": f32(3)}, {"x": np.ones((1, 2))}, {"x": f32(1)}, {"other": f32(1)}]
    feed |= draw(st.sampled_from(mistakes))
    if draw(st.integers(0, 9)) == 9:
        del feed["i"]
    names = draw(st.sampled_from([None, [], ["z"], ["z", "y"], ["y", "y"], ["nope"]]))
    return draw(st.sampled_from([plain_run, list_run, value_run, bound_run])), names, feed


@given(st.lists(st.tuples(calls(), st.sampled_from([1, 12])), max_size=6))
@settings(max_examples=150)
def test_differential(official, script):
    ours, theirs = compat.InferenceSession(MODEL), official.InferenceSession(MODEL)
    for (way, names, feed), times in script:
        expected = outcome(way, official, theirs, names, feed)
        for _ in range(times):
            assert_same(outcome(way, compat, ours, names, feed), expected)


def described(session):
    sides = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    meta = session.get_modelmeta()
    return (
        [[(arg.name, arg.type, arg.shape, str(arg)) for arg in side] for side in sides],
        [getattr(meta, name) for name in dir(meta) if not name.startswith("_")],
        session.get_providers(),
        session.get_provider_options(),
        [
            info.name
            for info in session.get_input_memory_infos()[:1] + session.get_output_memory_infos()
        ],
        session._model_path,
    )


@pytest.mark.parametrize(
    "model",
    [
        MODEL,
        pretrained.bundled("logreg_iris.onnx"),
        *map(models.identity, ["seq(double[2])", "optional(float[2])", "string", "bfloat16[]"]),
        models.passthrough(helper.make_sparse_tensor_type_proto(1, [2, 2])),
    ],
    ids=range(7),
)
def test_descriptions(official, model):
    assert described(compat.InferenceSession(model)) == described(official.InferenceSession(model))


@pytest.mark.parametrize(
    "model",
    ["absent.onnx", b"junk", 3, models.build("(float x) => (float y) { y = test.No(x) }")],
    ids=range(4),
)
def test_load_errors(official, model):
    assert outcome(compat.InferenceSession, model) == outcome(official.InferenceSession, model)


def test_options_providers_and_profiling(official, tmp_path):
    def use(package):
        options = package.SessionOptions()
        options.intra_op_num_threads, options.enable_profiling = 0, True
        options.profile_file_prefix = str(tmp_path / package.__name__)
        options.optimized_model_filepath = str(tmp_path / f"{package.__name__}.onnx")
        options.graph_optimization_level = package.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.add_free_dimension_override_by_name("N", 1)
        options.add_session_config_entry("a", "b")
        options.add_initializer("k", weights := package.OrtValue.ortvalue_from_numpy(f32(5)))
        model = models.build("(float[N] x) => (float[N] y) { y = Mul(x, k) }", k=f32(2))
        providers = [
            "CANNExecutionProvider",
            "AzureExecutionProvider",
            ("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"}),
        ]
        with pytest.warns(UserWarning, match="CANNExecutionProvider"):
            session = package.InferenceSession(model, options, providers)
        seen = [
            session.run(None, {"x": [2]}),
            session.get_providers(),
            session.get_inputs()[0].shape,
        ]
        assert session.get_profiling_start_time_ns() > 0 and session.end_profiling().startswith(
            options.profile_file_prefix
        )
        session.set_providers(["CPUExecutionProvider"])
        return [
            *seen,
            session.get_providers(),
            options.get_session_config_entry("a"),
            weights.numpy().copy(),  # The official view does not keep its memory alive.
        ]

    assert_same(use(compat), use(official))
    assert (tmp_path / "ort_cffi.compat.onnx").exists()
    assert (
        compat.__version__ == ort.runtime_version() and compat.get_device() == official.get_device()
    )


@pytest.mark.parametrize(
    "choice",
    [
        {"providers": "CPUExecutionProvider"},
        {"providers": [("CPUExecutionProvider", None)]},
        {"providers": ["CPUExecutionProvider"], "provider_options": []},
        {"providers": [("CANNExecutionProvider", {"name": 1})], "enable_fallback": 0},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_malformed_providers_fall_back(official, choice):
    with pytest.warns(UserWarning, match="Falling back"):
        ours = compat.InferenceSession(MODEL, **choice)
    assert ours.get_providers() == official.InferenceSession(MODEL, **choice).get_providers()


def test_optimising_a_model_in_place(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(
        models.build("() => (float[1] y) { y = Neg(w) }", w=f32(1))
    )
    options = compat.SessionOptions()
    options.optimized_model_filepath = str(path)
    compat.InferenceSession(path, options)
    assert b"Neg" not in path.read_bytes() and compat.InferenceSession(path).run(None, {}) == [-1]


def test_binding_raw_pointers_and_values(official):
    def use(package):
        session, x, i, y = package.InferenceSession(MODEL), f32([1, 2]), np.array([0]), f32([0, 0])
        z = package.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32)
        binding, indices = session.io_binding(), package.OrtValue.ortvalue_from_numpy(i)
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_ortvalue_input("i", indices)
        binding.bind_output("y", "cpu", 0, 1, y.shape, y.ctypes.data)
        binding.bind_ortvalue_output("z", z)
        seen = [indices.data_ptr() == i.ctypes.data, z.tensor_size_in_bytes()]
        for _ in range(2):
            x += 1
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            seen += [y.copy(), z.numpy().copy(), binding.copy_outputs_to_cpu()]
        z.update_inplace(f32([8, 9]))
        return [*seen, binding.get_outputs()[1].numpy().copy()]

    assert_same(use(compat), use(official))


def test_wrong_answers_are_not_kept():
    session = compat.InferenceSession(models.identity("float[N]"))
    assert session.run([], {"x": np.array([1, 2], ">f4")})[0].tolist() == [1, 2]
    source, target = f32(1, 0, 2), f32(0, 0)
    for buffer in (), ("cpu", 0, np.float32, [2], target.ctypes.data):
        binding = session.io_binding()
        binding.bind_cpu_input("x", source[::2])
        binding.bind_output("y", *buffer)
        for _ in range(2):
            source += 1
            session.run_with_iobinding(binding)
            assert binding.copy_outputs_to_cpu()[0].tolist() == source[::2].tolist()
    bits = compat.OrtValue.ortvalue_from_numpy_with_onnx_type(np.array([0x3F80], np.uint16), 16)
    assert (bits.data_type(), bits.numpy()[0]) == ("tensor(bfloat16)", 1)


def test_subclass_async_and_terminate():
    class Counting(compat.InferenceSession):
        def run(self, names, feed, options=None):
            self.calls = getattr(self, "calls", 0) + 1
            return super().run(names, feed, options)

    session, done, options = Counting(models.counting_loop()), queue.Queue(), compat.RunOptions()
    assert session.run(None, {"steps": 2}) == [2] and session.calls == 1
    for steps in 3, 10**8:
        session.run_async(
            None, {"steps": steps}, lambda *outcome: done.put(outcome), "mine", options
        )
        if steps > 3:
            threading.Timer(0.1, setattr, [options, "terminate", True]).start()
        results, data, error = done.get(timeout=60)
        assert (results, data, "FAIL" in error) == (
            ([3], "mine", False) if steps == 3 else ([], "mine", True)
        )
    options.terminate = False
    assert session.run(None, {"steps": 1}, options) == [1]


def test_adapter_and_compiler(tmp_path):
    adapter, options = compat.LoraAdapter(), compat.RunOptions()
    adapter.Load(
        str(
            models.save_adapter(
                tmp_path / "a.onnx_adapter", a=np.ones((4, 1), "f"), b=np.ones((1, 4), "f")
            )
        )
    )
    options.add_active_adapter(adapter)
    session = compat.InferenceSession(models.low_rank_adaptable())
    assert session.run(None, {"x": [[1] * 4]}, options)[0][0, 0] == 5
    compat.ModelCompiler(compat.SessionOptions(), models.relus(1)).compile_to_file(
        tmp_path / "m.onnx"
    )
    assert (
        compat.InferenceSession(tmp_path / "m.onnx").run(None, {"x0": [[-1, 2] * 8]})[0].sum() == 16
    )


def test_a_binding_serves_only_its_own_session():
    first, second = (compat.InferenceSession(MODEL) for _ in range(2))
    with pytest.raises(ValueError, match="another session"):
        second.run_with_iobinding(first.io_binding())


def test_several_optimizers_can_be_disabled(tmp_path, official):
    model = models.build(
        "(float[1,2] x) => (float[1,2] y) { k = Neg(b)  m = MatMul(x, w)  y = Add(m, k) }",
        w=np.eye(2, dtype="f"),
        b=f32(1, 1),
    )
    for package in official, compat:
        options = package.SessionOptions()
        options.optimized_model_filepath = path = str(tmp_path / "m.onnx")
        disabled = ["ConstantFolding", "MatMulAddFusion"]
        package.InferenceSession(model, options, disabled_optimizers=disabled)
        assert {node.op_type for node in onnx.load(path).graph.node} == {"Neg", "MatMul", "Add"}
