"""`Batcher.map`."""

import array
import itertools
import os
import signal
import sqlite3
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import ort_cffi as ort

import models
from serving.batching import FAIL, HOLD, Doubler, row, runs_saved
from support import FOREVER, in_subprocess, linux_only, wait_until


def values(results, count=None):
    return [outputs["y"].flat[0] for outputs in itertools.islice(results, count)]


@pytest.mark.parametrize("threads", [1, None])
def test_results_keep_their_order(threads):
    batcher = Doubler("N,L", threads).batcher(pad=0, max_pending=1)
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
    batcher, source = Doubler("N,L").batcher(), itertools.count()
    results = batcher.map({"x": np.full((1, width), n, np.float32)} for n in source)
    assert values(results, 30) == list(range(0, 60, 2))
    assert next(source) <= 30 + most_ahead


def test_an_endless_source_takes_flat_memory():
    results = Doubler().batcher().map(map(row, itertools.count()))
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
    batcher = Doubler().batcher()
    good = [row(n) for n in range(place)]
    sources = {
        "a bad row": [*good, row(FAIL), *good],
        "Missing input": [*good, {}, *good],
        "invalid literal": itertools.chain(good, map(int, ["text"])),
    }
    for message, source in sources.items():
        results = batcher.map(source)
        assert values(results, place) == list(range(0, 2 * place, 2))
        with pytest.raises(ValueError, match=f"(?s){message}.*item {place}\\b"):
            next(results)
        assert list(results) == []


@pytest.mark.parametrize("seconds", [0, 1e-3], ids=["feed by feed", "on the workers"])
def test_errors_may_take_the_place_of_results(seconds):
    feeds = [{} if n % 7 == 0 else row(FAIL if n % 5 == 0 else n) for n in range(40)]
    source = itertools.chain(feeds, map(int, ["text"]))
    results = Doubler(seconds=seconds).batcher().map(source, return_exceptions=True)
    for n, result in enumerate(itertools.islice(results, 40)):
        if n % 7 == 0:
            assert isinstance(result, ort.InputError) and f"item {n} " in str(result)
        elif n % 5 == 0:
            assert "a bad row" in str(result) and f"item {n} " in result.__notes__[-1]
        else:
            assert result["y"].item() == 2 * n
    with pytest.raises(ValueError, match="invalid literal"):
        next(results)


def test_a_closed_session_ends_a_map_that_returns_errors():
    batcher = Doubler().batcher()
    results = batcher.map(itertools.repeat(row(1)), return_exceptions=True)
    values(results, 10)
    batcher.session.close()
    with pytest.raises(ort.RunError, match="closed"):
        list(itertools.islice(results, 5000))


@pytest.mark.parametrize("form", [np.asarray, ort.Tensor])
def test_a_model_of_one_input_takes_bare_arrays(form):
    results = Doubler().batcher().map(form(row(n)["x"]) for n in range(30))
    assert values(results) == list(range(0, 60, 2))


@pytest.mark.parametrize("extra", ["", ", seq(float) more"], ids=["dense", "with a sequence"])
@pytest.mark.parametrize("form", [lambda same: same, memoryview, ort.Tensor])
def test_a_source_may_refill_any_buffer_for_feeds_that_run_alone(form, extra):
    graph = f"(float[N] x{extra}) => (float y) {{ m = MatMul(x, w)  y = ReduceMax<keepdims=0>(m) }}"
    session = ort.Session(models.build(graph, w=np.eye(2048, dtype="f")), threads=1)
    buffer = array.array("f", bytes(4 * 2048))

    def feeds(feed):
        for buffer[0] in range(60):
            yield feed

    feed = {"x": form(buffer)} | ({"more": [np.ones((), "f")]} if extra else {})
    assert values(ort.Batcher(session).map(feeds(feed))) == list(range(60))


@pytest.mark.parametrize("kind", ["text", "frames"])
def test_reading_ahead_is_bounded_for_any_feed(kind):
    if kind == "text":
        graph = '(string[N] x) => (int64[N] y) { w, y = StringSplit<delimiter="a">(x) }'
        feed = {"x": [("b" * 99 + "a") * 40_000]}
    else:
        graph = "(float[N,2] x) => (float y) { s = Sin(x)  y = ReduceMax<keepdims=0>(s) }"
        feed = pd.DataFrame(np.ones((500_000, 2), "f"))
    batcher, source = ort.Batcher(ort.Session(models.build(graph), threads=1)), itertools.count()
    values(batcher.map(feed for _ in source), 5)
    assert next(source) < 30 + ort.usable_cores()  # Each feed is 4 MB.


def test_a_source_may_refill_one_buffer():
    def feeds(buffer):
        for n in range(100):
            buffer[0][0] = n
            yield {"x": buffer}

    batcher = Doubler().batcher()
    for buffer in np.zeros((1, 1), "f"), [[0]]:
        assert values(batcher.map(feeds(buffer))) == list(range(0, 200, 2))


def test_a_source_may_belong_to_its_thread():
    database = sqlite3.connect(":memory:")
    cursor = database.execute("values " + ", ".join(f"({n})" for n in range(50)))
    results = Doubler().batcher().map(row(*record) for record in cursor)
    assert values(results) == list(range(0, 100, 2))
    database.close()


def test_a_slow_source_does_not_hold_up_results():
    source = itertools.count()
    results = Doubler().batcher().map(time.sleep(0.02) or row(n) for n in source)
    assert values(results, 6) == list(range(0, 12, 2))
    assert next(source) < 100


def test_an_abandoned_map_leaves_the_queue():
    model = Doubler(seconds=0.01)
    batcher = model.batcher(max_rows=2)
    results = batcher.map(map(row, range(1000)))
    values(results, 5)
    del results
    batcher.close()
    assert batcher.stats.cancelled > 0 and not model.saw(999)


def test_a_map_takes_turns_with_other_requests():
    model = Doubler()
    batcher = model.batcher(max_rows=2, max_pending=1)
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
    batcher = Doubler().batcher()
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
    results = Doubler().batcher().map([row(1)] * 7, progress=True)
    assert values(results) == [2] * 7 and "7/7" in capsys.readouterr().err


@pytest.mark.parametrize("feeds", [row(1), 5])
def test_map_wants_many_feeds(feeds):
    with pytest.raises(ort.InputError, match="iterable of feeds"):
        Doubler().batcher().map(feeds)
