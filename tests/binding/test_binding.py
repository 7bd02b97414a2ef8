import copy
import pickle
import threading
import weakref

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import FOREVER, assert_same, f32, in_subprocess, wait_until

NEGATE = models.build("(float[N,2] x) => (float[N,2] y) { y = Neg(x) }")


def test_fixed_shapes_are_views_refilled_in_place():
    binding = ort.Session(NEGATE).bind(dims={"N": 1})
    x, y = binding.inputs["x"], binding.outputs["y"]
    for step in range(1, 4):
        x[...] = step
        binding.run()
        binding.synchronize()
        assert y.tolist() == [[-step, -step]]
    with pytest.raises(ValueError):
        x.resize(4, 2)
    with pytest.raises(TypeError, match="bind_input"):
        binding.inputs["x"] = np.ones((4, 2), "f")


def test_the_callers_arrays_and_tensors_are_used_in_place():
    x, y = f32([1, 2]), ort.Tensor.empty((1, 2), np.float32)
    binding = ort.Session(NEGATE).bind({"x": x}, {"y": y})
    x += 1
    binding.run()
    assert y.numpy().tolist() == [[-2, -3]]


@pytest.mark.parametrize("scale", [1, 10_000])
def test_varying_outputs_are_new_each_run(scale):
    binding, kept = ort.Session(NEGATE).bind(), []
    sizes = [(1 + step // 2 % 3) * scale for step in range(100)]
    for step, rows in enumerate(sizes):
        if step % 2:
            binding.inputs["x"][...] = step
        else:
            binding.bind_input("x", np.full((rows, 2), step, "f"))
        binding.run()
        kept.append(binding.outputs["y"])
    assert [(len(y), y[-1, 0]) for y in kept] == [(rows, -step) for step, rows in enumerate(sizes)]


def test_rebind_and_clear():
    binding = ort.Session(NEGATE).bind({"x": [[1, 2]]})
    with pytest.raises(ort.RunError, match="no value until"):
        binding.outputs["y"]
    binding.bind_output("y", target := f32([0, 0]))
    binding.run()
    binding.bind_output("y")
    binding.bind_input("x", f32([3, 4]))
    binding.run()
    assert (target.tolist(), binding.outputs["y"].tolist()) == ([[-1, -2]], [[-3, -4]])
    binding.clear_outputs()
    with pytest.raises(ort.InputError, match="No output"):
        binding.run()
    binding.clear_inputs()
    with pytest.raises(ort.InputError, match="Missing input: 'x'"):
        binding.run()


def test_an_input_that_is_replaced_is_let_go():
    binding = ort.Session(NEGATE).bind()
    arrays = []
    for step in range(3):
        array = np.full((1, 2), step, np.float32)
        arrays.append(weakref.ref(array))
        binding.bind_input("x", array)
        del array
        binding.run()
        assert binding.outputs["y"].tolist() == [[-step, -step]]
    assert [each() is None for each in arrays] == [True, True, False]


BLOCK = np.zeros((4, 2), np.float32)


@pytest.mark.parametrize(
    ("inputs", "outputs", "words"),
    [
        ({"x": BLOCK[::2]}, None, "not C-contiguous, so a refill would be missed"),
        ({"x": BLOCK.astype(">f4")}, None, "byte order"),
        ({"x": BLOCK[0]}, None, r"shape \[2\]; add a first axis"),
        ({"X": BLOCK}, None, "Did you mean 'x'"),
        (["x"], None, "no fixed shape"),
        ({}, ["z"], "no output 'z'"),
        ({}, {"y": BLOCK[::2]}, "not C-contiguous"),
        ({}, {"y": np.frombuffer(bytes(8), "f").reshape(1, 2)}, "read-only"),
        ({}, {"y": ort.Tensor(np.frombuffer(bytes(8), "f").reshape(1, 2))}, "read-only"),
        ({}, {"y": np.zeros((1, 2))}, "float64"),
        ({}, {"y": [[0, 0]]}, "list"),
        ({"x": BLOCK[:2]}, {"y": BLOCK[1:3]}, "overlapping"),
        ({"x": BLOCK[1:3]}, {"y": ort.Tensor(BLOCK[:2])}, "overlapping"),
    ],
)
def test_refused_when_bound(inputs, outputs, words):
    with pytest.raises(ort.InputError, match=words):
        ort.Session(NEGATE).bind(inputs, outputs)


def test_a_refusal_changes_nothing_and_inputs_may_share():
    x, y = np.ones((2, 1, 16), "f")
    binding = ort.Session(models.relus(2)).bind({"x0": x, "x1": x}, {"y0": y, "y1": "cpu"})
    for change in lambda: binding.bind_output("y1", y), lambda: binding.bind_input("x1", y):
        with pytest.raises(ort.InputError, match="overlapping"):
            change()
    x *= 3
    binding.run()
    assert y[0, 0] == binding.outputs["y1"][0, 0] == 3


def test_an_array_in_the_place_of_a_like_one_is_still_checked():
    y, x = f32([0, 0]), f32([1, 2])
    binding = ort.Session(NEGATE).bind({"x": f32([9, 9])}, {"y": y})
    binding.run()
    binding.bind_input("x", x)
    for bad, words in (y, "overlap"), (x.view("i4"), "never cast"), (x[:, ::-1], "contiguous"):
        with pytest.raises(ort.InputError, match=words):
            binding.bind_input("x", bad)
    x *= 2
    binding.run()
    assert y.tolist() == [[-2, -4]] and np.shares_memory(binding.inputs["x"], x)


def test_failed_run_leaves_no_stale_result():
    session = ort.Session(
        models.build("(int64[N] x) => (float[N] y) { y = Gather(w, x) }", w=f32(5))
    )
    binding = session.bind({"x": [0]})
    binding.run()
    binding.inputs["x"][0] = 9
    with pytest.raises(ort.RunError, match="bounds"):
        binding.run()
    with pytest.raises(ort.RunError, match="no value"):
        binding.outputs["y"]
    with pytest.raises(ort.OrtError, match="shape"):
        session.bind({"x": [0]}, {"y": f32(0, 0)}).run()


@pytest.mark.parametrize(
    ("kind", "fills"), [("string", ["a", "long\0er"]), ("bool", [True, False])]
)
def test_refills_of_converted_types_are_seen(kind, fills):
    binding = ort.Session(models.identity(f"{kind}[2]")).bind()
    x, y = binding.inputs["x"], binding.outputs["y"]
    for fill in fills:
        x[1] = fill
        binding.run()
        assert y[1] == fill


def test_output_that_is_an_input():
    session = ort.Session(models.build("(float[2] x) => (float[2] x, float[2] y) { y = Neg(x) }"))
    for outputs in None, {"x": "cpu"}, {"x": ort.Tensor(f32(0, 0))}:
        binding = session.bind({"x": (x := f32(1, 2))}, outputs)
        binding.run()
        x[:] = 0
        assert binding.outputs["x"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("kind", "sources"),
    [("optional(float[])", [f32(1), None]), ("seq(float[])", [[f32(1), f32(2, 3)], []])],
)
def test_containers(kind, sources):
    binding = ort.Session(models.identity(kind)).bind()
    for source in sources * 2:
        binding.bind_input("x", source)
        binding.run()
        assert_same(binding.outputs["y"], source)


@in_subprocess
def test_two_threads_are_told_not_to_share():
    binding = ort.Session(models.counting_loop()).bind({"steps": FOREVER})
    options = ort.RunOptions()

    def run():
        with pytest.raises(ort.RunCancelled):
            binding.run(options=options)

    thread = threading.Thread(target=run)
    thread.start()
    wait_until(lambda: not hasattr(binding, "_is_free"))
    for use in binding.run, binding.clear_inputs:
        with pytest.raises(ort.RunError, match="in use"):
            use()
    options.cancel()
    thread.join()
    binding.inputs["steps"][...] = 3
    binding.run()
    assert binding.outputs["total"] == 3


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_binding_refuses_to_be_copied(duplicate):
    with pytest.raises(TypeError, match=r"Session\.bind"):
        duplicate(ort.Session(NEGATE).bind(dims={"N": 1}))
