"""Providers and device memory: on WebGPU over a software Vulkan driver, and on CUDA if present."""

import os
import pathlib
import shutil
import subprocess

import pytest

import ort_cffi as ort
from ort_cffi.hardware.nvidia import preload_nvidia
from ort_cffi.loading.providers import gather

import models
from support import PRELUDE, isolated, linux_only, need, unavailable

WEBGPU = """\
import onnxruntime_ep_webgpu as plugin
ort.register_provider("webgpu", plugin.get_library_path())
NAME = "webgpu"
"""
ON_DEVICE = """\
from support import runtime_is_at_least
device = ort.Tensor.empty([1], np.float32, NAME).device
NEGATE = models.build("(float[N] x) => (float[N] y) { y = Neg(x) }")
"""


@pytest.fixture(params=["webgpu", "cuda"])
def on_device(request):
    if request.param == "cuda":
        if "CUDAExecutionProvider" not in ort.available_providers() or not shutil.which(
            "nvidia-smi"
        ):
            pytest.skip("needs onnxruntime-gpu and an NVIDIA GPU")
        setup = "NAME = 'cuda'\n"
    else:
        need("onnxruntime_ep_webgpu")
        if not os.environ.get("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"):
            unavailable("needs a Vulkan driver, set up as in .ci/run")
        setup = WEBGPU
    return lambda code: isolated(code, PRELUDE + setup + ON_DEVICE)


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
        ({"providers": ["cann"]}, "onnxruntime-cann"),
        ({"providers": [3]}, "name or a Device"),
        ({"providers": [("cpu", {"arena": 1})]}, "Did you mean 'use_arena'"),
        ({"provider_options": {"CPUExecutionProvider.use_arena": "maybe"}}, "0 or 1"),
        ({"provider_options": {"use_arena": "1"}}, "prefixed"),
    ],
)
def test_unusable_provider_raises(options, words):
    with pytest.raises(ort.ProviderError, match=words):
        ort.Session(models.relus(1), **options)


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


@linux_only
def test_missing_libraries_are_named_and_wheels_are_found(tmp_path):
    def compile_library(name, code, *flags):
        command = [
            "cc",
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            f"-Wl,-soname,{name}",
            "-o",
            tmp_path / name,
            *flags,
        ]
        subprocess.run(command, input=code, text=True, check=True)

    compile_library("libcudnn.so.99", "int a;")
    compile_library(
        "libcublas.so.99", "extern int a; int *b = &a;", f"-L{tmp_path}", "-l:libcudnn.so.99"
    )
    with pytest.raises(ort.ProviderError, match=r"needs the library libcudnn\.so\.99.*pip install"):
        ort.register_provider("broken", tmp_path / "libcublas.so.99")
    with pytest.raises(ort.ProviderError, match="no file"):
        ort.register_provider("absent", tmp_path / "absent.so")
    assert [os.path.basename(path) for path in preload_nvidia([tmp_path])] == [
        "libcudnn.so.99",
        "libcublas.so.99",
    ]


def test_placement_tells_the_truth(on_device):
    on_device("""
        model = models.build("(float[N] x, float[2,2] m) => (int64[1,M] y)"
                             "{ a = Neg(x)  b = Det(m)  c = Add(a, b)  y = NonZero(c) }")
        for choice in NAME, device, (device.provider, {}):
            session = ort.Session(model, providers=[choice])
            assert session.providers == (device.provider, "CPUExecutionProvider")
            if not runtime_is_at_least(32):
                with pytest.raises(ort.ProviderError, match="does not record"):
                    session.placement
                continue
            placed = {node.operator: provider for provider, nodes in session.placement.items() for node in nodes}
            assert (placed["Neg"], placed["Det"]) == session.providers
            assert session.input_devices["x"] == device
            for step in range(WARM):
                assert session(f32(step + 1, 0), np.zeros((2, 2), "f"))[0].tolist() == [[0]]
        assert not ort.Session(NEGATE, providers=["cpu", NAME]).placement[device.provider]
        chosen = ort.Session(NEGATE, policy="max_performance")
        assert chosen.providers[0] == chosen.input_devices["x"].provider
        assert all(chosen(f32(step))[0] == -step for step in range(WARM))
    """)


def test_device_tensors(on_device):
    on_device("""
        for array in f32(1, 2, 3), np.arange(5, dtype="u1"), f32(), np.ones((), "f2"):
            there = ort.Tensor(array).to(device)
            assert there.device == device and not there.on_host and there.to(NAME) is there
            assert_same(there.to("cpu").numpy(), array)
        there = ort.Tensor(f32(1, 2)).to(NAME)
        for read in there.numpy, lambda: np.asarray(there), lambda: ort.Tensor([there]):
            with pytest.raises(ort.InputError, match="not in host memory"):
                read()
        with pytest.raises((BufferError, RuntimeError)):
            np.from_dlpack(there)
        assert np.from_dlpack(there, device="cpu").tolist() == [1, 2]
        with pytest.raises(ort.InputError, match="only on the CPU"):
            ort.Tensor(["a"]).to(NAME)

        class Foreign:
            __dlpack__, __dlpack_device__ = there.__dlpack__, there.__dlpack_device__
        assert ort.Tensor(Foreign()).address == there.address
        session = ort.Session(NEGATE, providers=[NAME])
        for source in there, Foreign():
            assert session(source)[0].tolist() == [-1, -2]
            # A session that has no such device copies it.
            for model in NEGATE, models.build("(float[N] x) => (float[N] x) {}"):
                assert np.abs(ort.Session(model)(source)[0]).tolist() == [1, 2]
    """)


def test_outputs_stay_on_the_device_and_feed_on(on_device):
    on_device("""
        first, second = (ort.Session(NEGATE, providers=[NAME]) for _ in range(2))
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
        for inputs, outputs in ({"x": target}, None), ({}, {"y": target}), ({}, {"y": NAME}):
            with pytest.raises(ort.InputError, match="does not use"):
                ort.Session(NEGATE).bind(inputs, outputs)
        assert ort.Session(NEGATE).stream({"y": "x"}, {"x": target}).run()[0].tolist() == [3, 4]
    """)


def test_no_release_order_crashes(on_device):
    on_device("""
        import itertools
        for order in itertools.permutations(range(4)):
            session, other = (ort.Session(NEGATE, providers=[NAME]) for _ in range(2))
            binding = session.bind({"x": f32(1)}, {"y": NAME})
            binding.run()
            onward = other.bind({"x": binding.outputs["y"]}, {"y": NAME})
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
        left_at_exit = ort.Session(NEGATE, providers=[NAME]).bind({"x": f32(1)}, {"y": NAME})
        left_at_exit.run()
    """)


def test_stream_state_stays_on_the_device(on_device):
    on_device("""
        cache = {"new_keys": "keys", "new_values": "values"}
        sessions = [ort.Session(models.decoder(), providers=[name]) for name in (NAME, "cpu")]
        streams = [session.stream(cache, dims={"past": 0}) for session in sessions]
        for token in range(6):
            np.testing.assert_allclose(*(stream([token])[0] for stream in streams), atol=1e-4)
        assert streams[0]._steps._current["keys"].device == device
        assert streams[0].state["keys"].shape == (6, 16)
    """)


def test_cache_compile_and_pickle(on_device, tmp_path):
    on_device(f"""
        import pickle, subprocess
        for _ in range(2):
            session = ort.Session(NEGATE, providers=[NAME], cache_dir={str(tmp_path)!r})
            assert session([1])[0] == -1 and session.input_devices["x"] == device
        assert ort.Session(ort.compile_model(NEGATE, providers=[NAME]), providers=[NAME])([1])[0] == -1
        code = "import pickle, sys; s = pickle.load(sys.stdin.buffer); print(s.providers[0], s([1])[0])"
        done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(session), capture_output=True)
        assert done.stdout.decode() == device.provider + " [-1.]\\n", done.stderr
    """)


@pytest.mark.parametrize("on_device", ["webgpu"], indirect=True)
def test_plugin(on_device):
    on_device("""
        before = ort.devices()
        for name in "webgpu", "again":
            ort.register_provider(name, plugin.get_library_path())
        assert ort.devices() == before and device.provider in ort.available_providers()
        with pytest.raises(ort.ProviderError, match="already"):
            ort.register_provider("webgpu", sys.executable)
        # An option reaches the provider under its bare name.
        bad = {"preferredLayout": "sideways"}
        prefixed = {"webgpu.preferredLayout": "sideways"}
        for options in dict(providers=[(NAME, bad)]), dict(providers=[NAME], provider_options=prefixed):
            with pytest.raises(ort.ProviderError, match="sideways"):
                ort.Session(NEGATE, **options)
        assert len(ort.Session(NEGATE, providers=[ort.Provider(NAME, optional=True, **bad)]).providers) == 1
        assert ort.Session(NEGATE, providers=[NAME])([1])[0] == -1

        from ort_cffi.cli import main
        import pretrained
        assert main([str(pretrained.bundled("sigmoid.onnx")), "--run", "--runs=2", "--provider", NAME]) == 0
    """)
