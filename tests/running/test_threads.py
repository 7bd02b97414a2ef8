"""Threads that share everything. The real test is on free-threaded Python, where they collide."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import FOREVER, IS_FREE_THREADED, f32, in_subprocess

THREADS = 4
ROUNDS = 5000 if IS_FREE_THREADED else 200


def together(*jobs):
    """Start each job in a thread of its own, with its number, and give their results."""
    sys.setswitchinterval(1e-6)
    start = threading.Barrier(len(jobs))

    def run(number):
        start.wait()
        return jobs[number](number)

    with ThreadPoolExecutor(len(jobs)) as pool:
        results = list(pool.map(run, range(len(jobs))))
    assert not (IS_FREE_THREADED and sys._is_gil_enabled()), "an import has turned the GIL on"
    return results


def own_rows(thread, turn):
    """A feed that no other call has, in a few shapes that recur."""
    return np.full((1 + turn // 50 % 3, 16), thread * ROUNDS + turn, np.float32)


@in_subprocess(quiet=True)
def test_each_run_gets_its_own_result():
    session, options = ort.Session(models.relus(2), threads=1), ort.RunOptions(tag="shared")
    ways = [{}, {"outputs": ["y1"]}, {"timeout": 600}, {"options": options}]

    def job(thread):
        for turn in range(ROUNDS):
            x = own_rows(thread, turn)
            outputs = session.run({"x0": -x, "x1": x}, **ways[turn // 20 % len(ways)])
            assert np.array_equal(outputs["y1"], x)

    together(*[job] * THREADS)


@in_subprocess(quiet=True)
def test_event_loops_share_the_workers():
    session = ort.Session(models.relus(1), threads=1)

    async def client(thread):
        for first in range(0, ROUNDS // 4, 10):
            feeds = [own_rows(thread, turn) for turn in range(first, first + 10)]
            results = await asyncio.gather(*(session.run_async([x]) for x in feeds))
            assert all(np.array_equal(y, x) for (y,), x in zip(results, feeds, strict=True))

    together(*[lambda thread: asyncio.run(client(thread))] * THREADS)


@in_subprocess(quiet=True)
def test_a_shared_stream_loses_no_step():
    model, state = models.counters(2)
    stream = ort.Session(model, threads=1).stream(state)

    def job(_):
        steps = 0
        for _ in range(ROUNDS):
            try:
                stream.run({"x": np.ones((1, 16), np.float32)})
                steps += 1
            except ort.RunError as error:
                assert "in use" in str(error)
        return steps

    steps = sum(together(*[job] * THREADS))
    assert steps and (stream.state["s0"] == steps).all()


@in_subprocess(quiet=True)
def test_a_stop_reaches_its_own_run_and_no_other():
    session, options = ort.Session(models.counting_loop(), threads=1), ort.RunOptions()
    is_over = threading.Event()

    def timed(_):
        for turn in range(ROUNDS // 20):
            with pytest.raises(ort.RunTimeout):
                session.run([FOREVER], timeout=turn % 5 * 1e-4)
            with suppress(ort.RunTimeout):  # This one ends just as its time does.
                assert session.run([10], timeout=turn % 20 * 1e-5)[0] == 10
            assert session.run([3], timeout=600)[0] == 3

    def cancelled(_):
        try:
            for _ in range(ROUNDS // 20):
                with pytest.raises(ort.RunCancelled):
                    session.run([FOREVER], options=options)
        finally:
            is_over.set()

    def cancel(_):
        while not is_over.wait(1e-4):
            options.cancel()
            options.reset()

    together(timed, timed, cancelled, cancel)


@in_subprocess(quiet=True)
def test_sessions_open_and_close_under_their_runs():
    model, x = models.identity("float[N]"), np.arange(5000, dtype=np.float32)
    current = [ort.Session(model)]

    def job(thread):
        kept = []
        for turn in range(ROUNDS // 5):
            if turn % 40 == thread:
                current[0].close()
                current[0] = ort.Session(model, arena="shared" if thread % 2 else True)
            try:
                session = current[0]
                kept[:-8] = []
                kept += [session(x)[0], session.bind({"x": f32(1)}), session.run_values([x])]
                assert np.array_equal(kept[-3], x)
            except ort.RunError as error:
                assert "closed" in str(error)

    together(*[job] * THREADS)


@in_subprocess(quiet=True)
@pytest.mark.parametrize("width", [16, 256], ids=["in the caller", "in the workers"])
def test_a_batcher_answers_and_counts_every_request(width):
    session = ort.Session(models.perceptron(16, width, width, 4).SerializeToString(), threads=1)
    feeds = np.random.default_rng(0).normal(size=(THREADS, 8, 16)).astype(np.float32)
    expected = [session(feed)[0] for feed in feeds]

    def job(thread):
        for turn in range(ROUNDS):
            (y,) = batcher.run([feeds[thread]])
            assert np.allclose(y, expected[thread], atol=1e-5)
            assert turn % 50 or batcher.stats.failed == 0

    with ort.Batcher(session) as batcher:
        together(*[job] * THREADS)
    assert (batcher.stats.requests, batcher.stats.stopped) == (THREADS * ROUNDS, ())
