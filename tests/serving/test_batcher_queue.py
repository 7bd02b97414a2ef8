"""Deadlines, overload, fairness, closing, and what else happens to requests in time."""

import asyncio
import gc
import os
import random
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest

import ort_cffi as ort

import models
from serving.batching import (
    FAIL,
    HOLD,
    Doubler,
    one_at_a_time,
    row,
    runs_saved,
    submitted,
    together,
    until,
)
from support import FOREVER, in_subprocess, linux_only, run_scenario, wait_until


def doubled(results):
    return [outputs["y"].item() for outputs in results]


def warmed(model, **options):
    """A batcher that has learnt to make batches of several rows."""
    batcher = model.batcher(**options)
    feeds = [row(100 + n) for n in range(40)]
    until(lambda: max(map(len, model.batches)) >= 16, lambda: together(batcher, feeds))
    model.batches.clear()
    return batcher


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "ort_cffi batcher"]


def test_a_lone_caller_runs_on_its_own_thread():
    before, batcher = set(workers()), Doubler().batcher()
    assert doubled(batcher.run(row(n)) for n in range(3)) == [0, 2, 4]
    assert set(workers()) <= before
    assert (batcher.stats.requests, batcher.stats.runs, batcher.stats.pending) == (3, 3, 0)


def test_the_newest_of_a_mixed_crowd_does_not_pass_the_oldest():
    model = Doubler("N,L")
    batcher = warmed(model)
    # Only the first and the last have two columns, so they could share a batch.
    feeds = [{"x": np.full((1, 2 if n in (0, 63) else 1), n, np.float32)} for n in range(64)]

    async def main():
        occupant = await model.occupy(batcher)
        tasks = await submitted(batcher, feeds)
        model.release.set()
        await asyncio.gather(occupant, *tasks)

    asyncio.run(main())
    order = [number for batch in model.batches for number in batch[:, 0]]
    assert order.index(63) > max(map(order.index, range(32)))


def test_threads_and_event_loops_share_batches():
    batcher = Doubler(seconds=0.002).batcher()

    def client(number):
        feeds = [row(10 * number + n) for n in range(10)]
        results = together(batcher, feeds) if number % 4 == 0 else map(batcher.run, feeds)
        assert doubled(results) == [2 * feed["x"].item() for feed in feeds]

    with ThreadPoolExecutor(12) as pool:
        until(lambda: runs_saved(batcher) > 50, lambda: list(pool.map(client, range(12))))


@pytest.mark.parametrize("threads", [1, ort.usable_cores()])
def test_batches_run_on_the_cores_that_the_session_leaves(threads):
    model = Doubler(threads=threads)
    batcher = model.batcher()

    async def main():
        tasks = [await model.occupy(batcher) for _ in range(ort.usable_cores() // threads)]
        with pytest.raises(ort.RunTimeout):
            await batcher.run_async(row(1), timeout=0.05)
        assert batcher.stats.running == len(tasks) and not model.saw(1)
        model.release.set()
        await asyncio.gather(*tasks)

    asyncio.run(main())


def test_a_model_that_is_not_merged_runs_a_feed_on_each_core():
    model, cores = Doubler(threads=1, seconds=2e-3), ort.usable_cores()
    feeds = [row(1)] * 8 + [row(HOLD)] * cores + [row(2)] * 8
    with ort.Batcher(model.session) as batcher, ThreadPoolExecutor(1) as pool:
        results = pool.submit(list, batcher.map(feeds))
        held = [model.held.acquire(timeout=60) for _ in range(cores)]
        model.release.set()
        assert all(held) and len(results.result()) == len(feeds)
    assert {*map(len, model.batches)} == {1} and "'Double' node" in batcher.stats.stopped[0]


def test_overload_and_leaving_the_queue():
    model = Doubler()
    batcher = model.batcher(max_pending=3)

    async def main():
        held = await model.occupy(batcher)
        tasks = await submitted(batcher, [row(1), row(2), row(3)])
        with pytest.raises(ort.Overloaded, match="3 requests"):
            await batcher.run_async(row(4))
        with pytest.raises(ort.Overloaded):
            batcher.run(row(4))
        tasks.pop(1).cancel()
        await asyncio.sleep(0)
        assert batcher.stats.pending == 2
        for timeout in 0, np.float32(0.01), Fraction(1, 100):
            with pytest.raises(ort.RunTimeout):
                await batcher.run_async(row(5), timeout=timeout)
            with pytest.raises(ort.RunTimeout):
                batcher.run(row(5), timeout=timeout)
        tasks += await submitted(batcher, [row(6)], timeout=10**400)
        model.release.set()
        assert doubled(await asyncio.gather(held, *tasks)) == [-2, 2, 6, 12]

    asyncio.run(main())
    stats = batcher.stats
    assert (stats.requests, stats.rejected, stats.cancelled, stats.timed_out) == (11, 2, 1, 6)
    assert stats.pending == stats.failed == 0 and stats.wait_seconds > 0 and stats.run_seconds > 0
    assert not any(map(model.saw, [2, 4, 5]))


@pytest.mark.parametrize("timeout", [-1, float("nan"), "1"])
def test_bad_timeouts(timeout):
    with pytest.raises(ort.InputError, match="timeout"):
        Doubler().batcher().run(row(1), timeout=timeout)


def test_a_batch_goes_on_for_those_who_stay():
    model = Doubler()
    batcher = warmed(model)

    runs = 0

    async def main():
        nonlocal runs
        runs = batcher.stats.runs - batcher.stats.checks
        model.batches.clear()
        leaver, stayer = await submitted(batcher, [row(HOLD), row(7)])
        await asyncio.to_thread(model.held.acquire)
        leaver.cancel()
        await asyncio.sleep(0.01)
        model.release.set()
        assert doubled([await stayer]) == [14]
        model.release.clear()

    until(lambda: len(model.batches[0]) == 2, lambda: asyncio.run(main()))
    assert batcher.stats.runs - batcher.stats.checks == runs + 1


@in_subprocess
def test_a_run_stops_when_all_its_callers_have_gone():
    batcher = ort.Batcher(one_at_a_time(models.counting_loop()))

    async def main():
        with pytest.raises(ort.RunTimeout):
            await batcher.run_async([FOREVER], timeout=0.05)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(batcher.run_async([FOREVER]), 0.05)
        assert await batcher.run_async([3]) == (3,)

    asyncio.run(main())
    with pytest.raises(ort.RunTimeout):
        batcher.run([FOREVER], timeout=0.05)
    batcher.close()


def test_the_oldest_request_goes_first():
    model = Doubler("N,L")
    batcher = model.batcher()

    async def main():
        held = await model.occupy(batcher)
        feeds = [row(1), {"x": [[9, 9, 9]]}, *[row(n) for n in range(10, 200)]]
        tasks = await submitted(batcher, feeds)
        model.release.set()
        await asyncio.gather(held, *tasks)

    asyncio.run(main())
    assert [batch.shape[1] for batch in model.batches].index(3) < 10


def test_a_large_feed_takes_turns_with_other_requests():
    model = Doubler(seconds=0.002)
    batcher = model.batcher(max_rows=1)

    async def main():
        held = await model.occupy(batcher)
        tasks = await submitted(batcher, [row(*range(100, 160)), row(7)])
        model.release.set()
        await asyncio.gather(held, *tasks)

    asyncio.run(main())
    assert [batch[0, 0] for batch in model.batches].index(7) < 10


def test_an_event_loop_is_woken_once_for_all_that_have_finished():
    batcher, wake_ups = Doubler("1,1").batcher(), []

    async def main():
        loop = asyncio.get_running_loop()
        wake = loop.call_soon_threadsafe
        loop.call_soon_threadsafe = lambda *call: wake_ups.append(wake(*call))
        tasks = await submitted(batcher, [row(n) for n in range(20)])
        batcher.close()  # This keeps the loop busy until every request has finished.
        assert doubled(await asyncio.gather(*tasks)) == list(range(0, 40, 2))
        assert len(wake_ups) == 1

    asyncio.run(main())


def test_an_event_loop_may_close_with_requests_under_way():
    model = Doubler()
    batcher, loop = model.batcher(), asyncio.new_event_loop()
    request = batcher.run_async(row(HOLD))

    async def start():
        request.send(None)

    loop.run_until_complete(start())
    loop.close()
    model.release.set()
    assert doubled(together(batcher, [row(1)])) == [2]


def test_close_finishes_what_was_accepted():
    model = Doubler()
    batcher = model.batcher()

    async def main():
        tasks = [await model.occupy(batcher), *await submitted(batcher, [row(1), row(2)])]
        closing = asyncio.ensure_future(asyncio.to_thread(batcher.close))
        await asyncio.to_thread(wait_until, lambda: batcher.closed)
        with pytest.raises(ort.RunError, match="batcher is closed"):
            await batcher.run_async(row(3))
        assert not closing.done()
        model.release.set()
        await closing
        assert model.saw(2) and doubled(await asyncio.gather(*tasks)) == [-2, 2, 4]

    asyncio.run(main())
    with pytest.raises(ort.RunError, match="batcher is closed"):
        batcher.run(row(3))
    assert doubled([model.session.run(row(3))]) == [6]


def test_a_session_closed_under_the_batcher():
    model = Doubler()
    batcher = warmed(model)
    model.session.close()
    assert {str(error) for error in together(batcher, [row(1)] * 9)} == {"The session is closed."}
    batcher.close()


@in_subprocess
def test_a_dropped_batcher_lets_go_of_its_threads_and_session():
    batcher = ort.Batcher(ort.Session(models.identity("float[N,1]"), threads=1))
    session = weakref.ref(batcher.session)
    together(batcher, [row(1)] * 9)
    assert workers()
    del batcher
    wait_until(lambda: not workers())
    assert session() is None


@in_subprocess
def test_an_operator_may_use_the_batcher_that_runs_it():
    @ort.operator(domain="test", inputs=[np.float32], outputs=[np.float32])
    def CountDown(x):
        return batcher.run([np.tile(x - 1, 2)])[0][: len(x)] if x.max() > 0 else x

    graph = "(float[N] x) => (float[N] y) { y = test.CountDown(x) }"
    batcher = ort.Batcher(one_at_a_time(models.build(graph), operators=[CountDown]), max_rows=1)
    assert doubled(together(batcher, [[[3]]])) == [0]


@in_subprocess
def test_many_threads_with_faults_mixed_in():
    batcher = Doubler("N,L", threads=1).batcher(pad=0, max_rows=8, max_pending=10)

    def client(seed):
        choices = random.Random(seed)
        for _ in range(60):
            shape = choices.choice([1, 1, 1, 2, 20]), choices.randint(30, 33)
            x = np.random.default_rng(choices.getrandbits(32)).random(shape, np.float32)
            fault = choices.choice([None] * 5 + ["row", "type", "timeout", "cancel", "map"])
            with suppress(ort.Overloaded):
                request_with_fault(batcher, x, fault, choices.random() / 500)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(client, range(16)))
    batcher.close()
    stats = batcher.stats
    assert stats.pending == stats.running == 0 and stats.stopped == () and not workers()
    assert min(stats.failed, stats.timed_out, stats.cancelled, stats.checks) > 0


def request_with_fault(batcher, x, fault, seconds):
    y = 2 * x
    if fault == "row":
        x[-1, 0] = FAIL
    if fault in ("row", "type"):
        with pytest.raises(ValueError, match="a bad row" if fault == "row" else "float64"):
            batcher.run([x if fault == "row" else x.astype("f8")])
        return
    with suppress(*[TimeoutError] * (fault in ("timeout", "cancel"))):
        if fault == "cancel":
            (y,) = asyncio.run(asyncio.wait_for(batcher.run_async([x]), seconds))
        elif fault == "map":
            for _, (y,) in zip(range(5), batcher.map([[x]] * 10), strict=False):
                assert np.array_equal(y, 2 * x)
        else:
            (y,) = batcher.run([x], timeout=seconds if fault else None)
    assert np.array_equal(y, 2 * x)


@linux_only
@in_subprocess
def test_interrupts_at_any_moment_leave_it_working():
    batcher = ort.Batcher(ort.Session(models.identity("float[N,1]"), threads=1), max_rows=2)
    feed, choices = row(1, 2, 3), random.Random(0)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    gc.disable()  # An interrupt in a finaliser would be lost, and the loop would never end.
    batcher.run(feed)
    for _ in range(500):
        with suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, choices.uniform(1e-6, 1e-3))
            for _ in range(100):
                batcher.run(feed)
                batcher.run(row(1))
            time.sleep(0.1)
    assert batcher.run(feed)[0].tolist() == [[1], [2], [3]]
    batcher.close()
    assert batcher.stats.pending == batcher.stats.running == 0 < batcher.stats.cancelled


@linux_only
@in_subprocess
def test_a_forked_child_gets_workers_of_its_own():
    batcher = warmed(Doubler())
    inherited = batcher.map(row(n) for n in range(10**6))
    for _ in range(10):
        next(inherited)
    wait_until(lambda: batcher.stats.running == 0 and not time.sleep(0.05))
    wait_until(lambda: batcher.stats.running == 0)
    if (child := os.fork()) == 0:
        status = 1
        try:
            assert doubled(together(batcher, [row(1), row(2)])) == [2, 4]
            with pytest.raises(ort.RunError, match="forked"):
                list(inherited)
            batcher.close()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert doubled([next(inherited)]) == [20]


def test_exit_with_work_pending():
    done = run_scenario("exit_with_batches")
    assert (done.stdout, done.stderr) == ("leaving\n", "")
