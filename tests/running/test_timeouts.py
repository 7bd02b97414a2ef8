"""A timeout always fires, counted from the call. Each of these could hang."""

import asyncio
import logging
import queue
import sys
import threading
import time
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import ort_cffi as ort
from ort_cffi import compat
from ort_cffi.native.deadlines import clock

import models
from looping import ENDLESS, assert_still_works, looping_session
from support import FOREVER, WARM, f32, in_subprocess, need, run_scenario, wait_until


@in_subprocess(quiet=True)
def test_any_kind_of_number():
    session = looping_session()
    for timeout in np.float32(0.01), Fraction(1, 100), Decimal("0.01"), np.array(0.01), np.int8(0):
        with pytest.raises(ort.RunTimeout, match=r"after 0(\.01)? s"):
            session.run(ENDLESS, timeout=timeout)
    for timeout in 10**400, float("inf"), 1e300, np.float16(500):
        assert session.run([3], timeout=timeout)[0] == 3
    for timeout in -1, np.nan, "1", b"1", [1], np.ones(2), 1j, np.timedelta64(1, "ms"):
        with pytest.raises(ort.InputError, match="number of seconds"):
            session.run([3], timeout=timeout)
    with pytest.raises(ort.RunTimeout):
        session.run(ENDLESS, timeout=0.01)


@in_subprocess(quiet=True)
def test_while_the_run_waits_for_a_worker():
    session, other = looping_session(threads=1), looping_session(threads=1)

    async def main():
        busy = [asyncio.create_task(session.run_async(ENDLESS)) for _ in range(40)]
        await asyncio.sleep(0)
        with pytest.raises(ort.RunTimeout):
            await session.run_async([1], timeout=0.05)
        options = ort.RunOptions()
        waiting = asyncio.create_task(session.run_async([1], options=options))
        await asyncio.sleep(0)
        options.cancel()
        with pytest.raises(ort.RunCancelled):
            await waiting
        # Another session does not wait for this one's workers.
        assert (await other.run_async([7]))[0] == 7
        assert not any(task.done() for task in busy)

    asyncio.run(main())


@in_subprocess(quiet=True)
def test_a_warm_run_whose_cost_depends_on_a_reshape():
    products = " ".join(f"m{i + 1} = MatMul(m{i}, m0)" for i in range(3000))
    model = models.build(f"""(float[1024] x, int64[2] shape) => (float y) {{
        r = Reshape(x, shape)  t = Transpose(r)  m0 = MatMul(r, t)  {products}
        y = ReduceSum<keepdims=0>(m3000) }}""")
    session, x = ort.Session(model, threads=1), np.zeros(1024, "f")
    for _ in range(WARM):
        session.run((x, np.array([1, 1024])), timeout=500)
    with pytest.raises(ort.RunTimeout):
        session.run((x, np.array([1024, 1])), timeout=0.05)


def test_under_gevent():
    need("gevent")
    assert run_scenario("under_gevent").stdout.split() == ["RunTimeout", "KeyboardInterrupt", "3"]


@in_subprocess
def test_no_error_ends_a_helper_thread():
    reported = queue.Queue()
    sys.excepthook = lambda kind, *_: reported.put(kind)

    class Broken:
        def expire(self):
            raise SystemExit

    clock.watch(Broken(), time.monotonic())
    assert reported.get() is SystemExit
    with pytest.raises(ort.RunTimeout):
        looping_session().run(ENDLESS, timeout=0.01)

    session = compat.InferenceSession(models.counting_loop())
    for _ in range(40):
        session.run_async(None, {"steps": 1}, lambda *_: sys.exit(), None)
    assert [reported.get() for _ in range(40)] == [SystemExit] * 40


@in_subprocess(quiet=True)
def test_a_stopped_run_leaves_the_next_alone():
    session = looping_session()
    binding, stream = session.bind({"steps": FOREVER}), session.stream({"total": "steps"}, ENDLESS)
    for run in binding.run, stream.run:
        with pytest.raises(ort.RunTimeout):
            run(timeout=0.01)
    binding.inputs["steps"][...] = 4
    binding.run(timeout=500), binding.run()
    assert binding.outputs["total"] == 4 and stream.state["steps"] == FOREVER
    assert_still_works(session)


@pytest.mark.parametrize("mode", ["sequential", "parallel"])
@in_subprocess
def test_brief_runs_beside_a_thread_that_logs(mode):
    """The runtime logs while it holds its locks, so a run that kept the GIL would wait for ever."""
    logging.disable()
    model = models.build(
        "(float[N] x, int64[1] i) => (float[1] y) { s = Sin(x)  y = Gather(s, i) }"
    )
    sessions = [ort.Session(model, execution_mode=mode) for _ in range(4)]
    small, good, bad = f32(0, 0), np.array([1]), np.array([-9])
    for session in sessions * WARM:
        session(small, good)
    ort.set_log_level("info")

    def serve(session, done):
        while not done.is_set():
            assert session(small, good)[0] == 0

    for session in sessions:
        done = threading.Event()
        threads = [threading.Thread(target=serve, args=(session, done)) for _ in range(2)]
        for thread in threads:
            thread.start()
        for power in range(10, 22):  # The arena grows, and logs that under its lock.
            assert session(np.zeros(2**power, "f"), good)[0] == 0
            with pytest.raises(ort.RunError):
                session(small, bad)
        done.set()
        for thread in threads:
            thread.join()


@in_subprocess(quiet=True)
def test_an_event_loop_is_woken_once_for_all_that_have_finished():
    @ort.operator(domain="test", name="Op", inputs=["f"], outputs=["f"])
    def note_thread(x):
        threads.append(threading.get_ident())
        return x

    threads, wake_ups = [], []
    model = models.build("(float[1] x) => (float[1] y) { y = test.Op(x) }")
    session = ort.Session(model, operators=[note_thread])

    async def main():
        loop = asyncio.get_running_loop()
        wake = loop.call_soon_threadsafe
        loop.call_soon_threadsafe = lambda *call: wake_ups.append(1) or wake(*call)
        tasks = [asyncio.create_task(session.run_async([[n]])) for n in range(50)]
        await asyncio.sleep(0)
        wait_until(lambda: len(threads) == 50)
        wait_until(lambda: wake_ups)
        assert len(wake_ups) == 1
        assert [outputs[0] for outputs in await asyncio.gather(*tasks)] == list(range(50))

    asyncio.run(main())
    assert threading.get_ident() not in threads
