"""Providers and device memory: on WebGPU over a software Vulkan driver, and on CUDA if present."""

import copy
import ctypes
import dataclasses
import gc
import itertools
import os
import pathlib
import pickle
import shutil
import sys

import numpy as np
import pytest

import ort_cffi as ort
from ort_cffi.cli import main
from ort_cffi.hardware import devices
from ort_cffi.loading.providers import capturing_provider, gather

import models
import pretrained
from support import (
    WARM,
    assert_same,
    f32,
    in_subprocess,
    need,
    run_scenario,
    runtime_is_at_least,
    unavailable,
)

NEGATE = models.build("(float[N] x) => (float[N] y) { y = Neg(x) }")
LEFT_AT_EXIT = []


@pytest.fixture(params=["webgpu", "cuda"])
def provider(request):
    """The name of a provider that has a device here."""
    if request.param == "cuda":
        has_provider = "CUDAExecutionProvider" in ort.available_providers()
        if not (has_provider and shutil.which("nvidia-smi")):
            pytest.skip("needs onnxruntime-gpu and an NVIDIA GPU")
    else:
        need("onnxruntime_ep_webgpu")
        if not os.environ.get("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"):
            unavailable("needs a Vulkan driver, set up as in .ci/run")
    return request.param


def webgpu_library():
    import onnxruntime_ep_webgpu

    return onnxruntime_ep_webgpu.get_library_path()


def open_device(provider):
    """Call this in a subprocess only, because a plugin stays registered."""
    if provider == "webgpu":
        ort.register_provider("webgpu", webgpu_library())
    return ort.Tensor.empty([1], np.float32, provider).device


def test_cpu_device():
    [cpu] = [device for device in ort.devices() if device.provider == "CPUExecutionProvider"]
    assert (
        cpu.type is ort.DeviceType.CPU and cpu.type == "cpu" and cpu.provider_vendor == "Microsoft"
    )
    assert ort.available_providers()[-1] == "CPUExecutionProvider"
    for choice in (
        "cpu",
        "CPUExecutionProvider",
        cpu,
        (cpu, {"use_arena": False}),
        ort.Provider("CPU", use_arena=1),
    ):
        assert ort.Session(models.relus(1), providers=[choice]).providers == (
            "CPUExecutionProvider",
        )
    assert ort.Session(models.relus(1), policy="prefer_cpu").providers == ("CPUExecutionProvider",)


def test_options_are_gathered_as_text():
    chosen = [("cuda", {"a": True, "b": 2}), ort.Provider("onednn", c=pathlib.PurePosixPath("x/y"))]
    prefixed = {"CUDAExecutionProvider.b": 9, "dnnl.d.e": False, "QNNExecutionProvider.f": 1}
    assert [provider.options for provider in gather(chosen, prefixed)] == [
        {"a": "1", "b": "2"},
        {"c": "x/y", "d.e": "0"},
        {},
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"providers": ["cudda"]}, "Did you mean 'cuda'"),
        ({"providers": [3]}, "name or a Device"),
        ({"providers": [("cpu", {"arena": 1})]}, "Did you mean 'use_arena'"),
        ({"provider_options": {"CPUExecutionProvider.use_arena": "maybe"}}, "0 or 1"),
        ({"provider_options": {"use_arena": "1"}}, "prefixed"),
    ],
)
def test_unusable_provider_raises(options, words):
    with pytest.raises(ort.ProviderError, match=words):
        ort.Session(models.relus(1), **options)


def test_bools_are_spelled_for_their_provider():
    for name, text in ("openvino", "true"), ("DirectML", "true"), ("coreml", "1"), ("cuda", "1"):
        assert ort.Provider(name, a=True).options == {"a": text}


def test_a_gpu_whose_memory_is_out_of_reach_says_so(monkeypatch):
    # DirectML lists a GPU with no memory of its own, as the CPU's provider lists the CPU.
    cpu = ort.devices()[0]
    gpu = dataclasses.replace(cpu, provider="DmlExecutionProvider", type=ort.DeviceType.GPU)
    monkeypatch.setitem(devices._devices, gpu, None)
    for name in gpu, "dml":
        with pytest.raises(ort.ProviderError, match="no access to the memory of its GPU"):
            ort.Tensor(f32(1)).to(name)


def dlpack_flags(source, copy):
    """The field that follows a version and two pointers in `DLManagedTensorVersioned`."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer_of = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    capsule = source.__dlpack__(max_version=(1, 0), copy=copy)
    return ctypes.c_uint64.from_address(pointer_of(capsule, b"dltensor_versioned") + 24).value


@pytest.mark.parametrize("copy", [True, False, None])
def test_dlpack_flags_a_copy(copy):
    assert dlpack_flags(ort.Tensor(f32(1, 2)), copy) == 2 * bool(copy)
    assert dlpack_flags(f32(1, 2), copy) == 2 * bool(copy)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2fnuz"])
def test_dlpack_carries_narrow_floats(name):
    tensor = ort.Tensor.empty([2], name)
    tensor.fill([1.5, -2])
    shared = np.from_dlpack(tensor)
    assert (shared.dtype.name, shared.tolist()) == (name, [1.5, -2])
    assert shared.ctypes.data == tensor.address


def test_dlpack_takes_bfloat16_before_ml_dtypes_is_imported():
    assert run_scenario("foreign_bfloat16").stdout == "bfloat16 [1.5]\n"


def test_optional_and_built_in_providers():
    providers = [ort.Provider("cann", optional=True), "azure"]
    session = ort.Session(
        models.relus(1), providers=providers, provider_options={"CANNExecutionProvider.a": 1}
    )
    assert session.providers == ("AzureExecutionProvider", "CPUExecutionProvider")
    assert [len(nodes) for nodes in session.placement.values()] == [0, 1]
    session.set_provider_options({"ep.dynamic.workload_type": "Efficient"})
    with pytest.raises(ort.ProviderError, match="no device 'nowhere'"):
        ort.Tensor.empty([1], "f", device="nowhere")


@in_subprocess
def test_placement_tells_the_truth(provider):
    device = open_device(provider)
    model = models.build(
        "(float[N] x, float[2,2] m) => (int64[1,M] y)"
        "{ a = Neg(x)  b = Det(m)  c = Add(a, b)  y = NonZero(c) }"
    )
    for choice in provider, device, (device.provider, {}):
        session = ort.Session(model, providers=[choice])
        assert session.providers == (device.provider, "CPUExecutionProvider")
        if not runtime_is_at_least(32):
            with pytest.raises(ort.ProviderError, match="does not record"):
                _ = session.placement
            continue
        placed = {
            node.operator: name for name, nodes in session.placement.items() for node in nodes
        }
        assert (placed["Neg"], placed["Det"]) == session.providers
        assert session.input_devices["x"] == device
        for step in range(WARM):
            assert session(f32(step + 1, 0), np.zeros((2, 2), "f"))[0].tolist() == [[0]]
    assert not ort.Session(NEGATE, providers=["cpu", provider]).placement[device.provider]
    chosen = ort.Session(NEGATE, policy="max_performance")
    assert chosen.providers[0] == chosen.input_devices["x"].provider
    assert all(chosen(f32(step))[0] == -step for step in range(WARM))


@in_subprocess
def test_device_tensors(provider):
    device = open_device(provider)
    for array in f32(1, 2, 3), np.arange(5, dtype="u1"), f32(), np.ones((), "f2"):
        there = ort.Tensor(array).to(device)
        assert there.device == device and not there.on_host and there.to(provider) is there
        assert_same(there.to("cpu").numpy(), array)
    there = ort.Tensor(f32(1, 2)).to(provider)
    for read in there.numpy, lambda: np.asarray(there), lambda: ort.Tensor([there]):
        with pytest.raises(ort.InputError, match="not in host memory"):
            read()
    with pytest.raises((BufferError, RuntimeError)):
        np.from_dlpack(there)
    assert np.from_dlpack(there, device="cpu").tolist() == [1, 2]
    with pytest.raises(ort.InputError, match="only on the CPU"):
        ort.Tensor(["a"]).to(provider)

    class Foreign:
        __dlpack__, __dlpack_device__ = there.__dlpack__, there.__dlpack_device__

    assert ort.Tensor(Foreign()).address == there.address
    session = ort.Session(NEGATE, providers=[provider])
    for source in there, Foreign():
        assert session(source)[0].tolist() == [-1, -2]
        # A session that has no such device copies it.
        for model in NEGATE, models.build("(float[N] x) => (float[N] x) {}"):
            assert np.abs(ort.Session(model)(source)[0]).tolist() == [1, 2]


@in_subprocess
def test_outputs_stay_on_the_device_and_feed_on(provider):
    device = open_device(provider)
    first, second = (ort.Session(NEGATE, providers=[provider]) for _ in range(2))
    binding, kept = first.bind({"x": (x := f32(0, 0))}, {"y": device}), []
    for step in range(5):
        x[:] = step
        binding.run()
        kept.append(binding.outputs["y"])
    assert all(tensor.device == device for tensor in kept)
    assert [second(tensor)[0][0] for tensor in kept] == list(range(5))

    target = ort.Tensor.empty([2], "f", device)
    fixed = second.bind({"x": device}, {"y": target}, dims={"N": 2})
    fixed.inputs["x"].fill([3, 4])
    fixed.run()
    fixed.synchronize()
    assert target.to("cpu").numpy().tolist() == [-3, -4]
    fixed.bind_output("y", host := f32(0, 0))
    fixed.run()
    assert host.tolist() == [-3, -4]
    with pytest.raises(ort.InputError, match="overlapping"):
        second.bind({"x": target}, {"y": target})
    for inputs, outputs in ({"x": target}, None), ({}, {"y": target}), ({}, {"y": provider}):
        with pytest.raises(ort.InputError, match="does not use"):
            ort.Session(NEGATE).bind(inputs, outputs)
    assert ort.Session(NEGATE).stream({"y": "x"}, {"x": target}).run()[0].tolist() == [3, 4]


@in_subprocess
def test_no_release_order_crashes(provider):
    open_device(provider)
    for order in itertools.permutations(range(4)):
        session, other = (ort.Session(NEGATE, providers=[provider]) for _ in range(2))
        binding = session.bind({"x": f32(1)}, {"y": provider})
        binding.run()
        onward = other.bind({"x": binding.outputs["y"]}, {"y": provider})
        onward.run()
        last = onward.outputs["y"]
        things = [session, binding, onward, other]
        del session, binding, onward, other
        for index in order:
            if order[0] % 2:
                things[index].close()
            things[index] = None
        cycle = [last]
        cycle.append(cycle)
        assert last.to("cpu").numpy() == 1
        del last, cycle
        gc.collect()
    binding = ort.Session(NEGATE, providers=[provider]).bind({"x": f32(1)}, {"y": provider})
    binding.run()
    LEFT_AT_EXIT.append(binding)


@in_subprocess
def test_stream_state_stays_on_the_device(provider):
    device = open_device(provider)
    cache = {"new_keys": "keys", "new_values": "values"}
    sessions = [ort.Session(models.decoder(), providers=[name]) for name in (provider, "cpu")]
    streams = [session.stream(cache, dims={"past": 0}) for session in sessions]
    for token in range(6):
        np.testing.assert_allclose(*(stream([token])[0] for stream in streams), atol=1e-4)
    assert streams[0].state["keys"].device == device
    assert streams[0].state["keys"].shape == (6, 16)

    def change(stream):
        saved, branch = stream.state, copy.copy(stream)
        stream.reorder([5, 0, 0], axis=0)
        seen = [stream([1])[0], branch([2])[0]]
        stream.state = saved
        return [*seen, stream([3])[0], stream.run([[4]], ["new_keys"])[0][-1:]]

    np.testing.assert_allclose(*map(change, streams), atol=1e-4)
    assert streams[0].state["keys"].device == device


@in_subprocess
def test_cache_compile_and_pickle(provider, tmp_path):
    device = open_device(provider)
    for _ in range(2):
        session = ort.Session(NEGATE, providers=[provider], cache_dir=tmp_path)
        assert session([1])[0] == -1 and session.input_devices["x"] == device
    assert (
        ort.Session(ort.compile_model(NEGATE, providers=[provider]), providers=[provider])([1])[0]
        == -1
    )
    (tmp_path / "session.pickle").write_bytes(pickle.dumps(session))
    printed = run_scenario("unpickle_session", tmp_path / "session.pickle").stdout
    assert printed == f"{device.provider} [-1.]\n"


@pytest.mark.parametrize("provider", ["webgpu"], indirect=True)
@pytest.mark.parametrize("option", [{}, {"enableGraphCapture": False}])
@in_subprocess
def test_capture_is_switched_on_through_config(provider, option):
    open_device(provider)
    config = {"ep.webgpuexecutionprovider.enableGraphCapture": 1}
    session = ort.Session(NEGATE, providers=[(provider, option)], config=config)
    assert [session([step])[0][0] for step in range(6)] == [0, -1, -2, -3, -4, -5]
    # Only a session that captures graphs refuses this.
    shrinking = ort.RunOptions(config={"memory.enable_memory_arena_shrinkage": "cpu:0"})
    if option:
        assert session.run([[1]], options=shrinking)[0] == -1
    else:
        with pytest.raises(ort.InputError, match="captured graphs"):
            session.run([[1]], options=shrinking)


@pytest.mark.parametrize(("value", "expected"), [("1", "dml"), ("True", "dml"), ("0", None)])
def test_directml_captures_through_config(value, expected):
    config, providers = {"ep.dml.enable_graph_capture": value}, gather(["directml"])
    assert capturing_provider(providers, ["DmlExecutionProvider"], config) == expected
    assert capturing_provider(providers, ["CPUExecutionProvider"], config) is None


@in_subprocess
def test_captured_graphs_compute(provider):
    open_device(provider)
    switch = {"webgpu": "enableGraphCapture", "cuda": "enable_cuda_graph"}[provider]
    model = models.build("(float[N] x, float[N] s) => (float[N] y) { n = Neg(x)  y = Add(n, s) }")
    session = ort.Session(model, providers=[(provider, {switch: True})])
    binding = session.bind(outputs={"y": provider}, dims={"N": 2})
    stream, kept = session.stream({"y": "s"}, dims={"N": 2}), []
    for step in range(6):
        for size in 1, 2, 3:
            assert session([step] * size, [1] * size)[0].tolist() == [1 - step] * size
        binding.inputs["x"][...] = step
        binding.run()
        kept.append(binding.outputs["y"])
        assert stream([1, 2])[0].tolist() == [-step - 1, -2 * step - 2]
    assert [tensor.to("cpu").numpy()[0] for tensor in kept] == [0, -1, -2, -3, -4, -5]


@pytest.mark.parametrize("provider", ["webgpu"], indirect=True)
@in_subprocess
def test_plugin(provider):
    device = open_device(provider)
    before = ort.devices()
    for name in "webgpu", "again":
        ort.register_provider(name, webgpu_library())
    assert ort.devices() == before and device.provider in ort.available_providers()
    with pytest.raises(ort.ProviderError, match="already"):
        ort.register_provider("webgpu", sys.executable)
    # An option reaches the provider under its bare name.
    bad = {"preferredLayout": "sideways"}
    prefixed = {"webgpu.preferredLayout": "sideways"}
    for options in (
        {"providers": [(provider, bad)]},
        {"providers": [provider], "provider_options": prefixed},
    ):
        with pytest.raises(ort.ProviderError, match="sideways"):
            ort.Session(NEGATE, **options)
    assert (
        len(ort.Session(NEGATE, providers=[ort.Provider(provider, optional=True, **bad)]).providers)
        == 1
    )
    assert ort.Session(NEGATE, providers=[provider])([1])[0] == -1

    assert (
        main([str(pretrained.bundled("sigmoid.onnx")), "--run", "--runs=2", "--provider", provider])
        == 0
    )
