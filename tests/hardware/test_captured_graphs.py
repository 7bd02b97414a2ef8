"""`enable_cuda_graph`, with the real CUDA provider over stand-ins that replay what they captured."""

import asyncio
import copy
import ctypes
import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import ort_cffi as ort
from ort_cffi import compat

import models
from nvidia_stand_ins import variable
from support import f32, in_subprocess, warnings_logged

pytestmark = pytest.mark.usefixtures("cuda")

MOST_GRAPHS = 32  # As the manual says.
CAPTURING = [("CUDAExecutionProvider", {"enable_cuda_graph": True})]
# `doubled` is in the arena, and `total` is 4x + sum.
MODEL = models.build(
    """(float[N,2] x, float[N,2] sum) => (float[N,2] total, float[N,2] same)
    <float[2,2] w = {2, 0, 0, 2}> {
        doubled = MatMul(x, w)
        total = Gemm(doubled, w, sum)
        same = Identity(x)
    }"""
)


def full(value, rows=2):
    return np.full((rows, 2), value, np.float32)


def feed(value, rows=2):
    return {"x": full(value, rows), "sum": full(1, rows)}


def on_host(value):
    return value.to("cpu").numpy() if isinstance(value, ort.Tensor) else value


def assert_right(outputs, value, rows=2):
    expected = full(4 * value + 1, rows).tolist(), full(value, rows).tolist()
    assert tuple(on_host(output).tolist() for output in outputs) == expected


def replays(action, *arguments):
    before = variable("graph_launches").value
    action(*arguments)
    return variable("graph_launches").value - before


@contextmanager
def during_next_task(action):
    """Have the stand-ins call `action` once, as the provider gives them work."""

    @ctypes.CFUNCTYPE(None)
    def callback():
        variable("on_work").value = 0
        action()

    variable("on_work").value = ctypes.cast(callback, ctypes.c_void_p).value
    try:
        yield
    finally:
        variable("on_work").value = 0


@in_subprocess
def test_frames_must_agree_on_their_order(card):
    import pandas as pd

    session = ort.Session(MODEL, providers=CAPTURING)
    frame = pd.DataFrame(full(1), columns=["a", "b"])
    assert_right(session(frame, full(1)), 1)
    with pytest.raises(ort.InputError, match="another order"):
        session(frame[["b", "a"]], full(1))


@in_subprocess
def test_every_way_to_run(card):
    session = ort.Session(MODEL, providers=CAPTURING)
    official = compat.InferenceSession(MODEL, providers=CAPTURING)
    with ort.Batcher(session) as batcher:
        for run in (
            session.run,
            session.run_values,
            lambda feed: session.run(feed, timeout=60, options=ort.RunOptions(tag="tagged")),
            lambda feed: session.run({name: ort.Tensor(feed[name]).to("cuda") for name in feed}),
            lambda feed: asyncio.run(session.run_async(feed)),
            lambda feed: official.run(None, feed),
            batcher.run,
        ):
            kept = [run(feed(value)) for value in range(5)]
            assert replays(lambda: kept.append(run(feed(5)))) >= 1  # noqa: B023
            for value, outputs in enumerate(kept):
                assert_right(outputs, value)
        for value, outputs in enumerate(batcher.map(feed(value) for value in range(200))):
            assert_right(outputs, value)
    assert all(tensor.on_host for tensor in session.run_values(feed(0)))


@in_subprocess
def test_bindings_share_a_session(card):
    session = ort.Session(MODEL, providers=CAPTURING)
    bindings = [
        session.bind(dims={"N": 2}),
        session.bind(feed(0), {"total": "cuda", "same": "cuda"}),
        session.bind(feed(0), {"total": "cpu", "same": np.zeros((2, 2), "f")}),
        session.bind(
            dict.fromkeys(["x", "sum"], session.input_devices["x"]),
            {name: ort.Tensor.empty([2, 2], "f", "cuda") for name in ("total", "same")},
            dims={"N": 2},
        ),
    ]
    kept = []
    for step in range(1, 6):
        for number, binding in enumerate(bindings):
            for name, array in feed(10 * number + step).items():
                ort.Tensor(binding.inputs[name]).fill(array)
            binding.run()
        for number, binding in enumerate(bindings):
            assert_right(binding.outputs.values(), 10 * number + step)
        kept.append(list(bindings[1].outputs.values()))
    for step, outputs in enumerate(kept, 1):
        assert not outputs[0].on_host
        assert_right(outputs, 10 + step)
    assert [replays(binding.run) for binding in bindings] == [1] * 4

    for binding in bindings[0], bindings[3]:
        for name, array in feed(7, rows=3).items():
            binding.bind_input(name, array)
        with pytest.raises(ort.RunError, match="has shape"):
            binding.run()
    session.close()
    with pytest.raises(ort.RunError, match="closed"):
        bindings[1].run()
    assert_right(kept[0], 11)


@in_subprocess
def test_the_official_recipe():
    session = compat.InferenceSession(MODEL, providers=CAPTURING)
    values = {
        name: compat.OrtValue.ortvalue_from_numpy(full(1), "cuda") for name in ("x", "sum", "total")
    }
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", values["x"])
    binding.bind_ortvalue_input("sum", values["sum"])
    binding.bind_ortvalue_output("total", values["total"])
    binding.bind_output("same", "cuda")
    options = compat.RunOptions()
    options.add_run_config_entry("gpu_graph_id", "1")
    for value in range(5):
        values["x"].update_inplace(full(value))
        assert replays(lambda: session.run_with_iobinding(binding, options)) == (value > 0)
        assert_right([values["total"].numpy(), binding.get_outputs()[1].numpy()], value)
    for value in range(5):
        binding.bind_cpu_input("x", full(value))
        session.run_with_iobinding(binding)
        assert_right(binding.copy_outputs_to_cpu(), value)


@in_subprocess
def test_streams_share_a_session(card):
    session = ort.Session(MODEL, providers=CAPTURING)
    first, second = (session.stream({"total": "sum"}, dims={"N": 2}) for _ in range(2))
    for step in range(1, 6):
        assert first.run([full(1)], ["total"])[0].tolist() == full(4 * step).tolist()
        assert second(full(10))["same"].tolist() == full(10).tolist()
        assert_right(session.run(feed(step)), step)
    branch = copy.copy(first)
    assert replays(lambda: branch(full(100))) == 1
    totals = [on_host(stream.state["sum"])[0, 0] for stream in (first, second, branch)]
    assert totals == [20, 200, 420]
    first.state = {"sum": full(20, 3)}
    assert [first.run([full(1, 3)], "total")[0][2, 0] for _ in range(3)] == [24, 28, 32]


@in_subprocess
def test_shapes_outputs_and_ids_may_change():
    session = ort.Session(MODEL, providers=CAPTURING)
    for value in range(4):
        for rows in range(1, MOST_GRAPHS + 10):
            assert_right(session.run(feed(value, rows)), value, rows)
    assert [replays(session.run, feed(0, rows)) for rows in (1, MOST_GRAPHS + 1)] == [1, 0]

    session = ort.Session(MODEL, providers=CAPTURING)
    for value in range(4):
        assert session.run(feed(value), ["same"])[0][0, 0] == value
        assert session.run(feed(value), ["total"])[0][0, 0] == 4 * value + 1
        assert_right(session.run(feed(value), ["same", "total"])[::-1], value)
        for rows in 0, 2, 3:
            options = ort.RunOptions(config={"gpu_graph_id": 1})
            assert_right(session.run(feed(value, rows), options=options), value, rows)
    uncaptured = ort.RunOptions(config={"gpu_graph_id": -1})
    assert not replays(lambda: assert_right(session.run(feed(9), options=uncaptured), 9))
    hasty = ort.RunOptions(config={"disable_synchronize_execution_providers": 1})
    assert_right(session.run(feed(8), options=hasty), 8)


@in_subprocess
def test_what_the_host_reads_is_not_replayed():
    model = models.build(
        """(float[4] x, int64[2] shape) => (float[A,B] y, int64[2] size, float[4] x) {
            y = Reshape(x, shape)
            size = Shape(y)
        }"""
    )
    session = ort.Session(model, providers=CAPTURING)
    for value in range(4):
        for shape in [1, 4], [2, 2], [4, 1]:
            x = f32(0, 1, 2, value)
            y, size = session.run([x, shape], ["y", "size"])
            assert y.tolist() == x.reshape(shape).tolist() and size.tolist() == shape
            assert session.run([x, shape])["x"].tolist() == x.tolist()
    assert replays(lambda: session.run([x, shape], ["y", "size"])) == 1


@in_subprocess
def test_random_numbers_are_not_replayed():
    model = models.build(
        """(float[2] x, float[1,4] odds) => (float[2] y, int32[1,20] draws) {
            y = Identity(x)
            draws = Multinomial<sample_size=20>(odds)
        }"""
    )
    session, logged = ort.Session(model, providers=CAPTURING), warnings_logged()
    assert len({session([1, 2], [[0] * 4])["draws"].tobytes() for _ in range(6)}) == 6
    assert "would not rerun 'Multinomial'" in logged[-1].getMessage()


@in_subprocess
def test_threads_take_turns():
    session = ort.Session(MODEL, providers=CAPTURING)

    def work(number):
        for value in range(100 * number, 100 * number + 50):
            rows = 1 + value % 3
            assert_right(session.run(feed(value, rows)), value, rows)

    with ThreadPoolExecutor(4) as pool:
        assert replays(lambda: list(pool.map(work, range(8)))) > 300


@in_subprocess
def test_a_capture_that_is_stopped_is_never_replayed():
    # The runtime warms up twice before it captures, and a stopped run counts as one of those.
    for stops in (1, 3):
        session = ort.Session(MODEL, providers=CAPTURING)
        session.run(feed(0))
        for _ in range(stops):
            options = ort.RunOptions()
            with during_next_task(options.cancel), pytest.raises(ort.RunCancelled):
                session.run(feed(1), options=options)
        assert not replays(session.run, feed(0))  # The stopped run's graph has been dropped.
        for value in range(2, 6):
            assert_right(session.run(feed(value)), value)
        assert replays(session.run, feed(0)) == 1


@in_subprocess
def test_a_capture_that_fails_is_run_without():
    session = ort.Session(MODEL, providers=CAPTURING)
    variable("capture_error").value = 901
    for value in range(5):
        assert not replays(lambda: assert_right(session.run(feed(value)), value))  # noqa: B023


@pytest.fixture
def adapter(tmp_path):
    return models.save_adapter(tmp_path / "a.onnx_adapter", sum=full(5))


@in_subprocess
def test_what_cannot_be_right_raises(adapter):
    session = ort.Session(MODEL, providers=CAPTURING)
    for _ in range(3):
        session.run(feed(0))
    shrinking = ort.RunOptions(config={"memory.enable_memory_arena_shrinkage": "gpu:0"})
    with pytest.raises(ort.InputError, match="would free memory"):
        session.run(feed(1), options=shrinking)
    with pytest.raises(ort.InputError, match="Adapters do not apply"):
        session.run(feed(1), options=ort.RunOptions(adapters=[ort.Adapter(adapter)]))
    for wrong in full(1).astype("i"), np.ones((2, 3), "f"):
        with pytest.raises(ort.InputError, match="'x' wants"):
            session.run({**feed(1), "x": wrong})
    assert_right(session.run(feed(2)), 2)

    errors = []

    def run_again():
        with pytest.raises(ort.RunError) as caught:
            session.run(feed(0))
        errors.append(str(caught.value))

    with during_next_task(run_again):
        assert_right(session.run(feed(3)), 3)
    assert "inside its own run" in errors[0]
    if not (child := os.fork()):
        run_again()
        os._exit(int("forked" not in errors[1]))
    assert os.waitpid(child, 0)[1] == 0


@in_subprocess
def test_a_provider_with_one_graph_refuses_a_second():
    # TensorRT has no stand-in, but CUDA behaves like it for as long as there is one id.
    session = ort.Session(MODEL, providers=CAPTURING)
    session._runner.model.capturing_provider = "tensorrt"
    for value in range(4):
        assert replays(lambda: assert_right(session.run(feed(value)), value))  # noqa: B023
        with pytest.raises(ort.RunError, match="captures one graph"):
            session.run(feed(value, 3))


@in_subprocess
def test_closing_frees_the_model_without_the_collector():
    gc.disable()
    session = ort.Session(MODEL, providers=CAPTURING)
    kept = [session.run(feed(value)) for value in range(3)]
    model = weakref.ref(session._runner.model)
    session.close()
    assert model() is None
    assert_right(kept[2], 2)
