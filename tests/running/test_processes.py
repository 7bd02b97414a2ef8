"""Thread pools, fork, pickling, clusters, logging and profiling."""

import json
import logging
import os
import pickle
import sys
import time
from functools import partial

import pytest

import ort_cffi as ort

import models
from support import ROOT, f32, isolated, linux_only, need, run_process

NEGATE = models.build("(float[N] x) => (float[N] y) { y = Neg(x) }")


@linux_only
def test_sessions_share_one_pool_unless_given_threads():
    isolated("""
        threads = lambda: set(os.listdir("/proc/self/task"))
        ort.configure(threads=3)
        sessions = [ort.Session(models.relus(1))]
        before = threads()
        sessions += [ort.Session(models.relus(1)) for _ in range(3)]
        assert not threads() - before
        sessions.append(ort.Session(models.relus(1), threads=4))
        assert len(threads() - before) == 3
    """)


@linux_only
def test_threads_fit_the_affinity_mask():
    code = """
        import os
        os.sched_setaffinity(0, allowed := {min(os.sched_getaffinity(0))})
        import ort_cffi as ort, models
        before = len(os.listdir("/proc/self/task"))
        ort.devices()
        assert len(os.listdir("/proc/self/task")) == before
        sessions = [ort.Session(models.relus(1), threads=threads) for threads in (None, 3)]
        assert all(os.sched_getaffinity(int(task)) == allowed for task in os.listdir("/proc/self/task"))
    """
    isolated(code, prelude="")


@linux_only
@pytest.mark.parametrize("options", ["", "threads=2", "execution_mode='parallel', inter_threads=2"])
def test_fork(options):
    isolated(f"""
        import asyncio
        ort.configure(threads=2)
        make = lambda: ort.Session(models.perceptron(256, 256, 256).SerializeToString(), {options})
        branches = ort.Session(models.relus(8), {options})
        session, looping = make(), ort.Session(models.counting_loop())
        x = np.ones((64, 256), "f")
        expected = session(x)[0]
        def use(session, scale):
            for _ in range(WARM * 5):
                assert_same(session(x)[0], expected)
                assert (branches(*np.full((8, 1, 16), scale, "f"))[7] == scale).all()
            assert_same(asyncio.run(session.run_async([x]))[0], expected)
            with pytest.raises(ort.RunTimeout):
                looping.run([FOREVER], timeout=0.02)
        use(session, 1)
        if child := os.fork():
            use(session, 2)
            assert os.waitpid(child, 0)[1] == 0
        else:
            signal.alarm(40)
            use(session, 3), use(make(), 4)
            session.close()
    """, timeout=60)  # fmt: skip


@pytest.mark.parametrize("method", ["spawn", pytest.param("fork", marks=linux_only)])
def test_multiprocessing(method):
    isolated(f"""
        import multiprocessing
        session = ort.Session(models.build("(float[N] x) => (float[N] y) {{ y = Neg(x) }}"))
        session([0])
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            assert [out["y"][0] for out in pool.map(session, [[n] for n in range(8)])] == [-n for n in range(8)]
    """)


def test_pickle_is_the_recipe(tmp_path, monkeypatch):
    model = models.build("(float[N] x) => (float[N] y) { y = Add(x, w) }", w=f32(1))
    (tmp_path / "m.onnx").write_bytes(model)
    monkeypatch.chdir(tmp_path)
    session = ort.Session(
        "m.onnx", dims={"N": 1}, initializers={"w": [5]}, providers=[ort.devices()[0]]
    )
    data = pickle.dumps(session)
    monkeypatch.chdir(ROOT)
    twin = pickle.loads(data)
    assert twin([1])[0] == 6 and twin.inputs[0].shape == (1,)

    late = ort.Session(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").write_bytes(NEGATE)
    with pytest.raises(ort.ModelError, match="not the file"):
        pickle.loads(data)
    with pytest.raises(ort.ModelError, match="has changed"):
        pickle.dumps(late)


def test_pickle_notices_other_external_data(tmp_path):
    session = ort.Session(
        models.save_with_external_data(models.perceptron(8, 8), tmp_path / "m.onnx")
    )
    data, late = pickle.dumps(session), ort.Session(tmp_path / "m.onnx")
    assert pickle.loads(data).outputs == session.outputs
    time.sleep(0.05)  # File times are coarse.
    (tmp_path / "weights.bin").unlink()
    (tmp_path / "weights.bin").write_bytes(bytes(256))
    for action in partial(pickle.loads, data), partial(pickle.dumps, late):
        with pytest.raises(ort.ModelError, match=r"not the files|has changed"):
            action()


def test_dask_loads_once_in_each_worker_without_the_file(tmp_path):
    need("distributed")
    script = tmp_path / "main.py"
    script.write_text(f"""\
import gc, pathlib, sys
sys.path.insert(0, {str(ROOT / "examples")!r})
import numpy as np, distributed, ort_cffi as ort, models
from dask_scoring import score_partitions

def count_loads():
    opened = ort.Session._open
    ort.loads = []
    ort.Session._open = lambda *given: ort.loads.append(1) or opened(*given)

class Vanishing:
    def read_bytes(self):
        return models.relus(1)

if __name__ == "__main__":
    partitions = [np.full((5, 16), n - 10, "f") for n in range(40)]
    loopback = dict(host="127.0.0.1", dashboard_address=None)
    with distributed.LocalCluster(n_workers=2, threads_per_worker=2, **loopback) as cluster:
        client = cluster.get_client()
        client.amm.stop()
        client.run(count_loads)
        results = score_partitions(client, Vanishing(), partitions)
        assert (loads := list(client.run(lambda: len(ort.loads)).values())) == [1, 1], loads
    assert [result[0, 0] for result in results] == [max(n - 10, 0) for n in range(40)]
""")
    run_process([sys.executable, str(script)])
    (tmp_path / "m.onnx").write_bytes(models.relus(1))
    example = run_process(
        [sys.executable, str(ROOT / "examples/dask_scoring.py"), str(tmp_path / "m.onnx")]
    )
    assert example.stdout == "Scored 1600 rows in 16 partitions.\n"


def test_the_runtimes_log_goes_to_logging(caplog, capfd):
    session = ort.Session(
        models.build("(int64[1] x) => (float[1] y) { y = Gather(w, x) }", w=f32(1), unused=f32(1))
    )
    with pytest.raises(ort.RunError):
        session([5])
    levels = {
        record.levelname: record.getMessage()
        for record in caplog.records
        if record.name == "ort_cffi"
    }
    assert "unused" in levels["WARNING"] and "bounds" in levels["ERROR"]
    assert capfd.readouterr().err == ""
    with caplog.at_level(logging.DEBUG, "ort_cffi"), pytest.raises(ort.RunError):
        session.run([[5]], options=ort.RunOptions(tag="request 7", log_level="verbose"))
    assert "request 7" in caplog.records[-1].ort_name


@pytest.mark.parametrize("keep", [False, True])
def test_profile(tmp_path, monkeypatch, keep):
    monkeypatch.chdir(tmp_path)
    model = models.proto("(float[N] x) => (float[N] y) { a = Neg(x)  b = Exp(a)  y = Neg(b) }")
    model.graph.node[0].name = 'a"b\\c\n'
    session = ort.Session(model.SerializeToString(), profile=tmp_path / "run" if keep else True)
    for _ in range(20):
        session(f32(1))
    profile = session.end_profiling()
    assert {cost.operator: cost.calls for cost in profile.summary()} == {"Neg": 40, "Exp": 20}
    assert sum(cost.share for cost in profile.summary()) == pytest.approx(1)
    assert [tmp_path / name for name in os.listdir()] == [profile.path] * keep
    profile.save("trace.json")
    assert json.loads((tmp_path / "trace.json").read_text()) == profile.events
    with pytest.raises(ort.OrtError, match="not profiling"):
        session.end_profiling()


@linux_only
@pytest.mark.parametrize("link", ["folder", "file"])
def test_pickling_notices_a_link_that_leads_to_other_weights(tmp_path, link):
    for value in 1, 2:
        (tmp_path / str(value)).mkdir()
        model = models.proto("(float[1] x) => (float[1] y) { y = Mul(x, w) }", w=f32(value))
        path = models.save_with_external_data(model, tmp_path / str(value) / "m.onnx")
    name, inside = ("current", "") if link == "folder" else ("weights.bin", "weights.bin")
    (tmp_path / name).symlink_to(tmp_path / "1" / inside)
    session = ort.Session(
        path.read_bytes(), data_dir=tmp_path / "current" if link == "folder" else tmp_path
    )
    time.sleep(0.02)  # A tick of the file system's clock.
    (tmp_path / name).unlink()
    (tmp_path / name).symlink_to(tmp_path / "2" / inside)
    with pytest.raises(ort.ModelError, match="changed on disk"):
        pickle.dumps(session)
