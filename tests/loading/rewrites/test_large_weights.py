"""External data that is too large to be simply read is owned too, and is copied at most once."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import ort_cffi as ort

import models
from support import in_subprocess, linux_only

WIDTH = 3000  # A matrix has 36 MB.
MEGABYTES = WIDTH**2 * 4 / 2**20
PRODUCT = "(float[1,N] x) => (float[1,N] y) { y = MatMul(x, w) }"
GRAPHS = {
    "repacked": PRODUCT,
    "kept": "(float[1,N] x) => (float[1,N] y) { r = Gather(w, row)  y = Mul(x, r) }",
    "of a branch": """(float[1,N] x) => (float[1,N] y) { s = ReduceMax<keepdims = 0>(x)  c = Cast<to = 9>(s)
        y = If(c) <
        then_branch = a () => (float[1,N] p) { r = Gather(w, row)  p = Mul(x, r) },
        else_branch = b () => (float[1,N] q) { q = Add(x, w) }> }""",
    "a constant": """(float[1,N] x) => (float[1,N] y)
        { w = Constant<value_float = 0.0>()  r = Gather(w, row)  y = Mul(x, r) }""",
    # The Transpose is expected to be folded, which `NO_FOLDING` prevents.
    "wrongly thought repacked": """(float[1,N] x) => (float[1,N] y)
        { t = Transpose(w)  r = Gather(t, row)  y = Mul(x, r) }""",
}
NO_FOLDING = {"optimization.disable_specified_optimizers": "ConstantFolding"}


def export(folder, kind, value=2):
    """y is value * x. The weights are written in place, as most exporters write."""
    # An input with a default is no constant, so that nothing is folded.
    text = GRAPHS[kind].replace("float[1,N] x", "float[1,N] x, int64[1] row")
    model = models.proto(text, row=np.array([0]))
    tensor = onnx.TensorProto(name="w", data_type=1, dims=[WIDTH, WIDTH], data_location=1)
    tensor.external_data.add(key="location", value="weights.bin")
    if kind == "of a branch":
        taken, other = (each.g for each in model.graph.node[-1].attribute)
        taken.initializer.append(tensor)
        other.initializer.append(onnx.numpy_helper.from_array(np.float32(7), "w"))
    elif kind == "a constant":
        model.graph.node[0].attribute[0].CopyFrom(onnx.helper.make_attribute("value", tensor))
    else:
        model.graph.initializer.append(tensor)
    with open(folder / "weights.bin", "wb") as file:
        for row in range(WIDTH):
            is_diagonal = "MatMul" in text
            file.write(
                np.where(is_diagonal and np.arange(WIDTH) != row, 0, value + np.zeros(WIDTH, "f"))
            )
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


def answers(session, x=1):
    return set(session(np.full((1, WIDTH), x, "f"))[0].flat)


@pytest.mark.parametrize("kind", GRAPHS)
@in_subprocess
def test_writing_over_the_file_leaves_a_session_as_it_was(tmp_path, kind):
    path = export(tmp_path, kind)
    sessions = [
        ort.Session(path, config=NO_FOLDING),
        ort.Session(path, cache_dir=tmp_path / "cache", optimization="basic"),
    ]
    assert answers(ort.Session(export(tmp_path, kind, 5))) == {5}
    assert [answers(session) for session in sessions] == [{2}] * 2
    (tmp_path / "weights.bin").write_bytes(b"")
    assert [answers(session) for session in sessions] == [{2}] * 2
    assert answers(sessions[0], 0) == {7 if kind == "of a branch" else 0}


@linux_only
@in_subprocess
def test_threads_that_load_one_file_at_once_and_a_forked_child(tmp_path):
    path = export(tmp_path, "wrongly thought repacked")

    def load(number):
        return ort.Session(path, config=NO_FOLDING if number % 2 else {}, threads=1)

    with ThreadPoolExecutor(4) as pool:
        sessions = list(pool.map(load, range(4)))
    mapping = ort.Session(path, map_weights=True, config=NO_FOLDING)
    sessions.append(load(1))
    with open(tmp_path / "weights.bin", "r+b") as file:
        file.write(np.float32(9).tobytes())
    assert answers(mapping) == {2, 9}  # Its map is still that of the file.
    (tmp_path / "weights.bin").write_bytes(b"")
    if not (child := os.fork()):
        os._exit(any(answers(session) != {2} for session in sessions))
    assert os.waitpid(child, 0)[1] == 0


@linux_only
def test_map_weights_maps_those_that_were_saved_prepacked(tmp_path):
    config = {"session.save_external_prepacked_constant_initializers": "1"}
    saved = tmp_path / "saved.onnx"
    ort.Session(export(tmp_path, "repacked"), save_optimized=saved, config=config).close()
    for map_weights in False, True:
        session = ort.Session(saved, map_weights=map_weights)
        assert answers(session) == {2}
        assert (f"{saved}.data" in Path("/proc/self/maps").read_text()) == map_weights


def megabytes(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


@linux_only
@pytest.mark.parametrize("kind", ["repacked", "kept", "of a branch", "a constant"])
@in_subprocess
def test_a_load_writes_no_file_and_holds_one_copy(tmp_path, kind):
    import resource

    ort.Session(models.save_with_external_data(models.perceptron(32, 32), tmp_path / "first.onnx"))
    path = export(tmp_path, kind)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    before = megabytes("VmRSS")
    session = ort.Session(path)
    assert megabytes("VmHWM") - before < 2.5 * MEGABYTES  # The file's own pages count too.
    assert answers(session) == {2}


@in_subprocess
def test_a_session_owns_its_weights_even_if_it_is_configured_to_borrow_them(tmp_path):
    config = {"session.use_external_initializer_file_buffers_directly": "1"}
    session = ort.Session(export(tmp_path, "kept"), config=config)
    (tmp_path / "weights.bin").write_bytes(b"")
    assert answers(session) == {2}
