"""Which pool a session gets, and that its idle workers rest."""

import os
import time

import numpy as np
import pytest

import ort_cffi as ort
from ort_cffi import compat
from ort_cffi.native import check, ffi, lib, library

import models
from support import in_subprocess, linux_only, wait_until

pytestmark = linux_only
SQUARE = models.build("(float[256,256] x) => (float[256,256] y) { y = MatMul(x, x) }")
FEED = {"x": np.ones((256, 256), "f")}
THREE_THREADS = {"ORT_INTRA_OP_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "1"}


def threads():
    return set(os.listdir("/proc/self/task"))


def idle_cpu_seconds(run):
    """The processor time that the process uses in the pauses after runs."""
    used = 0
    for _ in range(10):
        run()
        start = time.process_time()
        time.sleep(0.05)
        used += time.process_time() - start
    return used


@pytest.mark.parametrize("kind", ["default", "threads", "parallel", "compat", "shared", "tuned"])
@in_subprocess(env=THREE_THREADS)
def test_idle_workers_rest(kind):
    """Spinning takes processor time, which a busy machine can only lessen."""
    if kind == "shared":
        ort.configure(threads=3)
    options = {
        "threads": {"threads": 2},
        "parallel": {"execution_mode": "parallel", "inter_threads": 2},
        "tuned": {"config": {"session.dynamic_block_base": 4}},
    }.get(kind, {})
    if kind == "compat":
        session = compat.InferenceSession(SQUARE)._native
    else:
        session = ort.Session(SQUARE, **options)
    idle_cpu_seconds(lambda: session.run(FEED))  # A new pool may spin once, as it starts.
    assert idle_cpu_seconds(lambda: session.run(FEED)) < 0.05


@in_subprocess(env=THREE_THREADS)
def test_a_user_may_ask_for_spinning():
    session = ort.Session(SQUARE, config={"session.intra_op.allow_spinning": 1})
    wait_until(lambda: idle_cpu_seconds(lambda: session.run(FEED)) > 0.05)


@in_subprocess(env=THREE_THREADS)
def test_many_sessions_have_few_pools():
    ort.Session(SQUARE, threads=1)
    before = threads()
    sessions = [ort.Session(SQUARE) for _ in range(100)]
    assert {session.threads for session in sessions} == {3}
    assert len(threads() - before) == 8 * 2
    assert sessions[-1].run(FEED)[0][0, 0] == 256
    # A pool goes with its session, and another session can then have one.
    before = threads()
    sessions[0] = None
    sessions.append(ort.Session(SQUARE))
    assert len(threads() - before) == 2


@pytest.mark.parametrize(
    "key", ["force_spinning_stop", "intra_op.spin_backoff_max", "inter_op.allow_spinning"]
)
@in_subprocess
def test_an_entry_that_tunes_a_pool_gets_one(key):
    ort.configure(threads=3)
    ort.Session(SQUARE)
    before = threads()
    session = ort.Session(SQUARE, config={f"session.{key}": 1})
    assert len(threads() - before) == session.threads - 1 == 2


@in_subprocess(env={"ORT_INTRA_OP_NUM_THREADS": "many"})
def test_a_variable_that_is_no_number():
    with pytest.raises(ort.LibraryError, match="ORT_INTRA_OP_NUM_THREADS"):
        ort.Session(SQUARE)
    os.environ["ORT_INTRA_OP_NUM_THREADS"] = "0"
    assert ort.Session(SQUARE).threads == ort.usable_cores()


@pytest.mark.parametrize("configured", [None, 2])
@in_subprocess
def test_an_environment_that_someone_else_made(configured):
    library.open_library(library.choose_library(None).path)
    theirs = ffi.new("OrtEnv **")
    check(lib.CreateEnv(lib.ORT_LOGGING_LEVEL_ERROR, b"theirs", theirs))
    ort.configure(threads=configured)
    sessions = [ort.Session(SQUARE) for _ in range(12)]
    lib.ReleaseEnv(theirs[0])
    assert all(session.run(FEED)[0][0, 0] == 256 for session in sessions)
    assert ort.Session(models.identity("seq(float[])"))([])[0] == []
