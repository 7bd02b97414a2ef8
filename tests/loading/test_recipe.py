"""A session's life, and the recipe that it pickles as."""

import io
import pickle

import pytest

import ort_cffi as ort

import models
from support import WARM, f32, linux_only, run_printed, run_scenario


def test_close():
    with ort.Session(models.identity("float[2]")) as session:
        binding, stream = session.bind(), session.stream({"y": "x"})
        results = [session(f32(1, 2))[0] for _ in range(WARM)]
    session.close()
    assert session.closed and session.inputs[0].name == "x" and "closed" in repr(session)
    assert results[-1].tolist() == [1, 2]
    for use in (
        lambda: session(f32(1, 2)),
        session.bind,
        binding.run,
        stream.run,
        lambda: pickle.dumps(session),
    ):
        with pytest.raises(ort.OrtError, match="closed"):
            use()


@linux_only
def test_a_forked_child_leaves_the_profile_folder_to_its_parent(tmp_path):
    assert run_scenario("profile_over_fork", env={"TMPDIR": str(tmp_path)}).stdout == "['Relu']\n"
    assert not list(tmp_path.glob("ort-cffi-*"))


@linux_only
def test_a_process_that_is_killed_leaves_no_profile(tmp_path):
    program = """import os, signal, models, ort_cffi
session = ort_cffi.Session(models.relus(1), profile=True)
os.kill(os.getpid(), signal.SIGKILL)"""
    assert run_printed(program, env={"TMPDIR": str(tmp_path)}, check=False).returncode == -9
    assert not list(tmp_path.glob("ort-cffi-*"))


def test_a_pickle_holds_only_public_names_and_plain_data():
    graph = ort.Graph(models.build("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=f32(0, 0)))
    graph.output(graph.node("Op", "y", domain="test"), "f")
    session = ort.Session(
        graph,
        operators=[ort.Operator(abs, "test", "Op", ["f"], ["f"])],
        providers=[ort.devices()[0]],
        weights=ort.SharedWeights({"w": f32(1, 2)}),
        dims={"N": 1},
    )
    found = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(f"{module}.{name}")
            return super().find_class(module, name)

    assert Recorder(io.BytesIO(pickle.dumps(session))).load()([-5, -5])[0].tolist() == [4, 3]
    ours = {name for name in found if name.startswith("ort_cffi")}
    public = {f"ort_cffi.{name}" for name in ("Graph", "Operator", "Provider", "SharedWeights")}
    assert ours - {"ort_cffi.Session", "ort_cffi.session.Session"} == public
