"""`Batcher.map`."""

import itertools
import os
import signal
import sqlite3
import threading
import time
import tracemalloc

import numpy as np
import pytest

import ort_cffi as ort

import models
from serving.batching import FAIL, HOLD, Doubler, row, runs_saved
from support import FOREVER, in_subprocess, linux_only, wait_until


def values(results, count=None):
    return [outputs["y"].flat[0] for outputs in itertools.islice(results, count)]


@pytest.mark.parametrize("threads", [1, None])
def test_results_keep_their_order(threads):
    batcher = ort.Batcher(Doubler("N,L", threads).session, pad=0, max_pending=1)
    feeds = [{"x": np.full((1, 1 + n * 7 % 40), n, np.float32)} for n in range(1500)]
    for feed, (y,) in zip(feeds, batcher.map(feeds, "y"), strict=True):
        assert np.array_equal(y, 2 * feed["x"])
    assert runs_saved(batcher) > 750 and batcher.stats.rejected == 0
    assert list(batcher.map([])) == []


def test_a_tiny_model_is_run_feed_by_feed():
    batcher, read = ort.Batcher(ort.Session(models.identity("float[N,1]"))), []
    results = batcher.map(read.append(n) or row(n) for n in itertools.count())
    assert any(
        outputs["y"].item() + 1 == len(read) for outputs in itertools.islice(results, 9, 9999)
    )


@pytest.mark.parametrize(("width", "most_ahead"), [(1, 1024), (2**18, 40)])
def test_reading_ahead_is_bounded(width, most_ahead):
    batcher, source = ort.Batcher(Doubler("N,L").session), itertools.count()
    results = batcher.map({"x": np.full((1, width), n, np.float32)} for n in source)
    assert values(results, 30) == list(range(0, 60, 2))
    assert next(source) <= 30 + most_ahead


def test_an_endless_source_takes_flat_memory():
    results = ort.Batcher(Doubler().session).map(map(row, itertools.count()))
    tracemalloc.start()
    try:
        values(results, 2000)
        early = tracemalloc.get_traced_memory()[1]
        assert sum(1 for _ in itertools.islice(results, 10_000)) == 10_000
        assert tracemalloc.get_traced_memory()[1] < 2 * early
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("place", [0, 50])
def test_an_error_is_raised_at_its_place(place):
    batcher = ort.Batcher(Doubler().session)
    good = [row(n) for n in range(place)]
    sources = {
        "a bad row": [*good, row(FAIL), *good],
        "Missing input": [*good, {}, *good],
        "invalid literal": itertools.chain(good, map(int, ["text"])),
    }
    for message, source in sources.items():
        results = batcher.map(source)
        assert values(results, place) == list(range(0, 2 * place, 2))
        with pytest.raises(ValueError, match=message):
            next(results)
        assert list(results) == []


def test_a_source_may_refill_one_buffer():
    def feeds(buffer):
        for n in range(100):
            buffer[0][0] = n
            yield {"x": buffer}

    batcher = ort.Batcher(Doubler().session)
    for buffer in np.zeros((1, 1), "f"), [[0]]:
        assert values(batcher.map(feeds(buffer))) == list(range(0, 200, 2))


def test_a_source_may_belong_to_its_thread():
    database = sqlite3.connect(":memory:")
    cursor = database.execute("values " + ", ".join(f"({n})" for n in range(50)))
    results = ort.Batcher(Doubler().session).map(row(*record) for record in cursor)
    assert values(results) == list(range(0, 100, 2))
    database.close()


def test_a_slow_source_does_not_hold_up_results():
    source = itertools.count()
    results = ort.Batcher(Doubler().session).map(time.sleep(0.02) or row(n) for n in source)
    assert values(results, 6) == list(range(0, 12, 2))
    assert next(source) < 100


def test_an_abandoned_map_leaves_the_queue():
    model = Doubler(seconds=0.01)
    batcher = ort.Batcher(model.session, max_rows=2)
    results = batcher.map(map(row, range(1000)))
    values(results, 5)
    del results
    batcher.close()
    assert batcher.stats.cancelled > 0 and not model.saw(999)


def test_a_map_takes_turns_with_other_requests():
    model = Doubler()
    batcher = ort.Batcher(model.session, max_rows=2, max_pending=1)
    feeds = [*map(row, range(10, 15)), row(HOLD), *map(row, range(20, 400))]
    mapping = threading.Thread(target=lambda: list(batcher.map(feeds)))
    mapping.start()
    assert model.held.acquire(timeout=120)
    caller = threading.Thread(target=batcher.run, args=[row(7)])
    caller.start()
    wait_until(lambda: batcher.stats.pending == 1)
    model.release.set()
    mapping.join(), caller.join()
    assert [batch[0, 0] for batch in model.batches].index(7) < 30


def test_closing_the_batcher_ends_a_map_after_what_it_has_read():
    batcher = ort.Batcher(Doubler().session)
    results, seen = batcher.map(map(row, itertools.count())), []
    seen += values(results, 10)
    batcher.close()
    with pytest.raises(ort.RunError, match="batcher is closed"):
        seen.extend(outputs["y"].item() for outputs in results)
    assert seen == list(range(0, 2 * batcher.stats.requests, 2))


@linux_only
@in_subprocess
def test_ctrl_c_stops_a_map():
    batcher = ort.Batcher(ort.Session(models.counting_loop(), threads=1))
    results = batcher.map([[20_000]] * 4 + [[FOREVER]] * 50)
    assert len(list(itertools.islice(results, 4))) == 4
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        next(results)
    batcher.close()


def test_progress(capsys):
    results = ort.Batcher(Doubler().session).map([row(1)] * 7, progress=True)
    assert values(results) == [2] * 7 and "7/7" in capsys.readouterr().err


@pytest.mark.parametrize("feeds", [row(1), 5])
def test_map_wants_many_feeds(feeds):
    with pytest.raises(ort.InputError, match="iterable of feeds"):
        ort.Batcher(Doubler().session).map(feeds)
