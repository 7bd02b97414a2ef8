"""What the tests of the batcher share."""

import asyncio
import threading
import time

import numpy as np

import ort_cffi as ort

import models
from support import assert_same

HOLD, FAIL = -1, -2
RANDOM = np.random.default_rng(0)
AXES = {"zero": np.array([0]), "one": np.array([1])}


def numbers(*shape):
    """Whole numbers, whose sums are exact in any order."""
    return RANDOM.integers(-50, 50, shape).astype(np.float32)


def session_of(graph):
    weights = {name: axis for name, axis in AXES.items() if f", {name})" in graph}
    return one_at_a_time(models.build(graph, **weights))


def one_at_a_time(model, **options):
    """A session whose threads leave room for just one batch."""
    return ort.Session(model, threads=ort.usable_cores(), **options)


class Doubler:
    """A model that doubles x, takes long enough to be worth batching, and records its batches.

    A batch that holds `HOLD` waits for `release`, and one that holds `FAIL` fails.
    """

    def __init__(self, dims="N,1", threads=None, seconds=2e-4):
        self.batches = []
        self.held, self.release = threading.Semaphore(0), threading.Event()

        @ort.operator(domain="test", inputs=[np.float32], outputs=[np.float32])
        def Double(x):
            self.batches.append(x)
            if (x == HOLD).any():
                self.held.release()
                assert self.release.wait(120)
            if (x == FAIL).any():
                raise ValueError("a bad row")
            time.sleep(seconds)
            return -2 * x  # A second node follows, before which a run can be stopped.

        graph = f"(float[{dims}] x) => (float[{dims}] y) {{ d = test.Double(x)  y = Neg(d) }}"
        self.session = ort.Session(
            models.build(graph), operators=[Double], threads=threads or ort.usable_cores()
        )

    def batcher(self, **options):
        return ort.Batcher(self.session, independent_rows=True, **options)

    def saw(self, value):
        return any((batch == value).any() for batch in self.batches)

    async def occupy(self, batcher):
        """Start a request that keeps a worker busy until `release` is set."""
        task = asyncio.ensure_future(batcher.run_async(row(HOLD)))
        assert await asyncio.to_thread(self.held.acquire, timeout=120)
        return task


def row(*values):
    return {"x": np.array(values, np.float32)[:, None]}


async def submitted(batcher, feeds, **options):
    """Tasks whose requests have all reached the batcher."""
    tasks = [asyncio.ensure_future(batcher.run_async(feed, **options)) for feed in feeds]
    await asyncio.sleep(0)
    return tasks


def together(batcher, feeds, outputs=None):
    """Each feed's outputs or error, with all of them submitted at once."""

    async def gather():
        requests = (batcher.run_async(feed, outputs) for feed in feeds)
        return await asyncio.gather(*requests, return_exceptions=True)

    return asyncio.run(gather())


def assert_like_single_runs(batcher, feeds, outputs=None):
    for feed, actual in zip(feeds, together(batcher, feeds, outputs), strict=True):
        try:
            expected = batcher.session.run(feed, outputs)
        except ort.OrtError as error:
            assert (type(actual), str(actual)) == (type(error), str(error))
        else:
            assert actual.keys() == expected.keys()
            assert_same(list(actual), list(expected))


def runs_saved(batcher):
    stats = batcher.stats
    return stats.requests - (stats.runs - stats.checks)


def until(condition, action):
    """Repeat an action whose effect depends on how threads happen to be scheduled."""
    for _ in range(200):
        action()
        if condition():
            return
    raise AssertionError("It never happened.")
