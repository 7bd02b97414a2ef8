"""The real CUDA provider, over stand-ins for NVIDIA's libraries. None of this runs on a GPU."""

import ctypes
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import ort_cffi as ort
from ort_cffi import compat
from ort_cffi.hardware.devices import device_pointer
from ort_cffi.loading.providers import ignored_options
from ort_cffi.native import check, create, fetch_text, lib, text_array

import models
from nvidia_stand_ins import library, variable
from support import f32, in_subprocess, run_scenario, warnings_logged

pytestmark = pytest.mark.usefixtures("cuda")

CUDA = "CUDAExecutionProvider"
DOUBLE = models.build(
    "(float[N,2] x) => (float[N,2] y) <float[2,2] w = {2, 0, 0, 2}> { y = MatMul(x, w) }"
)
DEVICE_TO_DEVICE = 3


def new_stream():
    stream = ctypes.c_void_p()
    library().cudaStreamCreate(ctypes.byref(stream))
    return stream


@in_subprocess
def test_gpus_are_listed_before_any_use(card, tmp_path):
    gpus = [device for device in ort.devices() if device.provider == CUDA]
    assert [(gpu.type, gpu.index) for gpu in gpus] == [("gpu", 0), ("gpu", 1)]
    assert bool(device_pointer(gpus[0])) == (card == "listed")
    for gpu in gpus:
        session = ort.Session(DOUBLE, providers=[gpu])
        assert session.input_devices["x"] == gpu
        assert session([[1, 2]])[0].tolist() == [[2, 4]]
    assert pickle.loads(pickle.dumps(session)).input_devices["x"] == gpus[1]

    identity = models.build("(float[N] x) => (float[N] y) { y = Identity(x) }")
    (tmp_path / "pickle").write_bytes(pickle.dumps(ort.Session(identity, providers=[gpus[1]])))
    assert run_scenario("unpickle_session", tmp_path / "pickle").stdout == f"{CUDA} [1.]\n"


@in_subprocess
def test_a_policy_finds_the_gpu(card):
    session = ort.Session(DOUBLE, policy="prefer_gpu")
    assert session.providers == (CUDA, "CPUExecutionProvider")
    assert session([[1, 2]])[0].tolist() == [[2, 4]]
    assert ort.Session(DOUBLE, policy="prefer_cpu").providers == ("CPUExecutionProvider",)


@in_subprocess
def test_tensors_go_to_the_gpu_and_back(card):
    there = ort.Tensor(f32([1, 2])).to("cuda")
    assert not there.on_host and there.to("cuda:1").to("cpu").numpy().tolist() == [[1, 2]]
    assert compat.OrtValue.ortvalue_from_numpy(f32(3), "cuda").numpy() == 3
    with pytest.raises(ort.ProviderError, match="cuda:0, cuda:1"):
        there.to("cuda:2")

    session = ort.Session(DOUBLE, providers=["cuda"])
    binding = session.bind({"x": there}, {"y": "cuda"})
    binding.run()
    assert session(binding.outputs["y"])[0].tolist() == [[4, 8]]
    stream = session.stream({"y": "x"}, {"x": there})
    assert [stream.run()[0][0, 0] for _ in range(3)] == [2, 4, 8]

    # Each tensor has memory of its own, which goes back to the GPU with it.
    before = variable("allocations").value
    for _ in range(5):
        ort.Tensor.empty([4], "f", "cuda")
    assert variable("allocations").value == before + 5


@in_subprocess
def test_a_shared_arena_leaves_cuda_its_own(card):
    ort.devices()
    for options in (
        {"providers": ["cuda"], "arena": "shared"},
        {"policy": "prefer_gpu", "arena": "shared"},
        {"providers": ["cuda"], "config": {"session.use_env_allocators": 1}},
    ):
        session = ort.Session(DOUBLE, **options)
        session([[1, 2]]), session([[1, 2]])
        before = variable("allocations").value
        assert all(session([[step, 0]])[0][0, 0] == 2 * step for step in range(5))
        assert variable("allocations").value == before


@in_subprocess
def test_a_compute_stream_is_used():
    stream = new_stream().value
    session = ort.Session(DOUBLE, providers=[("cuda", {"user_compute_stream": stream})])
    assert session([[1, 2]])[0].tolist() == [[2, 4]]
    assert variable("last_stream").value == stream
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(session)


@in_subprocess
def test_an_option_works_or_raises():
    for name in (
        "gpu_external_alloc",
        "gpu_external_free",
        "tunable_op_enable",
        "tunable_op_tuning_enable",
    ):
        for optional in False, True:
            with pytest.raises(ort.ProviderError, match=f"{name}=1 would have no effect"):
                ort.Session(
                    DOUBLE, providers=[ort.Provider("cuda", optional=optional, **{name: 1})]
                )
        assert ort.Session(DOUBLE, providers=[("cuda", {name: 0})]).providers[0] == CUDA
        with pytest.warns(UserWarning, match=f"Ignoring an option.*{name}"):
            session = compat.InferenceSession(DOUBLE, providers=[(CUDA, {name: True})])
        assert session.get_providers()[0] == CUDA
    with pytest.raises(ort.ProviderError, match='Unknown provider option: "nope"'):
        ort.Session(DOUBLE, providers=[("cuda", {"nope": 1})])


@in_subprocess
def test_every_switch_that_the_runtime_discards_is_known():
    ort.Session(DOUBLE, providers=["cuda"])

    def kept(**settings):
        options = create(lib.CreateCUDAProviderOptions)
        pairs = text_array(settings), text_array(settings.values()), len(settings)
        check(lib.UpdateCUDAProviderOptions(options.pointer, *pairs))
        text = fetch_text(lib.GetCUDAProviderOptionsAsString, options.pointer)
        return dict(pair.split("=") for pair in text.split(";"))

    flipped = {name: str(1 - int(text)) for name, text in kept().items() if text in ("0", "1")}
    discarded = {name for name, text in flipped.items() if kept(**{name: text})[name] != text}
    # These two are kept when they come together.
    discarded -= {"user_compute_stream", "has_user_compute_stream"}
    assert discarded and discarded == set(ignored_options(ort.Provider("cuda", **flipped)))


@in_subprocess
def test_dlpack_waits_for_the_producers_gpu():
    source, target = ort.Tensor(f32([1, 2])).to("cuda:1"), ort.Tensor(f32([0, 0])).to("cuda:1")

    class Foreign:
        __dlpack__, __dlpack_device__ = target.__dlpack__, target.__dlpack_device__

    def start_copying():
        library().cudaSetDevice(1)
        addresses = ctypes.c_void_p(target.address), ctypes.c_void_p(source.address)
        library().cudaMemcpyAsync(*addresses, ctypes.c_size_t(8), DEVICE_TO_DEVICE, new_stream())
        library().cudaSetDevice(0)

    def read():
        return ort.Tensor(Foreign()).to("cpu").numpy().tolist()

    # This thread is on the other GPU, and a new thread is on none.
    for reader in read, lambda: ThreadPoolExecutor().submit(read).result():
        target.fill([[0, 0]])
        start_copying()
        assert reader() == [[1, 2]]
    variable("context_error").value = 700
    with pytest.raises(ort.ProviderError, match="cuCtxSynchronize with error 700"):
        read()


@in_subprocess
def test_tensorrt_takes_cuda_memory():
    # TensorRT has no stand-in, so this session only says that it is TensorRT's.
    session, there = ort.Session(DOUBLE, providers=["cuda"]), ort.Tensor(f32([1, 2])).to("cuda")
    session._runner.model.providers = "TensorrtExecutionProvider", "CPUExecutionProvider"
    binding = session.bind({"x": there}, {"y": "cuda"})
    binding.run()
    assert binding.outputs["y"].to("cpu").numpy().tolist() == [[2, 4]]
    with pytest.raises(ort.InputError, match="does not use"):
        ort.Session(DOUBLE).bind({"x": there})


@in_subprocess(env={"LD_LIBRARY_PATH": None})
def test_missing_libraries_are_reported():
    try:
        library()
    except OSError:
        logged = warnings_logged()
    else:
        return  # This machine has NVIDIA's own.
    assert [device.type for device in ort.devices()] == ["cpu"]
    assert "needs the library libcu" in logged[-1].getMessage()
    logged.clear()
    session = ort.Session(DOUBLE, providers=[ort.Provider("cuda", optional=True)])
    assert session([[1, 2]])[0].tolist() == [[2, 4]]
    assert "without an optional provider" in logged[-1].getMessage()
    assert "needs the library libcu" in logged[-1].getMessage()
    with pytest.raises(ort.ProviderError, match="needs the library libcu"):
        ort.Tensor(f32(1)).to("cuda")
    assert ort.Session(DOUBLE, policy="prefer_gpu").providers == ("CPUExecutionProvider",)
